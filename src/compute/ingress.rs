//! What a VPC's firewall rules do with a packet on its way to a VM. No I/O.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{
    Allowed, Direction, Firewall, IPV6_PREFIX_LEN, Instance, IpFamily, Link, PortRange, ServiceAccount,
    StackType,
};

/// The protocols that a rule may spell by name or by number.
const PROTOCOL_NUMBERS: [(&str, &str); 7] = [
    ("icmp", "1"),
    ("tcp", "6"),
    ("udp", "17"),
    ("esp", "50"),
    ("ah", "51"),
    ("ipip", "94"),
    ("sctp", "132"),
];

/// The first packet of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet<'a> {
    pub network: &'a Link,
    pub source: Source<'a>,
    pub destination: IpAddr,
    /// As a firewall rule spells it, in either case.
    pub protocol: &'a str,
    pub port: u16,
}

/// The sender of a packet. Only a VM of the same VPC has tags or an account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Source<'a> {
    pub ip: IpAddr,
    pub tags: &'a [String],
    pub account: Option<&'a str>,
}

impl<'a> Source<'a> {
    pub(crate) fn vm(ip: IpAddr, vm: &'a Instance) -> Self {
        Self { ip, tags: &vm.tags.items, account: vm.service_accounts.first().map(|account| &*account.email) }
    }
}

impl From<IpAddr> for Source<'_> {
    fn from(ip: IpAddr) -> Self {
        Self { ip, tags: &[], account: None }
    }
}

/// What the firewall does with a packet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict<'r> {
    Admitted(&'r Firewall),
    /// A rule would admit it, but this one denies it first.
    Overridden(&'r Firewall),
    /// No rule would admit it. A network may end in a rule that denies the rest, which is then not the cause.
    NotAdmitted(Option<&'r Firewall>),
}

impl<'r> Verdict<'r> {
    pub(crate) fn admitting(self) -> Option<&'r Firewall> {
        if let Self::Admitted(rule) = self { Some(rule) } else { None }
    }

    pub(crate) fn denial(self) -> Option<&'r Firewall> {
        if let Self::Overridden(rule) | Self::NotAdmitted(Some(rule)) = self { Some(rule) } else { None }
    }
}

/// The one answer to whether `rules` let the packet into `vm`. They may be of any network and direction.
pub(crate) fn verdict<'r>(rules: &[&'r Firewall], packet: &Packet<'_>, vm: &Instance) -> Verdict<'r> {
    let matching = || rules.iter().copied().filter(|rule| matches(rule, packet, vm));
    match strongest(matching()) {
        Some(rule) if !denies(rule) => Verdict::Admitted(rule),
        Some(denial) if !matching().all(denies) => Verdict::Overridden(denial),
        denial => Verdict::NotAdmitted(denial),
    }
}

/// Whether `others` let in all that `rule` lets in to `ip`. With no `vms`, that must hold for any VM.
pub(crate) fn admit_all_of(
    others: &[&Firewall],
    rule: &Firewall,
    (network, ip): (&Link, IpAddr),
    vms: Option<&[&Instance]>,
) -> bool {
    let stand_ins = any_targets(rule, others);
    let mut vms: Vec<&Instance> = vms.map_or_else(|| stand_ins.iter().collect(), <[_]>::to_vec);
    vms.retain(|vm| covers_vm(rule, vm));
    if vms.is_empty() {
        vms.extend(&stand_ins);
    }
    vms.dedup_by(|one, other| {
        (&one.tags.items, &one.service_accounts) == (&other.tags.items, &other.service_accounts)
    });

    sample_packets(rule, others, (network, ip))
        .all(|packet| vms.iter().all(|vm| verdict(others, &packet, vm).admitting().is_some()))
}

/// Whether some packet to `ip` matches both rules. Rules that name different targets are taken to be for different VMs.
pub(crate) fn overlap(rule: &Firewall, other: &Firewall, (network, ip): (&Link, IpAddr)) -> bool {
    if !covers_destination(rule, network, ip) || !covers_destination(other, network, ip) {
        return false;
    }
    let vms = [any_targets(rule, &[]), any_targets(other, &[])].concat();
    sample_packets(rule, &[other], (network, ip))
        .any(|packet| vms.iter().any(|vm| matches(rule, &packet, vm) && matches(other, &packet, vm)))
}

