//! GKE's `L4LBConfig`, which says how a Service's connections are logged.

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;

use super::call::call;
use crate::{
    compute::{OptionalLogFields, Ratio},
    controller::{
        error::Error,
        service::{CONFIG, find},
    },
    ilb::{LogFields, SpecBuilder},
};

const PARTS_PER_WHOLE: f64 = 1e6;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Logging {
    enabled: bool,
    /// In parts per million.
    sample_rate: Option<u32>,
    optional_mode: OptionalLogFields,
    optional_fields: Vec<String>,
}

/// Sets the logging of the config that the Service names, if any. Also returns why that had to be ignored.
pub(crate) async fn apply(
    client: &Client,
    service: &Service,
    spec: SpecBuilder,
) -> Result<(SpecBuilder, Option<String>), Error> {
    let Some((key, name)) = find(service, CONFIG) else { return Ok((spec, None)) };
    let ignored = |spec, cause: &str| Ok((spec, Some(format!("{key}: {name:.100?} is ignored: {cause}"))));
    let is_name = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if !name.starts_with(char::is_alphanumeric) || !name.bytes().all(is_name) {
        return ignored(spec, "it is not a name");
    }
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("networking.gke.io", "v1", "L4LBConfig"));
    let configs = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        &service.namespace().unwrap_or_default(),
        &kind,
    );
    let config = match call("read the L4LBConfig", configs.get(name)).await {
        Err(error) if error.has_status(403) || error.has_status(404) => {
            return ignored(spec, &error.to_string());
        }
        config => config?,
    };
    let logging = match Option::<Logging>::deserialize(&config.data["spec"]["logging"]) {
        Ok(Some(logging)) if logging.enabled => logging,
        Ok(Some(_)) => return Ok((spec.logging(false), None)),
        Ok(None) => return Ok((spec, None)),
        Err(error) => return ignored(spec, &error.to_string()),
    };
    let Ok(rate) =
        Ratio::try_from(logging.sample_rate.map_or(1.0, |parts| f64::from(parts) / PARTS_PER_WHOLE))
    else {
        return ignored(spec, "its sampleRate is above 1000000");
    };
    let fields = match logging.optional_mode {
        OptionalLogFields::IncludeAll => LogFields::All,
        _ => LogFields::Listed(logging.optional_fields.into_iter().collect()),
    };
    Ok((spec.logging(true).log_sample_rate(rate).log_fields(fields), None))
}
