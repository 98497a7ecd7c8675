//! Firewall rules for traffic and for probes, each limited to the balancer's IP.

use ipnet::IpNet;

use super::Frontend;
use crate::{
    compute::{Allowed, ErrorKind, Firewall, IpFamily, Link, ProjectId},
    ilb::{
        Admits, Error, Spec, View,
        write::{PendingFirewall, range_of},
    },
};

pub(in crate::ilb) struct DesiredFirewall {
    pub family: IpFamily,
    pub admits: Admits,
    pub rule: PendingFirewall,
}

pub(super) fn firewalls(
    view: &View<'_>,
    spec: &Spec,
    network: &Link,
    frontends: &[Frontend<'_>],
) -> Result<Vec<DesiredFirewall>, Error> {
    check_firewalls_listed(
        view,
        view.firewall_projects().iter().chain([network.project()]),
        spec.manage_firewall,
    )?;
    let mut firewalls = Vec::new();
    for Frontend { family, address, .. } in frontends.iter().filter(|_| spec.manage_firewall) {
        for admits in [Admits::Traffic, Admits::Probes] {
            let mut firewall = Firewall::new(view.names.firewall(network.project(), *family, admits));
            firewall.source_ranges = sources(spec, *family, admits);
            // To the API no sources mean all, so a family that is given none gets no rule.
            if firewall.source_ranges.is_empty() {
                continue;
            }
            view.claim::<Firewall>(&firewall.link)?;
            firewall.description = view.marker().description();
            firewall.network = Some(network.clone());
            firewall.allowed = match admits {
                Admits::Traffic => {
                    spec.ports.protocols().map(|p| Allowed::new(p.as_str(), spec.ports.of(p))).collect()
                }
                Admits::Probes => vec![Allowed::new("tcp", vec![spec.probe_port.into()])],
            };
            firewall.destination_ranges = address.ip.map(range_of).into_iter().collect();
            firewall.target_tags = spec.target_tags.iter().map(ToString::to_string).collect();
            let rule = PendingFirewall { firewall, awaits: address.ip.is_none().then_some(*family) };
            firewalls.push(DesiredFirewall { family: *family, admits, rule });
        }
    }
    Ok(firewalls)
}

fn sources(spec: &Spec, family: IpFamily, admits: Admits) -> Vec<IpNet> {
    let ranges = |texts: &[&str]| texts.iter().filter_map(|text| text.parse().ok()).collect();
    match (admits, family) {
        (Admits::Probes, IpFamily::V4) => ranges(&["35.191.0.0/16", "130.211.0.0/22"]),
        (Admits::Probes, IpFamily::V6) => ranges(&["2600:2d00:1:b029::/64"]),
        (Admits::Traffic, IpFamily::V4) if spec.source_ranges.is_empty() => ranges(&["0.0.0.0/0"]),
        (Admits::Traffic, IpFamily::V6) if spec.source_ranges.is_empty() => ranges(&["::/0"]),
        _ => {
            spec.source_ranges.iter().copied().filter(|range| IpFamily::of(range.addr()) == family).collect()
        }
    }
}

/// Fails if firewall rules of ours could be hiding in a project that could not be read.
pub(in crate::ilb) fn check_firewalls_listed<'a>(
    view: &View<'_>,
    projects: impl IntoIterator<Item = &'a ProjectId>,
    expects_any: bool,
) -> Result<(), Error> {
    for project in projects {
        if let Some(cause) = view.inventory.unlisted_firewalls.get(project)
            && (expects_any || cause.kind() != ErrorKind::Denied)
        {
            let step = format!("list the firewall rules of project {project}");
            return Err(Error::Cloud { step, cause: cause.clone() });
        }
    }
    Ok(())
}
