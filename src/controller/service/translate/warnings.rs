//! What a Service asks for in vain.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    Translator,
    overrides::overridden_keys,
    subnets::named_subnets,
    values::{is_weighted, items, quoted},
};
use crate::controller::service::{
    annotations::{self, ADDRESSES, SETTINGS, WEIGHTED, find},
    fields::requested_ip,
    settings::own_settings,
};

/// What the API server fills in.
const DEFAULT_AFFINITY_SECONDS: i32 = 10800;
const NETWORK_SELECTOR: &str = "networking.gke.io/network";
const MAX_WARNINGS: usize = 8;

impl Translator {
    /// What a Service asks for in vain, though it can be served without.
    pub fn warnings(&self, service: &Service) -> Vec<String> {
        let keys = service.annotations().keys();
        let unknown =
            keys.filter(|key| annotations::is_addressed_to_us(key) && !annotations::is_honoured(key));
        let mut warnings: Vec<_> = unknown
            .take(MAX_WARNINGS)
            .map(|key| format!("{key}: this annotation is not supported"))
            .collect();
        let Some(fields) = &service.spec else { return warnings };

        if let (Some(ip), Some((key, names))) = (requested_ip(service), find(service, ADDRESSES))
            && items(names).next().is_some()
        {
            warnings.push(format!("loadBalancerIP: {} is ignored, because {key} is set", quoted(ip)));
        }
        if let [(winner, subnet), (loser, other)] = named_subnets(service).collect::<Vec<_>>()[..]
            && subnet != other
        {
            warnings.push(format!("{loser}: {} is ignored, because {winner} is set", quoted(other)));
        }
        if let Some((key, value)) = find(service, WEIGHTED).filter(|_| !is_weighted(service)) {
            warnings.push(format!(
                "{key}: {} is ignored; it takes pods-per-node, under policy Local",
                quoted(value)
            ));
        }
        if fields.selector.as_ref().is_some_and(|selector| selector.contains_key(NETWORK_SELECTOR)) {
            warnings.push(format!(
                "selector: {NETWORK_SELECTOR} does not choose the network; name a subnet of it"
            ));
        }
        let own = own_settings(service).unwrap_or_default();
        for (key, winner) in overridden_keys(service).into_iter().filter(|(key, _)| own.sets(key)) {
            warnings.push(format!("{}: {key} is ignored, because {winner} is set", SETTINGS[0]));
        }
        let affinity = fields.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref());
        if let Some(seconds) = affinity.and_then(|affinity| affinity.timeout_seconds)
            && seconds != DEFAULT_AFFINITY_SECONDS
        {
            warnings.push(format!(
                "sessionAffinityConfig: the load balancer has no timeout to set to {seconds} s"
            ));
        }
        warnings
    }
}
