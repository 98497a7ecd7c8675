//! The order in which a balancer is deleted.

use super::{
    firewall::check_listed,
    steps::{StepId, Steps},
};
use crate::{
    address::Holder,
    compute::{Address, ForwardingRule},
    ilb::{
        Error, Plan, RETAIN_LABEL, Retention,
        inventory::{View, is_retained},
    },
};

pub(crate) fn plan(view: &View<'_>, retention: Retention) -> Result<Plan, Error> {
    let name = &view.identity.name;
    if let (true, Some((link, marker))) = (view.parts.is_empty(), view.inventory.marked_as(name).first()) {
        return Err(Error::NotOurs { resource: link.clone(), holder: Holder::of(Some(marker)) });
    }
    check_listed(view, &view.firewall_projects(), view.memory.is_some_and(|memory| !memory.no_firewall))?;

    let mut plan = Plan::new(name.clone(), Vec::new());
    let mut steps = Steps::default();
    let rules: Vec<StepId> = view.all::<ForwardingRule>().map(|rule| steps.cut(&rule.link, &[])).collect();
    // A host project's firewall rules are found through the backend service, so they go before it.
    let mut vacated = rules.clone();
    for firewall in view.firewalls() {
        let step = steps.cut(&firewall.link, &[]);
        vacated.extend((firewall.link.project() != view.identity.region.project()).then_some(step));
    }
    let mut unused: Vec<StepId> =
        view.services().map(|service| steps.delete(&service.link, &vacated)).collect();
    for group in view.groups() {
        steps.delete(&group.link, &unused);
    }

    for address in view.all::<Address>() {
        let is_current = view.is_current(address);
        let users = view.tenants(address);
        if is_current
            && (retention == Retention::Keep || retention == Retention::ByLabel && is_retained(address))
        {
            let mut labels = address.labels.clone();
            labels.insert(RETAIN_LABEL.into(), "true".into());
            unused.extend(steps.label(&address.link, &address.labels, &labels, &[]));
            plan.ips.extend(address.ip);
        } else if users.is_empty() {
            let step = steps.delete(&address.link, &rules);
            steps.flag_ip_change(step, is_current);
            unused.push(step);
            plan.gives_up.extend(address.ip.filter(|_| is_current));
        } else {
            plan.shortfall = Some(Error::Remains { address: address.link.clone(), users });
        }
    }
    // Last, because until now its note tells which address is the balancer's.
    if let Some(check) = view.check() {
        steps.delete(&check.link, &unused);
    }
    plan.steps = steps.0;
    Ok(plan)
}
