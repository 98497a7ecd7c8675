//! Finds where an owner has load balancers that were made from files.

use std::collections::BTreeSet;

use crate::{
    address::{Marker, Owner},
    audit::Error,
    compute::{ComputeService, ErrorKind, Kind, ProjectId, Region, Resource, ResourceName},
    ilb::observe::{Need, Reader, Snapshot, Source},
};

/// An interrupted apply or delete may leave a part of any one kind, but a route or an attachment only beside a rule.
const REGIONAL_PARTS: [Kind; 5] =
    [Kind::HealthCheck, Kind::ForwardingRule, Kind::BackendService, Kind::EndpointGroup, Kind::Address];

/// The balancers that have a part in `projects`, or a firewall rule in the host of a network that they use.
/// The latter may be of other projects.
pub(super) async fn file_made(
    cloud: &dyn ComputeService,
    owner: &Owner,
    projects: &BTreeSet<ProjectId>,
    any_region: &Region,
) -> Result<BTreeSet<(Region, ResourceName)>, Error> {
    let (reader, mut snapshot) = (Reader::new(cloud, any_region), Snapshot::new(any_region.clone()));
    let of_project = |project: &ProjectId| REGIONAL_PARTS.map(|kind| Source::Parts(kind, project.clone()));
    let mut sources: Vec<Source> = projects.iter().flat_map(of_project).collect();
    reader.require(&mut snapshot, sources.iter().cloned().map(Need::Catalog)).await?;

    let own = listed(&snapshot, &sources).filter(|part| balancer_of(part, owner).is_some());
    let hosts: BTreeSet<&ProjectId> = own.filter_map(network_project).chain(projects).collect();
    let firewalls: Vec<Source> =
        hosts.into_iter().map(|host| Source::Parts(Kind::Firewall, host.clone())).collect();
    reader.fill(&mut snapshot, firewalls.iter().cloned().map(Need::Catalog)).await;
    for need in snapshot.failed_reads() {
        // The sweep of each region decides whether it can do without them.
        if snapshot.failure(need).is_some_and(|cause| cause.kind() != ErrorKind::Denied) {
            snapshot.check(need)?;
        }
    }
    sources.extend(firewalls);
    Ok(listed(&snapshot, &sources).filter_map(|part| balancer_of(part, owner)).collect())
}

fn listed<'a>(snapshot: &'a Snapshot, sources: &[Source]) -> impl Iterator<Item = &'a Resource> {
    sources.iter().filter_map(|source| snapshot.catalog(source)).flat_map(|catalog| catalog.all())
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
