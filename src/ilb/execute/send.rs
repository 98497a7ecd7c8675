//! Sends one step's write.

use std::{collections::BTreeMap, net::IpAddr};

use super::gcloud::firewall_command;
use crate::{
    address::{self, Picker},
    compute::{
        self, Address, ComputeService, Endpoint, ErrorKind, Firewall, Incarnation, IpFamily, Link, Region,
        Resource, ResourceId, Update,
    },
    ilb::{
        Error,
        model::LabelEdit,
        observe::Members,
        plan::{Step, Write},
    },
};

pub(crate) type Ips = BTreeMap<IpFamily, IpAddr>;

/// What came of a write.
pub(super) enum Sent {
    Done,
    Reserved(Box<Address>),
    Inserted(Option<ResourceId>),
    /// It was to be deleted only if nothing uses it, and stays for this reason.
    Kept(String),
}

pub(crate) async fn send(
    cloud: &dyn ComputeService,
    region: &Region,
    picker: &Picker,
    step: &Step,
    ips: &Ips,
) -> Result<Sent, Error> {
    let link = &step.resource;
    let target = Incarnation::new(link, step.id);
    let failed = |cause| Error::cloud(step.action.verb(), link, cause);
    let refused = |cause: compute::Error| {
        if cause.kind() == ErrorKind::Invalid && step.write.inserts_all_protocols_on_ipv6() {
            return Error::AllProtocolsRefused { rule: link.clone(), cause };
        }
        failed(cause)
    };
    // Sent without its IP, a rule would take an ephemeral one, and a firewall would open every IP.
    let no_ip = || failed(compute::Error::new(ErrorKind::Other, "its IP has not been reserved"));
    let mut firewall = (*link.kind() == compute::Kind::Firewall && step.write.deletes())
        .then(|| Firewall::new(link.clone()));
    let written = match &step.write {
        Write::Reserve { address, may_use, pool } => {
            let reserved = match pool {
                Some(pool) => picker.reserve(cloud, region, address, pool, may_use).await?,
                None => picker.reserve_without_pool(cloud, region, address, may_use).await?,
            };
            return Ok(Sent::Reserved(Box::new(reserved)));
        }
        Write::Release { seen, deleted_rules } => {
            return Ok(address::delete_if_unused(cloud, seen, deleted_rules).await.map(|()| Sent::Done)?);
        }
        Write::Insert(Resource::ForwardingRule(rule)) if rule.ip.is_none() => {
            let mut rule = rule.clone();
            rule.ip = Some(*ips.get(&rule.ip_version.unwrap_or(IpFamily::V4)).ok_or_else(no_ip)?);
            return cloud.insert(&Resource::ForwardingRule(rule)).await.map(Sent::Inserted).map_err(refused);
        }
        Write::Insert(resource) => return cloud.insert(resource).await.map(Sent::Inserted).map_err(refused),
        Write::Patch(update) => target.update(cloud, update).await,
        Write::Firewall { rule, replaces } => {
            let firewall = firewall.insert(rule.resolve(ips).ok_or_else(no_ip)?);
            match replaces {
                Some(found) => target.update(cloud, &Update::replace_firewall(found, firewall)).await,
                None => cloud.insert(&firewall.clone().into()).await.map(drop),
            }
        }
        Write::Label(edit) => set_labels(cloud, link, step.id, edit).await,
        Write::Attach(vms) => cloud.update(link, &Update::attach(endpoints(vms))).await,
        Write::Detach(vms) => cloud.update(link, &Update::detach(endpoints(vms))).await,
        Write::DropGroups { groups, description } => {
            drop_groups(cloud, link, step.id, groups, description).await
        }
        Write::DeleteIfUnused => match target.delete(cloud).await {
            Err(error) if error.kind() == ErrorKind::InUse => return Ok(Sent::Kept(error.to_string())),
            deleted => deleted,
        },
        Write::Delete => target.delete(cloud).await,
    };
    written.map(|()| Sent::Done).map_err(|cause| match firewall {
        Some(firewall) if cause.kind() == ErrorKind::Denied => {
            let commands = vec![firewall_command(step.action, &firewall)];
            Error::FirewallDenied { project: link.project().clone(), commands, cause }
        }
        _ => failed(cause),
    })
}

pub(super) async fn set_labels(
    cloud: &dyn ComputeService,
    link: &Link,
    id: Option<ResourceId>,
    edit: &LabelEdit,
) -> compute::Result<()> {
    // The renewal of a lease may come between the read and the write.
    match swap_labels(cloud, link, id, edit).await {
        Err(error) if error.kind() == ErrorKind::ConditionNotMet => swap_labels(cloud, link, id, edit).await,
        result => result,
    }
}

async fn swap_labels(
    cloud: &dyn ComputeService,
    link: &Link,
    id: Option<ResourceId>,
    edit: &LabelEdit,
) -> compute::Result<()> {
    let (found, fingerprint) = match cloud.get(link).await? {
        Resource::Address(address) => (address.labels, address.label_fingerprint),
        Resource::ForwardingRule(rule) => (rule.labels, rule.label_fingerprint),
        _ => return Err(compute::Error::new(ErrorKind::Other, "it cannot have labels")),
    };
    let labels = edit.applied_to(&found);
    if labels == found {
        return Ok(());
    }
    Incarnation::new(link, id).update(cloud, &Update::labels(labels, fingerprint)).await
}

fn endpoints(vms: &Members) -> Vec<Endpoint> {
    vms.iter().cloned().map(Endpoint::new).collect()
}

/// Draining takes a while, and an earlier step may have renewed the fingerprint, so the service is read again.
async fn drop_groups(
    cloud: &dyn ComputeService,
    link: &Link,
    id: Option<ResourceId>,
    groups: &[Link],
    description: &str,
) -> compute::Result<()> {
    let Resource::BackendService(found) = cloud.get(link).await? else {
        return Err(compute::Error::new(ErrorKind::Other, "it has no backends"));
    };
    let mut service = found.clone();
    service.backends.retain(|backend| backend.group.as_ref().is_none_or(|group| !groups.contains(group)));
    service.description = description.into();
    Incarnation::new(link, id).update(cloud, &Update::replace_backend_service(&found, &service)).await
}
