//! `lbaddr controller` on a real API server, under the rights that `deploy/` grants. More stories are told in process,
//! in the library's `tests/cloud/controller`.

mod backends;
mod chart;
mod cluster;
mod failover;
mod figures;
mod googles;
mod inheritance;
mod installations;
mod migrate;
mod migrate_many;
mod moves;
mod pages;
mod pool;
mod proxy;
mod relay;
mod resync;
mod rig;
mod rollout;
mod servers;
mod services;
mod truth;
mod upgrade;
mod usage;

use std::net::IpAddr;

use lbaddr::compute::{ForwardingRule, Resource};
use lbaddr_fakes::ResourceType;
use serde_json::{Value, json};

use self::rig::{Rig, eventually};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn on_port(port: u16) -> Value {
    json!({"spec": {"ports": [{"port": port}]}})
}

impl Rig {
    fn parts_of<T: ResourceType>(&self, name: &str) -> Vec<T> {
        self.parts(name).iter().filter_map(T::of).cloned().collect()
    }

    /// Waits until the Service's only forwarding rule has this IP and port.
    #[track_caller]
    fn wait_for_rule(&self, name: &str, ip: IpAddr, port: u16) {
        eventually(
            || self.parts_of::<ForwardingRule>(name),
            |rules| matches!(&rules[..], [rule] if rule.ip == Some(ip) && rule.ports == [port.into()]),
        );
    }

    /// Waits until the Service is gone, by when its parts must be too.
    #[track_caller]
    fn assert_leaves_nothing(&self, name: &str) {
        self.wait_gone(name);
        assert_eq!(
            Vec::from_iter(self.parts(name).iter().map(Resource::link)),
            [] as [&lbaddr::compute::Link; 0]
        );
    }
}
