//! Which load balancers a cluster still wants, for those who clean up after it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, api::ListParams};

use super::{
    Error,
    api::call,
    key::Key,
    lease::{Leases, cluster_id},
    role::may_be_ours,
};
use crate::{
    address::Owner,
    ilb::{ClusterId, Id},
};

const PAGE_SIZE: u32 = 500;

/// A cluster's owner, and the load balancers that must stay.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WantedBalancers {
    /// The owner that the controller's Lease records, or else the UID of `kube-system`.
    pub owner: Owner,
    /// That owner's load balancer for each Service that is or may be the controller's: one with its class or
    /// its finalizer, or with GKE's internal annotation and no class.
    pub balancers: BTreeSet<Id>,
    /// The cluster, if `kube-system` may be read. Another of the same owner may hold further load balancers.
    pub cluster: Option<ClusterId>,
}

/// Reads a cluster's owner and all of its Services, and writes nothing.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let wanted = lbaddr::controller::wanted_balancers(&lbaddr::kube::Client::try_default().await?).await?;
/// println!("{} wants {} load balancers", wanted.owner, wanted.balancers.len());
/// # Ok(()) }
/// ```
///
/// # Errors
/// If any read fails. A partial listing is never returned.
pub async fn wanted_balancers(client: &Client) -> Result<WantedBalancers, Error> {
    let owner = Leases::owner_of_cluster(client).await?;
    let cluster = cluster_id(client).await?;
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

/// The earlier name of [`WantedBalancers`].
#[deprecated(since = "0.1.1", note = "use `WantedBalancers`")]
pub type Survey = WantedBalancers;

/// The earlier name of [`wanted_balancers`].
///
/// # Errors
/// As [`wanted_balancers`].
#[deprecated(since = "0.1.1", note = "use `wanted_balancers`")]
pub async fn survey(client: &Client) -> Result<WantedBalancers, Error> {
    wanted_balancers(client).await
}
