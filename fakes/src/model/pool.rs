//! The ranges that IPs are handed out from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use lbaddr::compute::{IpFamily, Link, Subnetwork};

use super::body::Body;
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

/// A subnet that a write refers to.
pub(super) struct Subnet<'a> {
    pub ranges: &'a Subnetwork,
    pub network: &'a Link,
}

impl Pool {
    pub(super) fn internal(subnet: &Subnet, family: IpFamily, body: &Body) -> Result<Self> {
        body.ensure(subnet.ranges.is_private(), "subnetwork", "The subnetwork must have purpose=PRIVATE.")?;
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

    /// Every usable IP, starting after the `last` that was handed out. So an IP that was let go does not come
    /// straight back and hide the loss.
    pub(super) fn candidates(&self, last: Option<IpAddr>) -> impl Iterator<Item = IpAddr> {
        let (first, count) = self.slots();
        let start = last.map_or(0, |last| slot(last) + 1 - first);
        (0..count).map(move |step| self.ip_at(first + (start + step) % count))
    }

    pub(super) fn exhausted(&self) -> ApiError {
        let name = self.subnet.as_ref().map_or_else(|| self.range.to_string(), ToString::to_string);
        ApiError::new(400, "IP_SPACE_EXHAUSTED", format!("IP space of '{name}' is exhausted."))
    }

    /// The first usable slot, and how many there are.
    fn slots(&self) -> (u128, u128) {
        let unusable = if self.range.addr().is_ipv4() { 2 } else { 1 };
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
