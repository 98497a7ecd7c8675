//! Forwarding rules.

use super::{
    DesiredAddress,
    layout::{Demand, Layout, lay_out},
    one_ip::{RulesOn, capacity, competes, in_use, rules_on},
};
use crate::{
    address::{self, Mismatch},
    compute::{
        Address, ForwardingRule, IpFamily, IpProtocol, Link, NetworkTier, PortRange, Purpose, Route, Scheme,
        ServiceAttachment, Subnetwork, User,
    },
    ilb::{
        Error,
        model::{SetKeys, family_of, protocol_of},
        observe::{Owned, is_unset},
        spec::{Forwarding, PortSet, Protocol, Spec},
    },
};

pub(super) fn rules(
    owned: &Owned<'_>,
    spec: &Spec,
    subnet: &Subnetwork,
    frontends: &[DesiredAddress<'_>],
) -> Result<Vec<ForwardingRule>, Error> {
    let mut rules = Vec::new();
    for frontend in frontends {
        let RulesOn { own, others, room } = rules_on(owned, &frontend.address);
        let demand = |protocol: Protocol| {
            let has_it = |rule: &&ForwardingRule| protocol_of(rule) == protocol.in_api();
            Demand {
                protocol,
                wanted: spec.listed(protocol),
                live: own.iter().copied().filter(has_it).collect(),
                has_neighbour: others.iter().any(has_it),
            }
        };
        let demands: Vec<_> = spec.carried().into_iter().flatten().map(demand).collect();
        check_promotable(spec, frontend, &demands, own.len())?;
        let first = rules.len();
        let forwarding = forwarding(owned, spec, &demands);
        for layout in lay_out(forwarding, &demands, room, frontend.address.is_shared()) {
            for (link, ports) in named(owned, forwarding, frontend, &layout, &own)? {
                rules.push(rule(owned, spec, subnet, frontend, Some(layout.protocol), link, ports));
            }
        }
        if spec.frontend.has_all_protocols() {
            let live = own.iter().find(|rule| protocol_of(rule) == IpProtocol::L3Default);
            let link = live.map_or_else(|| owned.names.rule(frontend.family, None), |rule| rule.link.clone());
            owned.claim::<ForwardingRule>(&link)?;
            rules.push(rule(owned, spec, subnet, frontend, None, link, Vec::new()));
        }
        check_room(owned, frontend, &rules[first..])?;
    }
    set_service_label(owned, spec, &mut rules);
    carry_over_other_fields(owned, &mut rules);
    Ok(rules)
}

/// Consumers reach only the ports of one rule, so that has all. An adopted one with fewer stays while it has those listed.
fn forwarding(owned: &Owned<'_>, spec: &Spec, demands: &[Demand<'_>]) -> Forwarding {
    let is_published =
        |rule: &ForwardingRule| owned.all::<ServiceAttachment>().any(|own| own.target() == Some(&rule.link));
    let will_do = |demand: &Demand<'_>| {
        demand
            .live
            .iter()
            .any(|rule| is_published(rule) && demand.wanted.without(&PortSet::of(&rule.ports)).is_empty())
    };
    match spec.publish() {
        None => spec.forwarding,
        Some(_) if demands.iter().any(will_do) => Forwarding::Additive,
        Some(_) => Forwarding::All,
    }
}

/// What no key manages passes from each live rule to one rule: that of its name, or else its nearest successor.
fn carry_over_other_fields(owned: &Owned<'_>, rules: &mut [ForwardingRule]) {
    let has_none = |rule: &ForwardingRule| rule.other.to_map().values().all(is_unset);
    let mut live: Vec<&ForwardingRule> = owned.all().filter(|rule| !has_none(rule)).collect();
    live.sort_by_key(|old| rules.iter().all(|rule| rule.link != old.link));
    for old in live {
        let heirs = rules
            .iter_mut()
            .filter(|rule| rule.link == old.link || !owned.owns(&rule.link) && has_none(rule));
        let distance = |rule: &&mut ForwardingRule| {
            (rule.link != old.link, family_of(rule) != family_of(old), protocol_of(rule) != protocol_of(old))
        };
        if let Some(heir) = heirs.min_by_key(distance) {
            heir.other = old.other.clone();
        }
    }
}

/// One rule has the label: the one that has a label now, or else an IPv4 one, and if possible one that is new anyway.
fn set_service_label(owned: &Owned<'_>, spec: &Spec, rules: &mut [ForwardingRule]) {
    let found = |rule: &ForwardingRule| owned.snapshot.get::<ForwardingRule>(&rule.link);
    let cost = |rule: &&ForwardingRule| {
        (
            found(rule).is_none_or(|found| found.service_label.is_none()),
            rule.ip_version,
            found(rule).is_some(),
        )
    };
    let chosen = rules.iter().min_by_key(cost).map(|rule| rule.link.clone());
    for rule in rules {
        let mut keys = SetKeys::of(found(rule).map_or("", |found| &found.description));
        rule.service_label = found(rule).and_then(|found| found.service_label.clone());
        let label =
            if chosen.as_ref() == Some(&rule.link) { spec.frontend.service_label.as_ref() } else { None };
        keys.set("serviceLabel", &mut rule.service_label, label.map(|label| Some(label.to_string())));
        rule.description = keys.description(&owned.marker());
    }
}

