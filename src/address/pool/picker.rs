//! Picks an IP that nothing is seen to have, and lets the insert decide.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering},
};

use futures::future::try_join_all;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tracing::info;

use super::{
    Occupant, Occupants, Pool,
    spans::{Span, ip_at},
};
use crate::{
    address::{
        Error,
        reserve::{reserve, reserve_if_free},
    },
    compute::{
        self, Address, AddressService, ErrorKind, Filter, Kind, Link, Region, Resource, Subnetwork, if_found,
    },
};

/// A listing may still show a deleted address, so this many occupants are read before a pool is called full.
const MAX_CONFIRMED: usize = 32;
/// A taken IPv6 range gets the same status as a broken policy or request, which every other range would get too.
const UNCLEAR: [ErrorKind; 2] = [ErrorKind::ConditionNotMet, ErrorKind::Invalid];
/// Of those that no listing explains.
const MAX_UNCLEAR_REFUSALS: usize = 5;

/// What the reservations of one batch share, so that they list together and never pick the same IP.
#[derive(Default)]
pub(crate) struct Picker {
    /// Addresses that the batch is yet to reserve, on IPs that it names. One with no subnet may be in any.
    named: Mutex<HashMap<IpAddr, Vec<Address>>>,
    listings_begun: AtomicU64,
    subnets: Mutex<HashMap<Link, Known>>,
}

struct Known {
    subnet: Subnetwork,
    listed: Occupants,
    /// Which listing that was, counted from 1.
    listing: u64,
    /// The IPs that this batch has sent an insert for. No listing need show those yet.
    tried: Occupants,
}

impl Picker {
    pub(crate) fn beside(addresses: impl IntoIterator<Item = Address>) -> Self {
        let mut named: HashMap<IpAddr, Vec<Address>> = HashMap::new();
        for address in addresses {
            if let Some(ip) = address.ip {
                named.entry(ip).or_default().push(address);
            }
        }
        Self { named: Mutex::new(named), ..Self::default() }
    }

    /// Reserves `body` on its own IP, or else on any that the batch does not name. The cloud picks that, unless it
    /// could pick a named one.
    pub(crate) async fn reserve_without_pool(
        &self,
        cloud: &(impl AddressService + ?Sized),
        region: &Region,
        body: &Address,
        may_use: &[Link],
    ) -> Result<Address, Error> {
        if body.ip.is_none() && !self.named.lock().await.is_empty() {
            let link = subnet_of(body)?;
            let subnet =
                cloud.get_subnetwork(link).await.map_err(|cause| Error::cloud("read", link, cause))?;
            if let Some(range) = subnet.internal_range(body.family())
                && self.named_in(link).await.spans().any(|span| range.contains(&ip_at(span.first)))
                && let Some(pool) = Pool::of([Span::of_cidr(range)].into_iter().collect())
            {
                return self.reserve(cloud, region, body, &pool, may_use).await;
            }
        }
        let reserved = reserve(cloud, body, may_use).await?;
        if let Some(ip) = body.ip {
            let mut named = self.named.lock().await;
            let waiting = named.entry(ip).or_default();
            waiting.retain(|address| address.link != body.link);
            if waiting.is_empty() {
                named.remove(&ip);
            }
        }
        Ok(reserved)
    }

    async fn named_in(&self, subnet: &Link) -> Occupants {
        let placed = |address: &Address| {
            let mut address = address.clone();
            address.subnetwork.get_or_insert_with(|| subnet.clone());
            Resource::from(address)
        };
        Occupants::of(subnet, &Vec::from_iter(self.named.lock().await.values().flatten().map(placed)))
    }

    /// Reserves `body`, which has a subnet and no IP, on an IP of `pool`. An equal run may have put a rule
    /// of `may_use` on it already.
    pub(crate) async fn reserve(
        &self,
        cloud: &(impl AddressService + ?Sized),
        region: &Region,
        body: &Address,
        pool: &Pool,
        may_use: &[Link],
    ) -> Result<Address, Error> {
        let (subnet, mut has_lost) = (subnet_of(body)?, false);
        let mut unclear: Vec<(IpAddr, Error)> = Vec::new();
        let error = loop {
            let picked = self.pick(cloud, region, body, pool, has_lost).await;
            if let Some(known) = self.subnets.lock().await.get(subnet) {
                unclear.retain(|(ip, _)| !known.listed.has(*ip));
            }
            let ip = match (picked, unclear.last()) {
                (Ok(ip), _) => ip,
                (Err(Error::PoolFull { .. }), Some((_, refusal))) => break refusal.clone(),
                (Err(error), _) => break error,
            };
            let mut attempt = body.clone();
            attempt.ip = Some(ip);
            let error = match reserve_if_free(cloud, &attempt, may_use).await {
                Ok(address) => return Ok(address),
                Err(error) => error,
            };
            has_lost = match &error {
                Error::IpInUse { .. } => true,
                Error::Cloud { cause, .. } if cause.is_outcome_unknown() => false,
                Error::Cloud { cause, .. } if ip.is_ipv6() && UNCLEAR.contains(&cause.kind()) => {
                    unclear.push((ip, error.clone()));
                    unclear.len() <= MAX_UNCLEAR_REFUSALS
                }
                Error::Cloud { cause, .. } => cause.kind() == ErrorKind::IpInUse,
                _ => false,
            };
            if let Some(known) = self.subnets.lock().await.get_mut(subnet) {
                known.tried.remove(ip);
                if has_lost {
                    known.tried.add(ip.into(), None);
                }
            }
            if !has_lost {
                break error;
            }
            info!(address = %body.link.name(), %ip, %error, "the IP is taken; picking another");
        };
        // To the rest of the batch they must not look taken.
        if let Some(known) = self.subnets.lock().await.get_mut(subnet) {
            unclear.iter().for_each(|(ip, _)| known.tried.remove(*ip));
        }
        Err(error)
    }

