//! Forwarding rules: which stay, which go, and which are made.

use super::{
    fields::diff,
    frontend::{Front, in_use, serves_on},
    steps::{StepId, Steps},
};
use crate::{
    address::{self, Mismatch},
    compute::{
        Address, ForwardingRule, IpFamily, IpProtocol, Labels, NetworkTier, Purpose, Scheme, Subnetwork,
        Update, User,
    },
    ilb::{Error, Protocol, Spec, inventory::View, step::Write},
};

const MAX_RULE_PORTS: usize = 5;
const MAX_RULES_ON_SHARED_IP: usize = 10;

pub(super) struct Rules<'a> {
    /// As they are, and as they should be.
    kept: Vec<(&'a ForwardingRule, ForwardingRule)>,
    made: Vec<ForwardingRule>,
    /// Those that keep an IP from being reserved again: it can be promoted only under one rule.
    surplus: Vec<&'a ForwardingRule>,
    /// Those that are in the way of the new ones.
    displaced: Vec<&'a ForwardingRule>,
    /// Those that can serve until the new ones do.
    outgoing: Vec<&'a ForwardingRule>,
    deletes: Vec<(&'a ForwardingRule, StepId)>,
}

impl<'a> Rules<'a> {
    pub(super) fn compare(
        view: &View<'a>,
        spec: &Spec,
        subnet: &Subnetwork,
        fronts: &[Front<'_>],
    ) -> Result<Self, Error> {
        let (mut kept, mut made, mut surplus) = (Vec::new(), Vec::new(), Vec::new());
        for front in fronts {
            surplus.extend(find_surplus(view, spec, front)?);
            let made_before = made.len();
            for protocol in spec.ports.protocols() {
                let wanted = rule(view, spec, subnet, front, protocol);
                match view.claim::<ForwardingRule>(&wanted.link)? {
                    Some(found) if can_be_patched(found, &wanted) => kept.push((found, wanted)),
                    _ => made.push(wanted),
                }
            }
            check_room(view, spec, front, &made[made_before..])?;
        }

        let is_in_the_way = |old: &&ForwardingRule| {
            old.subnetwork.as_ref() != Some(&subnet.link)
                || made.iter().any(|new| new.link == old.link)
                || fronts.iter().any(|front| serves_on(old, &front.address) && !front.address.is_shared())
        };
        let going =
            view.all::<ForwardingRule>().filter(|old| kept.iter().all(|(kept, _)| kept.link != old.link));
        let (displaced, outgoing) = going.filter(|old| !surplus.contains(old)).partition(is_in_the_way);
        Ok(Self { kept, made, surplus, displaced, outgoing, deletes: Vec::new() })
    }

    /// The rules that the plan deletes.
    pub(super) fn going(&self) -> impl Iterator<Item = &'a ForwardingRule> {
        self.surplus.iter().chain(&self.displaced).chain(&self.outgoing).copied()
    }

    /// The steps, so far, that delete the rules that `matches`.
    pub(super) fn deletes(&self, matches: impl Fn(&ForwardingRule) -> bool) -> Vec<StepId> {
        self.deletes.iter().filter(|(rule, _)| matches(rule)).map(|(_, step)| *step).collect()
    }

    pub(super) fn delete_surplus(&mut self, steps: &mut Steps) -> Vec<StepId> {
        self.deletes.extend(self.surplus.iter().map(|rule| (*rule, steps.cut(&rule.link, &[]))));
        self.deletes(|_| true)
    }

    pub(super) fn delete_displaced(&mut self, steps: &mut Steps, after: &[StepId]) {
        self.deletes.extend(self.displaced.iter().map(|rule| (*rule, steps.cut(&rule.link, after))));
    }

    /// Makes and patches rules, then deletes the outgoing ones. Returns the inserts.
    pub(super) fn finish(&mut self, steps: &mut Steps, ready: &[StepId]) -> Vec<StepId> {
        let mut inserts = Vec::new();
        for new in &self.made {
            let old = self.displaced.iter().copied().find(|old| old.link == new.link);
            let in_the_way = self.deletes(|old| {
                let same_ip = old.ip == new.ip && self.made.iter().all(|other| other.link != old.link);
                old.link == new.link || same_ip
            });
            let insert = steps.insert(old, new.clone(), &[ready, &in_the_way].concat());
            steps.label(&new.link, &Labels::new(), &new.labels, &[insert]);
            inserts.push(insert);
        }
        for (old, new) in &self.kept {
            let patch =
                steps.update(*old, new, Write::Patch(Update::global_access(new.allow_global_access)), &[]);
            steps.label(&new.link, &old.labels, &new.labels, patch.as_slice());
        }
        let after = [ready, &inserts].concat();
        self.deletes.extend(self.outgoing.iter().map(|rule| (*rule, steps.cut(&rule.link, &after))));
        inserts
    }
}

pub(crate) fn family_of(rule: &ForwardingRule) -> IpFamily {
    rule.ip.map(IpFamily::of).or(rule.ip_version).unwrap_or(IpFamily::V4)
}

fn rule(
    view: &View<'_>,
    spec: &Spec,
    subnet: &Subnetwork,
    front: &Front<'_>,
    protocol: Protocol,
) -> ForwardingRule {
    let mut rule = ForwardingRule::new(view.names.rule(front.family, protocol));
    rule.description = view.marker().description();
    rule.ip = front.address.ip;
    rule.ip_version = (front.family == IpFamily::V6).then_some(IpFamily::V6);
    rule.protocol = Some(protocol.in_api());
    rule.ports = spec.ports.each(protocol, MAX_RULE_PORTS);
    rule.all_ports = rule.ports.is_empty();
    rule.load_balancing_scheme = Some(Scheme::Internal);
    rule.backend_service = Some(view.names.backend_service(protocol));
    rule.network = subnet.network.clone();
    rule.subnetwork = Some(subnet.link.clone());
    rule.network_tier = Some(NetworkTier::Premium);
    rule.allow_global_access = spec.global_access;
    rule.labels = spec.labels.clone();
    rule
}

fn find_surplus<'a>(
    view: &View<'a>,
    spec: &Spec,
    front: &Front<'_>,
) -> Result<Option<&'a ForwardingRule>, Error> {
    let on_ip = || view.all::<ForwardingRule>().filter(|rule| serves_on(rule, &front.address));
    if !front.is_new || on_ip().count() < 2 {
        return Ok(None);
    }
    let is_wanted = |rule: &ForwardingRule| {
        spec.ports.protocols().any(|protocol| rule.protocol == Some(protocol.in_api()))
    };
    let reason = "it was deleted, and an IP that two rules use cannot be reserved again; \
                  leave out one protocol to keep the IP, or ask for another IP to keep both";
    on_ip()
        .find(|rule| !is_wanted(rule))
        .map(Some)
        .ok_or_else(|| Error::unusable(&front.address.link, reason))
}

