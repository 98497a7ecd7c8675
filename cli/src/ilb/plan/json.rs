//! A plan as JSON. Every element has the fields of a [`Plan`], so one reader takes them all.

use std::net::IpAddr;

use lbaddr::{
    audit::Item,
    compute::{Link, ResourceName},
    ilb::{Action, Plan},
};
use serde::Serialize;
use serde_json::json;

use super::proposal::{PRUNED, Proposal, carries_traffic};
use crate::{failure::Failure, fleet::Subject, ilb::batch::About};

#[derive(Serialize)]
pub(super) struct Element<'a> {
    #[serde(flatten)]
    body: Body<'a>,
    #[serde(flatten)]
    subject: &'a Subject,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Change(&'a Plan),
    Prune {
        #[serde(flatten)]
        plan: Removal<'a>,
        pruned: bool,
        resources: &'a [Item],
    },
    Failed {
        #[serde(flatten)]
        plan: Removal<'a>,
        #[serde(flatten)]
        failure: Failure,
    },
}

/// A plan that makes nothing.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Removal<'a> {
    name: &'a ResourceName,
    ips: [IpAddr; 0],
    gives_up: Vec<IpAddr>,
    steps: Vec<Delete<'a>>,
    warnings: [(); 0],
    drift: [(); 0],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Delete<'a> {
    action: Action,
    resource: &'a Link,
    changes: [(); 0],
    interrupts_traffic: bool,
    cuts: Vec<serde_json::Value>,
    changes_ip: bool,
    after: [usize; 0],
}

pub(super) fn element(About { subject, result }: &About<Proposal>) -> Element<'_> {
    let removal = |steps| Removal {
        name: &subject.name,
        ips: [],
        gives_up: result.gives_up(),
        steps,
        warnings: [],
        drift: [],
    };
    let body = match result {
        Proposal::Change(plan) => Body::Change(plan),
        Proposal::Prune(pruned) => Body::Prune {
            plan: removal(pruned.planned().map(delete).collect()),
            pruned: true,
            resources: &pruned.resources,
        },
        Proposal::Failed(error) => Body::Failed { plan: removal(Vec::new()), failure: error.clone().into() },
    };
    Element { body, subject }
}

fn delete(part: &Item) -> Delete<'_> {
    Delete {
        action: Action::Delete,
        resource: &part.resource,
        changes: [],
        interrupts_traffic: carries_traffic(part),
        cuts: Vec::from_iter(carries_traffic(part).then(
            || json!({"stillWanted": false, "description": PRUNED, "remedy": null, "needsConsent": false}),
        )),
        changes_ip: part.ip.is_some(),
        after: [],
    }
}
