//! Finds what a balancer takes over with the forwarding rules that it adopts.

use std::collections::BTreeSet;

use super::{
    catalog::{Catalog, Key},
    lookup::Lookup,
    needs::{Need, Source},
    owned::Owned,
    snapshot::Snapshot,
    transfer::Transfer,
};
use crate::{
    address::{Holder, Identity, Marker},
    compute::{
        BackendService, Firewall, ForwardingRule, HealthCheck, Kind, Link, Resource, Scheme,
        ingress::{self, denies},
    },
    ilb::{
        Error, Warning,
        model::{AdoptedPart, HeldBy, family_of, protocol_of, references},
        spec::Spec,
    },
};

/// The rules and their backend services; and the health checks and firewall rules that serve nobody else. `None` while
/// there is more to read.
pub(super) fn find_adopted(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
) -> Result<Option<Transfer>, Error> {
    let (identity, snapshot) = (owned.identity, owned.snapshot);
    let project = identity.region.project();
    let links: BTreeSet<Link> =
        spec.adopt.iter().map(|name| identity.region.link(Kind::ForwardingRule, name)).collect();
    let services = referred_to(snapshot, &links, &Kind::BackendService);
    let used = &referred_to(snapshot, &services, &Kind::HealthCheck)
        | &referred_to(snapshot, &services, &Kind::EndpointGroup);
    let all_rules = Source::Here(Kind::ForwardingRule, project.clone());
    let gets = links.iter().chain(&services).chain(&used).cloned().map(Need::Get);
    let claimants = spec.adopt.iter().cloned().map(Need::ClaimantsOf);
    let is_read = lookup.require(gets.chain(claimants).chain([Need::Catalog(all_rules.clone())]))?;
    let (true, Some(around)) = (is_read, snapshot.catalog(&all_rules)) else { return Ok(None) };

    let rules = links.iter().map(|link| snapshot.require::<ForwardingRule>(link).cloned());
    let rules = rules.collect::<Result<Vec<_>, _>>()?;
    let mut transfer = Transfer {
        taker: Some(HeldBy::balancer(identity)),
        from: Some(HeldBy::nobody()),
        ..Transfer::default()
    };
    for rule in &rules {
        check_rule(snapshot, identity, rule, &rules)?;
        check_service_unshared(around, rule, &links)?;
        let service = kubernetes_service(&rule.description);
        if let Some(service) = service.filter(|service| service != identity.service.as_str()) {
            transfer.warnings.push(Warning(format!(
                "a Kubernetes controller made {} for Service {service:?}, and will change or delete it unless it has let \
                 go first; to keep the Service, use `lbaddr migrate` instead",
                rule.link.describe()
            )));
        }
    }

    // A health check may be global, and so serve any region. If that cannot be seen, it is left for later.
    let all_services = lookup.catalog(Source::AllRegions(Kind::BackendService, project.clone()));
    let is_exclusive = |part: &Link| {
        all_services.is_some_and(|all| {
            all.find(&Key::RefersTo(part.clone())).all(|user| services.contains(user.link()))
        })
    };
    let comes_along = |part: &Link| match snapshot.resource(part) {
        Some(Resource::HealthCheck(check)) => !is_shared_by_cluster(check, &rules),
        // Only an abandoned balancer of lbaddr's has groups that were made for it alone.
        group => group.is_some_and(|group| snapshot.is_marked(group)),
    };
    if all_services.is_none() {
        let checks = used.iter().filter(|part| *part.kind() == Kind::HealthCheck && comes_along(part));
        transfer.left_checks.extend(checks.filter_map(|check| snapshot.resource(check)).map(AdoptedPart::of));
    }
    transfer.parts.extend(used.into_iter().filter(|part| is_exclusive(part) && comes_along(part)));

    let mut firewalls = BTreeSet::new();
    for rule in &rules {
        let (true, Some(network), Some(ip)) = (spec.manage_firewall, &rule.network, rule.ip) else {
            continue;
        };
        lookup.require([Need::Catalog(Source::Here(Kind::Firewall, network.project().clone()))])?;
        let applying = lookup.firewalls(network, ip).into_iter().flatten();
        firewalls.extend(
            applying
                .filter(|firewall| is_only_for(firewall, &rules, around))
                .map(|firewall| firewall.link.clone()),
        );
    }
    lookup.require(firewalls.iter().cloned().map(Need::Get))?;
    transfer.parts.extend(links.into_iter().chain(services).chain(firewalls));
    Ok(Some(transfer))
}

fn referred_to(snapshot: &Snapshot, users: &BTreeSet<Link>, kind: &Kind) -> BTreeSet<Link> {
    let referred = users.iter().filter_map(|link| snapshot.resource(link)).flat_map(references);
    referred.filter(|link| link.kind() == kind).cloned().collect()
}

