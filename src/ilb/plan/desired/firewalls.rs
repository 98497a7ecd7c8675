//! Firewall rules for traffic and for probes, each limited to the balancer's IP, and for what its routes bring.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{DesiredAddress, health_check::probe_port};
use crate::{
    compute::{
        Allowed, Firewall, IpFamily, Link, Typed,
        ingress::{self, probe_ranges},
    },
    ilb::{
        Error,
        model::{Admits, ROUTES_KEY, SetKeys, admits_routed_traffic},
        observe::{Owned, check_firewalls_listed},
        plan::write::PendingFirewall,
        spec::{LAST_PRIORITY, Spec},
    },
};

/// The API's default.
const USUAL_PRIORITY: u16 = 1000;

pub(crate) struct DesiredFirewall {
    pub family: IpFamily,
    pub admits: Admits,
    pub rule: PendingFirewall,
}

impl DesiredFirewall {
    /// The rule without the fields that only a hand has set.
    pub(crate) fn unedited(&self, spec: &Spec) -> PendingFirewall {
        let mut unedited = self.rule.clone();
        let rule = &mut unedited.firewall;
        if spec.firewall.target_accounts.is_none() {
            rule.target_service_accounts.clear();
        }
        if spec.firewall.logging.is_none() || self.admits == Admits::Probes {
            rule.log_config.enable = false;
        }
        // Earlier releases gave every rule the usual priority.
        if spec.firewall.priority.is_none() && rule.effective_priority() != USUAL_PRIORITY {
            rule.priority = Some(default_priority(rule));
        }
        unedited
    }
}

