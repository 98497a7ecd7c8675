//! The pools that Namespaces give their Services.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::call::call;
use crate::{
    address::Pool,
    compute::ParseError,
    controller::{error::Error, service::Problem},
};

const IP_FROM: &str = "lbaddr/ip-from";

/// The pool of each Namespace that has the annotation `lbaddr/ip-from`, or why it cannot be read.
pub async fn namespace_pools(client: &Client) -> Result<BTreeMap<String, Result<Pool, ParseError>>, Error> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let listed =
        call("list the cluster's Namespaces", namespaces.list_metadata(&ListParams::default())).await?;
    let pools = listed.iter().filter_map(|namespace| {
        let text = namespace.annotations().get(IP_FROM).filter(|text| !text.trim().is_empty())?;
        Some((namespace.name_any(), text.parse()))
    });
    Ok(pools.collect())
}

/// Reads the Namespaces anew: a watch could show a new Service before its Namespace's annotation.
pub(crate) async fn read_pool(client: &Client, namespace: &str) -> Result<Option<Pool>, Problem> {
    let pool = namespace_pools(client).await?.remove(namespace).transpose();
    pool.map_err(|error| Problem::invalid(&format!("{IP_FROM} of Namespace {namespace}"), error))
}
