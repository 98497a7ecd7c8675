//! From a spec to the resources that should exist. It refuses what cannot be, and knows nothing of order. No I/O.

mod addresses;
mod attachment;
mod denials;
mod firewalls;
mod groups;
mod health_check;
mod kept_groups;
mod layout;
mod one_ip;
mod routes;
mod rules;
mod services;

pub(crate) use addresses::{DesiredAddress, is_abandoned, serves_on};
pub(crate) use attachment::DesiredAttachment;
pub(crate) use denials::DesiredDenial;
pub(crate) use firewalls::DesiredFirewall;
pub(crate) use groups::Groups;
pub(crate) use health_check::{DesiredCheck, unedited_check};
pub(crate) use one_ip::{RulesOn, capacity, competes, has_all_protocols, in_use, overlap, rules_on};
pub(crate) use routes::own_subnets;
pub(crate) use services::{FAILOVER_KEY, has_subsetting, unedited_service};

use crate::{
    compute::{BackendService, ForwardingRule, Link, Route, Subnetwork},
    ilb::{
        Error,
        model::{Record, Request},
        observe::Owned,
        spec::{Backends, Spec},
    },
};

pub(crate) struct Desired<'a> {
    pub network: &'a Link,
    pub frontends: Vec<DesiredAddress<'a>>,
    pub rules: Vec<ForwardingRule>,
    pub backends: DesiredBackends,
    pub check: DesiredCheck,
    pub firewalls: Vec<DesiredFirewall>,
    pub denials: Vec<DesiredDenial>,
    pub attachment: Option<DesiredAttachment>,
    pub routes: Vec<Route>,
}

#[derive(Default)]
pub(crate) struct DesiredBackends {
    pub groups: Groups,
    pub services: Vec<BackendService>,
}

pub(crate) fn balancer<'a>(
    owned: &Owned<'a>,
    request: &Request<'_>,
    spec: &Spec,
    subnet: &Link,
) -> Result<Desired<'a>, Error> {
    let network = owned.snapshot.network_of(subnet)?;
    let subnet: &Subnetwork = owned.snapshot.require(subnet)?;
    let frontends = addresses::frontends(owned, spec, subnet)?;
    let rules = rules::rules(owned, spec, subnet, &frontends)?;
    let groups = groups::groups(owned, &spec.backends, spec.balancing.failover.as_ref(), network, request)?;
    let services = services::services(owned, request, spec, network, &groups)?;
    let attachment = attachment::attachment(owned, spec, network, &rules)?;
    let routes = routes::routes(owned, spec, network, &frontends, &rules)?;
    let nat_ranges = attachment.as_ref().map_or(&[][..], |attachment| &attachment.nat_ranges);
    let routed_ranges = routes::routed_ranges(owned, spec, subnet, &groups)?;
    let firewalls = firewalls::firewalls(owned, spec, network, &frontends, nat_ranges, &routed_ranges)?;
    let denials = denials::denials(owned, spec, network, &frontends, &rules)?;
    let check = health_check::check(owned, request, spec, &frontends, &routes)?;
    Ok(Desired {
        network,
        frontends,
        rules,
        backends: DesiredBackends { groups, services },
        check,
        firewalls,
        denials,
        attachment,
        routes,
    })
}

/// The backend services as they are, with other backends. The failover backends of the last apply stay.
pub(crate) fn backends(
    owned: &Owned<'_>,
    backends: &Backends,
    request: &Request<'_>,
) -> Result<DesiredBackends, Error> {
    let network = owned.network().ok_or_else(|| Error::NotFound { name: owned.identity.name.clone() })?;
    backends.check_size(owned.services().all(has_subsetting))?;
    if *backends == Backends::Unmanaged {
        return Err(Error::invalid("backends", "name the instances or groups to change to"));
    }
    let with_failover =
        owned.services().find(|found| Record::parse(&found.description).keys.contains(FAILOVER_KEY));
    let groups = match with_failover {
        Some(found) => groups::beside_failover(owned, backends, found, network, request)?,
        None => groups::groups(owned, backends, None, network, request)?,
    };
    let services =
        owned.services().map(|found| services::with_groups(found.clone(), &groups, with_failover.is_some()));
    let services = services.collect();
    Ok(DesiredBackends { groups, services })
}
