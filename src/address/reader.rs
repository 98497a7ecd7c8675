//! The reads of a hold or a release, answered by the cloud or, in a batch, by one shared listing.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::OnceCell;

use super::{Error, Identity, Patience, Standing, is_unsettled};
use crate::compute::{Address, AddressService, Filter, Link, Region, ResourceName, Subnetwork};

/// What the holds of one batch share.
#[derive(Default)]
pub(super) struct Listing {
    by_name: HashMap<ResourceName, Address>,
    by_ip: HashMap<IpAddr, Vec<ResourceName>>,
    subnets: Mutex<HashMap<Link, Arc<OnceCell<Subnetwork>>>>,
}

impl Listing {
    pub(super) async fn read(cloud: &dyn AddressService, region: &Region) -> Result<Self, Error> {
        let mut listing = Self::default();
        for address in list(cloud, region, &Filter::all()).await? {
            let name = address.link.name().clone();
            if let Some(ip) = address.ip {
                listing.by_ip.entry(ip).or_default().push(name.clone());
            }
            listing.by_name.insert(name, address);
        }
        Ok(listing)
    }

    fn get<'a>(&self, names: impl IntoIterator<Item = &'a ResourceName>) -> Vec<Address> {
        names.into_iter().filter_map(|name| self.by_name.get(name).cloned()).collect()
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
        let names = [self.identity.name.clone(), self.identity.second_name()];
        let listed = self.listing.map(|listing| listing.get(&names));
        let filter = Filter::all().names(names.clone());
        let found = self.settled(listed, &filter, |address| names.contains(address.link.name())).await?;
        let [first, second] =
            names.map(|name| found.iter().find(|address| *address.link.name() == name).cloned());
        Ok(Named { first, second: second.filter(|second| self.identity.standing(second) == Standing::Ours) })
    }

    pub(super) async fn with_ip(&self, ip: IpAddr) -> Result<Vec<Address>, Error> {
        let listed = self.listing.map(|listing| listing.get(listing.by_ip.get(&ip).into_iter().flatten()));
        self.settled(listed, &Filter::all().ips([ip]), |address| address.ip == Some(ip)).await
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

    /// The matching addresses, once none of them is still being reserved.
    async fn settled(
        &self,
        mut listed: Option<Vec<Address>>,
        filter: &Filter,
        matches: impl Fn(&Address) -> bool,
    ) -> Result<Vec<Address>, Error> {
        let mut patience = Patience::default();
        loop {
            let mut found = match listed.take() {
                Some(listed) => listed,
                None => list(self.cloud, &self.identity.region, filter).await?,
            };
            found.retain(&matches);
            match found.iter().find(|address| is_unsettled(address)) {
                Some(address) => patience.wait_for(&address.link).await?,
                None => return Ok(found),
            }
        }
    }
}

async fn list(cloud: &dyn AddressService, region: &Region, filter: &Filter) -> Result<Vec<Address>, Error> {
    let step = || format!("list the addresses of {region}");
    cloud.list_addresses(region, filter).await.map_err(|cause| Error::Cloud { step: step(), cause })
}
