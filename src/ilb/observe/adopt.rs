//! Finds what a balancer takes over with the forwarding rules that it adopts.

use std::collections::BTreeSet;

use super::{
    adoptable::{
        Adoptable, check_firewall, check_one_balancer, is_abandoned, is_for_its_service, was_made_with,
    },
    catalog::{Catalog, Key},
    lookup::Lookup,
    needs::{Need, Source},
    owned::Owned,
    referrers::referrer_needs,
    snapshot::Snapshot,
    strangers::kubernetes_service,
    transfer::Transfer,
};
use crate::{
    address::Marker,
    compute::{HealthCheck, IpFamily, Kind, Link, Resource, ResourceName, Scope, ingress},
    ilb::{
        Error, Warning,
        model::{Admits, AdoptedPart, HeldBy, Names, references},
        spec::Spec,
    },
};

/// The rules and their backend services; and the health checks that serve nobody else; and firewall rules. `None` while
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

    let rules = links.iter().map(|link| Adoptable::new(snapshot, link, Some(identity)));
    let rules = rules.collect::<Result<Vec<_>, _>>()?;
    check_one_balancer(&rules, around)?;
    let mut transfer = Transfer {
        taker: Some(HeldBy::balancer(identity)),
        from: Some(HeldBy::nobody()),
        ..Transfer::default()
    };
    for Adoptable { rule, .. } in &rules {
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

    let Some(firewalls) = firewalls(lookup, owned, spec, &rules, around)? else { return Ok(None) };
    let Some(referrers) = referrers(lookup, owned, spec, &rules)? else { return Ok(None) };
    transfer.parts.extend(links.into_iter().chain(services).chain(firewalls).chain(referrers));
    for part in transfer.parts.iter().filter_map(|link| snapshot.resource(link)) {
        let text = part.description();
        if !text.is_empty() && Marker::parse(text).is_none() && *part.link().kind() != Kind::Route {
            let part = part.link().describe();
            transfer
                .warnings
                .push(Warning(format!("lbaddr's marker will replace the description of {part}: {text:?}")));
        }
    }
    Ok(Some(transfer))
}

/// Those that the entry names. It need not name the rules that lbaddr made for this balancer before it was abandoned, or
/// that Google's controller made for a Service that migrates. `None` while there is more to read.
fn firewalls(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    rules: &[Adoptable<'_>],
    around: &Catalog,
) -> Result<Option<BTreeSet<Link>>, Error> {
    let (identity, snapshot) = (owned.identity, owned.snapshot);
    let (mut named, mut implied, mut made) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for adopted @ Adoptable { rule, ip, .. } in rules {
        let (true, Some(network)) = (spec.manage_firewall, &rule.network) else { continue };
        let link = |name: &ResourceName| {
            Link::new(network.project().clone(), Scope::Global, Kind::Firewall, name.clone())
        };
        named.extend(spec.adopt_firewalls.iter().map(link));
        let marker = Marker::parse(&adopted.service.description);
        if let Some(balancer) = marker.as_ref().and_then(|marker| marker.balancer_in(&identity.region))
            && !spec.routes.is_empty()
        {
            let names = Names { region: &identity.region, balancer };
            made.insert(names.firewall(network.project(), IpFamily::of(*ip), Admits::Routed));
        }
        lookup.require([Need::Catalog(Source::Here(Kind::Firewall, network.project().clone()))])?;
        let migrates =
            kubernetes_service(&rule.description).is_some_and(|service| service == identity.service.as_str());
        for firewall in lookup.firewalls(network, *ip).into_iter().flatten() {
            if migrates && is_for_its_service(firewall, adopted) && !ingress::denies(firewall) {
                implied.insert(firewall.link.clone());
            } else if was_made_with(firewall, adopted) {
                made.insert(firewall.link.clone());
            }
        }
    }
    if !lookup.require(named.union(&implied).chain(&made).cloned().map(Need::Get))? {
        return Ok(None);
    }
    // The listing may be older than the abandon.
    let is_given_up = |rule: &Resource| is_abandoned(rule.description());
    implied.extend(made.into_iter().filter(|link| snapshot.resource(link).is_some_and(is_given_up)));
    for link in named.difference(&implied) {
        check_firewall(snapshot.require(link)?, rules, around)?;
    }
    Ok(Some(&named | &implied))
}

/// The attachment, if the entry has `publish`, and the routes that it lists. `None` while there is more to read.
fn referrers(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    rules: &[Adoptable<'_>],
) -> Result<Option<Vec<Link>>, Error> {
    let (snapshot, mut listed) = (owned.snapshot, BTreeSet::new());
    for Adoptable { rule, service, .. } in rules {
        let was_lbaddrs = Marker::parse_lbaddrs(&service.description).is_some();
        let [routes, attachments] = referrer_needs(rule);
        if was_lbaddrs {
            lookup.has([routes.clone()]);
        }
        if spec.publish().is_some() && !lookup.require([attachments])?
            || !spec.routes.is_empty() && !lookup.require([routes])?
        {
            return Ok(None);
        }
        let is_wanted = |link: &&Link| match link.kind() {
            Kind::Route => was_lbaddrs || !spec.routes.is_empty(),
            _ => spec.publish().is_some(),
        };
        listed.extend(snapshot.referrers_of(rule).into_iter().filter(is_wanted).cloned());
    }
    if !lookup.require(listed.iter().cloned().map(Need::Get))? {
        return Ok(None);
    }
    let mut taken: Vec<Link> = Vec::new();
    for found in listed.iter().filter_map(|link| snapshot.resource(link)) {
        match found {
            Resource::Route(route) if spec.routes.iter().any(|wanted| wanted.describes(route)) => {}
            // A route cannot say that it was abandoned, so one that stayed behind would look like a leak.
            Resource::Route(_) if snapshot.is_marked(found) => {
                return Err(Error::unusable(
                    found.link(),
                    "it was made with this load balancer, so list it in `routes`",
                ));
            }
            Resource::Route(_) => continue,
            _ if taken.iter().any(|link| link.kind() == found.link().kind()) => {
                let reason = "another attachment publishes this load balancer too; leave out `publish`, and both stay yours";
                return Err(Error::unusable(found.link(), reason));
            }
            _ => {}
        }
        taken.push(found.link().clone());
    }
    Ok(Some(taken))
}

fn referred_to(snapshot: &Snapshot, users: &BTreeSet<Link>, kind: &Kind) -> BTreeSet<Link> {
    let referred = users.iter().filter_map(|link| snapshot.resource(link)).flat_map(references);
    referred.filter(|link| link.kind() == kind).cloned().collect()
}

/// Google's controllers keep one check for a whole cluster, and give it to the next Service at any moment.
fn is_shared_by_cluster(check: &HealthCheck, rules: &[Adoptable<'_>]) -> bool {
    rules.iter().any(|Adoptable { rule, .. }| {
        let service = kubernetes_service(&rule.description);
        service.is_some() && service != kubernetes_service(&check.description)
    })
}
