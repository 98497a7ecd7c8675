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
    ilb::{
        self, Retention,
        model::{HeldBy, Record},
    },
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
            let left = match self.balancer(&id).await {
                Err(ilb::Error::OtherCluster { .. }) => continue,
                left => left?,
            };
            // An address that came with a move stays with the check whose record names it.
            let is_leftover = |part: &Link| matches!(part.kind(), Kind::Address | Kind::HealthCheck);
            if left.is_some_and(|left| left.parts.iter().all(is_leftover)) {
                self.delete_balancer(&id, Retention::ByLabel).await?;
            }
        }
        Ok(())
    }

    /// Our addresses, or our forwarding rules, that have one of `ips`, each with its Service.
    async fn holders(&self, kind: Kind, ips: &[IpAddr]) -> Result<Vec<(Link, Key)>, ilb::Error> {
        let (region, owner) = (&self.translator.region, &self.translator.owner);
        let mut parts = self.list(kind, Filter::all().ips(ips.iter().copied())).await?;
        parts.retain(|resource| match resource {
            Resource::Address(address) => address.ip.is_some_and(|ip| ips.contains(&ip)),
            Resource::ForwardingRule(rule) => rule.ip.is_some_and(|ip| ips.contains(&ip)),
            _ => false,
        });
        // The marker of a part that has changed hands still names its first Service.
        let moved =
            parts.iter().filter(|part| HeldBy::of(part).is_some()).map(|part| part.link().name().clone());
        let checks = match Vec::from_iter(moved) {
            names if names.is_empty() => Vec::new(),
            names => self.list(Kind::HealthCheck, Filter::mentioning(names)).await?,
        };
        let service_of = |part: &Resource| {
            if HeldBy::of(part).is_none() {
                return Key::of_part(part.description(), region, owner);
            }
            let check = checks.iter().find(|check| Record::parse(check.description()).has_adopted(part))?;
            Key::of_check(check, region, owner)
        };
        Ok(parts.iter().filter_map(|part| Some((part.link().clone(), service_of(part)?))).collect())
    }

    async fn list(&self, kind: Kind, filter: Filter) -> Result<Vec<Resource>, ilb::Error> {
        let region = &self.translator.region;
        let listed = self.cloud.list(&kind, region, &filter).await;
        listed.map_err(|cause| ilb::Error::Cloud { step: format!("list the {kind} of {region}"), cause })
    }
}
