//! Which load balancers a cluster still wants, for those who clean up after it.

use std::collections::BTreeSet;

use kube::Client;

use super::{
    election::{Leases, SYSTEM_NAMESPACE},
    error::Error,
    kube::each_service,
    service::{Key, may_be_ours},
};
use crate::{
    address::Owner,
    ilb::{ClusterId, Id},
};

/// A cluster's owner, and the load balancers that must stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedBalancers {
    /// The owner that the controller's Lease records, or else the UID of `kube-system`.
    pub owner: Owner,
    /// That owner's load balancer for each Service that is or may be the controller's: one with its class or
    /// its finalizer, or with GKE's internal annotation and no class.
    pub balancers: BTreeSet<Id>,
    /// The cluster. Another of the same owner may hold further load balancers.
    pub cluster: ClusterId,
}

/// Reads a cluster's owner and all of its Services, and writes nothing. A partial listing is never returned.
pub async fn wanted_balancers(client: &Client) -> Result<WantedBalancers, Error> {
    let leases = Leases::open(client, SYSTEM_NAMESPACE).await?;
    let recorded = leases.recorded_owner(&leases.oldest().await?.unwrap_or_default())?;
    let (owner, mut ids) = (recorded.map_or_else(|| leases.default_owner(), Ok)?, Vec::new());
    each_service(client, |service| {
        if may_be_ours(service) {
            ids.push(Key::of(service).balancer(&owner));
        }
    })
    .await?;
    let balancers = ids
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| Error::invalid("a Service's name", error))?;
    Ok(WantedBalancers { owner, balancers, cluster: leases.cluster })
}
