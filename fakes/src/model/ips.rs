//! Who has which IP, and which one is handed out next.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net};
use lbaddr::compute::{Address, IpFamily, Link};
use serde_json::Value;

use super::{
    Body, Phase, Record, World,
    context::{Context, Subnet},
    url,
};
use crate::error::{ApiError, Result};

/// Set aside for benchmarks, so no external IP of the fake is anybody's real one.
const EXTERNAL_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// An IPv6 "address" is a /96.
const IPV6_HOST_BITS: u32 = 32;

/// Where an IP must be unique.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Internet,
    Network(Link),
}

/// A range that IPs are handed out from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Pool {
    pub space: Space,
    range: IpNet,
    subnet: Option<Link>,
}

/// The last IP that each pool handed out. The next comes after it, so an IP that was let go does not come
/// straight back and hide the loss.
pub(super) type Cursors = HashMap<Pool, IpAddr>;

impl Pool {
    pub(super) fn internal(subnet: &Subnet, family: IpFamily, body: &Body) -> Result<Self> {
        let range = subnet.ranges.internal_range(family);
        let range =
            range.ok_or_else(|| body.invalid("subnetwork", "The subnetwork has no internal IPv6 range."))?;
        Ok(Self {
            space: Space::Network(subnet.network.clone()),
            range,
            subnet: Some(subnet.ranges.link.clone()),
        })
    }

    pub(super) fn external(subnet: Option<&Subnet>, family: IpFamily, body: &Body) -> Result<Self> {
        if family == IpFamily::V4 {
            return Ok(Self { space: Space::Internet, range: EXTERNAL_RANGE.into(), subnet: None });
        }
        let subnet = subnet.ok_or_else(|| body.missing("subnetwork"))?.ranges;
        let range = subnet.external_ipv6_prefix;
        let range =
            range.ok_or_else(|| body.invalid("subnetwork", "The subnetwork has no external IPv6 range."))?;
        Ok(Self { space: Space::Internet, range, subnet: Some(subnet.link.clone()) })
    }

    /// Refuses an IP, asked for in `field`, that this pool could never hand out.
    pub(super) fn check(&self, ip: IpAddr, body: &Body, field: &str) -> Result<()> {
        let outside = "Requested internal IP is outside the network/subnetwork range.";
        body.ensure(self.range.contains(&ip), field, outside)?;
        let (first, count) = self.slots();
        body.ensure(
            (first..first + count).contains(&slot(ip)),
            field,
            "The IP is reserved by the subnetwork.",
        )?;
        body.ensure(self.ip_at(slot(ip)) == ip, field, "An IPv6 address must be the start of a /96.")
    }

    /// The first usable slot, and how many there are.
    fn slots(&self) -> (u128, u128) {
        let unusable = if self.range.addr().is_ipv4() { 2 } else { 0 };
        let (first, last) = (slot(self.range.network()), slot(self.range.broadcast()));
        (first + unusable, (last - first + 1).saturating_sub(2 * unusable))
    }

    fn ip_at(&self, slot: u128) -> IpAddr {
        match self.range {
            IpNet::V4(_) => Ipv4Addr::from(slot as u32).into(),
            IpNet::V6(_) => Ipv6Addr::from(slot << IPV6_HOST_BITS).into(),
        }
    }
}

fn slot(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => u32::from(ip).into(),
        IpAddr::V6(ip) => u128::from(ip) >> IPV6_HOST_BITS,
    }
}

/// What is on one IP.
pub(super) struct Holders<'a> {
    pub address: Option<&'a Address>,
    /// Forwarding rules and VMs.
    pub users: Vec<&'a Record>,
}

impl Holders<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.address.is_none() && self.users.is_empty()
    }
}

impl World {
    pub(super) fn holders(&self, space: &Space, ip: IpAddr) -> Holders<'_> {
        let mut holders = Holders { address: None, users: Vec::new() };
        let holds = |record: &Record| record.ips.iter().any(|held| held.0 == *space && held.1 == ip);
        for record in self.store.on_ip(ip).filter(|record| record.is_finished && holds(record)) {
            match record.typed() {
                Some(address) => holders.address = Some(address),
                None => holders.users.push(record),
            }
        }
        holders
    }

    /// Brings up to date the `users` and `status` of the address on an IP, if there is one.
    pub(super) fn refresh_users(&mut self, space: &Space, ip: IpAddr) {
        let Holders { address: Some(address), users } = self.holders(space, ip) else { return };
        if address.users.is_empty() && users.is_empty() {
            return;
        }
        let status = if users.is_empty() { "RESERVED" } else { "IN_USE" };
        let urls: Value = users.iter().map(|user| url(user.link())).collect();
        let fields =
            [("status", status.into()), ("users", if users.is_empty() { Value::Null } else { urls })];
        if let Some(refreshed) = self.store.get(&address.link).map(|record| record.with_fields(fields)) {
            self.store.put(refreshed);
        }
    }
}

impl Context<'_> {
    /// Takes `ip`, or else a free one of `pool`. Which one that is stays open until the Operation ends.
    pub(super) fn take_ip(&mut self, pool: Pool, ip: Option<IpAddr>) -> Option<IpAddr> {
        let ip = ip.or_else(|| (self.phase != Phase::Accept).then(|| self.pick(&pool)).flatten())?;
        self.ips.push((pool.space, ip));
        Some(ip)
    }

    fn pick(&mut self, pool: &Pool) -> Option<IpAddr> {
        let (first, count) = pool.slots();
        let fresh_start = u128::from(pool.range.addr().is_ipv6());
        let start = self.world.cursors.get(pool).map_or(fresh_start, |last| slot(*last) + 1 - first);
        let mut candidates = (0..count).map(|step| pool.ip_at(first + (start + step) % count));
        let free = candidates.find(|ip| self.world.holders(&pool.space, *ip).is_empty());
        match free {
            Some(ip) => self.picked.push((pool.clone(), ip)),
            None => {
                let name = pool.subnet.as_ref().map_or_else(|| pool.range.to_string(), ToString::to_string);
                let message = format!("IP space of '{name}' is exhausted.");
                self.fail_operation(ApiError::new(400, "IP_SPACE_EXHAUSTED", message));
            }
        }
        free
    }
}
