//! Which connections each change ends, and whether the spec still wants them.

mod backends;
mod firewall;
mod referrers;

pub(super) use self::backends::removes_backends;
use super::{
    change::{Change, Changes, Purpose},
    desired::{Desired, DesiredBackends, capacity, has_all_protocols, rules_on, serves_on},
};
use crate::{
    compute::{Firewall, ForwardingRule, IpFamily, IpProtocol, Resource, ingress},
    ilb::{
        Cut, Warning,
        model::{family_of, protocol_of},
        observe::{Lookup, Owned},
        spec::{Forwarding, Maker, PortSet, Protocol, Spec},
    },
};

/// A plan warns when an address has no more room for rules than this.
const FEW_RULES_LEFT: usize = 2;

struct Assessor<'a> {
    owned: &'a Owned<'a>,
    spec: &'a Spec,
    desired: &'a Desired<'a>,
    lookup: &'a Lookup<'a>,
    maker: Maker,
}

/// Flags the changes that bring a balancer to its spec.
pub(super) fn assess(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    maker: Maker,
    desired: &Desired<'_>,
) -> Vec<Warning> {
    let firewalls: Vec<_> = desired.firewalls.iter().map(|wanted| &wanted.rule.firewall).collect();
    assess_backends(
        changes,
        lookup,
        owned,
        maker,
        &desired.backends,
        (&Vec::from_iter(&desired.rules), &firewalls),
    );
    let assessor = Assessor { owned, spec, desired, lookup, maker };
    // The firewall rules of a family or a network that it leaves are not widened to a new port.
    let leaves_probes_behind = owned.all::<ForwardingRule>().any(|rule| {
        rule.network.as_ref() != Some(desired.network)
            || desired.frontends.iter().all(|frontend| frontend.family != family_of(rule))
    });
    for change in &mut changes.0 {
        let cuts = match (&change.from, &change.to) {
            (_, Some(Resource::Firewall(denial))) if change.purpose == Purpose::ClosePorts => {
                assessor.ports_closed(denial, ingress::family(denial))
            }
            (Some(Resource::Firewall(denial)), _) if ingress::denies(denial) => Vec::new(),
            (Some(Resource::ForwardingRule(rule)), None) => assessor.rule_deleted(change, rule),
            (Some(Resource::ForwardingRule(from)), Some(Resource::ForwardingRule(to)))
                if from.allow_global_access && !to.allow_global_access =>
            {
                vec![Cut::asked("clients in other regions are shut out")]
            }
            (Some(Resource::Firewall(from)), Some(Resource::Firewall(to))) => {
                assessor.firewall_changed(change, from, to)
            }
            (Some(Resource::Firewall(firewall)), None) => assessor.firewall_deleted(change, firewall),
            // A rule for one protocol takes its traffic from one for all, from the moment that it exists.
            (None, Some(Resource::ForwardingRule(rule)))
                if change.moves.targets && !has_all_protocols(rule) =>
            {
                vec![Cut::asked("connections move to a new backend service, and may end")]
            }
            _ if change.moves.probe => {
                let left_behind =
                    leaves_probes_behind.then(|| Cut::asked("probes no longer reach the IP that it leaves"));
                assessor.probe_moved().into_iter().chain(left_behind).collect()
            }
            _ => referrers::cuts(change, &desired.routes),
        };
        change.cuts.extend(cuts);
        if removes_backends(change, owned) {
            change.cuts.extend(assessor.no_backend_admitted_by_others());
        }
    }
    let mut warnings = Vec::from_iter(assessor.spare_ports().chain(assessor.few_rules_left(changes)));
    if maker != Maker::Controller {
        warnings.extend(assessor.strangers_hurt(changes));
    }
    if !spec.probe_firewall && !changes.0.is_empty() && maker != Maker::Controller {
        warnings.extend(
            desired.frontends.iter().find_map(|frontend| assessor.probes_shut_out(frontend)).map(Warning),
        );
    }
    warnings
}

/// Flags the changes to backends, behind these forwarding rules and firewall rules.
pub(super) fn assess_backends(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    maker: Maker,
    desired: &DesiredBackends,
    in_front: (&[&ForwardingRule], &[&Firewall]),
) {
    for change in &mut changes.0 {
        change.cuts.extend(backends::cuts(change, owned, maker, desired));
        if removes_backends(change, owned) {
            change.cuts.extend(firewall::no_backend_admitted(owned, &desired.groups, in_front, lookup));
        }
    }
}

/// How a hand edit of one of our firewall rules stops wanted traffic or admits more, if it does.
pub(super) fn effect_of_firewall_edit(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    desired: &Desired<'_>,
    unedited: &Firewall,
    edited: &Firewall,
) -> Option<String> {
    Assessor { owned, spec, desired, lookup, maker: spec.origin.0 }.effect_of_edit(unedited, edited)
}

/// A delete is asked to end everything, but not what consumers cannot get back.
pub(super) fn assess_teardown(changes: &mut Changes) {
    for change in &mut changes.0 {
        change.cuts.extend(referrers::cuts(change, &[]));
        change.cuts.extend(match &change.from {
            Some(Resource::ForwardingRule(rule)) => {
                Some(no_longer_forwarded(rule, &PortSet::of(&rule.ports)))
            }
            Some(Resource::Firewall(rule)) if !ingress::denies(rule) => {
                Some(Cut::asked("what it admits is shut out"))
            }
            _ => None,
        });
    }
}