/// A packet for each source and port of `rule` that `others` could tell apart.
fn sample_packets<'a>(
    rule: &'a Firewall,
    others: &[&Firewall],
    (network, ip): (&'a Link, IpAddr),
) -> impl Iterator<Item = Packet<'a>> + use<'a> {
    let nowhere = everyone(IpFamily::of(ip)).network();
    let by_ip =
        source_ranges(rule).flat_map(|range| sample_sources(others.iter().copied(), range)).map(Source::from);
    let by_tag = rule.source_tags.chunks(1).map(|tags| Source { tags, ..nowhere.into() });
    let by_account =
        rule.source_service_accounts.iter().map(|one| Source { account: Some(one), ..nowhere.into() });
    let sources: Vec<Source<'a>> = by_ip.chain(by_tag).chain(by_account).collect();

    let named = others.iter().copied().chain([rule]).flat_map(entries).flat_map(|entry| &entry.ports);
    let runs = port_runs(named.copied());
    let protocols: BTreeSet<&str> =
        entries(rule).map(|entry| &*entry.protocol).chain(["tcp", "udp"]).collect();
    let ports =
        protocols.into_iter().flat_map(|protocol| runs.iter().map(move |run| (protocol, run.first())));
    let ports: Vec<_> = ports.filter(|(protocol, port)| covers_port(rule, protocol, *port)).collect();
    sources.into_iter().flat_map(move |source| {
        let packet = move |(protocol, port)| Packet { network, source, destination: ip, protocol, port };
        ports.clone().into_iter().map(packet)
    })
}

/// For each target of `rule`, the worst VM that has it: one that is also a target of every denial among `others`.
fn any_targets(rule: &Firewall, others: &[&Firewall]) -> Vec<Instance> {
    let denials = || others.iter().filter(|other| denies(other));
    let vm = |tag: Option<&String>, account: Option<&String>| {
        let mut vm = Instance::new(rule.link.clone());
        vm.tags.items = denials().flat_map(|denial| &denial.target_tags).chain(tag).cloned().collect();
        let accounts = denials().flat_map(|denial| &denial.target_service_accounts).chain(account);
        vm.service_accounts = accounts.cloned().map(ServiceAccount::new).collect();
        vm
    };
    if !has_targets(rule) {
        return vec![vm(None, None)];
    }
    let tagged = rule.target_tags.iter().map(|tag| vm(Some(tag), None));
    tagged.chain(rule.target_service_accounts.iter().map(|account| vm(None, Some(account)))).collect()
}

/// Whether `vm` has an interface of this family in the network, without which no rule gets a packet to it.
pub(crate) fn can_receive(vm: &Instance, network: &Link, family: IpFamily) -> bool {
    let mut interfaces = vm.network_interfaces.iter().filter(|nic| nic.network.as_ref() == Some(network));
    interfaces.any(|nic| match family {
        IpFamily::V4 => nic.stack_type != Some(StackType::Ipv6Only),
        IpFamily::V6 => matches!(nic.stack_type, Some(StackType::DualStack | StackType::Ipv6Only)),
    })
}

/// The rule that keeps `sender` from sending the packet. With none, it may.
pub(crate) fn egress_denial<'r>(
    rules: impl IntoIterator<Item = &'r Firewall>,
    packet: &Packet<'_>,
    sender: &Instance,
) -> Option<&'r Firewall> {
    let Packet { network, source, destination, protocol, port } = *packet;
    let has = |ranges: &[IpNet], ip| ranges.iter().any(|range| range.contains(&ip));
    let matching = rules.into_iter().filter(|rule| {
        (!rule.disabled && rule.direction == Direction::Egress && rule.network.as_ref() == Some(network))
            && (has(&rule.destination_ranges, destination)
                || rule.destination_ranges.is_empty() && destination.is_ipv4())
            && (has(&rule.source_ranges, source.ip) || rule.source_ranges.is_empty())
            && covers_port(rule, protocol, port)
            && covers_vm(rule, sender)
    });
    strongest(matching).filter(|rule| denies(rule))
}

fn strongest<'r>(rules: impl Iterator<Item = &'r Firewall>) -> Option<&'r Firewall> {
    rules.min_by_key(|rule| (rule.effective_priority(), !denies(rule), &rule.link))
}

