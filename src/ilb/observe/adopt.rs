//! Finds what a balancer takes over with the forwarding rules that it adopts.

use std::collections::BTreeSet;

use super::{
    reader::{Reader, if_readable},
    snapshot::Snapshot,
    transfer::Transfer,
};
use crate::{
    address::{Holder, Identity, Marker},
    compute::{
        BackendService, Filter, Firewall, ForwardingRule, HealthCheck, Kind, Link, Resource, Scheme, Typed,
        ingress::{covers_destination, denies},
    },
    ilb::{
        Error, Warning,
        model::{HeldBy, family_of, references},
        plan::{check_firewalls_listed, protocol_of, range_of},
        spec::Spec,
    },
};

/// The rules and their backend services; and the health checks and firewall rules that serve nobody else.
pub(crate) async fn find_adopted(
    reader: &mut Reader<'_>,
    identity: &Identity,
    spec: &Spec,
) -> Result<Transfer, Error> {
    let region = &identity.region;
    let links: BTreeSet<Link> =
        spec.adopt.iter().map(|name| region.link(Kind::ForwardingRule, name)).collect();
    reader.require(links.clone()).await?;
    let services = referred_to(&reader.snapshot, &links, &Kind::BackendService);
    reader.require(services.clone()).await?;
    let checks = referred_to(&reader.snapshot, &services, &Kind::HealthCheck);
    let groups = referred_to(&reader.snapshot, &services, &Kind::EndpointGroup);
    reader.require(&checks | &groups).await?;
    reader.find_claimants(spec.adopt.clone()).await?;

    let mut around = Reader { cloud: reader.cloud, snapshot: Snapshot::new(region.clone()) };
    around.list(vec![(Kind::ForwardingRule, Filter::all())]).await?;
    let rules = links.iter().map(|link| reader.snapshot.require::<ForwardingRule>(link).cloned());
    let rules = rules.collect::<Result<Vec<_>, _>>()?;
    let mut transfer = Transfer {
        taker: Some(HeldBy::balancer(identity)),
        from: Some(HeldBy::nobody()),
        ..Transfer::default()
    };
    for rule in &rules {
        check_rule(&reader.snapshot, identity, rule, &rules)?;
        check_service_unshared(&around.snapshot, rule, &links)?;
        let service = kubernetes_service(&rule.description);
        if let Some(service) = service.filter(|service| service != identity.service.as_str()) {
            transfer.warnings.push(Warning(format!(
                "a Kubernetes controller made {} for Service {service:?}, and will change or delete it unless it has let \
                 go first; to keep the Service, use `lbaddr migrate` instead",
                rule.link.describe()
            )));
        }
    }

    // A health check may be global, and so serve any region. If that cannot be seen, it is left alone.
    let all_services =
        reader.cloud.list_in_project(&Kind::BackendService, region.project(), &Filter::all()).await;
    let step = format!("list the backend services of project {}", region.project());
    let all_services = if_readable(all_services, step)?;
    let is_exclusive = |part: &Link| {
        let uses_it =
            |other: &Resource| !services.contains(other.link()) && references(other).contains(&part);
        all_services.as_ref().is_some_and(|all| !all.iter().any(uses_it))
    };
    let comes_along = |part: &&Link| match reader.snapshot.resource(part) {
        Some(Resource::HealthCheck(check)) => !is_shared_by_cluster(check, &rules),
        // Only an abandoned balancer of lbaddr's has groups that were made for it alone.
        group => group.is_some_and(|group| reader.snapshot.is_marked(group)),
    };
    transfer
        .parts
        .extend(checks.union(&groups).filter(|part| is_exclusive(part)).filter(comes_along).cloned());

    let hosts = rules.iter().flat_map(|rule| &rule.subnetwork).map(|subnet| subnet.project().clone());
    let hosts: BTreeSet<_> = hosts.filter(|_| spec.manage_firewall).collect();
    around.list_firewalls(hosts.clone(), &Filter::all()).await;
    check_firewalls_listed(&around.snapshot.owned(identity), &hosts, true)?;
    let firewalls = around.snapshot.resources().filter_map(Firewall::of);
    let firewalls: BTreeSet<Link> = firewalls
        .filter(|firewall| is_only_for(firewall, &rules, &around.snapshot))
        .map(|firewall| firewall.link.clone())
        .collect();
    reader.require(firewalls.clone()).await?;
    transfer.parts.extend(links.into_iter().chain(services).chain(firewalls));
    Ok(transfer)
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
    around: &Snapshot,
    rule: &ForwardingRule,
    adopted: &BTreeSet<Link>,
) -> Result<(), Error> {
    let others = around.resources().filter_map(ForwardingRule::of);
    let sharers = others
        .filter(|other| other.backend_service == rule.backend_service && !adopted.contains(&other.link));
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
fn is_only_for(firewall: &Firewall, rules: &[ForwardingRule], around: &Snapshot) -> bool {
    let applies = |rule: &ForwardingRule| {
        rule.network
            .as_ref()
            .zip(rule.ip)
            .is_some_and(|(network, ip)| covers_destination(firewall, network, ip))
    };
    let is_ours_alone = |range| {
        rules.iter().filter_map(|rule| rule.ip).any(|ip| {
            let mut on_ip = around.with_ip::<ForwardingRule>(ip);
            range_of(ip) == range && on_ip.all(|other| rules.iter().any(|rule| rule.link == other.link))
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
    !denies(firewall) && rules.iter().any(applies) && (is_limited || rules.iter().any(is_for_its_service))
}
