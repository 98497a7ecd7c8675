//! The cluster's one Lease, in whichever namespace, and the owner that it records.

use std::{fmt::Display, str::FromStr};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

use crate::{
    address::Owner,
    controller::{error::Error, kube::call, service::Key},
};

/// The Lease's default namespace, whose UID is the default owner.
pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// Not a setting: every installation, and every audit, finds the Lease by it.
const NAME: &str = "lbaddr-controller";
pub(crate) const OWNER_ANNOTATION: &str = "lbaddr/owner";

pub(crate) struct Leases {
    client: Client,
    namespace: String,
}

impl Leases {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.into() }
    }

    /// The oldest Lease of our name, in any namespace.
    async fn oldest(&self) -> Result<Option<Lease>, Error> {
        let (all, named) = (Api::<Lease>::all(self.client.clone()), format!("metadata.name={NAME}"));
        let step = format!("read Lease {}/{NAME}", self.namespace);
        let found = call(step, all.list(&ListParams::default().fields(&named))).await?;
        Ok(found.into_iter().min_by_key(|lease| (lease.creation_timestamp(), Key::of(lease))))
    }

    /// Our Lease. Fails if an installation in another namespace came first.
    pub(crate) async fn read(&self) -> Result<Option<Lease>, Error> {
        let lease = self.oldest().await?;
        match lease.as_ref().and_then(Lease::namespace) {
            Some(namespace) if namespace != self.namespace => Err(Error::OtherInstallation { namespace }),
            _ => Ok(lease),
        }
    }

    /// Creates it, or replaces it on condition of its version.
    pub(crate) async fn write(&self, mut lease: Lease) -> Result<Lease, Error> {
        lease.metadata.name = Some(NAME.into());
        let (api, params) = (self.api(), PostParams::default());
        match lease.resource_version() {
            Some(_) => call("update the Lease", api.replace(NAME, &params, &lease)).await,
            None => call("create the Lease", api.create(&params, &lease)).await,
        }
    }

    /// The owner that is named; else the one that our Lease records; else the UID of `kube-system`.
    pub(crate) async fn owner(&self, named: Option<&Owner>) -> Result<Owner, Error> {
        let lease = self.read().await?.unwrap_or_default();
        match named {
            Some(named) => check_owner(&lease, named).map(|()| named.clone()),
            None => self.recorded_or_default(&lease).await,
        }
    }

    /// The owner of the cluster's installation, whatever its namespace.
    pub(crate) async fn owner_of_cluster(client: &Client) -> Result<Owner, Error> {
        let leases = Self::new(client, SYSTEM_NAMESPACE);
        leases.recorded_or_default(&leases.oldest().await?.unwrap_or_default()).await
    }

    /// The Lease of the cluster's installation, whatever its namespace.
    pub(crate) async fn of_cluster(client: &Client) -> Result<Option<Lease>, Error> {
        Self::new(client, SYSTEM_NAMESPACE).oldest().await
    }

    async fn recorded_or_default(&self, lease: &Lease) -> Result<Owner, Error> {
        if let Some(recorded) = recorded_owner(lease)? {
            return Ok(recorded);
        }
        system_uid(&self.client).await
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

pub(crate) async fn system_uid<T: FromStr<Err: Display>>(client: &Client) -> Result<T, Error> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let system = call(format!("read namespace {SYSTEM_NAMESPACE}"), namespaces.get(SYSTEM_NAMESPACE)).await?;
    let uid = system.uid().unwrap_or_default().parse();
    uid.map_err(|error| Error::invalid(format!("the UID of {SYSTEM_NAMESPACE}"), error))
}

fn recorded_owner(lease: &Lease) -> Result<Option<Owner>, Error> {
    let recorded = lease.annotations().get(OWNER_ANNOTATION).map(|owner| owner.parse()).transpose();
    recorded.map_err(|error| Error::invalid(format!("{OWNER_ANNOTATION} on Lease {}", Key::of(lease)), error))
}

/// Fails if the Lease records another owner.
pub(crate) fn check_owner(lease: &Lease, named: &Owner) -> Result<(), Error> {
    match recorded_owner(lease)? {
        Some(recorded) if recorded != *named => Err(Error::OwnerChanged { recorded, named: named.clone() }),
        _ => Ok(()),
    }
}