fn can_be_patched(found: &ForwardingRule, wanted: &ForwardingRule) -> bool {
    let mut unpatched = wanted.clone();
    unpatched.allow_global_access = found.allow_global_access;
    diff(Some(found), &unpatched).is_empty()
}

/// Refuses rules that the address could not take.
fn check_room(view: &View<'_>, spec: &Spec, front: &Front<'_>, made: &[ForwardingRule]) -> Result<(), Error> {
    let address = &front.address;
    let needed = spec.ports.protocols().count();
    if made.is_empty() {
        return Ok(());
    }
    if needed > 1 && !address.is_shared() {
        return Err(needs_sharing(address));
    }
    let Some(ip) = address.ip else { return Ok(()) };
    address.users.iter().filter_map(User::as_rule).try_for_each(|rule| view.inventory.check_read(rule))?;
    let on_ip = view.inventory.with_ip::<ForwardingRule>(ip);
    let others: Vec<_> = on_ip.filter(|rule| serves_on(rule, address) && !view.owns(&rule.link)).collect();
    if !others.is_empty()
        && (front.is_new || !address.is_shared() || others.len() + needed > MAX_RULES_ON_SHARED_IP)
    {
        return Err(in_use(ip, &others));
    }
    match others.iter().find(|other| made.iter().any(|new| overlap(new, other))) {
        Some(other) => Err(Error::PortConflict { ip, rule: other.link.clone() }),
        None => Ok(()),
    }
}

fn needs_sharing(address: &Address) -> Error {
    if address.family() == IpFamily::V6 {
        return Error::invalid(
            "ports",
            "an IPv6 address cannot be shared, so it serves TCP or UDP, not both",
        );
    }
    let actual = address.purpose.clone().or(Some(Purpose::GceEndpoint));
    let mismatch = Mismatch::Purpose { expected: Some(Purpose::SharedLoadBalancerVip), actual };
    address::Error::Mismatch { address: address.link.clone(), mismatch }.into()
}

/// Whether two rules on one IP would get the same packets.
pub(super) fn overlap(one: &ForwardingRule, other: &ForwardingRule) -> bool {
    let protocol = |rule: &ForwardingRule| rule.protocol.clone().unwrap_or(IpProtocol::Tcp);
    let any_shared = one.ports.iter().any(|port| other.ports.iter().any(|theirs| port.overlaps(*theirs)));
    protocol(one) == protocol(other) && (one.ports.is_empty() || other.ports.is_empty() || any_shared)
}