pub(crate) fn matches(rule: &Firewall, packet: &Packet<'_>, vm: &Instance) -> bool {
    !rule.disabled
        && covers_destination(rule, packet.network, packet.destination)
        && covers_port(rule, packet.protocol, packet.port)
        && covers_source(rule, packet.source)
        && covers_vm(rule, vm)
}

pub(crate) fn denies(rule: &Firewall) -> bool {
    !rule.denied.is_empty()
}

pub(crate) fn covers_destination(rule: &Firewall, network: &Link, ip: IpAddr) -> bool {
    rule.direction == Direction::Ingress
        && rule.network.as_ref() == Some(network)
        && rule.source_ranges.iter().all(|range| range.addr().is_ipv4() == ip.is_ipv4())
        && (rule.destination_ranges.is_empty() || rule.destination_ranges.iter().any(|to| to.contains(&ip)))
}

pub(crate) fn covers_port(rule: &Firewall, protocol: &str, port: u16) -> bool {
    entries(rule).any(|entry| {
        covers_protocol(entry, protocol)
            && (entry.ports.is_empty() || entry.ports.iter().any(|ports| ports.contains(port)))
    })
}

pub(crate) fn covers_protocol(entry: &Allowed, protocol: &str) -> bool {
    entry.protocol.eq_ignore_ascii_case("all")
        || protocol_name(&entry.protocol).eq_ignore_ascii_case(protocol_name(protocol))
}

pub(crate) fn protocol_name(protocol: &str) -> &str {
    PROTOCOL_NUMBERS.iter().find(|(_, number)| *number == protocol).map_or(protocol, |(name, _)| name)
}

pub(crate) fn covers_source(rule: &Firewall, source: Source<'_>) -> bool {
    source_ranges(rule).any(|range| range.contains(&source.ip))
        || source.tags.iter().any(|tag| rule.source_tags.contains(tag))
        || rule.source_service_accounts.iter().any(|account| Some(account.as_str()) == source.account)
}

/// A rule that names no source of any kind is for all of IPv4.
pub(crate) fn source_ranges(rule: &Firewall) -> impl Iterator<Item = IpNet> {
    let names_none = rule.source_ranges.is_empty()
        && rule.source_tags.is_empty()
        && rule.source_service_accounts.is_empty();
    rule.source_ranges.iter().copied().chain(names_none.then(IpNet::default))
}

pub(crate) fn covers_vm(rule: &Firewall, vm: &Instance) -> bool {
    !has_targets(rule)
        || vm.tags.items.iter().any(|tag| rule.target_tags.contains(tag))
        || vm.service_accounts.iter().any(|account| rule.target_service_accounts.contains(&account.email))
}

pub(crate) fn has_targets(rule: &Firewall) -> bool {
    !rule.target_tags.is_empty() || !rule.target_service_accounts.is_empty()
}

pub(crate) fn entries(rule: &Firewall) -> impl Iterator<Item = &Allowed> {
    rule.allowed.iter().chain(&rule.denied)
}

/// Where Google's health checks of an internal passthrough load balancer come from.
pub(crate) fn probe_range(family: IpFamily) -> IpNet {
    const V4: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(35, 191, 0, 0)), 16);
    const V6: IpNet = IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2600, 0x2d00, 1, 0xb029, 0, 0, 0, 0)), 64);
    if family == IpFamily::V4 { V4 } else { V6 }
}

/// What a firewall rule for probes admits. Google's controllers also admit a second range of its probers. No probe
/// needs it, but it does no harm, and taking it out would rewrite every such rule.
pub(crate) fn probe_ranges(family: IpFamily) -> impl Iterator<Item = IpNet> {
    const SECOND: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(130, 211, 0, 0)), 22);
    match family {
        IpFamily::V4 => vec![probe_range(family), SECOND].into_iter(),
        IpFamily::V6 => vec![probe_range(family)].into_iter(),
    }
}

/// Every source of a family but the health checks. A rule cannot name an exception, so these are the ranges around them.
pub(crate) fn all_but_probes(family: IpFamily) -> &'static [IpNet] {
    static RANGES: LazyLock<[Vec<IpNet>; 2]> = LazyLock::new(|| {
        [IpFamily::V4, IpFamily::V6].map(|family| without(everyone(family), probe_range(family)))
    });
    &RANGES[usize::from(family == IpFamily::V6)]
}

