//! The writes with which Google's controllers built balancers on the emulator, cut down, and their Services.
//!
//! `ccm-*` are from cloud-provider-gcp, and `ingress-*` from ingress-gce. Other test binaries can include this
//! module by its path.

use lbaddr::compute::{BackendService, Instance};
use lbaddr_fakes::FakeCloud;
use serde_json::Value;

macro_rules! captures {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!($name, ".json")))),*] };
}

const FILES: &[(&str, &str)] = captures!(
    "ccm-cluster",
    "ccm-local",
    "ccm-shared",
    "ingress-cluster",
    "ingress-dual-stack",
    "ingress-shared"
);

/// The tag that the controllers' firewall rules target.
const NODE_TAG: &str = "gke-demo-node";

pub(crate) struct Capture {
    pub name: &'static str,
    /// Each Service as the controller left it, with its IPs in its status.
    pub services: Vec<Value>,
    requests: Vec<(String, String, Value)>,
}

impl Capture {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        FILES.iter().map(|(name, text)| {
            let mut file: Value = serde_json::from_str(text).unwrap();
            let services = serde_json::from_value(file["services"].take()).unwrap();
            Self { name, services, requests: serde_json::from_value(file["requests"].take()).unwrap() }
        })
    }

    /// Tags the VMs of a fresh `cloud` as nodes, and gives each method, path and body, to be sent before the next.
    pub(crate) fn requests<'a>(
        &'a self,
        cloud: &'a FakeCloud,
    ) -> impl Iterator<Item = (&'a str, &'a str, Value)> {
        cloud.all::<Instance>().iter().for_each(|vm| cloud.set_tags(&vm.link, &[NODE_TAG]).unwrap());
        self.requests.iter().map(|(method, path, body)| {
            let mut body = body.clone();
            if let Some(fingerprint) = body.get_mut("fingerprint") {
                *fingerprint =
                    cloud.find::<BackendService>(&path.parse().unwrap()).unwrap().fingerprint.into();
            }
            (method.as_str(), path.as_str(), body)
        })
    }

    /// Builds its balancers in a fresh `cloud`.
    pub(crate) fn replay(&self, cloud: &FakeCloud) {
        for (method, path, body) in self.requests(cloud) {
            cloud
                .write_json(method, path, &body)
                .unwrap_or_else(|error| panic!("{}: {method} {path}: {error}", self.name));
        }
    }
}
