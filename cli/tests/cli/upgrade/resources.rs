//! Saves a fake cloud's resources, and puts them into a new one.

use std::collections::{BTreeMap, BTreeSet};

use lbaddr::compute::{Kind, Link, Resource, ResourceId};
use lbaddr_fakes::{Call, FakeCloud, Verb};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Each kind comes after those that it can refer to.
const KINDS: [Kind; 8] = [
    Kind::Subnetwork,
    Kind::InstanceGroup,
    Kind::EndpointGroup,
    Kind::Address,
    Kind::HealthCheck,
    Kind::BackendService,
    Kind::ForwardingRule,
    Kind::Firewall,
];

#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    link: String,
    id: String,
    /// Whether it was still there once the release had deleted all that was its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    outlives: bool,
    body: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    endpoints: Vec<Value>,
}

/// All that a new cloud does not have.
pub(crate) fn save(cloud: &FakeCloud) -> Vec<Saved> {
    let preset = FakeCloud::new();
    let mut resources = cloud.all::<Resource>();
    resources.retain(|resource| preset.find::<Resource>(resource.link()).is_none());
    resources.sort_by_key(|resource| KINDS.iter().position(|kind| kind == resource.link().kind()).unwrap());
    let saved = |resource: &Resource| Saved {
        link: resource.link().to_string(),
        id: resource.id().unwrap().0.to_string(),
        outlives: false,
        body: body(resource),
        endpoints: cloud.endpoints(resource.link()).iter().map(|endpoint| json!(endpoint)).collect(),
    };
    resources.iter().map(saved).collect()
}

fn body(resource: &Resource) -> Value {
    let short_links = json!(resource).to_string().replace("https://www.googleapis.com/compute/v1/", "");
    let mut body: Value = serde_json::from_str(&short_links).unwrap();
    // The cloud adds this, and refuses it in an insert.
    if body["addressType"] == "INTERNAL" {
        body.as_object_mut().unwrap().remove("networkTier");
    }
    body
}

/// Notes which of them are still in the cloud.
pub(crate) fn note_survivors(saved: &mut [Saved], cloud: &FakeCloud) {
    for resource in saved {
        resource.outlives = cloud.find::<Resource>(&resource.link.parse().unwrap()).is_some();
    }
}

/// Fills a new cloud, and returns what is in it and is not the owner's to delete.
pub(crate) fn restore(saved: &[Saved], cloud: &FakeCloud) -> Contents {
    let write = |method: &str, path: &str, body: &Value| {
        cloud.write_json(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"));
    };
    let mut new_ids = Vec::new();
    for Saved { link, id, body, endpoints, .. } in saved {
        write("POST", link.rsplit_once('/').unwrap().0, body);
        if !endpoints.is_empty() {
            write("POST", &format!("{link}/attachNetworkEndpoints"), &json!({"networkEndpoints": endpoints}));
        }
        new_ids.push((id, cloud.find::<Resource>(&link.parse().unwrap()).unwrap().id().unwrap().0));
    }
    // A record names each adopted part with its id, and the cloud has chosen new ones.
    for Saved { link, body, .. } in saved {
        let old = body["description"].as_str().unwrap_or_default();
        let renumbered = |word: &str| match new_ids.iter().find(|(id, _)| *id == word) {
            Some((_, new)) => new.to_string(),
            None => word.into(),
        };
        let new = Vec::from_iter(old.split('"').map(renumbered)).join("\"");
        if new != old {
            write("PATCH", link, &json!({"description": new}));
        }
    }
    let owners = BTreeSet::from_iter(saved.iter().filter(|one| !one.outlives).map(|one| &one.link));
    let mut others = contents(cloud);
    others.retain(|link, _| !owners.contains(link));
    others
}

/// Each resource's id and fields by its link, without what the cloud derives, such as an address's users.
pub(crate) type Contents = BTreeMap<String, (Option<ResourceId>, Value)>;

fn contents(cloud: &FakeCloud) -> Contents {
    let unlocked = |mut one: Resource| {
        // A guest takes turns on its host's address, where a free lock leaves its counter.
        if let Resource::Address(address) = &mut one {
            address.labels.retain(|key, value| key != "lbaddr-lock" || value.parse::<u32>().is_err());
        }
        (one.link().to_string(), (one.id(), body(&one)))
    };
    cloud.all::<Resource>().into_iter().map(unlocked).collect()
}

#[track_caller]
pub(crate) fn assert_only(cloud: &FakeCloud, expected: &Contents) {
    let found = contents(cloud);
    for link in found.keys().chain(expected.keys()) {
        assert_eq!(found.get(link), expected.get(link), "{link}");
    }
}

/// The cloud's writes, but for new firewall rules that only deny. Those close ports that were never listed.
pub(crate) fn writes_that_close_no_port(cloud: &FakeCloud) -> Vec<Call> {
    let only_denies = |link: &Link| {
        let rule = json!(cloud.find::<Resource>(link));
        rule["denied"].is_array() && rule["allowed"].is_null()
    };
    let mut writes = crate::support::steps(cloud);
    writes.retain(|call| {
        !(call.is(Verb::Insert, Kind::Firewall) && call.link.as_ref().is_some_and(only_denies))
    });
    writes
}
