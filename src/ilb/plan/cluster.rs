//! Which Kubernetes cluster holds a balancer, when several have one owner. The newest Service wins.

use crate::ilb::{
    Error,
    model::{ClusterClaim, FAMILIES, Request},
    observe::Owned,
    spec::Spec,
};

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

/// Fails if another cluster holds the balancer, unless the request is that of a newer Service of the same name.
pub(crate) fn check_cluster(request: &Request<'_>, owned: &Owned<'_>) -> Result<(), Error> {
    let recorded = owned.record.and_then(|record| record.cluster.as_ref());
    let Some((ours, holder)) = request.cluster.as_ref().zip(recorded) else { return Ok(()) };
    // Creation is recorded in whole seconds. Within one, the Service that has yet to be served came last.
    let is_newer = match (request.spec(), request.service_created) {
        (Some(spec), Some(created)) if spec.last_known_ips.is_empty() => created >= holder.service_created,
        (Some(_), Some(created)) => created > holder.service_created,
        _ => false,
    };
    // Without a check of its own, the record is that of the balancer that it would be moved from.
    let inherits = owned.check().is_some() && is_newer;
    if holder.cluster == *ours || inherits {
        return Ok(());
    }
    Err(Error::OtherCluster { name: request.identity.name.clone(), cluster: holder.cluster.to_string() })
}
