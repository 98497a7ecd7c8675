//! Services and load balancers as Google's controllers leave them.

use std::net::IpAddr;

use kube::api::PostParams;
use lbaddr::compute::ForwardingRule;
use serde_json::{Value, json};

use super::rig::{Rig, manifest};
use crate::gke::Capture;

pub(crate) const INTERNAL: &str = "networking.gke.io/load-balancer-type";
const REGION: &str = "projects/demo/regions/us-central1";
const NETWORK: &str = "projects/demo/global/networks/default";
const SHARED_CHECK: &str = "projects/demo/global/healthChecks/k8s-0123456789abcdef-node";

impl Rig {
    /// Builds the capture's load balancers and Services, and returns the names of those.
    pub(crate) fn replay(&self, capture: &Capture) -> Vec<String> {
        capture.replay(&self.cloud);
        let create = |service: &Value| {
            let name = service["metadata"]["name"].as_str().unwrap().to_owned();
            let mut created = service.clone();
            // The API server takes a uid as a condition, and node ports may be taken.
            created["metadata"]["uid"].take();
            created["spec"]["ports"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|port| drop(port["nodePort"].take()));
            let created = serde_json::from_value(created).unwrap();
            self.runtime.block_on(self.services.create(&PostParams::default(), &created)).unwrap();
            self.patch_status(&name, service["status"].clone());
            name
        };
        capture.services.iter().map(create).collect()
    }

    /// Makes the groups, the health check and its firewall rule that cloud-provider-gcp shares among Services.
    pub(crate) fn share_as_cloud_provider(&self) {
        let capture = Capture::all().find(|capture| capture.name == "ccm-cluster").unwrap();
        for (method, path, body) in capture.requests(&self.cloud) {
            if path.contains("instanceGroups")
                || body["name"].as_str().is_some_and(|name| name.contains("-node"))
            {
                self.cloud.write_json(method, path, &body).unwrap();
            }
        }
    }

    /// Creates a Service, after `changes`, and builds what cloud-provider-gcp would for it. Its parts are named after
    /// `a-NAME`, and `rule` and `service` have the fields in which those two differ from that.
    pub(crate) fn create_googles(&self, name: &str, changes: Value, [rule, service]: [Value; 2]) -> IpAddr {
        let mut created = manifest(name, changes);
        created.metadata.annotations.get_or_insert_default().insert(INTERNAL.into(), "Internal".into());
        let finalizers = ["gke.networking.io/l4-ilb-v1", "service.kubernetes.io/load-balancer-cleanup"];
        created.metadata.finalizers.get_or_insert_default().extend(finalizers.map(String::from));
        created.spec.as_mut().unwrap().load_balancer_class.take_if(|class| class == "lbaddr/internal");
        let fields = self
            .runtime
            .block_on(self.services.create(&PostParams::default(), &created))
            .unwrap()
            .spec
            .unwrap();

        let (part, ports) = (format!("a-{name}"), fields.ports.unwrap());
        let insert = |collection: &str, mut body: Value, differences: &Value| {
            body["description"] =
                json!({"kubernetes.io/service-name": format!("default/{name}")}).to_string().into();
            differences
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(field, value)| body[field] = value.clone());
            self.cloud.write_json("POST", collection, &body).unwrap();
        };
        let allow = |name: String, protocol: &str, ports: &[String], differences: Value| {
            let allowed = json!([{"IPProtocol": protocol, "ports": ports}]);
            let body = json!({"name": name, "network": NETWORK, "allowed": allowed, "targetTags": ["gke-demo-node"]});
            insert("projects/demo/global/firewalls", body, &differences);
        };
        let mut check = SHARED_CHECK.to_owned();
        if let Some(port) = fields.health_check_node_port {
            let probe = json!({"name": part, "type": "HTTP", "httpHealthCheck": {"port": port, "requestPath": "/healthz"}});
            insert("projects/demo/global/healthChecks", probe, &Value::Null);
            let from_probes = json!({"description": "", "sourceRanges": ["130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"]});
            allow(format!("{part}-hc"), "tcp", &[port.to_string()], from_probes);
            check = format!("projects/demo/global/healthChecks/{part}");
        }
        let protocol = ports[0].protocol.clone().unwrap();
        let numbers = Vec::from_iter(ports.iter().map(|port| port.port.to_string()));
        let body = json!({"name": part, "loadBalancingScheme": "INTERNAL", "protocol": protocol, "healthChecks": [check], "backends": instance_groups()});
        insert(&format!("{REGION}/backendServices"), body, &service);
        let mut body = json!({
            "name": part, "loadBalancingScheme": "INTERNAL", "IPProtocol": protocol, "IPAddress": fields.load_balancer_ip,
            "backendService": format!("{REGION}/backendServices/{part}"), "subnetwork": format!("{REGION}/subnetworks/default"),
        });
        if numbers.len() > 5 {
            body["allPorts"] = true.into()
        } else {
            body["ports"] = json!(numbers)
        }
        insert(&format!("{REGION}/forwardingRules"), body, &rule);

        let rule = format!("{REGION}/forwardingRules/{part}").parse().unwrap();
        let ip = self.cloud.find::<ForwardingRule>(&rule).unwrap().ip.unwrap();
        let sources = fields.load_balancer_source_ranges.unwrap_or_else(|| vec!["0.0.0.0/0".into()]);
        allow(
            format!("k8s-fw-{part}"),
            &protocol,
            &numbers,
            json!({"sourceRanges": sources, "destinationRanges": [ip]}),
        );
        self.publish(name, ip);
        ip
    }

    /// What a late sync of cloud-provider-gcp does to the backend service of [`Self::create_googles`].
    pub(crate) fn put_googles_backends_back(&self, name: &str) {
        let path = format!("{REGION}/backendServices/a-{name}");
        let found = self.cloud.find::<lbaddr::compute::BackendService>(&path.parse().unwrap()).unwrap();
        let body = json!({"fingerprint": found.fingerprint, "backends": instance_groups(), "healthChecks": [SHARED_CHECK]});
        self.cloud.write_json("PATCH", &path, &body).unwrap();
    }

    pub(crate) fn publish(&self, name: &str, ip: IpAddr) {
        self.patch_status(name, json!({"loadBalancer": {"ingress": [{"ip": ip}]}}));
    }
}

fn instance_groups() -> Value {
    let group =
        |zone| format!("projects/demo/zones/us-central1-{zone}/instanceGroups/k8s-ig--0123456789abcdef");
    json!(["a", "b", "c"].map(|zone| json!({"group": group(zone)})))
}
