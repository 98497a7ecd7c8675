//! What only the insert of an address or a forwarding rule can set.

use std::collections::BTreeSet;

use crate::{
    compute::{IpFamily, ResourceName},
    ilb::spec::{Spec, SpecBuilder, check::Mistakes, ports::Protocol},
};

/// An IP protocol other than TCP and UDP that a load balancer can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OtherProtocol {
    /// ICMP, and on IPv6, ICMPv6.
    Icmp,
    /// SCTP, on every port.
    Sctp,
    /// IPsec's ESP.
    Esp,
    /// IPsec's AH.
    Ah,
    /// GRE.
    Gre,
}

impl OtherProtocol {
    pub(crate) const ALL: [Self; 5] = [Self::Icmp, Self::Sctp, Self::Esp, Self::Ah, Self::Gre];

    /// A firewall rule knows some only by their number.
    pub(crate) fn in_firewall(self, family: IpFamily) -> &'static str {
        match self {
            Self::Icmp if family == IpFamily::V6 => "58",
            Self::Icmp => "icmp",
            Self::Sctp => "sctp",
            Self::Esp => "esp",
            Self::Ah => "ah",
            Self::Gre => "47",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrontendSettings {
    pub all_protocols: Option<bool>,
    pub other_protocols: BTreeSet<OtherProtocol>,
    pub service_label: Option<ResourceName>,
    pub shared_address: Option<bool>,
}

impl FrontendSettings {
    pub(crate) fn has_all_protocols(&self) -> bool {
        self.all_protocols.unwrap_or(!self.other_protocols.is_empty())
    }
}

impl Spec {
    /// Whether a new IPv4 address is shared. A route must not lead to a shared one, and a DNS name or an attachment is
    /// not known to work on one.
    pub(crate) fn shares_address(&self) -> bool {
        let has_one_rule =
            self.frontend.service_label.is_some() || self.publish().is_some() || !self.routes.is_empty();
        self.frontend.shared_address.unwrap_or(!has_one_rule)
    }

    /// The protocol of each backend service and of its forwarding rules. `None` is all protocols.
    pub(crate) fn carried(&self) -> Vec<Option<Protocol>> {
        if self.frontend.has_all_protocols() {
            vec![None]
        } else {
            self.ports.protocols().map(Some).collect()
        }
    }
}

impl SpecBuilder {
    /// Forwards every protocol and port on one rule for each IP, so that IPv6 or an unshared address can have both TCP
    /// and UDP. The firewall admits only what is listed. A change interrupts traffic.
    pub fn all_protocols(mut self, all: bool) -> Self {
        self.spec.frontend.all_protocols = Some(all);
        self
    }

    /// Adds a protocol that the firewall admits besides the ports. It implies [`all_protocols`](Self::all_protocols).
    pub fn other_protocol(mut self, protocol: OtherProtocol) -> Self {
        self.spec.frontend.other_protocols.insert(protocol);
        self
    }

    /// Gives it the internal DNS name `LABEL.RULE.il4.REGION.lb.PROJECT.internal`. A change interrupts traffic.
    pub fn service_label(mut self, label: ResourceName) -> Self {
        self.spec.frontend.service_label = Some(label);
        self
    }

    /// Whether a new IPv4 address can take several forwarding rules. The default is yes, unless there is a service
    /// label, a route or an attachment. An address that exists stays as it is.
    pub fn shared_address(mut self, shared: bool) -> Self {
        self.spec.frontend.shared_address = Some(shared);
        self
    }
}

pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    let frontend = &spec.frontend;
    if frontend.all_protocols == Some(false) && !frontend.other_protocols.is_empty() {
        mistakes.add(&["otherProtocols", "allProtocols"], "they need `allProtocols`, which is false");
    }
    // `publish` and `routes` have their own advice.
    if spec.carried().len() > 1
        && !spec.shares_address()
        && spec.publish().is_none()
        && spec.routes.is_empty()
    {
        let (key, advice) = match frontend.shared_address {
            Some(_) => ("sharedAddress", "set `allProtocols: true`"),
            None => ("serviceLabel", "set `allProtocols: true`, or `sharedAddress: true`"),
        };
        let reason =
            format!("it leaves the address with one forwarding rule, and TCP and UDP need two; {advice}");
        mistakes.add(&[key, "sharedAddress", "allProtocols", "otherProtocols"], reason);
    }
}
