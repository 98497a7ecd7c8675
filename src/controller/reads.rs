//! Typed reads of the cloud, whose errors name the step.

use crate::{
    compute::{ComputeService, Filter, Link, Region, Typed, if_found},
    ilb,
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
