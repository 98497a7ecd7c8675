//! The table of the file's keys. Reading, writing, [`Settings`](super::Settings) and the schema all go by it.

use std::collections::BTreeSet;

use super::field::Field;
use crate::{
    compute::ResourceName,
    ilb::spec::{
        Id, Maker, Origin, Spec, SpecBuilder,
        backends::{Backends, Group, Vm},
    },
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
    "owner" => spec.owner, "The team or pipeline whose it is. The default is the command's.";
    "project" => spec.project, "The project that it is in. The default is the command's.";
    "region" => spec.region, "The region that it is in. The default is the command's.";
    "adopt" => spec.adopt, "The forwarding rules of a live load balancer to take over in place. It may stay once that is done.";
    "adoptFirewallRules" => spec.adopt_firewalls, "The firewall rules of the adopted load balancer that lbaddr replaces with its own. All others stay.";
    "reclaim" => spec.reclaim, "Lets `adopt` take back what was abandoned after an earlier adoption: 1 the first time, then 2, and so on.";
    "movedFrom" => spec.moved_from, "The name under which lbaddr has this load balancer now. It may stay once it has moved.";
    "movedTo" => spec.moved_to, "The owner that may take this load balancer over. Once it has gone, the entry makes no new one.";
    "abandon" => spec.abandon, "Gives the load balancer up, and deletes nothing. From then on the entry makes and adopts nothing.";
    "protect" => spec.protect, "Has every delete and every change of IP refused, until an apply has taken the key off.";
    "subnet" => spec.subnet, "The subnet of its IPs: a name, or for Shared VPC projects/HOST/regions/REGION/subnetworks/NAME.";
    "ip" => spec.ips, "The IP to serve on, or one per family. Left out, it stays, or the cloud picks one.";
    "ipFrom" => spec.pools, "The pool that a new IP comes from: CIDRs or FIRST-LAST, inside the subnet.";
    "address" => spec.addresses, "The name of an existing reservation to serve on, or one per family.";
    "shareWith" => spec.share_with, "Other owners whose load balancers may serve on its addresses.";
    "ipFamilies" => spec.families, "IPv4, IPv6 or both.";
    "ports" => spec.ports.0, "The ports to serve, such as 80, 53/udp, 8000-8100, all and all/udp.";
    "forwarding" => spec.forwarding, "How ports are spread over forwarding rules. The default is `additive`. With `exact`, an edit of the ports interrupts the others.";
    "allowInterruption" => spec.allow_interruption, "Consents to edits that cut traffic which the entry still wants. By default they are refused.";
    "allProtocols" => spec.frontend.all_protocols, "Forwards every protocol and port on one rule for each IP. The firewall admits only what is listed.";
    "otherProtocols" => spec.frontend.other_protocols, "Protocols that the firewall admits besides the ports. They imply `allProtocols`.";
    "serviceLabel" => spec.frontend.service_label, "The first label of an internal DNS name.";
    "sharedAddress" => spec.frontend.shared_address, "Whether a new IPv4 address can take several forwarding rules. The default is true, unless it has `serviceLabel`, `publish` or `routes`.";
    "backends", "Where the traffic goes: `instances` or `groups`. Or `unmanaged`, which leaves that to another tool.";
    "backends.mode" => primary.mode, "`unmanaged` leaves the backends to another tool, such as a deploy system.";
    "backends.instances" => primary.instances, "VMs, as ZONE/NAME or URLs.";
    "backends.groups" => primary.groups, "Existing instance groups or GCE_VM_IP endpoint groups, as ZONE/NAME, REGION/NAME or URLs.";
    "backends.failover", "Backends that get traffic only when too few of the others are healthy.";
    "backends.failover.instances" => failover.instances, "VMs to fail over to.";
    "backends.failover.groups" => failover.groups, "Groups to fail over to.";
    "backends.failover.ratio" => spec.balancing.failover_ratio, "Fails over when the healthy share of the primary VMs is below this. The default is when none is healthy.";
    "backends.failover.dropTrafficIfUnhealthy" => spec.balancing.drop_traffic_if_unhealthy, "Drops new connections while no VM is healthy. By default the primary VMs get them.";
    "backends.failover.drain" => spec.balancing.drain_on_failover, "Whether connections stay where they are for a while when traffic moves. The default is true.";
    "healthCheck", "How backends are probed.";
    "healthCheck.protocol" => spec.probe.protocol, "The default is HTTP with a path or host, GRPC with a service, and else TCP.";
    "healthCheck.port" => spec.probe_port, "The port to probe. The default is the lowest TCP port, which then stays while it is listed.";
    "healthCheck.path" => spec.probe.path, "The path of an HTTP, HTTPS or HTTP2 probe.";
    "healthCheck.host" => spec.probe.host, "The Host header of an HTTP, HTTPS or HTTP2 probe.";
    "healthCheck.request" => spec.probe.request, "What a TCP or SSL probe sends.";
    "healthCheck.response" => spec.probe.response, "What the reply must have. It is not for gRPC.";
    "healthCheck.proxyHeader" => spec.probe.proxy_header, "Starts each probe with a PROXY v1 header. It is not for gRPC.";
    "healthCheck.grpcService" => spec.probe.grpc_service, "The service that a gRPC probe asks about.";
    "healthCheck.interval" => spec.probe.interval, "The time between probes, from 1s to 5m. The default is 5s.";
    "healthCheck.timeout" => spec.probe.timeout, "How long a probe may take, at most the interval. The default is 5s, or a shorter interval.";
    "healthCheck.healthyThreshold" => spec.probe.healthy_threshold, "Successes in a row that make a VM healthy, from 1 to 10. The default is 2.";
    "healthCheck.unhealthyThreshold" => spec.probe.unhealthy_threshold, "Failures in a row that make a VM unhealthy, from 1 to 10. The default is 2.";
    "healthCheck.logging" => spec.probe.logging, "Logs each change of a VM's health.";
    "sourceRanges" => spec.source_ranges, "CIDRs that the firewall admits. With no source of any kind, a new load balancer admits everyone.";
    "sourceTags" => spec.firewall.source_tags, "Network tags of VMs that the firewall admits.";
    "sourceServiceAccounts" => spec.firewall.source_accounts, "Service accounts of VMs that the firewall admits. They exclude all tags.";
    "targetTags" => spec.target_tags, "Network tags of the VMs that the firewall rules apply to. The default is all VMs.";
    "targetServiceAccounts" => spec.firewall.target_accounts, "Service accounts of the VMs that the firewall rules apply to. They exclude all tags.";
    "firewallPriority" => spec.firewall.priority, "The priority of the rules that admit, from 0 to 65534. The default is 1000, or 65534 for a rule that admits everyone.";
    "firewallLogging" => spec.firewall.logging, "Logs the connections that the firewall admits, and those to ports that are not listed.";
    "globalAccess" => spec.global_access, "Whether clients in other regions may connect. The default is false, unless there are `routes`.";
    "publish", "Publishes it to other networks through Private Service Connect.";
    "publish.natSubnets" => spec.publish.nat_subnets, "Your subnets of purpose PRIVATE_SERVICE_CONNECT, from which consumers arrive.";
    "publish.accept" => spec.publish.accept, "The projects or networks that may connect, each as a name or like {project: NAME, limit: 10}; or `everyone`.";
    "publish.reject" => spec.publish.reject, "The projects or networks that are turned away.";
    "publish.proxyProtocol" => spec.publish.proxy_protocol, "Starts each TCP connection with a PROXY header that names its consumer.";
    "publish.domain" => spec.publish.domain, "The domain under which consumers get DNS names. It cannot change.";
    "routes" => spec.routes, "Routes whose next hop it is, each like {to: CIDR}, with optional `priority` and `tags`.";
    "sessionAffinity" => spec.balancing.affinity, "Which connections go to the same VM.";
    "connectionTracking", "How the VM of a connection is remembered.";
    "connectionTracking.mode" => spec.balancing.tracking_mode, "Tracks each connection, which is the default, or each session of the affinity.";
    "connectionTracking.persistOnUnhealthy" => spec.balancing.persistence, "Whether a connection stays on a VM that turns unhealthy. By default TCP stays and UDP moves.";
    "connectionTracking.idleTimeout" => spec.balancing.idle_timeout, "When an idle connection is forgotten. The default is 10m.";
    "zonalAffinity", "Sends new connections to VMs in the client's zone.";
    "zonalAffinity.mode" => spec.balancing.spillover, "Whether connections may leave the zone.";
    "zonalAffinity.ratio" => spec.balancing.spillover_ratio, "They leave when the healthy share of the zone's VMs is below this. It implies SpillCrossZone.";
    "weighted" => spec.balancing.weighted, "Spreads connections by the weights that VMs give in their replies to an HTTP probe.";
    "subsetting" => spec.balancing.subsetting, "Each client reaches only some of the VMs, of which there can then be 2,000.";
    "drainingTimeout" => spec.balancing.draining_timeout, "How long the connections of a VM last once it is taken out, up to 1h. The default is 30s for TCP, and 0 for UDP.";
    "logging", "Logs connections.";
    "logging.enabled" => spec.balancing.logging, "The default is true if either other key is given.";
    "logging.sampleRate" => spec.balancing.log_sample_rate, "The share of connections that is logged. The default is 1.";
    "logging.optionalFields" => spec.balancing.log_fields, "`all`, or a list of fields. The default is none.";
    "retainAddress" => spec.retain_address, "Whether the address outlives the load balancer.";
    "manageFirewall" => spec.manage_firewall, "Whether to have firewall rules for traffic and probes. The default is true.";
    "probeFirewall" => spec.probe_firewall, "Whether to have a firewall rule for probes. With false, a rule of the network's must admit them. The default is true.";
    "labels" => spec.labels, "Labels of the forwarding rules and of the addresses that lbaddr reserves.";
};

