//! Sends one step's write.

use std::{collections::BTreeMap, net::IpAddr};

use super::gcloud::firewall_command;
use crate::{
    address::{self, Picker},
    compute::{
        self, ComputeService, Endpoint, ErrorKind, Firewall, IpFamily, Labels, Link, Region, Resource,
        Update, if_found,
    },
    ilb::{
        Error,
        observe::Members,
        plan::{Action, Step, Write, with_googles_labels},
    },
};

pub(crate) type Ips = BTreeMap<IpFamily, IpAddr>;

/// Returns the IP, if the step reserved one.
pub(crate) async fn send(
    cloud: &dyn ComputeService,
    region: &Region,
    picker: &Picker,
    step: &Step,
    ips: &Ips,
) -> Result<Option<IpAddr>, Error> {
    let link = &step.resource;
    let failed = |cause| Error::cloud(step.action.verb(), link, cause);
    // Sent without its IP, a rule would take an ephemeral one, and a firewall would open every IP.
    let no_ip = || failed(compute::Error::new(ErrorKind::Other, "its IP has not been reserved"));
    let mut firewall = (*link.kind() == compute::Kind::Firewall && step.write.deletes())
        .then(|| Firewall::new(link.clone()));
    let written = match &step.write {
        Write::Reserve { address, may_use, pool: Some(pool) } => {
            return Ok(picker.reserve(cloud, region, address, pool, may_use).await?.ip);
        }
        Write::Reserve { address, may_use, pool: None } => {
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
        Write::DropGroups { groups, description } => drop_groups(cloud, link, groups, description).await,
        Write::DeleteIfUnused => match if_found(cloud.delete(link).await) {
            Err(error) if error.kind() == ErrorKind::InUse => Ok(()),
            deleted => deleted.map(drop),
        },
        Write::Delete => if_found(cloud.delete(link).await).map(drop),
    };
    written.map(|()| None).map_err(|cause| match firewall {
        Some(firewall) if cause.kind() == ErrorKind::Denied => {
            let commands = vec![firewall_command(step.action, &firewall)];
            Error::FirewallDenied { project: link.project().clone(), commands, cause }
        }
        _ if cause.kind() == ErrorKind::Invalid && step.write.inserts_all_protocols_on_ipv6() => {
            Error::AllProtocolsRefused { rule: link.clone(), cause }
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
async fn drop_groups(
    cloud: &dyn ComputeService,
    link: &Link,
    groups: &[Link],
    description: &str,
) -> compute::Result<()> {
    let Resource::BackendService(found) = cloud.get(link).await? else {
        return Err(compute::Error::new(ErrorKind::Other, "it has no backends"));
    };
    let mut service = found.clone();
    service.backends.retain(|backend| backend.group.as_ref().is_none_or(|group| !groups.contains(group)));
    service.description = description.into();
    cloud.update(link, &Update::replace_backend_service(&found, &service)).await
}
