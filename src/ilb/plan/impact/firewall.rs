//! What is cut at the firewall.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Assessor;
use crate::{
    compute::{
        Allowed, Firewall, ForwardingRule, HealthCheck, Instance, IpFamily, Subnetwork,
        ingress::{
            self, admit_all_of, admits_clients, can_receive, covers_vm, denies, has_targets, is_probe_range,
            protocol_name, source_ranges,
        },
    },
    ilb::{
        Cut,
        model::{Admits, admits_routed_traffic, family_of},
        observe::{Lookup, Owned},
        plan::{
            change::{Change, Purpose},
            desired::{DesiredAddress, Groups, rules_on},
        },
        spec::{Maker, PortSet, Protocol},
    },
    text::{first_few, listed},
};

fn protocols(rule: &Firewall) -> BTreeSet<&str> {
    let named = rule.allowed.iter().map(|entry| protocol_name(&entry.protocol));
    named.chain(["tcp", "udp"]).collect()
}

/// The sources of `from` that `to` does not have.
fn lost_sources(from: &Firewall, to: &Firewall) -> Vec<String> {
    let kept = IpNet::aggregate(&source_ranges(to).collect());
    let is_everyone = kept.iter().any(|range| range.prefix_len() == 0);
    let ranges = source_ranges(from).filter(|range| !kept.iter().any(|kept| kept.contains(range)));
    let tags = from.source_tags.iter().filter(|tag| !to.source_tags.contains(tag));
    let accounts =
        from.source_service_accounts.iter().filter(|account| !to.source_service_accounts.contains(account));
    let mut lost: Vec<String> = ranges.map(|range| range.to_string()).collect();
    if !is_everyone {
        lost.extend(tags.chain(accounts).cloned());
    }
    lost
}

fn refused(ports: &PortSet, protocol: &str) -> Cut {
    Cut::asked(format!("new connections to {ports} of {} are refused", protocol.to_uppercase()))
}

/// A tag or an account may stand for any IP.
fn may_share_a_source(one: &Firewall, other: &Firewall) -> bool {
    let names_vms =
        |rule: &Firewall| !rule.source_tags.is_empty() || !rule.source_service_accounts.is_empty();
    names_vms(one)
        || names_vms(other)
        || source_ranges(one)
            .any(|one| source_ranges(other).any(|other| one.contains(&other) || other.contains(&one)))
}

/// Whether `to` applies to every VM that `from` does, whatever VMs there are.
fn keeps_targets(from: &Firewall, to: &Firewall) -> bool {
    !has_targets(to)
        || has_targets(from)
            && from.target_tags.iter().all(|tag| to.target_tags.contains(tag))
            && from.target_service_accounts.iter().all(|account| to.target_service_accounts.contains(account))
}