/// The fewest ranges that cover all of `range` but `hole`, in order.
pub(crate) fn without(range: IpNet, hole: IpNet) -> Vec<IpNet> {
    if hole.contains(&range) {
        return Vec::new();
    }
    if !range.contains(&hole) {
        return vec![range];
    }
    let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| without(half, hole)).collect()
}

pub(crate) fn everyone(family: IpFamily) -> IpNet {
    match family {
        IpFamily::V4 => Ipv4Net::default().into(),
        IpFamily::V6 => Ipv6Net::default().into(),
    }
}

pub(crate) fn admits_everyone(rule: &Firewall) -> bool {
    !denies(rule) && source_ranges(rule).any(|range| range.prefix_len() == 0)
}

/// The family of the rule's ranges. One that has none is for IPv4.
pub(crate) fn family(rule: &Firewall) -> IpFamily {
    let range = rule.destination_ranges.iter().chain(&rule.source_ranges).next();
    range.map_or(IpFamily::V4, |range| IpFamily::of(range.addr()))
}

/// Whether only health checks come from `range`. Those of external load balancers count: GKE admits them too.
pub(crate) fn is_probe_range(range: IpNet) -> bool {
    let external =
        ["209.85.152.0/22", "209.85.204.0/22", "2600:1901:8001::/48"].into_iter().flat_map(str::parse);
    probe_ranges(IpFamily::of(range.addr())).chain(external).any(|probes| probes.contains(&range))
}

/// The destination range that is only this IP of a load balancer.
pub(crate) fn only(ip: IpAddr) -> IpNet {
    IpNet::new(ip, IPV6_PREFIX_LEN).unwrap_or(ip.into())
}

/// One sender, which may stand for many.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    pub source: Source<'a>,
    /// The range that it stands for, if it is known to stand for one.
    pub range: Option<IpNet>,
}

/// Whether the rule admits anyone but the probes.
pub(crate) fn admits_clients(rule: &Firewall) -> bool {
    !denies(rule)
        && (!rule.source_tags.is_empty()
            || !rule.source_service_accounts.is_empty()
            || source_ranges(rule).any(|range| !is_probe_range(range)))
}

/// Stand-ins for the clients whom `rules` are meant to admit to a port of `vip`.
///
/// The first is a neighbour of `vip`. It also stands for any range that has `vip`, since one as wide as 0.0.0.0/0
/// is mostly IPs that no client has.
pub(crate) fn likely_clients<'a>(
    rules: &[&'a Firewall],
    vip: IpAddr,
    protocol: &str,
    port: u16,
) -> Vec<Sender<'a>> {
    let mut senders = vec![Sender { source: vip.into(), range: None }];
    for rule in rules.iter().filter(|rule| admits_clients(rule) && covers_port(rule, protocol, port)) {
        let elsewhere = source_ranges(rule).filter(|range| {
            range.addr().is_ipv4() == vip.is_ipv4() && !is_probe_range(*range) && !range.contains(&vip)
        });
        senders.extend(elsewhere.flat_map(|range| stand_ins(rules, range)));
        let account = rule.source_service_accounts.first().map(String::as_str);
        if account.is_some() || !rule.source_tags.is_empty() {
            senders
                .push(Sender { source: Source { ip: vip, tags: &rule.source_tags, account }, range: None });
        }
    }
    senders
}

pub(crate) fn stand_ins<'a>(rules: &[&Firewall], range: IpNet) -> impl Iterator<Item = Sender<'a>> + use<'a> {
    let ips = sample_sources(rules.iter().copied(), range);
    ips.into_iter().map(move |ip| Sender { source: ip.into(), range: Some(range) })
}

/// One IP for each part of `range` that `rules` could treat differently, so that a few stand for all.
pub(crate) fn sample_sources<'r>(
    rules: impl IntoIterator<Item = &'r Firewall>,
    range: IpNet,
) -> BTreeSet<IpAddr> {
    let past = |named: IpNet| match named.broadcast() {
        IpAddr::V4(last) => IpAddr::V4(last.to_bits().saturating_add(1).into()),
        IpAddr::V6(last) => IpAddr::V6(last.to_bits().saturating_add(1).into()),
    };
    let named = rules.into_iter().flat_map(|rule| &rule.source_ranges);
    let starts = named.flat_map(|named| [named.network(), past(*named)]);
    starts.filter(|start| range.contains(start)).chain([range.network()]).collect()
}

