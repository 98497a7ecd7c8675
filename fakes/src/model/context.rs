//! What the checks of one write can see, and what they find out.

use std::net::IpAddr;

use lbaddr::compute::{Kind, Link, Scope, Subnetwork};
use tokio::time::Instant;

use super::{
    Body, Record, World,
    pool::{Pool, Space, Subnet},
    region_of, url,
};
use crate::{
    Origin, Quirk, Verb,
    error::{ApiError, Result},
};

/// A write is checked when it is accepted, and again when its Operation ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Accept,
    Apply,
    /// Both, for a write that takes no time.
    AtOnce,
}

pub(super) struct Context<'a> {
    pub world: &'a World,
    pub link: &'a Link,
    pub origin: Origin,
    pub phase: Phase,
    /// The resource as it is, if this is an update.
    pub current: Option<&'a Record>,
    pub references: Vec<Link>,
    pub ips: Vec<(Space, IpAddr)>,
    pub picked: Vec<(Pool, IpAddr)>,
    /// Why the Operation will fail. Whatever refuses the request itself comes first, so checking goes on.
    pub late_error: Option<ApiError>,
    /// When the VMs that this write takes out of a group have drained, if that takes time.
    pub drains_until: Option<Instant>,
}

impl<'a> Context<'a> {
    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.world.quirks.has(quirk)
    }

    pub(super) fn fail_operation(&mut self, error: ApiError) {
        self.late_error.get_or_insert(error.in_operation());
    }

    /// Refuses the request, or fails its Operation if `quirk` is on.
    pub(super) fn refuse_unless_late(&mut self, quirk: Quirk, error: ApiError) -> Result<()> {
        if !self.has(quirk) {
            return Err(error);
        }
        self.fail_operation(error);
        Ok(())
    }

    /// Finds a resource that must exist, and be neither coming nor going.
    pub(super) fn require(&self, link: &Link) -> Result<&'a Record> {
        let record = self.world.get(link)?;
        let is_going = self.phase != Phase::Apply && self.world.busy.get(link) == Some(&Verb::Delete);
        if !record.is_finished || is_going { Err(ApiError::not_ready(link)) } else { Ok(record) }
    }

    /// Like [`Self::require`], and keeps the resource from being deleted.
    pub(super) fn refer(&mut self, link: &Link) -> Result<&'a Record> {
        self.references.push(link.clone());
        self.require(link)
    }

    pub(super) fn is_in_region(&self, other: &Link) -> bool {
        region_of(other.scope()) == region_of(self.link.scope())
    }

    /// Follows `body`'s `network`, if it has one.
    pub(super) fn network(&mut self, body: &mut Body) -> Result<Option<Link>> {
        let network = body.link("network", &[Kind::Network], self.link)?;
        network.map(|network| self.refer(&network).map(|_| network)).transpose()
    }

    /// Follows `body`'s `subnetwork`, if it has one.
    pub(super) fn subnet(&mut self, body: &mut Body) -> Result<Option<Subnet<'a>>> {
        let Some(link) = body.link("subnetwork", &[Kind::Subnetwork], self.link)? else { return Ok(None) };
        body.ensure(self.is_in_region(&link), "subnetwork", "The subnetwork must be in the same region.")?;
        let ranges = self.refer(&link)?.typed::<Subnetwork>();
        Ok(ranges.and_then(|ranges| Some(Subnet { ranges, network: ranges.network.as_ref()? })))
    }

    /// Follows `body`'s `subnetwork`, and fills in or checks its `network`.
    pub(super) fn subnet_and_network(&mut self, body: &mut Body) -> Result<Subnet<'a>> {
        if !body.has("subnetwork") {
            body.set_default("network", "global/networks/default");
            let subnet = self.network(body)?.and_then(|network| self.automatic_subnet(&network));
            body.set("subnetwork", subnet.map(url));
        }
        let subnet = self.subnet(body)?.ok_or_else(|| body.missing("subnetwork"))?;
        let matches = self.network(body)?.is_none_or(|network| network == *subnet.network);
        body.ensure(matches, "subnetwork", "The subnetwork does not belong to the network.")?;
        body.set("network", url(subnet.network));
        Ok(subnet)
    }

    /// The subnet that need not be named: that of `default` or an auto-mode network, under the network's name.
    fn automatic_subnet(&self, network: &Link) -> Option<Link> {
        let is_automatic = network.name().as_str() == "default"
            || self.world.store.get(network)?.document["autoCreateSubnetworks"] == true;
        let scope = Scope::Region(region_of(self.link.scope())?);
        let subnet = Link::new(network.project().clone(), scope, Kind::Subnetwork, network.name().clone());
        (is_automatic && self.world.store.get(&subnet).is_some()).then_some(subnet)
    }

    /// Takes `ip`, or else a free one of `pool`. Which one that is stays open until the Operation ends.
    pub(super) fn take_ip(&mut self, pool: Pool, ip: Option<IpAddr>) -> Option<IpAddr> {
        let ip = match ip {
            Some(ip) => ip,
            None if self.phase == Phase::Accept => return None,
            None => self.pick(&pool)?,
        };
        self.ips.push((pool.space, ip));
        Some(ip)
    }

    fn pick(&mut self, pool: &Pool) -> Option<IpAddr> {
        let mut candidates = pool.candidates(self.world.last_picked.get(pool).copied());
        let free = candidates.find(|ip| self.world.holders(&pool.space, *ip).is_empty());
        match free {
            Some(ip) => self.picked.push((pool.clone(), ip)),
            None => self.fail_operation(pool.exhausted()),
        }
        free
    }
}
