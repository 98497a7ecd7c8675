//! The Nodes on which each Service has endpoints. No I/O.

use std::collections::{BTreeSet, HashMap, HashSet};

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;

use crate::controller::service::Key;

pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Default)]
pub(crate) struct Endpoints {
    service_of_slice: HashMap<Key, Key>,
    /// By Service, then by slice: the Node of each endpoint, and whether that serves now.
    nodes: HashMap<Key, HashMap<String, BTreeSet<(String, bool)>>>,
}

impl Endpoints {
    /// Returns the Services whose endpoints may have changed.
    pub(crate) fn put(&mut self, slice: EndpointSlice) -> Vec<Key> {
        let key = Key::of(&slice);
        let mut touched = Vec::from_iter(self.remove(&key));
        let Some(name) = slice.labels().get(SERVICE_LABEL) else { return touched };
        let service = Key { namespace: key.namespace.clone(), name: name.clone() };
        let nodes = slice
            .endpoints
            .into_iter()
            .filter(may_take_traffic)
            .filter_map(|endpoint| Some((endpoint.node_name.clone()?, is_serving(&endpoint))))
            .collect();
        self.nodes.entry(service.clone()).or_default().insert(key.name.clone(), nodes);
        self.service_of_slice.insert(key, service.clone());
        touched.push(service);
        touched
    }

    /// Returns the slice's Service.
    pub(crate) fn remove(&mut self, slice: &Key) -> Option<Key> {
        let service = self.service_of_slice.remove(slice)?;
        let slices = self.nodes.get_mut(&service)?;
        slices.remove(&slice.name);
        if slices.is_empty() {
            self.nodes.remove(&service);
        }
        Some(service)
    }

    /// Returns the Services that lost a slice.
    pub(crate) fn retain(&mut self, listed: &HashSet<Key>) -> Vec<Key> {
        let gone: Vec<Key> =
            self.service_of_slice.keys().filter(|key| !listed.contains(key)).cloned().collect();
        gone.iter().filter_map(|slice| self.remove(slice)).collect()
    }

    pub(crate) fn nodes(&self, service: &Key) -> BTreeSet<&str> {
        self.of(service).map(|(node, _)| node.as_str()).collect()
    }

    pub(crate) fn serving_nodes(&self, service: &Key) -> BTreeSet<&str> {
        self.of(service).filter(|(_, is_serving)| *is_serving).map(|(node, _)| node.as_str()).collect()
    }

    fn of(&self, service: &Key) -> impl Iterator<Item = &(String, bool)> + use<'_> {
        self.nodes.get(service).into_iter().flat_map(HashMap::values).flatten()
    }
}

/// Now or later. Whether it does now is left to the health check, which needs no write to change its mind.
fn may_take_traffic(endpoint: &Endpoint) -> bool {
    // Kubernetes asks that an unknown state be read as serving.
    endpoint.conditions.as_ref().is_none_or(|is| is.terminating != Some(true) || is.serving.unwrap_or(true))
}

fn is_serving(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|is| is.serving.or(is.ready).unwrap_or(true))
}
