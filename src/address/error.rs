//! Why an address could not be held or released.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;

use super::{Marker, Occupant, Pool};
use crate::{
    compute::{self, AddressType, ErrorKind, IpFamily, Link, NetworkTier, Purpose, ResourceName, User},
    converge::{Recoverable, Recovery},
    text::{first_few, listed},
};

/// Why an address could not be held or released.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Error {
    /// The request contradicts itself.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid { reason: String },

    /// The address that has the name or the IP is not what was asked for, and cannot be replaced.
    #[error("{} does not fit: {mismatch}", address.describe())]
    #[non_exhaustive]
    Mismatch { address: Link, mismatch: Mismatch },

    /// Our address is not what was asked for, and replacing it, which gives up `ip`, was not allowed.
    #[error("{} would have to give up {ip}: {mismatch}", address.describe())]
    #[non_exhaustive]
    ReplaceNeeded { address: Link, ip: IpAddr, mismatch: Mismatch },

    /// The address with our name is someone else's.
    #[error("{} is not ours: it is {holder}", address.describe())]
    #[non_exhaustive]
    NotOurs { address: Link, holder: Holder },

    /// Another service or another owner has reserved the IP.
    #[error("{ip} is reserved as {}, which is {holder}", address.describe())]
    #[non_exhaustive]
    Taken { ip: IpAddr, address: Link, holder: Holder },

    /// Others are using the IP. If our insert reserved it, that was undone.
    #[error("{ip} is in use by {}", listed(users))]
    #[non_exhaustive]
    IpInUse { ip: IpAddr, users: Vec<User> },

    /// Our insert reserved an IP that others are using, and deleting it again failed.
    #[error("{} reserved an IP in use by {}, and could not be deleted again: {cause}", address.describe(), listed(users))]
    #[non_exhaustive]
    NotUndone {
        address: Link,
        users: Vec<User>,
        #[source]
        cause: compute::Error,
    },

    /// Our address cannot be held, replaced or released, because of `users`. A forced release frees it.
    #[error(
        "{} is in use by {}; `--used-by` names a forwarding rule of yours, and `release --force` drops the \
         reservation and leaves its users the IP",
        address.describe(),
        listed(users)
    )]
    #[non_exhaustive]
    HasUsers { address: Link, users: Vec<User> },

    /// Routes send their traffic to the address's IP. A forced release frees it.
    #[error("{} is the next hop of {}", address.describe(), listed(routes.iter().map(Link::describe)))]
    #[non_exhaustive]
    NextHop { address: Link, routes: Vec<Link> },

    /// The address serves a load balancer of lbaddr's. Changing or deleting that frees it.
    #[error("{} serves load balancer {balancer}; change or delete that instead", address.describe())]
    #[non_exhaustive]
    UsedByBalancer { address: Link, balancer: ResourceName },

    /// The subnet cannot give this IP.
    #[error("{ip} is not a usable IP of {}, whose range is {range}", subnet.describe())]
    #[non_exhaustive]
    OutsideSubnet { ip: IpAddr, subnet: Link, range: IpNet },

    /// The subnet is set aside, such as for proxies or Private Service Connect.
    #[error("{} has the purpose {purpose}, and only a PRIVATE subnet can have such an address", subnet.describe())]
    #[non_exhaustive]
    SubnetPurpose { subnet: Link, purpose: compute::SubnetPurpose },

    /// The subnet has no range of this family and type.
    #[error("{} has no {} {family} range", subnet.describe(), address_type.as_str().to_lowercase())]
    #[non_exhaustive]
    NoRange { subnet: Link, address_type: AddressType, family: IpFamily },

    /// A call to the cloud failed. `step` says which, such as `reserve address orders`.
    #[error("cannot {step}: {cause}")]
    #[non_exhaustive]
    Cloud {
        step: String,
        #[source]
        cause: compute::Error,
    },

    /// Another run had its turn for longer than the timeout.
    #[error("{} is still locked by {holder}; try again when that has ended", resource.describe())]
    #[non_exhaustive]
    Locked { resource: Link, holder: String },

    /// While the hold moved its new IP to its name, another run reserved that name and may have reported `ip`.
    #[error("another run has just reserved {} as {ip}; hold it again to replace that", address.describe())]
    #[non_exhaustive]
    Overtaken { address: Link, ip: IpAddr },

    /// Every IP of the pool is taken.
    #[error("the pool {pool} is full: {}", describe_occupants(occupants))]
    #[non_exhaustive]
    PoolFull { pool: Pool, occupants: Vec<Occupant> },

    /// The IP that was asked for would be a new one, and is not in the pool.
    #[error("{ip} is not in the pool {pool}")]
    #[non_exhaustive]
    OutsidePool { ip: IpAddr, pool: Pool },

    /// The pool has no block of this family, or one that is not inside the subnet's `range`.
    #[error("the pool {pool} {}", describe_misfit(pool, subnet, range))]
    #[non_exhaustive]
    PoolDoesNotFit { pool: Pool, subnet: Link, range: IpNet },
}

