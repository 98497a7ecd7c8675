//! Single reads of the cloud, whose errors name the step.

use crate::{
    address::Identity,
    compute::{ComputeService, Filter, Link, Region, Resource, Typed, if_found},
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
