//! Services that name one `loadBalancerIP`. The first reserves it, the others borrow it, and the last releases it.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Service;

use super::Syncer;
use crate::{
    compute::{ComputeService, Filter, Kind, Link, Resource},
    controller::{
        key::Key,
        problem::Problem,
        role::{Role, is_claimed},
        translate::requested_ip,
    },
    ilb::{self, Removal, Retention},
};

impl Syncer {
    /// The Service whose `address` has `ip`, if `service` may share that. Naming the IP is how a Service agrees to
    /// share it, so one that has it must name it too.
    pub(super) async fn lender(
        &self,
        service: &Service,
        ip: IpAddr,
        address: &Link,
    ) -> Result<Option<Key>, Problem> {
        let names_it = |service: &Service| requested_ip(service).is_some_and(|named| named.parse() == Ok(ip));
        if !names_it(service) {
            return Ok(None);
        }
        let addresses = self.holders(Kind::Address, &[ip]).await?;
        let Some((_, lender)) = addresses.into_iter().find(|(link, _)| link == address) else {
            return Ok(None);
        };
        let rules = self.holders(Kind::ForwardingRule, &[ip]).await?;
        for sharer in BTreeSet::from_iter(rules.into_iter().map(|(_, key)| key).chain([lender.clone()])) {
            if self.services.read(&sharer).await?.is_some_and(|sharer| names_it(&sharer)) {
                return Ok(Some(lender));
            }
        }
        Ok(None)
    }

    /// Deletes the addresses of `ips` whose own Service has gone, unless they are retained or still in use.
    pub(super) async fn release_leftovers(&self, leaving: &Service, ips: &[IpAddr]) -> Result<(), Problem> {
        if ips.is_empty() {
            return Ok(());
        }
        for (_, lender) in self.holders(Kind::Address, ips).await? {
            let is_served = |lender: Service| self.services.role(&lender) == Role::Serve;
            if lender == Key::of(leaving) || self.services.read(&lender).await?.is_some_and(is_served) {
                continue;
            }
            let _lock = self.locks.acquire(&lender).await;
            // One that still has our finalizer has a sync to come, which will see that we have left.
            if self.services.read(&lender).await?.is_some_and(|lender| is_claimed(&lender)) {
                continue;
            }
            let id = self.translator.id(&lender)?;
            let left = self.provisioner(Removal::Nothing).get(&id).await?;
            if left.is_some_and(|left| left.parts.iter().all(|part| *part.kind() == Kind::Address)) {
                self.delete_balancer(&id, Retention::ByLabel).await?;
            }
        }
        Ok(())
    }

    /// Our addresses, or our forwarding rules, that have one of `ips`, each with its Service.
    async fn holders(&self, kind: Kind, ips: &[IpAddr]) -> Result<Vec<(Link, Key)>, ilb::Error> {
        let (region, owner) = (&self.translator.region, &self.translator.owner);
        let listed = self.cloud.list(&kind, region, &Filter::all().ips(ips.iter().copied())).await;
        let listed = listed
            .map_err(|cause| ilb::Error::Cloud { step: format!("list the {kind} of {region}"), cause })?;
        let holders = listed.iter().filter(|resource| match resource {
            Resource::Address(address) => address.ip.is_some_and(|ip| ips.contains(&ip)),
            Resource::ForwardingRule(rule) => rule.ip.is_some_and(|ip| ips.contains(&ip)),
            _ => false,
        });
        let with_service =
            |part: &Resource| Some((part.link().clone(), Key::of_part(part.description(), region, owner)?));
        Ok(holders.filter_map(with_service).collect())
    }
}
