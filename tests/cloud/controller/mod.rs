//! The controller, in process, between a fake API server and the fake cloud.

mod after_migrate;
mod api_server;
mod backends;
mod cluster;
mod clusters;
mod consent;
mod google;
mod grace;
mod handback;
mod locks;
mod moves;
mod part_annotations;
mod protection;
mod publishing;
mod simulation;
mod speed;
mod tenants;
mod uninstall;

use std::net::IpAddr;

use serde_json::{Value, json};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn saying(settings: &str) -> Value {
    annotated("lbaddr/settings", settings)
}

fn on_ports(ports: &[u16]) -> Value {
    json!({"spec": {"ports": Vec::from_iter(ports.iter().map(|port| json!({"port": port})))}})
}

fn on_ip(ip: IpAddr, port: u16) -> Value {
    json!({"spec": {"loadBalancerIP": ip, "ports": [{"port": port}]}})
}

fn both(mut changes: Value, more: Value) -> Value {
    api_server::merge(&mut changes, more);
    changes
}

fn plain() -> Value {
    json!({})
}
