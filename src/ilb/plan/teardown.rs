//! The changes that delete a balancer.

use super::{
    change::{Changes, Purpose},
    frontend::{delete_rule, release},
    impact, order,
    step::Plan,
    transfer::{check_not_anothers, retire_adopted_checks},
};
use crate::{
    compute::Resource,
    ilb::{
        Error,
        model::Retention,
        observe::{Owned, check_all_zones_seen, check_firewalls_listed, is_retained},
        spec::RETAIN_LABEL,
    },
};

pub(crate) fn plan_teardown(owned: &Owned<'_>, retention: Retention) -> Result<Plan, Error> {
    check_not_anothers(owned)?;
    check_firewalls_listed(
        owned,
        &owned.firewall_projects(),
        owned.record.is_some_and(|record| !record.no_firewall),
    )?;

    let (mut plan, mut changes) = (Plan::new(owned.identity, Vec::new()), Changes::default());
    for part in &owned.parts {
        let purpose = match part {
            Resource::ForwardingRule(rule) => {
                delete_rule(&mut changes, Purpose::ClearRule, rule);
                continue;
            }
            Resource::Address(address) => {
                let (is_current, users) = (owned.is_current(address), owned.dependents(address));
                if is_current
                    && (retention == Retention::Keep
                        || retention == Retention::ByLabel && is_retained(address))
                {
                    let mut labels = address.labels.clone();
                    labels.insert(RETAIN_LABEL.into(), "true".into());
                    changes.label(Purpose::LabelAddress, &address.link, &address.labels, &labels);
                    plan.ips.extend(address.ip);
                } else if users.is_empty() {
                    release(&mut changes, Purpose::RetireAddress, owned, address);
                    plan.gives_up.extend(address.ip.filter(|_| is_current));
                } else {
                    plan.incomplete = Some(Error::Remains { address: address.link.clone(), users });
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
    plan.warnings.extend(super::notices::check_referrers(&changes, owned)?);
    retire_adopted_checks(&mut changes, owned);
    // An adopted address that stays is ours only by the record.
    let stays =
        |part: &&Resource| !changes.any(|change| change.link == *part.link() && change.write.deletes());
    if let Some(check) = owned.check().filter(|_| !owned.adopted.iter().any(stays)) {
        changes.delete(Purpose::RetireCheck, check).moves.owner = !owned.adopted.is_empty();
    }
    impact::assess_teardown(&mut changes);
    plan.incomplete = check_all_zones_seen(owned.snapshot).err().or(plan.incomplete);
    plan.steps = order::steps(changes, owned);
    Ok(plan)
}