fn describe_occupants(occupants: &[Occupant]) -> String {
    match occupants {
        [] => "the cloud keeps the IPs at each end of a subnet for itself".into(),
        _ => first_few(occupants.iter()),
    }
}

fn describe_misfit(pool: &Pool, subnet: &Link, range: &IpNet) -> String {
    let family = IpFamily::of(range.addr());
    match pool.of_family(family) {
        None => format!("has no {family} block"),
        Some(_) => format!("is not inside {}, whose range is {range}", subnet.describe()),
    }
}

impl Error {
    /// The cloud's own error, if a call failed.
    pub fn cloud_error(&self) -> Option<&compute::Error> {
        match self {
            Self::Cloud { cause, .. } | Self::NotUndone { cause, .. } => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn invalid(reason: impl ToString) -> Self {
        Self::Invalid { reason: reason.to_string() }
    }

    pub(crate) fn cloud(verb: &str, resource: &Link, cause: compute::Error) -> Self {
        Self::Cloud { step: format!("{verb} {}", resource.describe()), cause }
    }

    pub(super) fn still_reserving(address: &Link) -> Self {
        let cause = compute::Error::new(ErrorKind::NotReady, "it is still being reserved; try again later");
        Self::cloud("use", address, cause)
    }
}

impl Recoverable for Error {
    fn recovery(&self) -> Recovery {
        if let Self::Cloud { cause, .. } = self { Recovery::after(cause) } else { Recovery::None }
    }
}

/// Who a resource that is not ours belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holder {
    /// It has no marker: a person or another tool made it.
    User,
    /// It has another owner's or another service's marker.
    #[non_exhaustive]
    Marked {
        /// The marker's owner. Kubernetes' own controllers name none.
        owner: Option<String>,
        /// The marker's service.
        service: Option<String>,
    },
}

impl Holder {
    pub(crate) fn of(marker: Option<&Marker>) -> Self {
        marker.map_or(Self::User, |marker| Self::Marked {
            owner: marker.owner().map(Into::into),
            service: marker.service().map(Into::into),
        })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Marked { owner, service } = self else {
            return f.write_str("the user's, with no marker of ours");
        };
        write!(f, "marked for service {:?}", service.as_deref().unwrap_or_default())?;
        owner.iter().try_for_each(|owner| write!(f, " of owner {owner:?}"))
    }
}

/// How an address differs from what was asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant names a field, with what was asked for and what was found")]
pub enum Mismatch {
    Ip { expected: IpAddr, actual: IpAddr },
    Type { expected: AddressType, actual: AddressType },
    Family { expected: IpFamily, actual: IpFamily },
    Subnet { expected: Link, actual: Option<Link> },
    Purpose { expected: Option<Purpose>, actual: Option<Purpose> },
    Tier { expected: NetworkTier, actual: NetworkTier },
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn or_none(value: Option<&impl ToString>) -> String {
            value.map_or("none".into(), ToString::to_string)
        }
        let (field, expected, actual) = match self {
            Self::Ip { expected, actual } => ("IP", expected.to_string(), actual.to_string()),
            Self::Type { expected, actual } => ("type", expected.to_string(), actual.to_string()),
            Self::Family { expected, actual } => ("family", expected.to_string(), actual.to_string()),
            Self::Subnet { expected, actual } => ("subnet", expected.to_string(), or_none(actual.as_ref())),
            Self::Purpose { expected, actual } => {
                ("purpose", or_none(expected.as_ref()), or_none(actual.as_ref()))
            }
            Self::Tier { expected, actual } => ("tier", expected.to_string(), actual.to_string()),
        };
        write!(f, "its {field} is {actual}, but {expected} is needed")
    }
}