fn rule(
    owned: &Owned<'_>,
    spec: &Spec,
    subnet: &Subnetwork,
    frontend: &DesiredAddress<'_>,
    protocol: Option<Protocol>,
    link: Link,
    ports: Vec<PortRange>,
) -> ForwardingRule {
    let mut rule = ForwardingRule::new(link);
    rule.ip = frontend.address.ip;
    rule.ip_version = (frontend.family == IpFamily::V6).then_some(IpFamily::V6);
    rule.protocol = Some(protocol.map_or(IpProtocol::L3Default, Protocol::in_api));
    (rule.all_ports, rule.ports) = (ports.is_empty(), ports);
    rule.load_balancing_scheme = Some(Scheme::Internal);
    rule.backend_service = Some(owned.service_for(protocol));
    rule.network = subnet.network.clone();
    rule.subnetwork = Some(subnet.link.clone());
    rule.network_tier = Some(NetworkTier::Premium);
    rule.allow_global_access = spec.has_global_access();
    rule.labels = spec.labels.clone();
    rule
}

/// Gives each rule its name. A further rule takes that of a live one only if that must go first anyway.
fn named(
    owned: &Owned<'_>,
    forwarding: Forwarding,
    frontend: &DesiredAddress<'_>,
    layout: &Layout<'_>,
    live: &[&ForwardingRule],
) -> Result<Vec<(Link, Vec<PortRange>)>, Error> {
    let mut named: Vec<_> = layout.kept.iter().map(|rule| (rule.link.clone(), rule.ports.clone())).collect();
    // An adopted rule may have the name that is meant for another protocol or family.
    let is_anothers = |link: &Link| {
        let mut rules = owned.all::<ForwardingRule>().filter(|rule| rule.link == *link);
        rules.any(|rule| (family_of(rule), protocol_of(rule)) != (frontend.family, layout.protocol.in_api()))
    };
    for ports in &layout.new {
        let must_wait = |link: &Link| {
            let holder = live.iter().find(|rule| rule.link == *link);
            holder.is_some_and(|rule| {
                forwarding == Forwarding::Additive
                    && PortSet::of(&rule.ports).and(&PortSet::of(ports)).is_empty()
            })
        };
        // A rule's name is a part of its DNS name, so its successor takes that name first.
        let lacks_dns_name =
            |link: &Link| !live.iter().any(|rule| rule.link == *link && rule.service_label.is_some());
        // An attachment or a route can move to a new IP's rule only while the old one is still there.
        let has_referrers =
            owned.all::<ServiceAttachment>().next().is_some() || owned.all::<Route>().next().is_some();
        let is_pointed_at = |link: &Link| has_referrers && live.is_empty() && owned.owns(link);
        let free = owned
            .names
            .rules_of(frontend.family, layout.protocol)
            .filter(|link| named.iter().all(|(taken, _)| taken != link) && !is_anothers(link));
        let Some(link) = free.min_by_key(|link| (is_pointed_at(link), lacks_dns_name(link), must_wait(link)))
        else {
            let most = capacity(&frontend.address);
            let reason = format!("it takes at most {most} forwarding rules, and these ports need more");
            return Err(Error::unusable(&frontend.address.link, reason));
        };
        owned.claim::<ForwardingRule>(&link)?;
        named.push((link, ports.clone()));
    }
    Ok(named)
}

/// An IP whose reservation was deleted can be reserved again only under one rule.
fn check_promotable(
    spec: &Spec,
    frontend: &DesiredAddress<'_>,
    demands: &[Demand<'_>],
    live: usize,
) -> Result<(), Error> {
    let serving = demands.iter().map(|demand| demand.serving().len()).sum::<usize>();
    let advice = match demands.len() {
        _ if !frontend.is_new || live < 2 => return Ok(()),
        2.. => "leave out one protocol to keep the IP, or ask for another IP to keep both",
        _ if spec.forwarding == Forwarding::Additive && serving > 1 => {
            "set `forwarding: all` to keep the IP, at the cost of one interruption, or ask for another IP"
        }
        _ => return Ok(()),
    };
    let reason = format!("it was deleted, and an IP that two rules use cannot be reserved again; {advice}");
    Err(Error::unusable(&frontend.address.link, reason))
}

/// Refuses rules that the address could not take.
fn check_room(
    owned: &Owned<'_>,
    frontend: &DesiredAddress<'_>,
    rules: &[ForwardingRule],
) -> Result<(), Error> {
    let address = &frontend.address;
    if rules.len() > 1 && !address.is_shared() {
        return Err(needs_sharing(address));
    }
    let RulesOn { own, others, room } = rules_on(owned, address);
    let is_live = |rule: &ForwardingRule| {
        own.iter().any(|live| live.link == rule.link && PortSet::of(&live.ports) == PortSet::of(&rule.ports))
    };
    let Some(ip) = address.ip else { return Ok(()) };
    if rules.iter().all(is_live) {
        return Ok(());
    }
    address.users.iter().filter_map(User::as_rule).try_for_each(|rule| owned.snapshot.check_read(rule))?;
    if (frontend.is_new || rules.len() > room) && !others.is_empty() {
        return Err(in_use(ip, &others));
    }
    match others.iter().find(|other| rules.iter().any(|rule| competes(rule, other))) {
        Some(other) => Err(Error::PortConflict { ip, rule: other.link.clone() }),
        None => Ok(()),
    }
}

fn needs_sharing(address: &Address) -> Error {
    if address.family() == IpFamily::V6 {
        return Error::invalid(
            "ports",
            "an IPv6 address cannot be shared, so it serves TCP or UDP, not both, unless you set `allProtocols: true`",
        );
    }
    let actual = address.purpose.clone().or(Some(Purpose::GceEndpoint));
    let mismatch = Mismatch::Purpose { expected: Some(Purpose::SharedLoadBalancerVip), actual };
    address::Error::Mismatch { address: address.link.clone(), mismatch }.into()
}
