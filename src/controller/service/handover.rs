//! The record that `lbaddr migrate` keeps on a Service, and which rules the controller may adopt by it.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, Serialize};

use super::{
    annotations::{HANDOVER, find},
    key::Key,
    problem::Problem,
    reason::Reason,
};
use crate::{
    compute::{BackendService, ComputeService, ForwardingRule, Kind, Link, Region, ResourceName},
    controller::reads::read,
    ilb::{self, observe::kubernetes_service},
};

/// All that a later run needs to finish. Whoever can edit the Service can write it, so it proves nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Handover {
    pub rules: BTreeSet<ResourceName>,
    pub ips: Vec<IpAddr>,
    /// What Google's controller had behind and beside the rules, to say afterwards what is left.
    pub old_parts: BTreeSet<Link>,
    pub set_aside: SetAside,
    /// Raising it makes the controller look at the cloud again.
    pub syncs_asked: u32,
}

/// What a Service of type NodePort cannot have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SetAside {
    pub health_check_node_port: Option<i32>,
    pub allocate_node_ports: Option<bool>,
    pub source_ranges: Option<Vec<String>>,
    pub source_ranges_annotation: Option<String>,
}

impl Handover {
    pub(crate) fn of(service: &Service) -> Result<Option<Self>, Problem> {
        let parsed = find(service, HANDOVER).map(|(_, text)| serde_json::from_str(text)).transpose();
        parsed
            .map_err(|error| Problem::invalid(HANDOVER[0], format!("it is not as lbaddr wrote it: {error}")))
    }

    pub(crate) fn annotation(&self) -> String {
        serde_json::to_string(self).expect("text and numbers under fixed keys always serialize")
    }
}

pub(crate) fn pending(service: &Service) -> Problem {
    let message = format!(
        "`lbaddr migrate {}` is handing it over; if that has stopped, run it again",
        Key::of(service)
    );
    Problem::new(Reason::HandoverPending, message)
}

/// Reads the rules, and fails unless Google's controller made each for `service` alone, on one of `ips`.
///
/// A description cannot be changed from the cluster, and a Service's status only by controllers. Together they keep a
/// Service from the load balancer of another, and from that of its namesake in another cluster.
pub(crate) async fn verify_rules(
    cloud: &dyn ComputeService,
    region: &Region,
    service: &Key,
    rules: &BTreeSet<ResourceName>,
    ips: &[IpAddr],
) -> Result<Vec<(ForwardingRule, BackendService)>, ilb::Error> {
    let is_for_it = |description: &str| kubernetes_service(description) == Some(service.to_string());
    let missing = |link: &Link| ilb::Error::Missing { resource: link.clone() };
    let mut verified = Vec::new();
    for name in rules {
        let link = region.link(Kind::ForwardingRule, name);
        let rule: ForwardingRule = read(cloud, &link).await?.ok_or_else(|| missing(&link))?;
        if !is_for_it(&rule.description) {
            return Err(ilb::Error::unusable(
                &link,
                format!("Google's controller did not make it for {service}"),
            ));
        }
        if !rule.ip.is_some_and(|ip| ips.contains(&ip)) {
            return Err(ilb::Error::unusable(&link, format!("its IP is not in the status of {service}")));
        }
        let Some(behind) = &rule.backend_service else {
            return Err(ilb::Error::unusable(&link, "it has no backend service"));
        };
        let behind: BackendService = read(cloud, behind).await?.ok_or_else(|| missing(behind))?;
        if !is_for_it(&behind.description) {
            let reason = "Google's controller shares it among Services. Remove the annotation \
                          alpha.cloud.google.com/load-balancer-backend-share at a quiet time, since that makes the \
                          forwarding rule again";
            return Err(ilb::Error::unusable(&behind.link, reason));
        }
        verified.push((rule, behind));
    }
    Ok(verified)
}
