//! Turns the flags into what the library takes.

use std::sync::Arc;

use lbaddr::{
    address::{Owner, ServiceName},
    compute::{Client, Region, ResourceName},
    ilb::{Id, Provisioner, ProvisionerBuilder},
};

use crate::{failure::Failure, options::Options};

pub(super) fn id(name: ResourceName, service: Option<ServiceName>) -> Id {
    service.map_or_else(|| name.clone().into(), |service| Id::new(name.clone(), service))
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
