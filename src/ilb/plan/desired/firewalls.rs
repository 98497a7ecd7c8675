//! Firewall rules for traffic and for probes, each limited to the balancer's IP.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::DesiredAddress;
use crate::{
    compute::{
        Allowed, Firewall, IpFamily, Link, Typed,
        ingress::{self, probe_ranges},
    },
    ilb::{
        Error,
        model::{Admits, SetKeys},
        observe::{Owned, check_firewalls_listed},
        plan::write::PendingFirewall,
        spec::Spec,
    },
};

pub(crate) struct DesiredFirewall {
    pub family: IpFamily,
    pub admits: Admits,
    pub rule: PendingFirewall,
}

pub(super) fn firewalls(
    owned: &Owned<'_>,
    spec: &Spec,
    network: &Link,
    frontends: &[DesiredAddress<'_>],
) -> Result<Vec<DesiredFirewall>, Error> {
    check_firewalls_listed(
        owned,
        owned.firewall_projects().iter().chain([network.project()]),
        spec.manage_firewall,
    )?;
    let mut firewalls = Vec::new();
    for DesiredAddress { family, address, .. } in frontends.iter().filter(|_| spec.manage_firewall) {
        for admits in [Admits::Traffic, Admits::Probes] {
            let mut firewall = Firewall::new(owned.names.firewall(network.project(), *family, admits));
            firewall.source_ranges = sources(spec, *family, admits);
            if admits == Admits::Traffic {
                firewall.source_tags = texts(&spec.firewall.source_tags);
                firewall.source_service_accounts = texts(&spec.firewall.source_accounts);
            }
            // To the API no sources mean all, so a family that is given none gets no rule.
            if firewall.source_ranges.is_empty() && !spec.firewall.has_sources() {
                continue;
            }
            let found = owned.claim::<Firewall>(&firewall.link)?;
            // It must stand to the network's deny rules as the adopted ones that it replaces did.
            let adopted = owned.adopted.iter().copied().filter_map(Firewall::of).filter(|_| found.is_none());
            firewall.priority = adopted.map(Firewall::effective_priority).min();
            if let Some(found) = found {
                (firewall.priority, firewall.other) = (found.priority, found.other.clone());
            }
            let mut keys = SetKeys::of(found.map_or("", |found| &found.description));
            set_targets(&mut keys, &mut firewall, found, spec);
            firewall.description = keys.description(&owned.marker());
            firewall.network = Some(network.clone());
            firewall.allowed = match admits {
                Admits::Traffic => {
                    let others = spec
                        .frontend
                        .other_protocols
                        .iter()
                        .map(|other| Allowed::new(other.in_firewall(*family), Vec::new()));
                    spec.ports
                        .protocols()
                        .map(|p| Allowed::new(p.as_str(), spec.ports.of(p)))
                        .chain(others)
                        .collect()
                }
                Admits::Probes => vec![Allowed::new("tcp", vec![spec.probe_port.into()])],
            };
            firewall.destination_ranges = address.ip.map(ingress::only).into_iter().collect();
            let rule = PendingFirewall { firewall, awaits: address.ip.is_none().then_some(*family) };
            firewalls.push(DesiredFirewall { family: *family, admits, rule });
        }
    }
    Ok(firewalls)
}

fn texts<T: ToString>(items: &BTreeSet<T>) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

fn set_targets(keys: &mut SetKeys, firewall: &mut Firewall, found: Option<&Firewall>, spec: &Spec) {
    firewall.target_tags = texts(&spec.target_tags);
    // Accounts that were set by hand give way to tags, since the API does not take both.
    if let Some(found) = found.filter(|_| firewall.target_tags.is_empty() && firewall.source_tags.is_empty())
    {
        firewall.target_service_accounts.clone_from(&found.target_service_accounts);
    }
    let accounts = spec.firewall.target_accounts.as_ref().map(texts);
    keys.set("targetServiceAccounts", &mut firewall.target_service_accounts, accounts);
}

fn sources(spec: &Spec, family: IpFamily, admits: Admits) -> Vec<IpNet> {
    let ranges = |texts: &[&str]| texts.iter().filter_map(|text| text.parse().ok()).collect();
    let admits_everyone = spec.source_ranges.is_empty() && !spec.firewall.has_sources();
    match (admits, family) {
        (Admits::Probes, _) => probe_ranges(family).collect(),
        (Admits::Traffic, IpFamily::V4) if admits_everyone => ranges(&["0.0.0.0/0"]),
        (Admits::Traffic, IpFamily::V6) if admits_everyone => ranges(&["::/0"]),
        _ => {
            spec.source_ranges.iter().copied().filter(|range| IpFamily::of(range.addr()) == family).collect()
        }
    }
}
