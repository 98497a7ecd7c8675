//! From a goal and what was observed to a plan. No I/O.

mod backend;
mod batch;
mod ensure;
mod fields;
mod firewall;
mod frontend;
mod health_check;
mod rules;
mod steps;
mod teardown;

use std::net::IpAddr;

pub(super) use backend::unplaced_instances;
pub(super) use batch::{many, waves};
pub(crate) use rules::family_of;
pub(crate) use teardown::plan as plan_teardown;

use super::{
    Backends, Error, Plan, Retention, Spec,
    inventory::{Inventory, View},
    names::FAMILIES,
};
use crate::{
    address::{Identity, is_unsettled},
    compute::{self, Address, ErrorKind, Kind, Link, ResourceName, SubnetRef},
};

/// What one balancer should become.
pub(super) struct Goal<'a> {
    pub identity: Identity,
    pub aim: Aim<'a>,
}

pub(super) enum Aim<'a> {
    Match { spec: &'a Spec, default_subnet: Option<&'a SubnetRef> },
    Backends { backends: &'a Backends, skip_missing: bool },
    Gone(Retention),
}

fn one(goal: &Goal<'_>, inventory: &Inventory) -> Result<Plan, Error> {
    let view = inventory.view(&goal.identity);
    view.all::<Address>().try_for_each(check_settled)?;
    match &goal.aim {
        Aim::Match { spec, default_subnet } => {
            spec.check_region(&inventory.region)?;
            ensure::plan(&view, spec, &subnet(&view, spec, *default_subnet)?)
        }
        Aim::Backends { backends, skip_missing } => backend::plan_update(&view, backends, *skip_missing),
        Aim::Gone(retention) => teardown::plan(&view, *retention),
    }
}

fn check_settled(address: &Address) -> Result<(), Error> {
    if is_unsettled(address) {
        let cause = compute::Error::new(ErrorKind::NotReady, "it is still being reserved");
        return Err(Error::cloud("use", &address.link, cause));
    }
    Ok(())
}

/// The one that is named; else the one that the balancer is in; else the default.
fn subnet(view: &View<'_>, spec: &Spec, default: Option<&SubnetRef>) -> Result<Link, Error> {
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

impl<'a> Goal<'a> {
    pub(super) fn spec(&self) -> Option<&'a Spec> {
        if let Aim::Match { spec, .. } = self.aim { Some(spec) } else { None }
    }

    pub(super) fn backends(&self) -> Option<&'a Backends> {
        match self.aim {
            Aim::Match { spec, .. } => Some(&spec.backends),
            Aim::Backends { backends, .. } => Some(backends),
            Aim::Gone(_) => None,
        }
    }

    /// The subnet that planning will ask about.
    pub(super) fn subnet(&self, view: &View<'_>) -> Option<Link> {
        let Aim::Match { spec, default_subnet } = self.aim else { return None };
        subnet(view, spec, default_subnet).ok()
    }

    pub(super) fn named_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.spec().into_iter().flat_map(|spec| spec.ips.iter().chain(&spec.last_known_ips)).copied()
    }

    /// The reservations that the spec names, or that have an IP that it names.
    pub(super) fn named_addresses<'i>(&self, inventory: &'i Inventory) -> impl Iterator<Item = &'i Address> {
        let by_name = self.spec().into_iter().flat_map(|spec| &spec.addresses);
        let by_ip = self.named_ips().flat_map(|ip| inventory.with_ip(ip));
        by_name.filter_map(|name| inventory.address(name)).chain(by_ip)
    }
}
