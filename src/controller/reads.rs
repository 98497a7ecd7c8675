//! Single calls to the cloud, whose errors name the step.

use crate::{
    address::Identity,
    compute::{ComputeService, Filter, Incarnation, Labels, Link, Region, Resource, Typed, Update, if_found},
    ilb::{self, observe::Snapshot},
};

pub(crate) async fn read<T: Typed>(cloud: &dyn ComputeService, link: &Link) -> Result<Option<T>, ilb::Error> {
    let found = if_found(cloud.get(link).await).map_err(|cause| ilb::Error::cloud("read", link, cause))?;
    Ok(found.and_then(|found| T::try_from(found).ok()))
}

pub(crate) async fn list<T: Typed>(
    cloud: &dyn ComputeService,
    region: &Region,
    filter: &Filter,
) -> Result<Vec<T>, ilb::Error> {
    let listed = cloud.list(&T::KIND, region, filter).await;
    let listed = listed
        .map_err(|cause| ilb::Error::Cloud { step: format!("list the {} of {region}", T::KIND), cause })?;
    Ok(listed.into_iter().flat_map(T::try_from).collect())
}

/// The load balancer that has a part, unless another's record says that the part has changed hands.
pub(crate) fn balancer_of(part: &Resource, region: &Region) -> Option<Identity> {
    let mut snapshot = Snapshot::new(region.clone());
    snapshot.add(part.clone());
    snapshot.holder(part)
}

/// Changes some labels of an address or a forwarding rule, unless it has gone.
pub(crate) async fn relabel(
    cloud: &dyn ComputeService,
    link: &Link,
    change: impl FnOnce(&mut Labels),
) -> Result<(), ilb::Error> {
    let found = if_found(cloud.get(link).await).map_err(|cause| ilb::Error::cloud("read", link, cause))?;
    let (id, before, fingerprint) = match found {
        Some(Resource::Address(address)) => (address.id, address.labels, address.label_fingerprint),
        Some(Resource::ForwardingRule(rule)) => (rule.id, rule.labels, rule.label_fingerprint),
        _ => return Ok(()),
    };
    let mut labels = before.clone();
    change(&mut labels);
    if labels == before {
        return Ok(());
    }
    let written = Incarnation::new(link, id).update(cloud, &Update::labels(labels, fingerprint)).await;
    written.map_err(|cause| ilb::Error::cloud("label", link, cause))
}
