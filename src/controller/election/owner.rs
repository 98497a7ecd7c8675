//! The owner of a controller whose Lease records none. The cloud knows it, if the Lease was only lost.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};

use super::Leases;
use crate::{
    address::Owner,
    compute::{ComputeService, Filter, HealthCheck, Region},
    controller::{
        error::Error,
        kube::each_service,
        reads::{balancer_of, list},
        service::{Key, has_finalizer},
    },
    ilb::{ClusterId, model::Record},
    text::listed,
};

/// The owner that is named, or recorded, or found in the cloud, or else the cluster's UID.
pub(crate) async fn find_owner(
    leases: &Leases,
    lease: &Lease,
    cloud: &dyn ComputeService,
    region: &Region,
    named: Option<&Owner>,
    inherit_from: &[ClusterId],
) -> Result<Owner, Error> {
    let found = match leases.recorded_owner(lease)? {
        Some(recorded) => [recorded].into(),
        None => owners_in_cloud(&leases.client, cloud, region, &leases.cluster, inherit_from).await?,
    };
    choose_owner(named, &found)?.map_or_else(|| leases.default_owner(), Ok)
}

/// The owners of the load balancers that are this cluster's. With none, those of the clusters that it inherits from.
async fn owners_in_cloud(
    client: &Client,
    cloud: &dyn ComputeService,
    region: &Region,
    cluster: &ClusterId,
    inherit_from: &[ClusterId],
) -> Result<BTreeSet<Owner>, Error> {
    let mut served = HashMap::new();
    each_service(client, |service| {
        if has_finalizer(service) {
            served.insert(Key::of(service), service.creation_timestamp().map(|created| created.0));
        }
    })
    .await?;
    if served.is_empty() && inherit_from.is_empty() {
        return Ok(BTreeSet::new());
    }
    let checks: Vec<HealthCheck> = list(cloud, region, &Filter::with_marker_key("lbaddr/owner"))
        .await
        .map_err(|error| Error::OwnerUnknown { reason: error.to_string() })?;
    let (mut own, mut inherited) = (BTreeSet::new(), BTreeSet::new());
    for check in checks {
        let (made, claim) = (check.created, Record::parse(&check.description).cluster);
        let Some(identity) = balancer_of(&check.into(), region) else { continue };
        let Some(key) = Key::of_balancer(&identity, &identity.owner) else { continue };
        // Version 0.1.0 recorded no cluster. It made a load balancer after its Service.
        let is_ours = match &claim {
            Some(claim) => claim.cluster == *cluster,
            None => served.get(&key).is_some_and(|created| *created <= made),
        };
        if is_ours {
            own.insert(identity.owner);
        } else if claim.is_some_and(|claim| inherit_from.contains(&claim.cluster)) {
            inherited.insert(identity.owner);
        }
    }
    Ok(if own.is_empty() { inherited } else { own })
}

/// The owner to run under, or `None` for the default. Fails if that would abandon the load balancers of `found`.
pub(super) fn choose_owner(named: Option<&Owner>, found: &BTreeSet<Owner>) -> Result<Option<Owner>, Error> {
    match (named, found.first()) {
        (Some(named), Some(recorded)) if !found.contains(named) => {
            Err(Error::OwnerChanged { recorded: recorded.clone(), named: named.clone() })
        }
        (None, _) if found.len() > 1 => {
            Err(Error::OwnerUnknown { reason: format!("it may be any of {}", listed(found)) })
        }
        _ => Ok(named.or(found.first()).cloned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_several_owners_in_the_cloud_one_must_be_named() {
        let [one, other] = ["one", "other"].map(|name| name.parse::<Owner>().unwrap());
        let found = [one, other.clone()].into();
        assert!(matches!(choose_owner(None, &found), Err(Error::OwnerUnknown { .. })));
        assert_eq!(choose_owner(Some(&other), &found).unwrap(), Some(other));
    }
}
