//! The pools that Namespaces give their Services.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ListParams};
use tracing::warn;

use super::{Error, api::call, problem::Problem};
use crate::{address::Pool, compute::ParseError};

const IP_FROM: &str = "lbaddr/ip-from";

/// The pool of each Namespace that has the annotation `lbaddr/ip-from`, or why it cannot be read.
///
/// # Errors
/// If the Namespaces cannot be listed.
pub async fn namespace_pools(client: &Client) -> Result<Vec<(String, Result<Pool, ParseError>)>, Error> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let listed =
        call("list the cluster's Namespaces", namespaces.list_metadata(&ListParams::default())).await?;
    Ok(listed.iter().filter_map(|namespace| Some((namespace.name_any(), pool_of(namespace)?))).collect())
}

/// Reads the Namespace anew: a watch could show a new Service before its Namespace's annotation.
pub(super) async fn read(client: &Client, namespace: &str) -> Result<Option<Pool>, Problem> {
    let namespaces = Api::<Namespace>::all(client.clone());
    match call("read the Namespace", namespaces.get_metadata_opt(namespace)).await {
        // The rights of an earlier release must keep its Services served.
        Err(error) if error.has_status(403) => {
            warn!(namespace, %error, "ignoring any {IP_FROM}; apply deploy/rbac.yaml");
            Ok(None)
        }
        found => {
            let pool = found?.as_ref().and_then(pool_of).transpose();
            pool.map_err(|error| Problem::invalid(&format!("{IP_FROM} of Namespace {namespace}"), error))
        }
    }
}

fn pool_of(namespace: &impl ResourceExt) -> Option<Result<Pool, ParseError>> {
    namespace.annotations().get(IP_FROM).filter(|text| !text.trim().is_empty()).map(|text| text.parse())
}
