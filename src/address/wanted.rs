//! What was asked of an address, and whether an address fits that. No I/O.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Error, Marker, Mismatch, Pool};
use crate::compute::{
    Address, AddressType, ForwardingRule, IPV6_PREFIX_LEN, IpFamily, Kind, Link, NetworkTier, Purpose,
    Region, ResourceName, Subnetwork,
};

/// A request. Whatever it leaves out is kept from the current address, or else takes its default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub ip: Option<IpAddr>,
    pub subnet: Option<Link>,
    pub address_type: Option<AddressType>,
    pub family: Option<IpFamily>,
    pub shared: bool,
    pub tier: Option<NetworkTier>,
    /// It applies only when an IP is chosen, and never makes an address stale.
    pub pool: Option<Pool>,
}

impl Wanted {
    fn family(&self) -> Option<IpFamily> {
        self.family.or(self.ip.map(IpFamily::of))
    }

    /// Refuses what no address could satisfy.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(ip) = self.ip {
            if let Some(family) = self.family.filter(|family| *family != IpFamily::of(ip)) {
                return Err(Error::invalid(format!("{ip} is not an {family} address")));
            }
            if let IpAddr::V6(ip) = ip
                && ip.to_bits().trailing_zeros() < u32::from(128 - IPV6_PREFIX_LEN)
            {
                return Err(Error::invalid(format!("{ip} is not the start of a /{IPV6_PREFIX_LEN} range")));
            }
        }
        let is = |address_type| self.address_type == Some(address_type);
        if self.shared && (is(AddressType::External) || self.family() == Some(IpFamily::V6)) {
            return Err(Error::invalid("only an internal IPv4 address can be shared"));
        }
        if self.pool.is_some() && is(AddressType::External) {
            return Err(Error::invalid("only an internal address can come from a pool"));
        }
        match &self.tier {
            Some(tier) if is(AddressType::Internal) && *tier != NetworkTier::Premium => {
                Err(Error::invalid(format!("only an external address can have tier {tier}")))
            }
            _ => Ok(()),
        }
    }

    /// The request, for the IP that `rule` serves on. `None` if that IP is not of the kind that is asked for.
    pub(super) fn on_ip_of(&self, rule: &ForwardingRule) -> Option<Self> {
        let address_type = match rule.load_balancing_scheme.as_ref()?.as_str() {
            scheme if scheme.starts_with("INTERNAL") => AddressType::Internal,
            scheme if scheme.starts_with("EXTERNAL") => AddressType::External,
            _ => return None,
        };
        let mut served = Address::new(rule.link.clone());
        (served.ip, served.address_type) = (Some(rule.ip?), Some(address_type.clone()));
        served.subnetwork.clone_from(&rule.subnetwork);
        let wanted = Self {
            ip: rule.ip,
            subnet: rule.subnetwork.clone(),
            address_type: Some(address_type),
            tier: self.tier.clone().or(rule.network_tier.clone()),
            ..self.clone()
        };
        (self.staleness(&served).is_none() && wanted.check().is_ok()).then_some(wanted)
    }

    /// The difference, if any, that only another reservation can mend.
    pub(crate) fn staleness(&self, address: &Address) -> Option<Mismatch> {
        fn differs<T: PartialEq>(expected: Option<T>, actual: T) -> Option<(T, T)> {
            expected.filter(|expected| *expected != actual).map(|expected| (expected, actual))
        }
        if let Some((expected, actual)) = differs(self.address_type.clone(), address.effective_type()) {
            return Some(Mismatch::Type { expected, actual });
        }
        if let Some((expected, actual)) = differs(self.family(), address.family()) {
            return Some(Mismatch::Family { expected, actual });
        }
        if let Some((expected, actual)) = address.ip.and_then(|ip| differs(self.ip, ip)) {
            return Some(Mismatch::Ip { expected, actual });
        }
        if has_subnet(&address.effective_type(), address.family()) && address.subnetwork != self.subnet {
            return Some(Mismatch::Subnet {
                expected: self.subnet.clone()?,
                actual: address.subnetwork.clone(),
            });
        }
        None
    }

    /// Refuses an address that a load balancer could not use as asked.
    ///
    /// An IP in use can only be promoted unshared, so that is not held against an address of `ours`.
    pub(crate) fn validate(&self, address: &Address, ours: bool) -> Result<(), Error> {
        let mismatch = self
            .staleness(address)
            .or_else(|| purpose_mismatch(address, self.shared && !ours))
            .or_else(|| self.tier_mismatch(address));
        mismatch.map_or(Ok(()), |mismatch| Err(Error::Mismatch { address: address.link.clone(), mismatch }))
    }

    fn tier_mismatch(&self, address: &Address) -> Option<Mismatch> {
        let actual = address.network_tier.clone().unwrap_or(NetworkTier::Premium);
        let expected = self.tier.clone().filter(|tier| *tier != actual)?;
        Some(Mismatch::Tier { expected, actual })
    }

    /// Fills in what was left out, from the `current` address if there is one.
    pub(crate) fn resolve(&self, region: &Region, current: Option<&Address>) -> Result<Target, Error> {
        let address_type = self
            .address_type
            .clone()
            .or(current.map(Address::effective_type))
            .unwrap_or(AddressType::Internal);
        let family = self
            .family()
            .or(current.map(Address::family))
            .or(self.pool.as_ref().map(Pool::default_family))
            .unwrap_or(IpFamily::V4);
        let internal = address_type == AddressType::Internal;
        let subnet = has_subnet(&address_type, family).then(|| {
            let kept = current.and_then(|current| current.subnetwork.clone());
            let default = || region.link(Kind::Subnetwork, &ResourceName::assembled("default"));
            self.subnet.clone().or(kept).unwrap_or_else(default)
        });
        let kept_tier =
            if internal { None } else { current.and_then(|current| current.network_tier.clone()) };
        let kept_sharing = internal && family == IpFamily::V4 && current.is_some_and(Address::is_shared);
        let target = Target {
            ip: self.ip,
            subnet,
            address_type,
            family,
            shared: self.shared || kept_sharing,
            tier: self.tier.clone().or(kept_tier),
            pool: self.pool.clone(),
        };
        target.as_wanted().check().map(|()| target)
    }
}

