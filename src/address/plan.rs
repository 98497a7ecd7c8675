//! What a hold or a release does, or would do.

use std::{fmt, net::IpAddr};

use serde::Serialize;

use crate::{
    compute::{Address, ResourceName},
    text::listed,
};

/// Whose reservation protects an IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ownership {
    /// Ours: a release deletes it.
    Managed,
    /// The user's: it is used, and never changed or deleted.
    User,
}

/// An IP that a reservation holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Held {
    /// The reservation's name, which is the user's own if the reservation is.
    pub name: ResourceName,
    /// The IP. For IPv6, the start of its /96.
    pub ip: IpAddr,
    /// Whose the reservation is.
    pub ownership: Ownership,
    /// Whether several forwarding rules can use it. An IP that was already in use is never shared.
    pub shared: bool,
}

/// What a hold would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HoldPlan {
    /// The name of the reservation that would hold the IP.
    pub name: ResourceName,
    /// The IP, unless the cloud would pick it.
    pub ip: Option<IpAddr>,
    /// Whose the reservation would be.
    pub ownership: Ownership,
    /// The writes, in order.
    pub changes: Vec<Change>,
}

/// One write to an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// An address is inserted.
    #[non_exhaustive]
    Reserve {
        /// Its name.
        name: ResourceName,
        /// Its IP, unless the cloud picks it.
        ip: Option<IpAddr>,
    },
    /// An address is deleted.
    #[non_exhaustive]
    Delete {
        /// Its name.
        name: ResourceName,
        /// Its IP, unless the cloud has yet to pick it.
        ip: Option<IpAddr>,
    },
    /// An address's labels change, to say which owners may use it.
    #[non_exhaustive]
    Share {
        /// Its name.
        name: ResourceName,
        /// The owners, as the labels spell them.
        owners: Vec<String>,
    },
}

impl Change {
    pub(super) fn reserve(address: &Address) -> Self {
        Self::Reserve { name: address.link.name().clone(), ip: address.ip }
    }

    pub(super) fn delete(address: &Address) -> Self {
        Self::Delete { name: address.link.name().clone(), ip: address.ip }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, name, ip) = match self {
            Self::Reserve { name, ip } => ("reserve", name, ip),
            Self::Delete { name, ip } => ("delete", name, ip),
            Self::Share { name, owners } if owners.is_empty() => {
                return write!(f, "share address {name} with nobody");
            }
            Self::Share { name, owners } => return write!(f, "share address {name} with {}", listed(owners)),
        };
        match ip {
            Some(ip) => write!(f, "{verb} address {name} ({ip})"),
            None => write!(f, "{verb} address {name} (an IP that the cloud picks)"),
        }
    }
}
