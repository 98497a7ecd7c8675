//! The lives that scratch load balancers are taken through. Only one has a VM.

use lbaddr::compute::Link;
use serde_json::{Value, json};

use crate::selftest::{
    nat,
    permissions::{FOR_A_ROUTE, FOR_AN_ATTACHMENT},
    scratch::{Draft, NOBODY, Scratch},
    site::Backend,
};

/// The draining timeout that a new TCP backend service gets anyway.
pub(super) const DRAINING_SECONDS: u64 = 30;

pub(super) enum Action {
    /// Holds an IP under this suffix. The first hold of a story gives it its IP.
    Hold(&'static str),
    Release(&'static str),
    /// Sets these keys of the entry, takes out those that are null, and applies it. The IP must stay.
    Apply(Value),
    /// The same, and the IP must change.
    Move(Value),
    /// Two writers apply an edit each, at once.
    Race(Value, Value),
    /// Inserts these, in order, as a person would.
    Make(Vec<Draft>),
    /// Deletes these, as a person would.
    Unmake(Vec<Link>),
    /// Adopts this forwarding rule, which must not be made again.
    Adopt(Draft),
    /// Deletes all but the address.
    Retain,
    Delete,
    /// Denies everyone these ports of the story's IP, with a rule that is a part of its load balancer.
    Shut([u16; 2]),
    Unshut,
    /// Puts this VM in, and changes nothing else.
    AddVm(Link),
    AwaitHealth,
    /// Reads the VM's health behind two rules.
    ReadHealth,
    /// Takes the VM out, likewise.
    Drain,
}

pub(super) struct Story {
    /// Also the suffix of its load balancer's name.
    pub name: &'static str,
    /// Permissions beyond those of a full run. Without them it is left out.
    pub needs: &'static [&'static str],
    pub steps: Vec<(&'static str, Action)>,
}

/// What every story starts from. Its firewall rules are for clients that cannot exist, and for a tag that no VM has.
pub(super) fn first_entry(scratch: &Scratch, story: &str) -> Value {
    json!({
        "name": scratch.run.name(story),
        "subnet": scratch.site.subnet.to_string(),
        "ports": [80],
        "backends": { "instances": [] },
        "sourceRanges": NOBODY,
        "targetTags": [scratch.run],
    })
}

pub(super) fn all(scratch: &Scratch) -> Vec<Story> {
    let mut stories =
        vec![ports(), settings(scratch), addresses(scratch), writers(), adoption(scratch), routes(scratch)];
    stories.extend(scratch.site.backend.as_ref().map(|backend| with_a_vm(scratch, backend)));
    stories
}

fn ports() -> Story {
    use Action::*;
    let steps = vec![
        ("hold", Hold("ports")),
        ("create on the held IP", Apply(json!({}))),
        ("add a port", Apply(json!({ "ports": [80, 443] }))),
        ("add UDP", Apply(json!({ "ports": [80, 443, "53/udp"] }))),
        ("drop a port and UDP", Apply(json!({ "ports": [80] }))),
        ("make the rule again", Apply(json!({ "ports": [80, 81], "forwarding": "exact" }))),
        ("forward all protocols", Apply(json!({ "allProtocols": true, "allowInterruption": true }))),
        ("delete", Delete),
        ("release", Release("ports")),
    ];
    Story { name: "ports", needs: &[], steps }
}

fn settings(scratch: &Scratch) -> Story {
    use Action::*;
    let groups = scratch.unmarked_parts("yours").endpoint_groups();
    let [primary, standby] = groups.clone().map(|group| group.link.to_string());
    let keys = json!({
        "globalAccess": true,
        "labels": { "purpose": "selftest" },
        "healthCheck": { "protocol": "HTTP", "port": 8080, "path": "/healthz", "interval": "10s", "logging": true },
        "sessionAffinity": "ClientIP",
        "connectionTracking": { "mode": "PerSession", "idleTimeout": "20m" },
        "zonalAffinity": { "mode": "SpillCrossZone", "ratio": 0.5 },
        "drainingTimeout": "5s",
        "logging": { "sampleRate": 0.5 },
        "firewallPriority": 900,
        "firewallLogging": true,
    });
    let no_keys = keys.as_object().into_iter().flatten().map(|(key, _)| (key.clone(), Value::Null)).collect();
    let failover = json!({ "groups": [primary], "failover": { "groups": [standby], "ratio": 0.5 } });
    let steps = vec![
        ("create", Apply(json!({}))),
        ("set ten keys", Apply(keys)),
        ("take them out", Apply(Value::Object(no_keys))),
        ("turn subsetting on", Apply(json!({ "subsetting": true, "allowInterruption": true }))),
        ("turn it off", Apply(json!({ "subsetting": null }))),
        ("change the sources", Apply(json!({ "sourceRanges": null, "sourceTags": [scratch.run] }))),
        ("make two empty groups", Make(groups.to_vec())),
        ("add them, one for failover", Apply(json!({ "backends": failover }))),
        ("drop them", Apply(json!({ "backends": { "instances": [] } }))),
        ("delete the groups", Unmake(groups.map(|group| group.link).into())),
        ("delete", Delete),
    ];
    Story { name: "settings", needs: &[], steps }
}

fn addresses(scratch: &Scratch) -> Story {
    use Action::*;
    let name = |suffix| scratch.run.name(suffix);
    let mut steps = vec![
        ("create with a DNS name", Apply(json!({ "serviceLabel": "selftest", "retainAddress": true }))),
        ("delete, and retain the IP", Retain),
        ("create on it again", Apply(json!({ "retainAddress": null }))),
    ];
    if scratch.site.ipv6.is_some() {
        steps.push(("add IPv6", Apply(json!({ "ipFamilies": ["IPv4", "IPv6"] }))));
        steps.push(("drop IPv6", Apply(json!({ "ipFamilies": ["IPv4"] }))));
    }
    steps.extend([
        ("hold another IP", Hold("next")),
        (
            "move to it",
            Move(json!({ "address": name("next"), "serviceLabel": null, "allowInterruption": true })),
        ),
        ("rename", Apply(json!({ "name": name("renamed"), "movedFrom": name("ips") }))),
        ("delete", Delete),
        ("release", Release("next")),
    ]);
    Story { name: "ips", needs: &[], steps }
}

fn writers() -> Story {
    use Action::*;
    let steps = vec![
        ("two create it at once", Race(json!({}), json!({}))),
        ("two edit it at once", Race(json!({ "ports": [80, 81] }), json!({ "ports": [80, 82] }))),
        ("delete", Delete),
    ];
    Story { name: "writers", needs: &[], steps }
}

fn adoption(scratch: &Scratch) -> Story {
    use Action::*;
    let stranger = scratch.unmarked_parts("by-hand");
    let rule = stranger.rule("tcp-2");
    let steps = vec![
        ("make one by hand", Make(vec![stranger.health_check(), stranger.service("TCP"), rule.clone()])),
        ("adopt it", Adopt(rule)),
        ("edit it", Apply(json!({ "sessionAffinity": "ClientIP" }))),
        ("delete", Delete),
    ];
    Story { name: "adoption", needs: &[], steps }
}

/// Its routes are for a tag that no VM has, and lead to a range that is reserved for documentation.
fn routes(scratch: &Scratch) -> Story {
    use Action::*;
    let at = |priority| {
        let route = json!({ "to": "198.51.100.0/24", "priority": priority, "tags": [scratch.run] });
        // A route to a load balancer with no VM needs consent.
        json!({ "routes": [route], "allowInterruption": true })
    };
    let steps = vec![
        ("create as a next hop", Apply(at(1000))),
        ("change the route", Apply(at(900))),
        ("delete", Delete),
    ];
    Story { name: "routes", needs: FOR_A_ROUTE, steps }
}

/// It has no VM, and no endpoint connects to it.
pub(super) fn publishing(scratch: &Scratch) -> Story {
    use Action::*;
    let subnets = Vec::from_iter(scratch.site.nat_subnets.iter().map(|subnet| subnet.link.to_string()));
    let (first, network) = (Vec::from_iter(subnets.first()), scratch.site.network.to_string());
    let limited = json!([{ "network": network, "limit": 1 }]);
    let publish = |keys: Value| Apply(json!({ "publish": keys }));
    let mut steps = vec![
        ("create, published to nobody", publish(json!({ "natSubnets": first, "accept": [] }))),
        ("accept a network", publish(json!({ "natSubnets": first, "accept": limited }))),
        ("add a port", Apply(json!({ "ports": [80, 443] }))),
        (
            "reject it, and send PROXY headers",
            publish(json!({ "natSubnets": first, "accept": [], "reject": [network], "proxyProtocol": true })),
        ),
    ];
    if subnets.len() > 1 {
        steps.push(("add a NAT subnet", publish(json!({ "natSubnets": subnets, "accept": [] }))));
    }
    steps.extend([
        ("stop publishing", Apply(json!({ "publish": null }))),
        (
            "publish again",
            Apply(json!({ "publish": { "natSubnets": first, "accept": [] }, "allowInterruption": true })),
        ),
        ("delete", Delete),
    ]);
    Story { name: nat::STORY, needs: FOR_AN_ATTACHMENT, steps }
}

/// The network's own firewall rules might admit clients to the VM. So the ports that are forwarded are denied before it
/// joins, and are not the one that is probed.
///
/// The deny rule is a part of the load balancer, so that a sweep deletes it after the forwarding rules and before the
/// address. An apply would delete it too, so only the backends are changed while it is there.
fn with_a_vm(scratch: &Scratch, backend: &Backend) -> Story {
    use Action::*;
    let ports = if [9, 13].contains(&backend.port) { [17, 19] } else { [9, 13] };
    let keys = json!({
        "ports": [ports[0]],
        "healthCheck": { "port": backend.port },
        "drainingTimeout": DRAINING_SECONDS,
        "sourceRanges": null,
        "sourceTags": [scratch.run],
        "targetTags": null,
    });
    let steps = vec![
        ("create", Apply(keys)),
        ("add a port", Apply(json!({ "ports": ports }))),
        ("shut clients out", Shut(ports)),
        ("add the VM", AddVm(backend.vm.clone())),
        ("wait for health", AwaitHealth),
        ("read its health", ReadHealth),
        ("drain", Drain),
        ("delete the deny rule", Unshut),
        ("delete", Delete),
    ];
    Story { name: "vm", needs: &[], steps }
}
