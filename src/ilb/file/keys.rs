//! The table of the file's keys. Reading, writing, [`Settings`](super::Settings) and the schema all go by it.

use std::collections::BTreeSet;

use super::{field::Field, scalar::Affinity};
use crate::{
    compute::ResourceName,
    ilb::{Backends, Group, Id, Spec, SpecBuilder, Vm},
};

#[derive(Debug)]
pub(super) struct Key {
    /// With the keys that it is under, such as `healthCheck.port`.
    pub path: &'static str,
    pub about: &'static str,
    /// `None` for a key that has keys under it.
    pub field: Option<fn(&mut Draft) -> &mut dyn Field>,
}

/// Each row is a key, the field of [`Draft`] that it sets, and what an editor says of it.
macro_rules! keys {
    ($($path:literal $(=> $($field:tt).+)?, $about:literal;)*) => {
        &[$(Key { path: $path, about: $about, field: keys!(@field $($($field).+)?) }),*]
    };
    (@field) => { None };
    (@field $($field:tt).+) => { Some(|draft| &mut draft.$($field).+) };
}

/// In the order in which they are written.
pub(super) static KEYS: &[Key] = keys! {
    "name" => name, "The load balancer's name: 1 to 63 lowercase letters, digits and hyphens.";
    "project" => spec.project, "The project that it is in. The default is the command's.";
    "region" => spec.region, "The region that it is in. The default is the command's.";
    "subnet" => spec.subnet, "The subnet of its IPs: a name, or for Shared VPC projects/HOST/regions/REGION/subnetworks/NAME.";
    "ip" => spec.ips, "The IP to serve on, or one per family. Left out, it stays, or the cloud picks one.";
    "address" => spec.addresses, "The name of an existing reservation to serve on, or one per family.";
    "ipFamilies" => spec.families, "IPv4, IPv6 or both.";
    "ports" => spec.ports.0, "The ports to serve, such as 80, 53/udp, 8000-8100, all and all/udp.";
    "backends", "Where the traffic goes: `instances` or `groups`.";
    "backends.instances" => instances, "VMs, as ZONE/NAME or URLs.";
    "backends.groups" => groups, "Existing instance groups or GCE_VM_IP endpoint groups, as ZONE/NAME, REGION/NAME or URLs.";
    "healthCheck", "How backends are probed.";
    "healthCheck.port" => probe_port, "The port to probe. The default is the lowest TCP port.";
    "healthCheck.path" => spec.probe_path, "The path of an HTTP GET. Without it, the probe is a TCP connection.";
    "sourceRanges" => spec.source_ranges, "CIDRs that the firewall admits. With none, it admits everyone.";
    "targetTags" => spec.target_tags, "Network tags of the VMs that the firewall rules apply to. The default is all VMs.";
    "globalAccess" => spec.global_access, "Whether clients in other regions may connect.";
    "sessionAffinity" => affinity, "Which connections go to the same VM.";
    "retainAddress" => spec.retain_address, "Whether the address outlives the load balancer.";
    "manageFirewall" => spec.manage_firewall, "Whether to have firewall rules for traffic and probes. The default is true.";
    "labels" => spec.labels, "Labels of the forwarding rules and of the addresses that lbaddr reserves.";
};

/// The keys that every load balancer has.
pub(super) const REQUIRED: [&str; 3] = ["name", "ports", "backends"];

impl Key {
    /// The keys right under `section`, which is empty for the top.
    pub(super) fn under(section: &str) -> impl Iterator<Item = &'static Self> {
        KEYS.iter().filter(move |key| key.split().0 == section)
    }

    pub(super) fn name(&self) -> &'static str {
        self.split().1
    }

    fn split(&self) -> (&'static str, &'static str) {
        self.path.rsplit_once('.').unwrap_or(("", self.path))
    }
}

/// Whether the key `path` is `outer`, or is under it.
pub(super) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// A spec, and beside it the keys that a spec holds in another form.
pub(super) struct Draft {
    spec: Spec,
    name: Option<ResourceName>,
    instances: Option<BTreeSet<Vm>>,
    groups: Option<BTreeSet<Group>>,
    probe_port: Option<u16>,
    affinity: Option<Affinity>,
}

/// An entry with no keys.
impl Default for Draft {
    fn default() -> Self {
        let unnamed = Spec::builder(ResourceName::assembled("unnamed"), [], Backends::instances([]));
        Self::over(unnamed)
    }
}

impl Draft {
    /// What the keys leave out stays as `builder` has it.
    pub(super) fn over(builder: SpecBuilder) -> Self {
        let SpecBuilder { spec, probe_port } = builder;
        Self { spec, name: None, instances: None, groups: None, probe_port, affinity: None }
    }

    /// The keys that say `spec`.
    pub(super) fn of(spec: &Spec) -> Self {
        let (instances, groups) = match spec.backends.clone() {
            Backends::Instances(vms) => (Some(vms), None),
            Backends::Groups(groups) => (None, Some(groups)),
        };
        Self {
            spec: spec.clone(),
            name: Some(spec.id.name().clone()),
            instances,
            groups,
            probe_port: Some(spec.probe_port).filter(|port| Some(*port) != spec.ports.lowest_tcp()),
            affinity: spec.client_ip_affinity.then_some(Affinity::ClientIp),
        }
    }

    pub(super) fn name(&self) -> Option<&ResourceName> {
        self.name.as_ref()
    }

    /// What is wrong with the choice between instances and groups.
    pub(super) fn backends_mistake(&self, required: bool) -> Option<&'static str> {
        match (&self.instances, &self.groups) {
            (None, None) if required => Some("give `instances` or `groups`"),
            (Some(vms), Some(groups)) if !vms.is_empty() && !groups.is_empty() => {
                Some("give `instances` or `groups`, not both")
            }
            _ => None,
        }
    }

    pub(super) fn into_builder(self) -> SpecBuilder {
        let Self { mut spec, name, instances, groups, probe_port, affinity } = self;
        spec.id = name.map_or(spec.id, Id::from);
        spec.backends = match (instances, groups) {
            (None, None) => spec.backends,
            (_, Some(groups)) if !groups.is_empty() => Backends::Groups(groups),
            (vms, _) => Backends::Instances(vms.unwrap_or_default()),
        };
        spec.client_ip_affinity =
            affinity.map_or(spec.client_ip_affinity, |affinity| affinity != Affinity::None);
        SpecBuilder { spec, probe_port }
    }
}