/// The keys that every load balancer has.
pub(super) const REQUIRED: [&str; 3] = ["name", "ports", "backends"];

/// The keys that must have a value if they are written, each with its advice. An unset variable in a template must not
/// lift a guard, open the firewall on all VMs, or take away an attachment, its consumers or the routes.
const NEVER_BLANK: [(&str, &str); 8] = [
    ("protect", "write `true` or `false`"),
    ("retainAddress", "write `true` or `false`"),
    ("targetTags", "list the tags of the backends, or take the key out"),
    ("targetServiceAccounts", "list the service accounts of the backends, or take the key out"),
    ("publish.natSubnets", "list the subnets that consumers arrive from"),
    ("publish", "give `natSubnets` and `accept`, or take the key out"),
    ("publish.accept", "list the projects or networks that may connect, or write `everyone`"),
    ("routes", "list the routes, or take the key out"),
];

/// The keys whose value may stand for their section, as in `logging: true`.
const SHORTHANDS: [&str; 4] =
    ["backends.mode", "connectionTracking.mode", "zonalAffinity.mode", "logging.enabled"];

impl Key {
    /// The key under this one that a single value is taken for.
    pub(super) fn shorthand(&self) -> Option<&'static Self> {
        Self::under(self.path).find(|key| SHORTHANDS.contains(&key.path))
    }

    /// What to write instead, if this key may not be left blank.
    pub(super) fn advice_if_blank(&self) -> Option<&'static str> {
        NEVER_BLANK.iter().find(|(path, _)| *path == self.path).map(|(_, advice)| *advice)
    }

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
    pub spec: Spec,
    name: Option<ResourceName>,
    pub primary: BackendKeys,
    pub failover: BackendKeys,
}