fn has_subnet(address_type: &AddressType, family: IpFamily) -> bool {
    *address_type == AddressType::Internal || family == IpFamily::V6
}

fn purpose_mismatch(address: &Address, must_be_shared: bool) -> Option<Mismatch> {
    let expected = match (&address.purpose, must_be_shared) {
        (Some(Purpose::SharedLoadBalancerVip), _) | (None | Some(Purpose::GceEndpoint), false) => {
            return None;
        }
        (_, true) => Some(Purpose::SharedLoadBalancerVip),
        (_, false) => (address.effective_type() == AddressType::Internal).then_some(Purpose::GceEndpoint),
    };
    Some(Mismatch::Purpose { expected, actual: address.purpose.clone() })
}

/// A request with nothing left open but, perhaps, the IP.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub ip: Option<IpAddr>,
    /// Only an external IPv4 address has none.
    pub subnet: Option<Link>,
    pub address_type: AddressType,
    pub family: IpFamily,
    pub shared: bool,
    pub tier: Option<NetworkTier>,
    pub pool: Option<Pool>,
}

impl Target {
    pub(crate) fn as_wanted(&self) -> Wanted {
        Wanted {
            ip: self.ip,
            subnet: self.subnet.clone(),
            address_type: Some(self.address_type.clone()),
            family: Some(self.family),
            shared: self.shared,
            tier: self.tier.clone(),
            pool: self.pool.clone(),
        }
    }

    /// Refuses a subnet that cannot give the target.
    pub(crate) fn check_range(&self, subnet: &Subnetwork) -> Result<(), Error> {
        if !subnet.is_private()
            && let Some(purpose) = subnet.purpose.clone()
        {
            return Err(Error::SubnetPurpose { subnet: subnet.link.clone(), purpose });
        }
        let range = match self.address_type {
            AddressType::Internal => subnet.internal_range(self.family),
            _ => subnet.external_ipv6_prefix,
        };
        let subnet = subnet.link.clone();
        match (range, self.ip) {
            (None, _) => {
                Err(Error::NoRange { subnet, address_type: self.address_type.clone(), family: self.family })
            }
            (Some(range), Some(ip)) if !is_usable(range, ip) => {
                Err(Error::OutsideSubnet { ip, subnet, range })
            }
            (Some(range), None) if let Some(pool) = self.pool.as_ref().filter(|pool| !pool.fits(range)) => {
                Err(Error::PoolDoesNotFit { pool: pool.clone(), subnet, range })
            }
            _ => Ok(()),
        }
    }

    /// The body of the insert.
    pub(crate) fn address(&self, link: Link, marker: &Marker) -> Address {
        let (internal, v6) = (self.address_type == AddressType::Internal, self.family == IpFamily::V6);
        let mut address = Address::new(link);
        address.description = marker.description();
        address.ip = self.ip;
        address.address_type = Some(self.address_type.clone());
        address.subnetwork = self.subnet.clone();
        address.ip_version = v6.then_some(IpFamily::V6);
        address.ipv6_endpoint_type = (v6 && !internal).then(|| "NETLB".into());
        address.purpose = self.shared.then_some(Purpose::SharedLoadBalancerVip);
        // The API refuses any tier on an internal address.
        address.network_tier = if internal { None } else { self.tier.clone() };
        address
    }
}

/// The cloud keeps the first two and the last two IPs of an IPv4 range.
fn is_usable(range: IpNet, ip: IpAddr) -> bool {
    match (range, ip) {
        (IpNet::V4(range), IpAddr::V4(ip)) => {
            let (first, last) = (range.network().to_bits(), range.broadcast().to_bits());
            (first.saturating_add(2)..=last.saturating_sub(2)).contains(&ip.to_bits())
        }
        _ => range.contains(&ip),
    }
}
