//! What a step sends to the cloud.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    address::Pool,
    compute::{Address, Firewall, IpFamily, IpProtocol, Link, Resource, ResourceName, Update, ingress},
    ilb::model::LabelEdit,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    Reserve {
        address: Box<Address>,
        may_use: Vec<Link>,
        /// Where its IP is picked from, if it has none yet.
        pool: Option<Pool>,
    },
    /// Deletes an address, if it is still as it was seen and the rules that were on it are gone.
    Release {
        seen: Box<Address>,
        deleted_rules: Vec<Link>,
    },
    /// A forwarding rule with no IP gets the one that was reserved for its family.
    Insert(Resource),
    Patch(Update),
    /// Inserts a firewall rule, or makes the one that it `replaces` into it.
    Firewall {
        rule: Box<PendingFirewall>,
        replaces: Option<Box<Firewall>>,
    },
    /// Edits labels. Nothing is written if they are right already, as when an insert has kept them.
    Label(LabelEdit),
    Attach(BTreeSet<ResourceName>),
    Detach(BTreeSet<ResourceName>),
    /// Takes groups out of a backend service as it is by then.
    DropGroups {
        groups: Vec<Link>,
        description: String,
    },
    Delete,
    /// Leaves it, if something that we cannot see still uses it.
    DeleteIfUnused,
}

impl Write {
    pub(crate) fn deletes(&self) -> bool {
        matches!(self, Self::Release { .. } | Self::Delete | Self::DeleteIfUnused)
    }

    pub(crate) fn inserts_all_protocols_on_ipv6(&self) -> bool {
        matches!(self, Self::Insert(Resource::ForwardingRule(rule))
            if rule.protocol == Some(IpProtocol::L3Default) && rule.ip_version == Some(IpFamily::V6))
    }
}

/// A firewall rule whose destination may be an IP that the cloud has yet to pick.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingFirewall {
    pub firewall: Firewall,
    pub awaits: Option<IpFamily>,
}

impl PendingFirewall {
    pub(crate) fn resolve(&self, ips: &BTreeMap<IpFamily, IpAddr>) -> Option<Firewall> {
        let mut firewall = self.firewall.clone();
        if let Some(family) = self.awaits {
            firewall.destination_ranges.push(ingress::only(*ips.get(&family)?));
        }
        Some(firewall)
    }
}
