//! Objects for unit tests.

use k8s_openapi::api::{
    core::v1::{Node, Service},
    discovery::v1::EndpointSlice,
};
use serde_json::{Value, from_value, json};

use super::service::{CLASS, Translator};
use crate::{address::Owner, compute::Region};

pub(crate) fn region() -> Region {
    "demo/us-central1".parse().unwrap()
}

pub(crate) fn translator() -> Translator {
    Translator::new(region(), Owner::default())
}

/// `shop/cart` with our class and port 80, after `changes` are merged into it.
pub(crate) fn service(changes: Value) -> Service {
    let mut service = json!({
        "metadata": {"namespace": "shop", "name": "cart", "uid": "1"},
        "spec": {"type": "LoadBalancer", "loadBalancerClass": CLASS, "ports": [{"port": 80}]},
    });
    merge(&mut service, changes);
    from_value(service).unwrap()
}

fn merge(target: &mut Value, changes: Value) {
    match changes {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
        value => *target = value,
    }
}

pub(crate) fn node(zone: char, name: &str) -> Node {
    node_with(zone, name, json!({}))
}

pub(crate) fn node_with(zone: char, name: &str, changes: Value) -> Node {
    let provider = format!("gce://demo/us-central1-{zone}/{name}");
    let mut node = json!({"metadata": {"name": name}, "spec": {"providerID": provider}});
    merge(&mut node, changes);
    from_value(node).unwrap()
}

/// A slice of `shop/cart`, with an endpoint on each node that has these conditions.
pub(crate) fn slice(name: &str, endpoints: &[(&str, Value)]) -> EndpointSlice {
    let endpoint = |(node, conditions): &(&str, Value)| json!({"addresses": ["10.4.0.1"], "nodeName": node, "conditions": conditions});
    from_value(json!({
        "metadata": {"namespace": "shop", "name": name, "labels": {"kubernetes.io/service-name": "cart"}},
        "addressType": "IPv4",
        "endpoints": endpoints.iter().map(endpoint).collect::<Vec<_>>(),
    }))
    .unwrap()
}
