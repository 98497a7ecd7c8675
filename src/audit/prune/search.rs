//! Finds where an owner has load balancers that were made from files.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::{
    address::{Marker, Owner},
    audit::Error,
    compute::{ComputeService, ErrorKind, Filter, Kind, ProjectId, Region, Resource, ResourceName},
};

/// An interrupted apply or delete may leave a part of any one kind.
const REGIONAL_PARTS: [Kind; 5] =
    [Kind::HealthCheck, Kind::ForwardingRule, Kind::BackendService, Kind::EndpointGroup, Kind::Address];

/// The balancers that have a part in `projects`, or a firewall rule in the host of a network that they use.
/// The latter may be of other projects.
pub(super) async fn file_made(
    cloud: &dyn ComputeService,
    owner: &Owner,
    projects: &BTreeSet<ProjectId>,
    any_region: &ResourceName,
) -> Result<BTreeSet<(Region, ResourceName)>, Error> {
    let marked = &Filter::with_marker_key("lbaddr/balancer");
    let listings = projects.iter().flat_map(|project| {
        REGIONAL_PARTS.iter().map(move |kind| async move {
            let listed = cloud.list_in_project(kind, project, marked).await;
            listed.map_err(|cause| Error::Cloud {
                step: format!("list the {kind} of project {project}"),
                cause,
            })
        })
    });
    let mut parts: Vec<Resource> = try_join_all(listings).await?.into_iter().flatten().collect();
    parts.retain(|part| balancer_of(part, owner).is_some());

    let hosts: BTreeSet<&ProjectId> = parts.iter().filter_map(network_project).chain(projects).collect();
    let listings = hosts.into_iter().map(|project| async move {
        match cloud.list(&Kind::Firewall, &Region::new(project.clone(), any_region.clone()), marked).await {
            // The sweep of each region decides whether it can do without them.
            Err(cause) if cause.kind() == ErrorKind::Denied => Ok(Vec::new()),
            listed => listed.map_err(|cause| Error::Cloud {
                step: format!("list the firewall rules of project {project}"),
                cause,
            }),
        }
    });
    let firewalls = try_join_all(listings).await?;
    Ok(parts.iter().chain(firewalls.iter().flatten()).filter_map(|part| balancer_of(part, owner)).collect())
}

/// A file gives a balancer its own name as its service, which the controller never does.
fn balancer_of(part: &Resource, owner: &Owner) -> Option<(Region, ResourceName)> {
    let marker = Marker::parse(part.description())?;
    let region = marker.place()?;
    let name = marker.balancer_in(&region)?.clone();
    (marker.owner() == Some(owner.as_str()) && marker.service() == Some(name.as_str()))
        .then_some((region, name))
}

fn network_project(part: &Resource) -> Option<&ProjectId> {
    let Resource::BackendService(service) = part else { return None };
    Some(service.network.as_ref()?.project())
}
