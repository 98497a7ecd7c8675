//! The changes that delete a balancer.

use super::{
    change::{Changes, Purpose},
    cuts,
    frontend::{delete_rule, release},
    order,
    ownership::{check_not_anothers, retire_adopted_checks},
};
use crate::{
    compute::Resource,
    ilb::{
        Error, Plan, RETAIN_LABEL, Retention, View, desired::check_firewalls_listed, is_retained,
        removal::check_all_zones_seen,
    },
};

pub(crate) fn plan(view: &View<'_>, retention: Retention) -> Result<Plan, Error> {
    let name = &view.identity.name;
    check_not_anothers(view)?;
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
            Resource::HealthCheck(_) => continue,
            _ => Purpose::RetireGroup,
        };
        changes.delete(purpose, *part);
    }
    plan.warnings.extend(super::notices::check_referrers(&changes, view)?);
    retire_adopted_checks(&mut changes, view);
    // An adopted address that stays is ours only by the record.
    let stays =
        |part: &&Resource| !changes.any(|change| change.link == *part.link() && change.write.deletes());
    if let Some(check) = view.check().filter(|_| !view.adopted.iter().any(stays)) {
        changes.delete(Purpose::RetireCheck, check).moves.owner = !view.adopted.is_empty();
    }
    cuts::assess_teardown(&mut changes);
    plan.shortfall = check_all_zones_seen(view.inventory).err().or(plan.shortfall);
    plan.steps = order::steps(changes);
    Ok(plan)
}
