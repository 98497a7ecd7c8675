//! The cluster's one Lease, in whichever namespace, and the owner that it records.

use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    coordination::v1::Lease,
    core::v1::Namespace,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

use crate::{
    address::Owner,
    controller::{error::Error, kube::call, service::Key},
    ilb::ClusterId,
};

/// The Lease's default namespace, whose UID tells the cluster from others.
pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// Of the Lease and of the service account. Not a setting: every installation, and every audit, finds the Lease by it.
const NAME: &str = "lbaddr-controller";
const OWNER_ANNOTATION: &str = "lbaddr/owner";
const CLUSTER_ANNOTATION: &str = "lbaddr/cluster";

pub(crate) struct Leases {
    pub(super) client: Client,
    namespace: String,
    pub cluster: ClusterId,
}

impl Leases {
    /// For an installation whose Lease is in `namespace`.
    pub(crate) async fn open(client: &Client, namespace: &str) -> Result<Self, Error> {
        let namespaces = Api::<Namespace>::all(client.clone());
        let system =
            call(format!("read namespace {SYSTEM_NAMESPACE}"), namespaces.get(SYSTEM_NAMESPACE)).await?;
        let uid = system.uid().unwrap_or_default().parse();
        let cluster = uid.map_err(|error| Error::invalid(format!("the UID of {SYSTEM_NAMESPACE}"), error))?;
        Ok(Self { client: client.clone(), namespace: namespace.into(), cluster })
    }

    /// The Lease of the cluster's installation: the oldest that is ours or another installation's.
    pub(crate) async fn oldest(&self) -> Result<Option<Lease>, Error> {
        let (all, named) = (Api::<Lease>::all(self.client.clone()), format!("metadata.name={NAME}"));
        let step = format!("read Lease {}/{NAME}", self.namespace);
        let mut leases = call(step, all.list(&ListParams::default().fields(&named))).await?.items;
        leases.sort_by_key(|lease| (lease.creation_timestamp(), Key::of(lease)));
        for lease in leases {
            let namespace = Key::of(&lease).namespace;
            if namespace == self.namespace
                || self.owner_text(&lease).is_some() && self.is_installed_in(&namespace).await?
            {
                return Ok(Some(lease));
            }
        }
        Ok(None)
    }

    /// A tenant can write any Lease in its namespace, but cannot give an account there the controller's rights.
    async fn is_installed_in(&self, namespace: &str) -> Result<bool, Error> {
        if namespace == SYSTEM_NAMESPACE {
            return Ok(true);
        }
        let right = ResourceAttributes {
            verb: Some("patch".into()),
            resource: Some("services".into()),
            subresource: Some("status".into()),
            ..Default::default()
        };
        let user = Some(format!("system:serviceaccount:{namespace}:{NAME}"));
        let spec = SubjectAccessReviewSpec { user, resource_attributes: Some(right), ..Default::default() };
        let (reviews, review) =
            (Api::all(self.client.clone()), SubjectAccessReview { spec, ..Default::default() });
        let step = format!("ask whether a controller is installed in namespace {namespace}");
        let review = call(step, reviews.create(&PostParams::default(), &review)).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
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
    pub(crate) async fn write(&self, mut lease: Lease, owner: &Owner) -> Result<Lease, Error> {
        lease.metadata.name = Some(NAME.into());
        lease.annotations_mut().insert(OWNER_ANNOTATION.into(), owner.to_string());
        lease.annotations_mut().insert(CLUSTER_ANNOTATION.into(), self.cluster.to_string());
        let (api, params) = (Api::namespaced(self.client.clone(), &self.namespace), PostParams::default());
        match lease.resource_version() {
            Some(_) => call("update the Lease", api.replace(NAME, &params, &lease)).await,
            None => call("create the Lease", api.create(&params, &lease)).await,
        }
    }

    /// A Lease that was written in another cluster came with a backup, and gives no owner.
    fn owner_text<'a>(&self, lease: &'a Lease) -> Option<&'a String> {
        match lease.annotations().get(CLUSTER_ANNOTATION) {
            Some(cluster) if cluster != self.cluster.as_str() => None,
            _ => lease.annotations().get(OWNER_ANNOTATION),
        }
    }

    pub(crate) fn recorded_owner(&self, lease: &Lease) -> Result<Option<Owner>, Error> {
        let recorded = self.owner_text(lease).map(|owner| owner.parse()).transpose();
        recorded
            .map_err(|error| Error::invalid(format!("{OWNER_ANNOTATION} on Lease {}", Key::of(lease)), error))
    }

    pub(crate) fn default_owner(&self) -> Result<Owner, Error> {
        self.cluster.as_str().parse().map_err(|error| Error::invalid("the default owner", error))
    }
}
