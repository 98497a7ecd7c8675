//! Which Kubernetes cluster holds a balancer, when several have one owner. It changes hands only when a user says so.

use jiff::SignedDuration;

use crate::ilb::{
    Error,
    model::{ClusterClaim, FAMILIES, Inheritance, Request},
    observe::Owned,
    spec::Spec,
};
use crate::{address::CLUSTER_LABEL, compute::Address};

/// Stands for the cluster of a balancer that version 0.1.0 made, which recorded none.
const UNRECORDED: &str = "unrecorded";
/// How far the clocks of a cluster and the cloud may be apart.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);
/// More than two clusters can hold at once.
const MAX_TOKENS: usize = 8;

/// The claim that the balancer's record is to have.
pub(crate) fn claim_to_record(owned: &Owned<'_>, request: &Request<'_>, spec: &Spec) -> Option<ClusterClaim> {
    let recorded = owned.check().and(owned.record).and_then(|record| record.cluster.clone());
    let Some(claim) = request.cluster_claim() else { return recorded };
    // An earlier release recorded none. Its own Services need none until another cluster comes.
    let is_published = FAMILIES
        .into_iter()
        .any(|family| owned.current(family).is_some_and(|now| spec.last_known_ips.contains(&now.ip)));
    let was_made_for_it = is_published
        && owned.check().is_some_and(|check| check.created.is_none_or(|made| claim.service_created <= made));
    (recorded.is_some() || !was_made_for_it).then_some(claim)
}

/// The tokens that the balancer's record is to have.
pub(crate) fn tokens_to_record(owned: &Owned<'_>, request: &Request<'_>) -> Vec<String> {
    let mut tokens =
        owned.check().and(owned.record).map(|record| record.inherited.clone()).unwrap_or_default();
    let used = other_cluster(request, owned).and_then(|holder| inheritance(request, owned, &holder));
    tokens.extend(used.map(|used| used.token.clone()));
    tokens.split_off(tokens.len().saturating_sub(MAX_TOKENS))
}

/// Fails if another cluster holds the balancer, unless the request may inherit it.
pub(crate) fn check_cluster(request: &Request<'_>, owned: &Owned<'_>) -> Result<(), Error> {
    match other_cluster(request, owned) {
        Some(cluster) if inheritance(request, owned, &cluster).is_none() => {
            Err(Error::OtherCluster { name: request.identity.name.clone(), cluster })
        }
        _ => Ok(()),
    }
}

fn other_cluster(request: &Request<'_>, owned: &Owned<'_>) -> Option<String> {
    let cluster = request.cluster.as_ref()?;
    let ours = cluster.id.as_str();
    if let Some(holder) = owned.cluster() {
        return (holder.as_str() != ours).then(|| holder.to_string());
    }
    // After a delete, an address that waits for its release is all that names the cluster.
    let mut waiting = owned.all::<Address>().filter_map(|address| address.labels.get(CLUSTER_LABEL));
    if let Some(holder) = waiting.find(|holder| *holder != ours)
        && owned.check().is_none()
    {
        return Some(holder.clone());
    }
    // One that is older than the Service was made for a namesake. No other cluster has our UID as its default owner.
    let is_older = owned.check()?.created? < cluster.service_created?.checked_sub(CLOCK_SKEW).ok()?;
    (is_older && owned.is_built() && request.identity.owner.as_str() != ours).then(|| UNRECORDED.into())
}

fn inheritance<'r>(request: &'r Request<'_>, owned: &Owned<'_>, holder: &str) -> Option<&'r Inheritance> {
    // A record with no check of our own is that of the balancer that this one would be moved from.
    if owned.record.is_some() && owned.check().is_none() {
        return None;
    }
    let is_used = |token| owned.record.is_some_and(|record| record.inherited.contains(token));
    request
        .cluster
        .as_ref()?
        .inheritances
        .iter()
        .find(|given| given.from.as_str() == holder && !is_used(&given.token))
}
