//! Finds what relies on an address without being among its `users`: routes, and load balancers that have no
//! forwarding rule just now.

use serde::Deserialize;

use super::{Error, Marker, NO_HOLDER};
use crate::{
    compute::{Address, AddressService, HealthCheck, Link, NextHop, Region, ResourceName},
    naming::derived_name,
};

/// A load balancer whose record names an address.
pub(super) struct Borrower {
    pub name: ResourceName,
    pub marker: Marker,
}

/// What a load balancer's record says of its addresses.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordedAddresses {
    #[serde(rename = "lbaddr/addresses")]
    own: Vec<ResourceName>,
    #[serde(rename = "lbaddr/borrowed")]
    borrowed: Vec<ResourceName>,
    #[serde(rename = "lbaddr/held-by")]
    held_by: Option<String>,
}

pub(super) async fn borrowers(
    cloud: &dyn AddressService,
    region: &Region,
    address: &Address,
) -> Result<Vec<Borrower>, Error> {
    let name = address.link.name();
    let checks = cloud.health_checks_naming(region, name).await.map_err(|cause| Error::Cloud {
        step: format!(
            "see whether a load balancer relies on address {name} (compute.regionHealthChecks.list)"
        ),
        cause,
    })?;
    Ok(checks.iter().filter_map(|check| borrower(region, check, name)).collect())
}

fn borrower(region: &Region, check: &HealthCheck, address: &ResourceName) -> Option<Borrower> {
    let marker = Marker::parse(&check.description)?;
    let name = marker.balancer_in(region)?.clone();
    // A copy of a health check keeps the marker, and is no load balancer's.
    if *check.link.name() != derived_name(region, &name, "hc") {
        return None;
    }
    let relies = match serde_json::from_str::<RecordedAddresses>(&check.description) {
        Ok(record) if record.held_by.as_deref() == Some(NO_HOLDER) => false,
        Ok(record) => record.own.contains(address) || record.borrowed.contains(address),
        Err(_) => check.description.contains(&format!("\"{address}\"")),
    };
    relies.then_some(Borrower { name, marker })
}

/// The routes whose next hop is the address's IP. One that names a forwarding rule keeps that rule, and so the IP.
pub(super) async fn routes(
    cloud: &dyn AddressService,
    region: &Region,
    address: &Address,
) -> Result<Vec<Link>, Error> {
    let (Some(ip), Some(subnet)) = (address.ip, &address.subnetwork) else { return Ok(Vec::new()) };
    let host = Region::new(subnet.project().clone(), region.name().clone());
    let mut routes = cloud.list_routes(&host).await.map_err(|cause| Error::Cloud {
        step: format!(
            "see whether a route of project {} leads to {ip} (compute.routes.list)",
            host.project()
        ),
        cause,
    })?;
    routes.retain(|route| route.next_hop_ilb == Some(NextHop::Ip(ip)));
    if routes.is_empty() {
        return Ok(Vec::new());
    }
    let read = cloud.get_subnetwork(subnet).await;
    let network = read.map_err(|cause| Error::cloud("read", subnet, cause))?.network;
    Ok(routes.into_iter().filter(|route| route.network == network).map(|route| route.link).collect())
}