/// Cuts all ports into runs, each of which is wholly inside or outside each of `named`.
pub(crate) fn port_runs(named: impl IntoIterator<Item = PortRange>) -> Vec<PortRange> {
    let ends = named.into_iter().flat_map(|ports| [ports.first().saturating_sub(1), ports.last()]);
    let ends: BTreeSet<u16> = ends.chain([0, u16::MAX]).collect();
    ends.iter()
        .zip(ends.iter().skip(1))
        .filter_map(|(before, last)| PortRange::new(before + 1, *last))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NETWORK: &str = "projects/demo/global/networks/default";

    fn rule(changes: Value) -> Firewall {
        let mut rule = json!({
            "selfLink": "projects/demo/global/firewalls/rule", "network": NETWORK,
            "allowed": [{"IPProtocol": "tcp", "ports": ["79-81"]}],
        });
        rule.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serde_json::from_value(rule).unwrap()
    }

    /// From a VM with the tag `web` to one with the tag `db`.
    fn is_admitted(rules: &[Firewall]) -> bool {
        let vm = |name: &str| -> Instance {
            let link = format!("projects/demo/zones/us-central1-a/instances/{name}");
            let vm =
                json!({"selfLink": link, "tags": {"items": [name]}, "serviceAccounts": [{"email": name}]});
            serde_json::from_value(vm).unwrap()
        };
        let (client, network) = (vm("web"), NETWORK.parse().unwrap());
        let source = Source::vm("10.1.0.2".parse().unwrap(), &client);
        let destination = "10.0.0.5".parse().unwrap();
        let packet = Packet { network: &network, source, destination, protocol: "TCP", port: 80 };
        verdict(&Vec::from_iter(rules), &packet, &vm("db")).admitting().is_some()
    }

    #[test]
    fn a_rule_admits_only_what_all_its_fields_cover() {
        for (changes, expected) in [
            (json!({}), true),
            (json!({"disabled": true}), false),
            (json!({"direction": "EGRESS"}), false),
            (json!({"network": "projects/demo/global/networks/lab"}), false),
            (json!({"allowed": [{"IPProtocol": "6"}]}), true),
            (json!({"allowed": [{"IPProtocol": "all"}]}), true),
            (json!({"allowed": [{"IPProtocol": "udp"}, {"IPProtocol": "tcp", "ports": ["81"]}]}), false),
            (json!({"destinationRanges": ["10.0.0.6"]}), false),
            (json!({"sourceRanges": ["10.2.0.0/16"]}), false),
            (json!({"sourceRanges": ["::/0"], "sourceTags": ["web"]}), false),
            (json!({"sourceRanges": ["10.2.0.0/16"], "sourceTags": ["web"]}), true),
            (json!({"sourceTags": ["db"]}), false),
            (json!({"sourceServiceAccounts": ["web"], "targetServiceAccounts": ["db"]}), true),
            (json!({"targetServiceAccounts": ["web"]}), false),
            (json!({"targetTags": ["cache", "db"]}), true),
            (json!({"targetTags": ["web"]}), false),
        ] {
            assert_eq!(is_admitted(&[rule(changes.clone())]), expected, "{changes}");
        }
    }

    #[test]
    fn the_lowest_priority_decides_and_a_denial_wins_a_tie() {
        for (priority, expected) in [(999, false), (1000, false), (1001, true)] {
            let denial = json!({"allowed": [], "denied": [{"IPProtocol": "tcp"}], "priority": priority});
            assert_eq!(is_admitted(&[rule(json!({})), rule(denial)]), expected, "{priority}");
        }
    }

    #[test]
    fn samples_reach_each_side_of_every_edge() {
        let rules = [rule(json!({"sourceRanges": ["10.1.0.0/16", "0.0.0.0/0", "192.168.0.0/16"]}))];
        let sources = sample_sources(&rules, "10.0.0.0/8".parse().unwrap());
        assert_eq!(format!("{sources:?}"), "{10.0.0.0, 10.1.0.0, 10.2.0.0}");

        let runs = port_runs(["1", "80-90", "85", "65535"].map(|ports| ports.parse().unwrap()));
        let runs: Vec<String> = runs.iter().map(ToString::to_string).collect();
        assert_eq!(runs, ["1", "2-79", "80-84", "85", "86-90", "91-65534", "65535"]);
    }
}
