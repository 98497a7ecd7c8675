//! Which load balancers a cluster still wants, for those who clean up after it.

use std::{collections::BTreeSet, fmt::Debug};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, api::ListParams};

use super::{
    election::{Leases, system_uid},
    error::Error,
    kube::call,
    service::{Key, may_be_ours},
};
use crate::{
    address::Owner,
    ilb::{ClusterId, Id},
};

const PAGE_SIZE: u32 = 500;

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
    let owner = Leases::owner_of_cluster(client).await?;
    let cluster = system_uid(client).await?;
    let services = Api::<Service>::all(client.clone());
    let (mut balancers, mut params) = (BTreeSet::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = call("list the cluster's Services", services.list(&params)).await?;
        for service in page.items.iter().filter(|service| may_be_ours(service)) {
            let id = Key::of(service).balancer(&owner);
            balancers.insert(id.map_err(|error| Error::invalid("a Service's name", error))?);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(WantedBalancers { owner, balancers, cluster });
        }
    }
}