impl<'a> Assessor<'a> {
    fn backends(&self) -> Option<Vec<&'a Instance>> {
        self.desired.backends.groups.instances(self.owned.snapshot, self.lookup)
    }

    /// The network's rules for the frontend's IP that are not ours, if they are known.
    fn others(&self, frontend: &DesiredAddress<'_>) -> Option<Vec<&'a Firewall>> {
        // The start of the subnet stands for an IP that the cloud has yet to pick.
        let subnet = self.owned.snapshot.get::<Subnetwork>(frontend.address.subnetwork.as_ref()?);
        let ip = frontend.address.ip.or_else(|| Some(subnet?.internal_range(frontend.family)?.network()))?;
        let mut rules = self.lookup.firewalls(self.desired.network, ip)?;
        rules.retain(|rule| !self.owned.owns(&rule.link));
        Some(rules)
    }

    /// Whether other people's rules are known to admit all that `ours` does.
    fn others_admit(&self, frontend: &DesiredAddress<'_>, ours: &Firewall) -> bool {
        let (Some(others), Some(ip)) = (self.others(frontend), frontend.address.ip) else { return false };
        admit_all_of(&others, ours, (self.desired.network, ip), self.backends().as_deref())
    }

    fn frontend(&self, family: IpFamily) -> Option<&'a DesiredAddress<'a>> {
        self.desired.frontends.iter().find(|frontend| frontend.family == family)
    }

    pub(super) fn firewall_changed(&self, change: &Change, from: &Firewall, to: &Firewall) -> Vec<Cut> {
        let mut cuts = Vec::from_iter(self.backends_left_out(from, to));
        cuts.extend(self.gives_way(from, to));
        let mut desired = self.desired.firewalls.iter();
        let Some(family) = desired
            .find(|wanted| wanted.rule.firewall.link == to.link && wanted.admits != Admits::Probes)
            .map(|wanted| wanted.family)
        else {
            return cuts;
        };
        for protocol in protocols(from) {
            let mut closed =
                PortSet::of_firewall(from, protocol).without(&PortSet::of_firewall(to, protocol));
            if change.purpose != Purpose::WidenFirewall {
                // By then the old forwarding rules are gone.
                closed = closed.and(&self.forwarded(Some(family), protocol));
            }
            if !closed.is_empty() {
                cuts.push(refused(&closed, protocol));
            }
        }
        let lost = lost_sources(from, to);
        if !lost.is_empty() && !from.disabled {
            cuts.push(Cut::asked(format!("some or all clients of {} are shut out", first_few(lost.iter()))));
        }
        cuts
    }

    pub(super) fn effect_of_edit(&self, unedited: &Firewall, edited: &Firewall) -> Option<String> {
        if let Some(cut) =
            self.backends_left_out(unedited, edited).or_else(|| self.gives_way(unedited, edited))
        {
            return Some(cut.description);
        }
        let deny = self.overtaking_denial(edited, unedited)?;
        Some(format!("it now admits some whom {} denies", deny.link.describe()))
    }

    fn backends_left_out(&self, from: &Firewall, to: &Firewall) -> Option<Cut> {
        const REMEDY: &str = "correct the targets, or tag the VMs first";
        if from.disabled || keeps_targets(from, to) {
            return None;
        }
        let Some(backends) = self.backends() else {
            return Some(Cut::side_effect(
                "the new targets may leave out a backend; the VMs could not be read",
                REMEDY,
            ));
        };
        let left_out = backends.iter().filter(|vm| covers_vm(from, vm) && !covers_vm(to, vm));
        let left_out: Vec<_> = left_out.map(|vm| vm.link.describe()).collect();
        (!left_out.is_empty()).then(|| {
            Cut::side_effect(format!("the new targets leave out {}", first_few(left_out.iter())), REMEDY)
        })
    }

    fn gives_way(&self, from: &Firewall, to: &Firewall) -> Option<Cut> {
        let deny = self.overtaking_denial(from, to)?.link.describe();
        let what = format!("{deny} now denies some that were admitted");
        Some(Cut::side_effect(what, "set `firewallPriority` to what it is now"))
    }

    /// With a later priority, a rule gives way to deny rules that it came before.
    fn overtaking_denial(&self, from: &Firewall, to: &Firewall) -> Option<&'a Firewall> {
        if from.disabled || to.effective_priority() <= from.effective_priority() {
            return None;
        }
        let passed = from.effective_priority() + 1..=to.effective_priority();
        let others = self.others(self.frontend(ingress::family(from))?)?;
        let has_a_port = |deny: &Firewall| {
            protocols(from).into_iter().any(|protocol| {
                let [denied, before, after] =
                    [deny, from, to].map(|rule| PortSet::of_firewall(rule, protocol));
                !denied.and(&before).and(&after).is_empty()
            })
        };
        others.into_iter().find(|deny| {
            denies(deny)
                && passed.contains(&deny.effective_priority())
                && has_a_port(deny)
                && may_share_a_source(deny, from)
                && self.may_cover_a_backend(deny)
        })
    }

    fn may_cover_a_backend(&self, rule: &Firewall) -> bool {
        !has_targets(rule) || self.backends().is_none_or(|vms| vms.iter().any(|vm| covers_vm(rule, vm)))
    }

    /// A deny rule of ours closes the ports that have just been dropped, and any that were never listed. If another
    /// firewall rule admits one of those, someone may rely on it.
    pub(super) fn ports_closed(&self, denial: &Firewall, family: IpFamily) -> Vec<Cut> {
        let Some(frontend) = self.frontend(family) else { return Vec::new() };
        let Some(ip) = frontend.address.ip else { return Vec::new() };
        let live = rules_on(self.owned, &frontend.address).own;
        let mut cuts = Vec::new();
        for protocol in denial.denied.iter().map(|entry| entry.protocol.as_str()) {
            let ports_of = |rules: &[&Firewall]| {
                PortSet::union(rules.iter().map(|rule| PortSet::of_firewall(rule, protocol)))
            };
            let closed = ports_of(&[denial])
                .and(&PortSet::forwarded(live.iter().copied(), protocol))
                .without(&ports_of(&Vec::from_iter(self.owned.denials(ip))));
            let listed_before =
                ports_of(&Vec::from_iter(self.owned.firewalls().filter(|own| admits_clients(own))));
            let dropped = closed.and(&listed_before);
            if !dropped.is_empty() {
                cuts.push(refused(&dropped, protocol));
            }
            let never_listed = closed.without(&listed_before);
            if never_listed.is_empty() {
                continue;
            }
            let mut admitting = self.others(frontend).unwrap_or_default();
            admitting.retain(|other| {
                admits_clients(other)
                    && !ports_of(&[other]).and(&never_listed).is_empty()
                    && self.may_cover_a_backend(other)
            });
            if !admitting.is_empty() {
                let what = format!(
                    "it closes {} of {}, which it does not list, and which answer now through firewall rule {}",
                    ports_of(&admitting).and(&never_listed),
                    protocol.to_uppercase(),
                    listed(admitting.iter().map(|other| other.link.name()))
                );
                cuts.push(match self.maker {
                    // kube-proxy serves no other port.
                    Maker::Controller => Cut::asked(what),
                    _ => Cut::side_effect(what, "list those that are in use"),
                });
            }
        }
        cuts
    }

    pub(super) fn firewall_deleted(&self, change: &Change, firewall: &Firewall) -> Vec<Cut> {
        let family = ingress::family(firewall);
        // An adopted one gives way to ours of the same role.
        let is_for_probes = source_ranges(firewall).all(is_probe_range);
        let admits = match (admits_routed_traffic(firewall), is_for_probes) {
            (true, _) => Admits::Routed,
            (_, true) => Admits::Probes,
            _ => Admits::Traffic,
        };
        let successor =
            self.desired.firewalls.iter().find(|ours| (ours.family, ours.admits) == (family, admits));
        let is_retired = change.purpose == Purpose::RetireFirewall;
        if is_retired && let Some(successor) = successor {
            return self.firewall_changed(change, firewall, &successor.rule.firewall);
        }
        let is_ours_to_admit =
            if is_for_probes { self.spec.admits_probes() } else { self.spec.manage_firewall };
        let is_left_to_others = is_retired && !is_ours_to_admit && !firewall.disabled;
        if admits == Admits::Routed && is_left_to_others && !self.desired.routes.is_empty() {
            let what = "routed traffic is dropped, unless another firewall rule admits it";
            return vec![Cut::side_effect(what, "make a firewall rule of your own first, and then consent")];
        }
        let mut needed = firewall.clone();
        if is_for_probes {
            needed.source_ranges = vec![ingress::probe_range(family)];
        }
        match self.frontend(family) {
            Some(frontend)
                if is_left_to_others
                    && admits != Admits::Routed
                    && frontend.leaves().is_none()
                    && !self.others_admit(frontend, &needed) =>
            {
                vec![Cut::side_effect(
                    "no other firewall rule is known to admit all that it does",
                    "make a firewall rule of your own first",
                )]
            }
            _ => vec![Cut::asked("what only it admits is shut out")],
        }
    }

    /// With no firewall rule of ours, the network's must admit traffic to a backend that stays or joins.
    pub(super) fn no_backend_admitted_by_others(&self) -> Option<Cut> {
        if self.spec.manage_firewall {
            return None;
        }
        let frontend = self.desired.frontends.first()?;
        let (others, backends) = (self.others(frontend), self.backends());
        let is_for_clients = |rule: &&Firewall| {
            let has_port = |protocol: Protocol| {
                !PortSet::of_firewall(rule, protocol.as_str()).and(&self.spec.listed(protocol)).is_empty()
            };
            !denies(rule)
                && !source_ranges(rule).all(is_probe_range)
                && Protocol::ALL.into_iter().any(has_port)
        };
        let (rules, backends): (Vec<_>, _) =
            (others?.into_iter().filter(is_for_clients).collect(), backends?);
        let is_admitted = |vm| rules.iter().any(|rule| covers_vm(rule, vm));
        // With no such rule at all, a firewall policy decides, which cannot be seen.
        (!rules.is_empty() && !backends.is_empty() && !backends.iter().copied().any(is_admitted)).then(|| {
            let names = first_few(backends.iter().map(|vm| vm.link.describe()));
            Cut::side_effect(
                format!("your firewall rules leave out every backend that is left: {names}"),
                "tag the VMs first",
            )
        })
    }

    /// With no rule of ours for probes, nothing lets in those of a new port.
    pub(super) fn probe_moved(&self) -> Option<Cut> {
        let was = self.owned.probing_check().and_then(HealthCheck::effective_port);
        if self.spec.admits_probes() || was == self.desired.check.check.effective_port() {
            return None;
        }
        let frontends = self.desired.frontends.iter();
        let mut serving =
            frontends.filter(|frontend| frontend.current.is_some() && frontend.leaves().is_none());
        let what = serving.find_map(|frontend| self.probes_shut_out(frontend))?;
        Some(Cut::side_effect(what, "admit them in a firewall rule of your own first"))
    }

    /// Says so, unless other people's rules admit the probes.
    pub(super) fn probes_shut_out(&self, frontend: &DesiredAddress<'_>) -> Option<String> {
        let check = &self.desired.check.check;
        let (mut probes, port) = (Firewall::new(check.link.clone()), check.effective_port()?);
        probes.source_ranges = vec![ingress::probe_range(frontend.family)];
        probes.allowed = vec![Allowed::new("tcp", vec![port.into()])];
        (!self.others_admit(frontend, &probes))
            .then(|| format!("no firewall rule is known to admit probes of port {port}"))
    }
}

