//! Nodes and pods that come and go, and the groups that follow them.

// Tests and the benchmark share this file, and each uses a part of it.
#![allow(dead_code)]

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use lbaddr::compute::{Instance, Link, Resource};
use lbaddr_fakes::sample;
use serde_json::{Value, json};

use super::rig::{Rig, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pod {
    Unready,
    Ready,
    /// It is terminating, and still serves.
    Ending,
}

pub(crate) fn local() -> Value {
    json!({"spec": {"externalTrafficPolicy": "Local"}})
}

impl Rig {
    /// Adds a VM, `ZONE/NAME`, and its Node.
    pub(crate) fn add_machine(&self, vm: &str) {
        self.cloud.add(sample::vm(vm, None)).unwrap();
        self.add_node(vm);
    }

    pub(crate) fn vm(&self, name: &str) -> Link {
        self.cloud
            .all::<Instance>()
            .into_iter()
            .map(|vm| vm.link)
            .find(|vm| vm.name().as_str() == name)
            .unwrap()
    }

    /// Taints a Node as the autoscaler does before it deletes one.
    pub(crate) fn retire(&self, node: &str) {
        let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
        let (nodes, patch) =
            (Api::<Node>::all(self.client.clone()), Patch::Merge(json!({"spec": {"taints": [taint]}})));
        self.runtime.block_on(nodes.patch(node, &PatchParams::default(), &patch)).unwrap();
    }

    pub(crate) fn set_pods(&self, service: &str, pods: &[(&str, Pod)]) {
        let endpoint = |(node, pod): &(&str, Pod)| {
            let conditions = json!({"ready": *pod == Pod::Ready, "serving": *pod != Pod::Unready, "terminating": *pod == Pod::Ending});
            json!({"addresses": ["10.4.0.1"], "nodeName": node, "conditions": conditions})
        };
        let slice = Patch::Apply(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>(),
        }));
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), "default");
        self.runtime.block_on(slices.patch(service, &PatchParams::apply("test"), &slice)).unwrap();
    }

    /// The VMs behind the Service's backend services.
    pub(crate) fn members(&self, service: &str) -> BTreeSet<String> {
        let backends = self.parts(service).into_iter().flat_map(|part| match part {
            Resource::BackendService(service) => service.backends,
            _ => Vec::new(),
        });
        let endpoints =
            backends.filter_map(|backend| backend.group).flat_map(|group| self.cloud.endpoints(&group));
        endpoints.map(|member| member.instance.to_string()).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_members(&self, service: &str, expected: &[&str]) {
        eventually(|| self.members(service), |members| members.iter().eq(BTreeSet::from_iter(expected)));
    }
}
