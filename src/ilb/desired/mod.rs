//! From a spec to the resources that should exist. It refuses what cannot be, and knows nothing of order. No I/O.

mod addresses;
mod firewalls;
mod groups;
mod health_check;
mod rules;
mod services;

pub(super) use addresses::{Frontend, is_abandoned, serves_on};
pub(super) use firewalls::{DesiredFirewall, check_firewalls_listed};
pub(super) use groups::{Groups, unplaced_instances};
pub(super) use health_check::DesiredCheck;
pub(super) use rules::{in_use, overlap};

use super::{Backends, Error, Spec, View};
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
    let groups = groups::groups(view, &spec.backends, network, spec.skip_missing_instances)?;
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

/// The backend services as they are, with other backends.
pub(super) fn backends(
    view: &View<'_>,
    backends: &Backends,
    skip_missing: bool,
) -> Result<DesiredBackends, Error> {
    let network = view.network().ok_or_else(|| Error::NotFound { name: view.identity.name.clone() })?;
    let groups = groups::groups(view, backends, network, skip_missing)?;
    let services = view.services().map(|found| services::with_groups(found.clone(), &groups)).collect();
    Ok(DesiredBackends { groups, services })
}