pub(super) fn firewalls(
    owned: &Owned<'_>,
    spec: &Spec,
    network: &Link,
    frontends: &[DesiredAddress<'_>],
    nat_ranges: &[IpNet],
    routed_ranges: &[IpNet],
) -> Result<Vec<DesiredFirewall>, Error> {
    check_firewalls_listed(
        owned,
        owned.firewall_projects().iter().chain([network.project()]),
        spec.manage_firewall,
    )?;
    let mut firewalls = Vec::new();
    if !spec.manage_firewall {
        return Ok(firewalls);
    }
    for DesiredAddress { family, address, .. } in frontends {
        let of_family = |ranges: &[IpNet]| {
            Vec::from_iter(ranges.iter().copied().filter(|range| IpFamily::of(range.addr()) == *family))
        };
        for admits in [Admits::Traffic, Admits::Probes, Admits::Routed] {
            if admits == Admits::Routed && of_family(routed_ranges).is_empty() {
                continue;
            }
            let mut firewall = Firewall::new(owned.names.firewall(network.project(), *family, admits));
            firewall.destination_ranges = address.ip.map(ingress::only).into_iter().collect();
            match admits {
                Admits::Traffic => {
                    admit_clients(&mut firewall, spec, *family);
                    let is_admitted =
                        |range: &IpNet| firewall.source_ranges.iter().any(|source| source.contains(range));
                    let further =
                        Vec::from_iter(of_family(nat_ranges).into_iter().filter(|range| !is_admitted(range)));
                    firewall.source_ranges.extend(further);
                }
                // The cloud routes every protocol and port, and it is the appliance's job to filter them.
                Admits::Routed => {
                    admit_clients(&mut firewall, spec, *family);
                    (firewall.allowed, firewall.destination_ranges) =
                        (vec![Allowed::new("all", Vec::new())], of_family(routed_ranges));
                }
                Admits::Probes if !spec.probe_firewall => continue,
                Admits::Probes => {
                    firewall.source_ranges = probe_ranges(*family).collect();
                    firewall.allowed = vec![Allowed::new("tcp", vec![probe_port(owned, spec).into()])];
                }
            }
            // To the API no sources mean all, so a family that is given none gets no rule.
            if firewall.source_ranges.is_empty() && !spec.firewall.has_sources() {
                continue;
            }
            let found = owned.claim::<Firewall>(&firewall.link)?;
            let before = found.or_else(|| predecessor(owned, *family, admits));
            firewall.other = found.map(|found| found.other.clone()).unwrap_or_default();
            let mut keys = SetKeys::of(found.map_or("", |found| &found.description));
            set_targets(&mut keys, &mut firewall, found, spec);
            firewall.priority = Some(priority(&mut keys, &firewall, before, spec));
            firewall.log_config = before.map(|before| before.log_config.clone()).unwrap_or_default();
            keys.manages(ROUTES_KEY, admits == Admits::Routed);
            if admits != Admits::Probes {
                keys.set("firewallLogging", &mut firewall.log_config.enable, spec.firewall.logging);
            }
            firewall.description = keys.description(&owned.marker());
            firewall.network = Some(network.clone());
            let rule = PendingFirewall {
                awaits: firewall.destination_ranges.is_empty().then_some(*family),
                firewall,
            };
            firewalls.push(DesiredFirewall { family: *family, admits, rule });
        }
    }
    Ok(firewalls)
}

fn admit_clients(firewall: &mut Firewall, spec: &Spec, family: IpFamily) {
    firewall.source_ranges = if spec.has_sources() {
        spec.source_ranges.iter().copied().filter(|range| IpFamily::of(range.addr()) == family).collect()
    } else {
        vec![ingress::everyone(family)]
    };
    firewall.source_tags = texts(&spec.firewall.source_tags);
    firewall.source_service_accounts = texts(&spec.firewall.source_accounts);
    let ports =
        spec.ports.protocols().map(|protocol| Allowed::new(protocol.as_str(), spec.ports.of(protocol)));
    let others = spec.frontend.other_protocols.iter();
    firewall.allowed =
        ports.chain(others.map(|other| Allowed::new(other.in_firewall(family), Vec::new()))).collect();
}

/// The adopted rule whose place a new one takes. The new one must stand to the network's deny rules as that did.
fn predecessor<'a>(owned: &Owned<'a>, family: IpFamily, admits: Admits) -> Option<&'a Firewall> {
    let has_the_role = |rule: &&Firewall| match admits {
        _ if admits_routed_traffic(rule) => admits == Admits::Routed,
        Admits::Routed => false,
        Admits::Traffic => ingress::admits_clients(rule),
        Admits::Probes => !ingress::denies(rule) && ingress::source_ranges(rule).any(ingress::is_probe_range),
    };
    let adopted = owned.adopted.iter().copied().filter_map(Firewall::of);
    adopted
        .filter(has_the_role)
        .min_by_key(|rule| (ingress::family(rule) != family, rule.effective_priority()))
}

/// With no key, a rule keeps its priority. One at the default follows that, when it begins or ends to admit everyone.
fn priority(keys: &mut SetKeys, firewall: &Firewall, before: Option<&Firewall>, spec: &Spec) -> u16 {
    let given = spec.firewall.priority.and_then(|priority| priority.try_into().ok());
    let is_managed = keys.manages("firewallPriority", given.is_some());
    match before {
        Some(before) if !is_managed && before.effective_priority() != default_priority(before) => {
            before.effective_priority()
        }
        _ => given.unwrap_or(default_priority(firewall)),
    }
}

fn default_priority(rule: &Firewall) -> u16 {
    if ingress::admits_everyone(rule) { LAST_PRIORITY } else { USUAL_PRIORITY }
}

fn texts<T: ToString>(items: &BTreeSet<T>) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

fn set_targets(keys: &mut SetKeys, firewall: &mut Firewall, found: Option<&Firewall>, spec: &Spec) {
    firewall.target_tags = texts(&spec.target_tags);
    // Accounts that were set by hand give way to tags, since the API does not take both.
    if let Some(found) = found
        && firewall.target_tags.is_empty()
        && firewall.source_tags.is_empty()
    {
        firewall.target_service_accounts.clone_from(&found.target_service_accounts);
    }
    let accounts = spec.firewall.target_accounts.as_ref().map(texts);
    keys.set("targetServiceAccounts", &mut firewall.target_service_accounts, accounts);
}
