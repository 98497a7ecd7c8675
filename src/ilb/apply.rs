//! Carries out a plan, starting each step as soon as those that it waits for have succeeded.

use std::{collections::BTreeMap, net::IpAddr};

use futures::{StreamExt, stream::FuturesUnordered};
use tracing::info;

use super::{
    Action, Error, Plan, Step,
    gcloud::firewall_command,
    inventory::Members,
    write::{Write, with_googles_labels},
};
use crate::{
    address,
    compute::{
        self, ComputeService, Endpoint, ErrorKind, Firewall, IpFamily, Labels, Link, Resource, ResourceName,
        Update, if_found,
    },
};

/// Progress of an apply or a delete.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// This plan is about to be carried out. A load balancer has several if the cloud changes under it.
    Planned(&'a Plan),
    /// A step has ended. Those that wait for a failed one never start.
    #[non_exhaustive]
    Finished {
        /// The load balancer.
        balancer: &'a ResourceName,
        /// The step.
        step: &'a Step,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
    },
}

type Ips = BTreeMap<IpFamily, IpAddr>;

/// Returns the balancer's IPs. After a failure, whatever does not depend on it is still done.
pub(super) async fn apply(
    cloud: &dyn ComputeService,
    plan: &Plan,
    report: &(dyn Fn(Event<'_>) + Send + Sync),
) -> Result<Vec<IpAddr>, Error> {
    report(Event::Planned(plan));
    let mut ips: Ips = plan.ips.iter().map(|ip| (IpFamily::of(*ip), *ip)).collect();
    let mut waiting: Vec<usize> = (0..plan.steps.len()).collect();
    let mut succeeded = vec![false; plan.steps.len()];
    let mut running = FuturesUnordered::new();
    let mut failure = None;
    loop {
        for index in
            waiting.extract_if(.., |index| plan.steps[*index].after.iter().all(|first| succeeded[*first]))
        {
            let known = ips.clone();
            running.push(async move { (index, run(cloud, &plan.steps[index], &known).await) });
        }
        let Some((index, result)) = running.next().await else { break };
        let (step, error) = (&plan.steps[index], result.as_ref().err());
        info!(balancer = %plan.name, error = error.map(tracing::field::display), "{step}");
        report(Event::Finished { balancer: &plan.name, step, error });
        match result {
            Ok(reserved) => {
                succeeded[index] = true;
                ips.extend(reserved.map(|ip| (IpFamily::of(ip), ip)));
            }
            Err(error) => failure = Some(combine(failure, error)),
        }
    }
    failure.or_else(|| plan.shortfall.clone()).map_or_else(|| Ok(ips.into_values().collect()), Err)
}

/// The first failure is reported, except that denied firewall writes are gathered and come last.
fn combine(earlier: Option<Error>, error: Error) -> Error {
    match (earlier, error) {
        (
            Some(Error::FirewallDenied { project, mut commands, cause }),
            Error::FirewallDenied { commands: more, .. },
        ) => {
            commands.extend(more);
            Error::FirewallDenied { project, commands, cause }
        }
        (None | Some(Error::FirewallDenied { .. }), error) => error,
        (Some(earlier), _) => earlier,
    }
}

/// Returns the IP, if the step reserved one.
async fn run(cloud: &dyn ComputeService, step: &Step, ips: &Ips) -> Result<Option<IpAddr>, Error> {
    let link = &step.resource;
    let failed = |cause| Error::cloud(step.action.verb(), link, cause);
    // Sent without its IP, a rule would take an ephemeral one, and a firewall would open every IP.
    let no_ip = || failed(compute::Error::new(ErrorKind::Other, "its IP has not been reserved"));
    let mut firewall = (*link.kind() == compute::Kind::Firewall).then(|| Firewall::new(link.clone()));
    let written = match &step.write {
        Write::Reserve { address, may_use } => {
            return Ok(address::reserve(cloud, address, may_use).await?.ip);
        }
        Write::Release { seen, deleted_rules } => {
            return Ok(address::delete_if_unused(cloud, seen, deleted_rules).await.map(|()| None)?);
        }
        Write::Insert(Resource::ForwardingRule(rule)) if rule.ip.is_none() => {
            let mut rule = rule.clone();
            rule.ip = Some(*ips.get(&rule.ip_version.unwrap_or(IpFamily::V4)).ok_or_else(no_ip)?);
            cloud.insert(&Resource::ForwardingRule(rule)).await.map(drop)
        }
        Write::Insert(resource) => cloud.insert(resource).await.map(drop),
        Write::Patch(update) => cloud.update(link, update).await,
        Write::Firewall(pending) => {
            match (firewall.insert(pending.resolve(ips).ok_or_else(no_ip)?), step.action) {
                (firewall, Action::Create) => cloud.insert(&firewall.clone().into()).await.map(drop),
                (firewall, _) => cloud.update(link, &Update::firewall_with_targets(firewall)).await,
            }
        }
        Write::Label(labels) => set_labels(cloud, link, labels).await,
        Write::Attach(vms) => cloud.update(link, &Update::attach(endpoints(vms))).await,
        Write::Detach(vms) => cloud.update(link, &Update::detach(endpoints(vms))).await,
        Write::DropGroups(groups) => drop_groups(cloud, link, groups).await,
        Write::Delete => if_found(cloud.delete(link).await).map(drop),
    };
    written.map(|()| None).map_err(|cause| match firewall {
        Some(firewall) if cause.kind() == ErrorKind::Denied => {
            let commands = vec![firewall_command(step.action, &firewall)];
            Error::FirewallDenied { project: link.project().clone(), commands, cause }
        }
        _ => failed(cause),
    })
}

async fn set_labels(cloud: &dyn ComputeService, link: &Link, wanted: &Labels) -> compute::Result<()> {
    let (found, fingerprint) = match cloud.get(link).await? {
        Resource::Address(address) => (address.labels, address.label_fingerprint),
        Resource::ForwardingRule(rule) => (rule.labels, rule.label_fingerprint),
        _ => return Err(compute::Error::new(ErrorKind::Other, "it cannot have labels")),
    };
    let labels = with_googles_labels(&found, wanted);
    if labels == found { Ok(()) } else { cloud.update(link, &Update::labels(labels, fingerprint)).await }
}

fn endpoints(vms: &Members) -> Vec<Endpoint> {
    vms.iter().cloned().map(Endpoint::new).collect()
}

/// Draining takes a while, and an earlier step may have renewed the fingerprint, so the service is read again.
async fn drop_groups(cloud: &dyn ComputeService, link: &Link, groups: &[Link]) -> compute::Result<()> {
    let Resource::BackendService(mut service) = cloud.get(link).await? else {
        return Err(compute::Error::new(ErrorKind::Other, "it has no backends"));
    };
    service.backends.retain(|backend| backend.group.as_ref().is_none_or(|group| !groups.contains(group)));
    cloud.update(link, &Update::backend_service(&service)).await
}
