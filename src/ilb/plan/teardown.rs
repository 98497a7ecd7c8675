//! The changes that delete a balancer.

use super::{
    change::{Changes, Purpose},
    cuts,
    frontend::{delete_rule, release},
    order,
};
use crate::{
    address::Holder,
    compute::Resource,
    ilb::{
        Error, Plan, RETAIN_LABEL, Retention, View, desired::check_firewalls_listed, is_retained,
        removal::check_all_zones_seen,
    },
};

pub(crate) fn plan(view: &View<'_>, retention: Retention) -> Result<Plan, Error> {
    let name = &view.identity.name;
    if let (true, Some((link, marker))) = (view.parts.is_empty(), view.inventory.marked_as(name).first()) {
        return Err(Error::NotOurs { resource: link.clone(), holder: Holder::of(Some(marker)) });
    }
    check_firewalls_listed(
        view,
        &view.firewall_projects(),
        view.record.is_some_and(|record| !record.no_firewall),
    )?;

    let (mut plan, mut changes) = (Plan::new(name.clone(), Vec::new()), Changes::default());
    for part in &view.parts {
        let purpose = match part {
            Resource::ForwardingRule(rule) => {
                delete_rule(&mut changes, Purpose::ClearRule, rule);
                continue;
            }
            Resource::Address(address) => {
                let (is_current, users) = (view.is_current(address), view.dependents(address));
                if is_current
                    && (retention == Retention::Keep
                        || retention == Retention::ByLabel && is_retained(address))
                {
                    let mut labels = address.labels.clone();
                    labels.insert(RETAIN_LABEL.into(), "true".into());
                    changes.label(Purpose::LabelAddress, &address.link, &address.labels, &labels);
                    plan.ips.extend(address.ip);
                } else if users.is_empty() {
                    release(&mut changes, Purpose::RetireAddress, view, address);
                    plan.gives_up.extend(address.ip.filter(|_| is_current));
                } else {
                    plan.shortfall = Some(Error::Remains { address: address.link.clone(), users });
                }
                continue;
            }
            Resource::Firewall(_) => Purpose::DisplaceFirewall,
            Resource::BackendService(_) => Purpose::RetireService,
            Resource::HealthCheck(_) => Purpose::RetireCheck,
            _ => Purpose::RetireGroup,
        };
        changes.delete(purpose, *part);
    }
    plan.warnings.extend(super::notices::check_referrers(&changes, view)?);
    cuts::assess_teardown(&mut changes);
    plan.shortfall = check_all_zones_seen(view.inventory).err().or(plan.shortfall);
    plan.steps = order::steps(changes);
    Ok(plan)
}