#[derive(Default)]
pub(super) struct BackendKeys {
    instances: Option<BTreeSet<Vm>>,
    groups: Option<BTreeSet<Group>>,
    mode: Option<Unmanaged>,
}

/// The one word that can stand for the backends.
pub(super) struct Unmanaged;

impl BackendKeys {
    fn of(backends: Option<&Backends>) -> Self {
        match backends.cloned() {
            None => Self::default(),
            Some(Backends::Instances(vms)) => Self { instances: Some(vms), ..Self::default() },
            Some(Backends::Groups(groups)) => Self { groups: Some(groups), ..Self::default() },
            Some(Backends::Unmanaged) => Self { mode: Some(Unmanaged), ..Self::default() },
        }
    }

    pub(super) fn mistake(&self, required: bool) -> Option<&'static str> {
        match (&self.instances, &self.groups) {
            (None, None) if self.mode.is_some() => None,
            _ if self.mode.is_some() => Some("backends that are `unmanaged` cannot be listed too"),
            (None, None) if required => Some("give `instances` or `groups`"),
            (Some(vms), Some(groups)) if !vms.is_empty() && !groups.is_empty() => {
                Some("give `instances` or `groups`, not both")
            }
            _ => None,
        }
    }

    fn into_backends(self) -> Option<Backends> {
        match (self.instances, self.groups) {
            (None, None) => self.mode.map(|Unmanaged| Backends::Unmanaged),
            (_, Some(groups)) if !groups.is_empty() => Some(Backends::Groups(groups)),
            (vms, _) => Some(Backends::Instances(vms.unwrap_or_default())),
        }
    }
}

/// An entry with no keys.
impl Default for Draft {
    fn default() -> Self {
        let mut unnamed = Spec::builder(ResourceName::assembled("unnamed"), [], Backends::instances([]));
        unnamed.spec.origin = Origin(Maker::File);
        Self::over(unnamed)
    }
}

impl Draft {
    /// What the keys leave out stays as `builder` has it.
    pub(super) fn over(builder: SpecBuilder) -> Self {
        let SpecBuilder { spec } = builder;
        Self { spec, name: None, primary: BackendKeys::default(), failover: BackendKeys::default() }
    }

    /// The keys that say `spec`.
    pub(super) fn of(spec: &Spec) -> Self {
        Self {
            spec: spec.clone(),
            name: Some(spec.id.name().clone()),
            primary: BackendKeys::of(Some(&spec.backends)),
            failover: BackendKeys::of(spec.balancing.failover.as_ref()),
        }
    }

    pub(super) fn name(&self) -> Option<&ResourceName> {
        self.name.as_ref()
    }

    pub(super) fn into_builder(self) -> SpecBuilder {
        let Self { mut spec, name, primary, failover } = self;
        spec.id = name.map_or(spec.id, Id::from);
        spec.backends = primary.into_backends().unwrap_or(spec.backends);
        spec.balancing.failover = failover.into_backends().or(spec.balancing.failover);
        SpecBuilder { spec }
    }
}
