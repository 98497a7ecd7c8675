//! The cluster's owner, and the Lease that records it.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::{Api, Client, ResourceExt};

use super::{Error, api::call};
use crate::address::Owner;

// Not settings: every replica, and every audit, must find the same Lease.
const NAMESPACE: &str = "kube-system";
pub(super) const LEASE: &str = "lbaddr-controller";
pub(super) const OWNER_ANNOTATION: &str = "lbaddr/owner";

pub(super) fn leases(client: &Client) -> Api<Lease> {
    Api::namespaced(client.clone(), NAMESPACE)
}

pub(super) async fn read_lease(leases: &Api<Lease>) -> Result<Option<Lease>, Error> {
    call(format!("read Lease {NAMESPACE}/{LEASE}"), leases.get_opt(LEASE)).await
}

fn recorded_on(lease: &Lease) -> Result<Option<Owner>, Error> {
    let recorded = lease.annotations().get(OWNER_ANNOTATION).map(|owner| owner.parse()).transpose();
    recorded
        .map_err(|error| Error::invalid(format!("{OWNER_ANNOTATION} on Lease {NAMESPACE}/{LEASE}"), error))
}

/// Fails if the Lease records another owner.
pub(super) fn check(lease: &Lease, named: &Owner) -> Result<(), Error> {
    match recorded_on(lease)? {
        Some(recorded) if recorded != *named => Err(Error::OwnerChanged { recorded, named: named.clone() }),
        _ => Ok(()),
    }
}

/// The owner that is named; else the one that the Lease records; else the UID of `kube-system`.
pub(super) async fn of_cluster(client: &Client, named: Option<&Owner>) -> Result<Owner, Error> {
    let lease = read_lease(&leases(client)).await?.unwrap_or_default();
    if let Some(named) = named {
        return check(&lease, named).map(|()| named.clone());
    }
    if let Some(recorded) = recorded_on(&lease)? {
        return Ok(recorded);
    }
    let namespaces = Api::<Namespace>::all(client.clone());
    let uid = call(format!("read namespace {NAMESPACE}"), namespaces.get(NAMESPACE)).await?.uid();
    uid.unwrap_or_default().parse().map_err(|error| Error::invalid(format!("the UID of {NAMESPACE}"), error))
}