/// When backends leave, those that stay or join must be ones that traffic through these rules can get to.
pub(super) fn no_backend_admitted(
    owned: &Owned<'_>,
    groups: &Groups,
    (rules, firewalls): (&[&ForwardingRule], &[&Firewall]),
    lookup: &Lookup<'_>,
) -> Option<Cut> {
    let targeted = firewalls.iter().find(|firewall| has_targets(firewall));
    let ipv6_network =
        rules.iter().find(|rule| family_of(rule) == IpFamily::V6).and_then(|rule| rule.network.as_ref());
    if targeted.is_none() && ipv6_network.is_none() {
        return None;
    }
    let Some(backends) = groups.instances(owned.snapshot, lookup) else {
        let what = "traffic may not get to the backends that are left; the VMs could not be read";
        return Some(Cut::side_effect(what, "grant the permission to list VMs"));
    };
    if backends.is_empty() {
        return None;
    }
    let admitted = || backends.iter().filter(|vm| targeted.is_none_or(|rule| covers_vm(rule, vm)));
    if admitted().next().is_none() {
        let names = first_few(backends.iter().map(|vm| vm.link.describe()));
        let what = format!("the firewall's targets leave out every backend that is left: {names}");
        return Some(Cut::side_effect(what, "correct the targets, or tag the VMs first"));
    }
    let lacks_ipv6 =
        ipv6_network.is_some_and(|network| !admitted().any(|vm| can_receive(vm, network, IpFamily::V6)));
    lacks_ipv6.then(|| Cut::side_effect("no backend that is left has IPv6", "give the VMs IPv6 first"))
}