/// The Service that one of Google's controllers made a resource for.
pub(crate) fn kubernetes_service(description: &str) -> Option<String> {
    let marker = Marker::parse(description).filter(|marker| marker.owner().is_none())?;
    marker.service().filter(|service| !service.is_empty()).map(Into::into)
}

fn check_rule(
    snapshot: &Snapshot,
    identity: &Identity,
    rule: &ForwardingRule,
    all: &[ForwardingRule],
) -> Result<(), Error> {
    let (resource, refuse) = (rule.clone().into(), |reason: String| Err(Error::unusable(&rule.link, reason)));
    let not_ours = |description| {
        Err(Error::NotOurs {
            resource: rule.link.clone(),
            holder: Holder::of(Marker::parse(description).as_ref()),
        })
    };
    let mut claimants = snapshot.claimants(&resource).filter(|check| HeldBy::of(check).is_none());
    match (claimants.next(), HeldBy::of(&resource)) {
        (Some(check), _) => return not_ours(check.description()),
        (None, None) if snapshot.is_marked(&resource) => return not_ours(&rule.description),
        (None, Some(holder)) if holder != HeldBy::nobody() && holder != HeldBy::balancer(identity) => {
            return refuse(format!("it {holder}"));
        }
        _ => {}
    }
    let service = rule.backend_service.as_ref().and_then(|link| snapshot.get::<BackendService>(link));
    if rule.load_balancing_scheme != Some(Scheme::Internal) || service.is_none() || rule.ip.is_none() {
        return refuse("it is not the rule of an internal passthrough load balancer".into());
    }
    let differs = |other: &&ForwardingRule| {
        other.subnetwork != rule.subnetwork
            || family_of(other) == family_of(rule) && other.ip != rule.ip
            || protocol_of(other) == protocol_of(rule) && other.backend_service != rule.backend_service
    };
    match all.iter().find(differs) {
        Some(other) => refuse(format!(
            "it and {} differ in subnet, IP or backend service, so they are two load balancers",
            other.link.describe()
        )),
        None => Ok(()),
    }
}

/// A rule cannot change its backend service, so one that others use too cannot be left to them.
fn check_service_unshared(
    around: &Catalog,
    rule: &ForwardingRule,
    adopted: &BTreeSet<Link>,
) -> Result<(), Error> {
    let others = rule
        .backend_service
        .iter()
        .flat_map(|service| around.find_typed::<ForwardingRule>(&Key::RefersTo(service.clone())));
    let sharers = others.filter(|other| !adopted.contains(&other.link));
    match (sharers.map(|other| &other.link).min(), &rule.backend_service) {
        (Some(other), Some(service)) => {
            let reason = format!(
                "{} uses it too; adopt that as well, or give it a backend service of its own",
                other.describe()
            );
            Err(Error::unusable(service, reason))
        }
        _ => Ok(()),
    }
}

/// Google's controllers keep one check for a whole cluster, and give it to the next Service at any moment.
fn is_shared_by_cluster(check: &HealthCheck, rules: &[ForwardingRule]) -> bool {
    rules.iter().any(|rule| {
        let service = kubernetes_service(&rule.description);
        service.is_some() && service != kubernetes_service(&check.description)
    })
}

/// Whether the firewall rule is limited to these rules' IPs, or was made for their Service alone.
fn is_only_for(firewall: &Firewall, rules: &[ForwardingRule], around: &Catalog) -> bool {
    let is_ours_alone = |range| {
        rules.iter().filter_map(|rule| rule.ip).any(|ip| {
            let mut on_ip = around.find_typed::<ForwardingRule>(&Key::Ip(ip));
            ingress::only(ip) == range && on_ip.all(|other| rules.iter().any(|rule| rule.link == other.link))
        })
    };
    let is_for_its_service = |rule: &ForwardingRule| {
        let service = kubernetes_service(&rule.description);
        // cloud-provider-gcp gives the one for probes no description.
        service.is_some()
            && (service == kubernetes_service(&firewall.description)
                || firewall.link.name().as_str().strip_suffix("-hc") == Some(rule.link.name().as_str()))
            && firewall
                .link
                .name()
                .as_str()
                .contains(rule.backend_service.as_ref().map_or("/", |link| link.name().as_str()))
    };
    let is_limited = !firewall.destination_ranges.is_empty()
        && firewall.destination_ranges.iter().copied().all(is_ours_alone);
    let is_lbaddrs = Marker::parse(&firewall.description).is_some_and(|marker| marker.owner().is_some());
    (is_lbaddrs || !denies(firewall)) && (is_limited || rules.iter().any(is_for_its_service))
}