    /// "Full" always rests on a listing that began after this call did, and so does a pick with `looks_again`.
    pub(crate) async fn pick(
        &self,
        cloud: &(impl AddressService + ?Sized),
        region: &Region,
        body: &Address,
        pool: &Pool,
        looks_again: bool,
    ) -> Result<IpAddr, Error> {
        let (link, earlier_listings) = (subnet_of(body)?, self.listings_begun.load(Ordering::SeqCst));
        let mut subnets = self.subnets.lock().await;
        let known = match subnets.entry(link.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let subnet =
                    cloud.get_subnetwork(link).await.map_err(|cause| Error::cloud("read", link, cause))?;
                unknown.insert(Known {
                    subnet,
                    listed: Occupants::default(),
                    listing: 0,
                    tried: self.named_in(link).await,
                })
            }
        };
        if !looks_again
            && known.listing > 0
            && let Some(ip) = known.take(body, pool)
        {
            return Ok(ip);
        }
        if known.listing <= earlier_listings {
            let listing = self.listings_begun.fetch_add(1, Ordering::SeqCst) + 1;
            (known.listed, known.listing) = (Occupants::of(link, &list(cloud, region).await?), listing);
        }
        if let Some(ip) = known.take(body, pool) {
            return Ok(ip);
        }
        known.forget_deleted(cloud, body, pool).await?;
        if let Some(ip) = known.take(body, pool) {
            return Ok(ip);
        }
        let occupants = known.occupants(body, pool);
        if occupants.iter().any(|occupant| occupant.resource.as_ref() == Some(&body.link)) {
            let cause = compute::Error::new(ErrorKind::AlreadyExists, "another writer has just reserved it");
            return Err(Error::cloud("reserve", &body.link, cause));
        }
        Err(Error::PoolFull {
            pool: pool.of_family(body.family()).unwrap_or_else(|| pool.clone()),
            occupants,
        })
    }
}

impl Known {
    /// Goes by the address's name, so that other names spread over the pool and equal requests meet on one IP.
    fn take(&mut self, body: &Address, pool: &Pool) -> Option<IpAddr> {
        let taken = self.listed.spans().chain(self.tried.spans()).collect();
        let free = pool.usable(&self.subnet, body.family()).without(&taken);
        let hash = Sha256::digest(format!("{} {}", body.link, free.len()));
        let number = hash.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
        let ip = ip_at(free.nth(number.checked_rem(free.len())?)?);
        self.tried.add(ip.into(), Some(&body.link));
        Some(ip)
    }

    fn occupants(&self, body: &Address, pool: &Pool) -> Vec<Occupant> {
        self.listed.inside(&self.tried, &pool.usable(&self.subnet, body.family()))
    }

    async fn forget_deleted(
        &mut self,
        cloud: &(impl AddressService + ?Sized),
        body: &Address,
        pool: &Pool,
    ) -> Result<(), Error> {
        let occupants = self.occupants(body, pool);
        if occupants.len() > MAX_CONFIRMED {
            return Ok(());
        }
        let mut reads = Vec::new();
        for Occupant { ip, resource } in occupants {
            let Some(link) = resource.filter(|link| *link.kind() == Kind::Address) else { continue };
            reads.push(async move {
                let found = if_found(cloud.get_address(&link).await)
                    .map_err(|cause| Error::cloud("read", &link, cause))?;
                Ok::<_, Error>(
                    found.is_none_or(|address| address.ip.is_some_and(|now| now != ip)).then_some(ip),
                )
            });
        }
        try_join_all(reads).await?.into_iter().flatten().for_each(|ip| self.listed.remove(ip));
        Ok(())
    }
}

fn subnet_of(body: &Address) -> Result<&Link, Error> {
    body.subnetwork.as_ref().ok_or_else(|| Error::invalid("only an internal address can come from a pool"))
}

async fn list(cloud: &(impl AddressService + ?Sized), region: &Region) -> Result<Vec<Resource>, Error> {
    let failed = |what, cause| Error::Cloud { step: format!("list the {what} of {region}"), cause };
    let all = Filter::all();
    let (addresses, users) = tokio::join!(cloud.list_addresses(region, &all), cloud.list_ip_users(region));
    let mut resources = users.map_err(|cause| failed("forwarding rules and VMs", cause))?;
    resources.extend(addresses.map_err(|cause| failed("addresses", cause))?.into_iter().map(Resource::from));
    Ok(resources)
}
