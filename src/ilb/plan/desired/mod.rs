//! From a spec to the resources that should exist. It refuses what cannot be, and knows nothing of order. No I/O.

mod addresses;
mod firewalls;
mod groups;
mod health_check;
mod layout;
mod rules;
mod services;

pub(super) use addresses::{Frontend, is_abandoned, serves_on};
pub(super) use firewalls::{DesiredFirewall, check_firewalls_listed};
pub(super) use groups::{Groups, groups_to_look_into, instances_to_read};
pub(super) use health_check::DesiredCheck;
pub(super) use rules::{
    MAX_RULES_ON_SHARED_IP, competes, has_all_protocols, in_use, overlap, protocol_of, rules_on,
};
pub(super) use services::{FAILOVER_KEY, drop_one_sided_failover, has_subsetting};

use super::{Backends, Error, Spec, View, record::Record};
use crate::compute::{BackendService, ForwardingRule, Link, Subnetwork};

pub(super) struct Desired<'a> {
    pub network: &'a Link,
    pub frontends: Vec<Frontend<'a>>,
    pub rules: Vec<ForwardingRule>,
    pub backends: DesiredBackends,
    pub check: DesiredCheck,
    pub firewalls: Vec<DesiredFirewall>,
}

#[derive(Default)]
pub(super) struct DesiredBackends {
    pub groups: Groups,
    pub services: Vec<BackendService>,
}

pub(super) fn balancer<'a>(view: &View<'a>, spec: &Spec, subnet: &Link) -> Result<Desired<'a>, Error> {
    let network = view.inventory.network_of(subnet)?;
    let subnet: &Subnetwork = view.inventory.require(subnet)?;
    let frontends = addresses::frontends(view, spec, subnet)?;
    let rules = rules::rules(view, spec, subnet, &frontends)?;
    let groups = groups::groups(
        view,
        &spec.backends,
        spec.balancing.failover.as_ref(),
        network,
        spec.skip_missing_instances,
    )?;
    let services = services::services(view, spec, network, &groups)?;
    let firewalls = firewalls::firewalls(view, spec, network, &frontends)?;
    let check = health_check::check(view, spec, &frontends)?;
    Ok(Desired {
        network,
        frontends,
        rules,
        backends: DesiredBackends { groups, services },
        check,
        firewalls,
    })
}

/// The backend services as they are, with other backends. Those that the failover key has named stay.
pub(super) fn backends(
    view: &View<'_>,
    backends: &Backends,
    skip_missing: bool,
) -> Result<DesiredBackends, Error> {
    let network = view.network().ok_or_else(|| Error::NotFound { name: view.identity.name.clone() })?;
    backends.check_size(view.services().all(has_subsetting))?;
    let with_failover =
        view.services().find(|found| Record::parse(&found.description).keys.contains(FAILOVER_KEY));
    let groups = match with_failover {
        Some(found) => groups::beside_failover(view, backends, found, network, skip_missing)?,
        None => groups::groups(view, backends, None, network, skip_missing)?,
    };
    let services =
        view.services().map(|found| services::with_groups(found.clone(), &groups, with_failover.is_some()));
    let services = services.collect();
    Ok(DesiredBackends { groups, services })
}
