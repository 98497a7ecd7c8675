//! The pools that Namespaces give their Services.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::call::call;
use crate::{
    address::Pool,
    controller::{error::Error, service::looks_like_ours},
};

const IP_FROM: &str = "lbaddr/ip-from";

pub(crate) type NamespacePools = BTreeMap<String, Result<Pool, String>>;

/// The pool of each Namespace that has the annotation `lbaddr/ip-from`, or why it cannot be read.
pub async fn namespace_pools(client: &Client) -> Result<NamespacePools, Error> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let listed =
        call("list the cluster's Namespaces", namespaces.list_metadata(&ListParams::default())).await?;
    let pools = listed.iter().filter_map(|namespace| {
        let annotations = namespace.annotations();
        if let Some(key) = annotations.keys().find(|key| looks_like_ours(key) && *key != IP_FROM) {
            return Some((
                namespace.name_any(),
                Err(format!("{key}: there is no such annotation; did you mean {IP_FROM}?")),
            ));
        }
        let text = annotations.get(IP_FROM).filter(|text| !text.trim().is_empty())?;
        Some((namespace.name_any(), text.parse().map_err(|error| format!("{IP_FROM}: {error}"))))
    });
    Ok(pools.collect())
}
