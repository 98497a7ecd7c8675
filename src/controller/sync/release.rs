//! Addresses that outlive their Service's use of them: for its guests, or for the grace period.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use tracing::warn;

use super::{Syncer, decide::sharing::IpHolder};
use crate::{
    address::{HOLDER_LABEL, Marker, unused_since},
    compute::{Address, Filter, Kind, Link, Resource},
    controller::{
        reads::list,
        service::{Key, Problem, Role, Translator, within},
    },
    ilb::{
        self, Id, Retention,
        model::Amendment,
        observe::{Need, Reader, Snapshot},
    },
};

pub(crate) const SHORTEST_RETRY: Duration = Duration::from_secs(60);

/// What is left to do after a look at the addresses that wait for their release.
#[derive(Default)]
pub(crate) struct Releases {
    /// The Services whose own sync releases an address.
    pub to_sync: Vec<Key>,
    /// How soon to look again, if any still waits.
    pub next: Option<Duration>,
}

impl Syncer {
    /// Releases the addresses whose grace period is over. The cloud has all that it needs, so any leader can.
    pub(crate) async fn release_due(&self) -> Result<Releases, Problem> {
        let Translator { region, owner, .. } = &*self.translator;
        let (reader, mut snapshot) = (Reader::new(&*self.cloud, region), Snapshot::new(region.clone()));
        let mut waiting: Vec<Address> = list(&*self.cloud, region, &Filter::all()).await?;
        waiting.retain(|address| unused_since(address).is_some() && address.users.is_empty());
        let moved = waiting.iter().filter(|address| address.labels.contains_key(HOLDER_LABEL));
        let claimants = Vec::from_iter(moved.map(|address| Need::ClaimantsOf(address.link.name().clone())));
        reader.require(&mut snapshot, claimants).await?;

        let (grace, mut releases, mut due) = (self.balancers.grace(), Releases::default(), BTreeMap::new());
        for address in waiting {
            let (ip, left) =
                (address.ip, unused_since(&address).map_or(Duration::ZERO, |since| grace.left(since)));
            let address = Resource::from(address);
            snapshot.add(address.clone());
            let Some(key) = snapshot.holder(&address).and_then(|holder| Key::of_balancer(&holder, owner))
            else {
                continue;
            };
            if left.is_zero() {
                due.entry(key).or_insert_with(Vec::new).extend(ip);
            }
            // A release that fails is tried again after another period.
            let next = if left.is_zero() { grace.period.max(SHORTEST_RETRY) } else { left };
            releases.next = Some(releases.next.map_or(next, |earlier| earlier.min(next)));
        }
        for (key, ips) in due {
            match within(self.timeout, self.release_addresses(&key, &ips)).await {
                Ok(()) => releases.to_sync.push(key),
                Err(problem) => {
                    warn!(service = %key, error = problem.message, "cannot release its address yet")
                }
            }
        }
        Ok(releases)
    }

    /// Ends the wait of an address that a Service has begun to borrow. It starts anew when the last guest leaves.
    pub(super) async fn keep_for_guest(&self, guest: &Id, address: &Address) -> Result<(), ilb::Error> {
        if unused_since(address).is_none() {
            return Ok(());
        }
        self.balancers.amend(guest, Amendment::CancelRelease(&address.link)).await
    }

    /// Gives up the addresses of `ips` whose own Service has gone, unless they are retained or still in use.
    pub(super) async fn release_leftovers(&self, leaving: &Key, ips: &[IpAddr]) -> Result<(), Problem> {
        for ip in BTreeSet::from_iter(ips) {
            let is_lbaddrs = |address: &Address| Marker::parse(&address.description).is_some();
            if let Some(IpHolder::Service(lender)) = self.ip_users(*ip, is_lbaddrs).await?.holder
                && lender != *leaving
            {
                self.release_addresses(&lender, &[*ip]).await?;
            }
        }
        Ok(())
    }

    /// Deletes the load balancer of a Service that has gone, if only its addresses are left.
    async fn release_addresses(&self, key: &Key, ips: &[IpAddr]) -> Result<(), Problem> {
        let (id, _locks) = (self.translator.id(key)?, self.locks.acquire(vec![key.clone()], ips).await);
        if self.services.read(key).await?.is_some_and(|service| self.services.role(&service) == Role::Serve) {
            return Ok(());
        }
        let left = self.balancers.get_if_held(&id).await?;
        // An address that came with a move stays with the check whose record names it.
        let is_leftover = |part: &Link| matches!(part.kind(), Kind::Address | Kind::HealthCheck);
        if left.is_some_and(|left| left.parts.iter().all(is_leftover)) {
            self.delete_balancer(None, &id, Retention::ByLabel).await?;
        }
        Ok(())
    }
}