fn no_longer_forwarded(rule: &ForwardingRule, ports: &PortSet) -> Cut {
    let ip = rule.ip.map_or_else(|| "its IP".into(), |ip| ip.to_string());
    Cut::asked(format!("{ip} stops serving {ports} of {}", protocol_of(rule)))
}

/// Whether the rule takes packets of a protocol, as a firewall rule spells it.
fn carries(rule: &ForwardingRule, protocol: &str) -> bool {
    !PortSet::forwarded([rule], protocol).is_empty()
}

impl Assessor<'_> {
    /// The ports that the rules will forward.
    fn forwarded(&self, family: Option<IpFamily>, protocol: &str) -> PortSet {
        let rules =
            self.desired.rules.iter().filter(|rule| family.is_none_or(|family| family_of(rule) == family));
        PortSet::forwarded(rules, protocol)
    }

    fn rule_deleted(&self, change: &Change, rule: &ForwardingRule) -> Vec<Cut> {
        let ports = PortSet::of(&rule.ports);
        let Some(frontend) =
            self.desired.frontends.iter().find(|frontend| serves_on(rule, &frontend.address))
        else {
            return vec![no_longer_forwarded(rule, &ports)];
        };
        let wants_all = self.spec.ports.protocols().any(|protocol| self.spec.ports.of(protocol).is_empty());
        let successors = || self.desired.rules.iter().filter(|wanted| serves_on(wanted, &frontend.address));
        let switches = (protocol_of(rule) == IpProtocol::L3Default) != self.spec.frontend.has_all_protocols();
        let relabels =
            successors().any(|wanted| wanted.link == rule.link && wanted.service_label != rule.service_label);
        let keeps_ports = successors()
            .any(|wanted| protocol_of(wanted) == protocol_of(rule) && PortSet::of(&wanted.ports) == ports);
        let is_exact_port_edit =
            self.spec.forwarding == Forwarding::Exact && !keeps_ports && !switches && !relabels;
        let only_drops = self.spec.ports.protocols().all(|protocol| {
            carries(rule, protocol.as_str()) && self.spec.listed(protocol).without(&ports).is_empty()
        });
        let remedy = match self.spec.forwarding {
            _ if switches => "leave `allProtocols` as it was, or apply it at a quiet time",
            _ if relabels => "leave `serviceLabel` as it was, or apply it at a quiet time",
            Forwarding::Exact | Forwarding::All
                if frontend.address.is_shared() && !wants_all || rule.ports.is_empty() || only_drops =>
            {
                "take out `forwarding`, which leaves it `additive`"
            }
            _ => "there is no way round it on this address, so apply it at a quiet time",
        };
        let (mut cuts, mut dropped) = (Vec::new(), ports.clone());
        for protocol in Protocol::ALL.into_iter().filter(|protocol| carries(rule, protocol.as_str())) {
            let wanted = ports.and(&self.spec.listed(protocol));
            dropped = dropped.without(&wanted);
            // A rule that is retired goes only once the new ones serve.
            if !wanted.is_empty() && change.purpose != Purpose::RetireRule {
                let what =
                    format!("{wanted} of {} goes unserved until a rule is made again", protocol.in_api());
                cuts.push(Cut { needs_consent: !is_exact_port_edit, ..Cut::side_effect(what, remedy) });
            } else if !wanted.is_empty() && switches {
                let what = format!(
                    "connections to {wanted} of {} move to a new backend service, and may end",
                    protocol.in_api()
                );
                cuts.push(Cut::side_effect(what, remedy));
            }
        }
        // A rule for all ports served only those that the firewall admitted, so the firewall's step names them.
        if !dropped.is_empty() && (cuts.is_empty() || !rule.ports.is_empty()) {
            cuts.push(no_longer_forwarded(rule, &dropped));
        }
        cuts
    }

    fn spare_ports(&self) -> impl Iterator<Item = Warning> {
        self.spec.ports.protocols().filter_map(|protocol| {
            let spare = self.forwarded(None, protocol.as_str()).without(&self.spec.listed(protocol));
            if self.spec.manage_firewall || spare.is_empty() {
                return None;
            }
            Some(Warning(format!(
                "the rules also forward {spare} of {}, and with `manageFirewall: false` only your own firewall rules close them",
                protocol.in_api()
            )))
        })
    }

    fn few_rules_left(&self, changes: &Changes) -> Option<Warning> {
        let frontend = self.desired.frontends.iter().find(|frontend| frontend.address.is_shared())?;
        let own = Vec::from_iter(self.desired.rules.iter().filter(|rule| family_of(rule) == frontend.family));
        let used = own.len() + rules_on(self.owned, &frontend.address).others.len();
        let most = capacity(&frontend.address);
        let grows = self.spec.forwarding == Forwarding::Additive
            && own.iter().any(|rule| !rule.ports.is_empty())
            && changes.any(|change| change.purpose == Purpose::CreateRule);
        (grows && used + FEW_RULES_LEFT >= most).then(|| {
            Warning(format!(
                "{} will have {used} of its {most} forwarding rules; when they run out, adding a port interrupts \
                 traffic once",
                frontend.address.link.describe()
            ))
        })
    }
}
