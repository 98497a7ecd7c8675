//! The reads of a hold or a release. A listing may lag, so they are GETs, except in a large batch.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::{Error, Identity, Standing, check_settled};
use crate::compute::{
    Address, AddressService, Filter, Kind, Link, Region, ResourceName, Subnetwork, if_found,
};

/// What the holds of one batch share. The default has listed nothing, and shares only the subnets.
#[derive(Default)]
pub(super) struct Listing {
    is_complete: bool,
    by_name: HashMap<ResourceName, Address>,
    by_ip: HashMap<IpAddr, Vec<ResourceName>>,
    subnets: Mutex<HashMap<Link, Arc<OnceCell<Subnetwork>>>>,
}

impl Listing {
    pub(super) async fn read(cloud: &dyn AddressService, region: &Region) -> Result<Self, Error> {
        let mut listing = Self { is_complete: true, ..Self::default() };
        for address in list(cloud, region, &Filter::all()).await? {
            let name = address.link.name().clone();
            if let Some(ip) = address.ip {
                listing.by_ip.entry(ip).or_default().push(name.clone());
            }
            listing.by_name.insert(name, address);
        }
        Ok(listing)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }
}

/// The addresses under a hold's two names.
pub(super) struct Named {
    /// Anyone's.
    pub first: Option<Address>,
    /// Only if it is ours.
    pub second: Option<Address>,
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub cloud: &'a dyn AddressService,
    pub identity: &'a Identity,
    pub listing: Option<&'a Listing>,
}

impl Reader<'_> {
    pub(super) async fn named(&self) -> Result<Named, Error> {
        let second_name = self.identity.second_name();
        let (first, second) = tokio::try_join!(self.get(&self.identity.name), self.get(&second_name))?;
        Ok(Named { first, second: second.filter(|second| self.identity.standing(second) == Standing::Ours) })
    }

    /// The addresses that have `ip` and are not ours.
    pub(super) async fn others_with_ip(&self, ip: Option<IpAddr>) -> Result<Vec<Address>, Error> {
        let Some(ip) = ip else { return Ok(Vec::new()) };
        let is_candidate = |address: &Address| {
            address.ip == Some(ip) && matches!(self.identity.standing(address), Standing::Foreign(_))
        };
        let names = match self.complete_listing() {
            Some(listing) => listing.by_ip.get(&ip).cloned().unwrap_or_default(),
            None => {
                let listed = list(self.cloud, &self.identity.region, &Filter::all().ips([ip])).await?;
                listed.into_iter().filter(is_candidate).map(|address| address.link.name().clone()).collect()
            }
        };
        let found = try_join_all(names.iter().map(|name| self.get(name))).await?;
        Ok(found.into_iter().flatten().filter(is_candidate).collect())
    }

    pub(super) async fn subnet(&self, link: &Link) -> Result<Subnetwork, Error> {
        let cell = self.listing.map_or_else(Arc::default, |listing| {
            listing
                .subnets
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(link.clone())
                .or_default()
                .clone()
        });
        let subnet = cell.get_or_try_init(|| self.cloud.get_subnetwork(link)).await;
        subnet.cloned().map_err(|cause| Error::cloud("read", link, cause))
    }

    fn complete_listing(&self) -> Option<&Listing> {
        self.listing.filter(|listing| listing.is_complete)
    }

    async fn get(&self, name: &ResourceName) -> Result<Option<Address>, Error> {
        let link = self.identity.region.link(Kind::Address, name);
        let found = match self.complete_listing() {
            Some(listing) => listing.by_name.get(name).cloned(),
            None => if_found(self.cloud.get_address(&link).await)
                .map_err(|cause| Error::cloud("read", &link, cause))?,
        };
        found.iter().try_for_each(check_settled).map(|()| found)
    }
}

async fn list(cloud: &dyn AddressService, region: &Region, filter: &Filter) -> Result<Vec<Address>, Error> {
    let step = || format!("list the addresses of {region}");
    cloud.list_addresses(region, filter).await.map_err(|cause| Error::Cloud { step: step(), cause })
}
