//! The firewall rules that a late sync of Google's controller puts back after an adoption. One for 0.0.0.0/0 would
//! defeat the Service's source ranges, and outlive it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use tracing::info;

use super::Balancers;
use crate::{
    compute::{Filter, Firewall, Kind, Link, Region, Scope},
    controller::{
        reads::list,
        service::googles::{came_from_google, has_googles_name},
    },
    ilb::{self, Id, model::Amendment, observe::kubernetes_service},
};

/// Where Google's rules would be, for a load balancer with these parts. With no rule of ours, they are still needed.
fn googles_links(parts: &[Link]) -> BTreeSet<Link> {
    let of_kind = |kind: Kind| parts.iter().filter(move |part| *part.kind() == kind);
    let mut links = BTreeSet::new();
    for stem in of_kind(Kind::BackendService).map(Link::name).filter(|name| has_googles_name(name)) {
        let of_ingress_gce = ["", "-ipv6", "-fw", "-fw-ipv6"].map(|suffix| format!("{stem}{suffix}"));
        let of_cloud_provider = [format!("k8s-fw-{stem}"), format!("{stem}-hc")];
        for name in of_ingress_gce.iter().chain(&of_cloud_provider) {
            for host in of_kind(Kind::Firewall).map(Link::project) {
                links.extend(
                    name.parse().map(|name| Link::new(host.clone(), Scope::Global, Kind::Firewall, name)),
                );
            }
        }
    }
    // While it is adopting them they are its parts, and the plan knows when they can go.
    links.retain(|link| !parts.contains(link));
    links
}

/// cloud-provider-gcp gives the one for probes no description.
fn is_made_for(rule: &Firewall, id: &Id) -> bool {
    kubernetes_service(&rule.description).is_some_and(|service| service == id.service().as_str())
        || rule.description.is_empty() && rule.link.name().as_str().ends_with("-hc")
}

impl Balancers {
    /// Google's rules for each load balancer, given its parts. It costs one listing if any came from Google, else none.
    pub(crate) async fn googles_firewalls(
        &self,
        balancers: &[(&Id, &[Link])],
    ) -> Result<Vec<Vec<Firewall>>, ilb::Error> {
        let expected = Vec::from_iter(balancers.iter().map(|(_, parts)| googles_links(parts)));
        let named = Filter::all().names(expected.iter().flatten().map(|link| link.name().clone()));
        let mut listed: Vec<Firewall> = Vec::new();
        for host in BTreeSet::from_iter(expected.iter().flatten().map(Link::project)) {
            let host = Region::new(host.clone(), self.region.name().clone());
            listed.extend(list::<Firewall>(self.cloud(), &host, &named).await?);
        }
        let found = |((id, _), links): (&(&Id, _), &BTreeSet<Link>)| {
            listed
                .iter()
                .filter(|rule| links.contains(&rule.link) && is_made_for(rule, id))
                .cloned()
                .collect()
        };
        Ok(balancers.iter().zip(&expected).map(found).collect())
    }

    pub(super) async fn remove_late_firewalls(&self, id: &Id, parts: &[Link]) -> Result<(), ilb::Error> {
        let late = self.googles_firewalls(&[(id, parts)]).await?.concat();
        if late.is_empty() {
            return Ok(());
        }
        self.amend(id, Amendment::RemoveFirewalls(&late)).await?;
        for rule in &late {
            info!(service = %id.service(), rule = %rule.link, "removed a firewall rule that Google's controller put back");
        }
        Ok(())
    }

    /// For a load balancer that is about to be deleted.
    pub(crate) async fn remove_late_firewalls_of(
        &self,
        service: &Service,
        id: &Id,
    ) -> Result<(), ilb::Error> {
        if !came_from_google(service) {
            return Ok(());
        }
        let Some(balancer) = self.get_if_held(id).await? else { return Ok(()) };
        self.remove_late_firewalls(id, &balancer.parts).await
    }
}
