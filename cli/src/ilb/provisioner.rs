//! Turns the flags into what the library takes.

use std::sync::Arc;

use lbaddr::{
    address::{Owner, ServiceName},
    compute::{Client, Region, ResourceName},
    ilb::{Id, Provisioner, ProvisionerBuilder},
    internal::Request,
};

use crate::{failure::Failure, fleet::Fleet, options::Options};

pub(super) fn id(name: ResourceName, service: Option<ServiceName>) -> Id {
    service.map_or_else(|| name.clone().into(), |service| Id::new(name.clone(), service))
}

/// A request for each of the fleet's specs, in their order and each in its own region.
pub(super) fn requests<'a>(provisioner: &'a Provisioner, fleet: &'a Fleet) -> Vec<Request<'a>> {
    fleet.specs().map(|(region, spec)| provisioner.request_for(spec).in_region(region.clone())).collect()
}

/// Makes a provisioner for any region. They share one client, and so one rate limit.
pub(super) struct Provisioners {
    pub client: Arc<Client>,
    owner: Owner,
}

impl Provisioners {
    pub(super) fn new(options: &Options, owner: Owner) -> Result<Self, Failure> {
        Ok(Self { client: options.cloud.client()?, owner })
    }

    pub(super) fn of(&self, region: &Region) -> ProvisionerBuilder {
        Provisioner::builder(self.client.clone(), region.clone()).owner(self.owner.clone())
    }
}
