//! What has an IP.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::{catalog::is_within, reading::interface_with};
use crate::{
    audit::{Entry, Origin, OwnerIndex, origin_of},
    compute::{Address, ForwardingRule, IpProtocol, Link, Resource, Typed},
    ilb::{Frontend, Port},
};

/// What has one IP. The same IP can be in use once in each VPC.
///
/// Text in it may be other people's, with any content. Escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IpReport {
    /// The IP.
    pub ip: IpAddr,
    /// The addresses, forwarding rules and VMs that have it.
    pub holders: Vec<IpHolder>,
    /// The routes to it whose traffic the cloud drops, each as a sentence.
    pub failures: Vec<String>,
    /// The subnets whose range it is in.
    pub subnets: Vec<Link>,
    /// Where it was looked for: each a project, or `PROJECT/REGION`.
    pub searched: Vec<String>,
    /// The reads that failed, each as a sentence. With any, an IP that has no holder may still be in use.
    pub unseen: Vec<String>,
}

/// An address, a forwarding rule or a VM that has an IP.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IpHolder {
    /// The resource, its load balancer and its users.
    #[serde(flatten)]
    pub entry: Entry,
    /// Who made it, and for what.
    #[serde(flatten)]
    pub origin: Origin,
    /// The subnet of its IP. An external one has none.
    pub subnet: Option<Link>,
    /// What it forwards, if it is a forwarding rule.
    #[serde(skip)]
    frontend: Option<Frontend>,
}

impl IpReport {
    /// Leaves out the forwarding rules that do not take `port`, unless none does.
    #[must_use]
    pub fn for_port(mut self, port: Port) -> Self {
        let has_port = |rule: &Frontend| {
            let overlaps = |asked| rule.ports.iter().any(|ports| ports.overlaps(asked));
            rule.ports.is_empty() || port.range().is_none_or(overlaps)
        };
        // A rule for the protocol goes before one for all protocols.
        for protocol in [port.protocol().in_api(), IpProtocol::L3Default] {
            let takes_it = |rule: &Frontend| rule.protocol == protocol && has_port(rule);
            if self.holders.iter().flat_map(|holder| &holder.frontend).any(takes_it) {
                self.holders.retain(|holder| holder.frontend.as_ref().is_none_or(takes_it));
                break;
            }
        }
        self
    }
}

impl IpHolder {
    pub(super) fn in_region(owners: &OwnerIndex<'_>, resource: &Resource, ip: IpAddr) -> Self {
        let origin = owners.origin(resource);
        let frontend = ForwardingRule::of(resource).and_then(Frontend::of);
        Self { entry: owners.entry(&origin, resource), origin, subnet: subnet_of(resource, ip), frontend }
    }

    /// A VM, or a global address or forwarding rule, which is no part of a load balancer of ours.
    pub(super) fn elsewhere(resource: &Resource, ip: IpAddr) -> Self {
        let origin = origin_of(resource);
        let users = Address::of(resource).into_iter().flat_map(|address| &address.users);
        let used_by = users.map(ToString::to_string).collect();
        let entry = Entry { ip: Some(ip), used_by, ..Entry::new(resource, &origin, Timestamp::now()) };
        Self { entry, origin, subnet: subnet_of(resource, ip), frontend: None }
    }
}

fn subnet_of(resource: &Resource, ip: IpAddr) -> Option<Link> {
    match resource {
        Resource::Address(address) => address.subnetwork.clone(),
        Resource::ForwardingRule(rule) => rule.subnetwork.clone(),
        Resource::Instance(vm) => interface_with(vm, ip)?.subnetwork.clone(),
        _ => None,
    }
}

pub(super) fn has_ip(resource: &Resource, ip: IpAddr) -> bool {
    match resource {
        Resource::Address(address) => address.ip.is_some_and(|start| {
            let block = address.prefix_length.and_then(|length| IpNet::new(start, length).ok());
            is_within(ip, start) || block.is_some_and(|block| block.contains(&ip))
        }),
        Resource::ForwardingRule(rule) => rule.ip.is_some_and(|start| is_within(ip, start)),
        Resource::Instance(vm) => interface_with(vm, ip).is_some(),
        _ => false,
    }
}
