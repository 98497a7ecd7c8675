//! What one load balancer should become.

use std::net::IpAddr;

use super::{Backends, ClusterId, Error, FAMILIES, Removal, Retention, Spec, View};
use crate::{
    address::Identity,
    compute::{Kind, Link, ResourceName, SubnetRef},
};

pub(super) struct Goal<'a> {
    pub identity: Identity,
    pub request: Request<'a>,
    pub removal: Removal,
    /// The cluster whose controller asks, if one does.
    pub cluster: Option<ClusterId>,
}

pub(super) enum Request<'a> {
    Ensure { spec: &'a Spec, default_subnet: Option<&'a SubnetRef> },
    SetBackends { backends: &'a Backends, skip_missing: bool },
    Delete(Retention),
    Abandon,
}

impl<'a> Goal<'a> {
    pub(super) fn spec(&self) -> Option<&'a Spec> {
        if let Request::Ensure { spec, .. } = self.request { Some(spec) } else { None }
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = &'a Backends> + use<'a> {
        let given =
            if let Request::SetBackends { backends, .. } = self.request { Some(backends) } else { None };
        self.spec().into_iter().flat_map(Spec::all_backends).chain(given)
    }

    /// Whether its service has its own name. Someone reads the plans of those, so warnings are worth a request.
    pub(super) fn is_of_a_file(&self) -> bool {
        self.identity.service.as_str() == self.identity.name.as_str()
    }

    /// Whether it may take over parts that a listing shows as another's.
    pub(super) fn takes_over(&self) -> bool {
        self.spec().is_some_and(|spec| !spec.adopt.is_empty() || spec.moved_from.is_some())
    }

    /// Whether the balancer is to be gone, with its parts or without them. No part may then be missed.
    pub(super) fn is_delete(&self) -> bool {
        matches!(self.request, Request::Delete(_) | Request::Abandon)
    }

    /// The subnet that planning will ask about.
    pub(super) fn subnet(&self, view: &View<'_>) -> Option<Link> {
        let Request::Ensure { spec, default_subnet } = self.request else { return None };
        subnet(view, spec, default_subnet).ok()
    }

    pub(super) fn named_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.spec().into_iter().flat_map(|spec| spec.ips.iter().chain(&spec.last_known_ips)).copied()
    }
}

/// The one that is named; else the one that the balancer is in; else the default.
pub(super) fn subnet(view: &View<'_>, spec: &Spec, default: Option<&SubnetRef>) -> Result<Link, Error> {
    let region = &view.identity.region;
    let current = FAMILIES.into_iter().find_map(|family| view.current(family)?.subnet);
    match (&spec.subnet, current.or_else(|| view.hold?.subnetwork.as_ref()), default) {
        (Some(named), _, _) | (None, None, Some(named)) => {
            named.resolve(region).map_err(|error| Error::invalid("subnet", error))
        }
        (None, Some(current), _) => Ok(current.clone()),
        (None, None, None) => Ok(region.link(Kind::Subnetwork, &ResourceName::assembled("default"))),
    }
}
