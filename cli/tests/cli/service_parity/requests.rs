//! Makes up requests, valid and invalid, from a seed.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Service;
use lbaddr::range::Value;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value as Json, json};

use super::labels::values_in;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Create,
    Update,
    Delete,
}

pub(super) struct Requests(StdRng);

impl Requests {
    pub(super) fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn pick(&mut self, choices: Json) -> Json {
        choices[self.0.random_range(0..choices.as_array().unwrap().len())].clone()
    }

    pub(super) fn next(
        &mut self,
        stored: &BTreeMap<String, Service>,
        held: &BTreeSet<Value>,
    ) -> (Verb, Service) {
        let name = format!("s{}", self.0.random_range(0..32));
        let old = stored.get(&name);
        let (verb, starts_from_old) = match (old.is_some(), self.0.random_range(0..20)) {
            (true, 0) | (false, 4..) => (Verb::Create, false),
            (true, 1..4) | (false, 0) => (Verb::Delete, false),
            (true, 9..) => (Verb::Update, true),
            _ => (Verb::Update, false),
        };
        let mut request = match old {
            Some(old) if starts_from_old => json!(old),
            _ => {
                let mut fresh = json!({"metadata": {"name": name}, "spec": {"ports": self.entries()}});
                self.set_type(&mut fresh["spec"]);
                fresh
            }
        };
        for _ in 0..self.0.random_range(0..3) + usize::from(starts_from_old) {
            self.edit(&mut request);
        }
        if self.0.random_ratio(1, 6) {
            self.spoil(&mut request);
        }
        let mut request = serde_json::from_value(request).unwrap();
        avoid_documented_bugs(&mut request, old.filter(|_| verb == Verb::Update), held);
        (verb, request)
    }

    fn set_type(&mut self, spec: &mut Json) {
        spec["type"] = self.pick(json!([
            null,
            "ClusterIP",
            "NodePort",
            "NodePort",
            "LoadBalancer",
            "LoadBalancer",
            "ExternalName"
        ]));
        if spec["type"] == "ExternalName" {
            spec["externalName"] = self.pick(json!(["db.example", "db.example."]));
        } else if spec["type"] == "LoadBalancer" {
            spec["externalTrafficPolicy"] = self.pick(json!([null, "Local"]));
        }
    }

    /// Some are out of range.
    fn node_port(&mut self) -> Json {
        json!(self.0.random_range(29_999..30_021))
    }

    fn ip(&mut self, is_v4: bool) -> Json {
        let host = self.0.random_range(0..16);
        json!(if is_v4 { format!("10.0.0.{host}") } else { format!("fd00::{:x}", host + 1) })
    }

    fn entry(&mut self) -> Json {
        let (port, protocol) =
            (self.pick(json!([53, 53, 80, 443])), self.pick(json!(["TCP", "TCP", "UDP", "SCTP"])));
        let name = format!("{}{port}", protocol.as_str().unwrap().to_lowercase());
        let node_port = if self.0.random_ratio(1, 8) { self.node_port() } else { Json::Null };
        json!({"name": name, "port": port, "protocol": protocol, "nodePort": node_port})
    }

    fn entries(&mut self) -> Json {
        (0..self.0.random_range(1..=2)).map(|_| self.entry()).collect()
    }

    fn some_entry<'a>(&mut self, spec: &'a mut Json) -> &'a mut Json {
        if spec["ports"].as_array().is_none_or(Vec::is_empty) {
            spec["ports"] = self.entries();
        }
        let entries = spec["ports"].as_array_mut().unwrap();
        let index = self.0.random_range(0..entries.len());
        &mut entries[index]
    }

    /// A change that is often valid.
    fn edit(&mut self, request: &mut Json) {
        let spec = &mut request["spec"];
        match self.0.random_range(0..24) {
            0..3 => self.set_type(spec),
            3 => spec["ports"] = self.entries(),
            4 => {
                spec["ports"] =
                    spec["ports"].as_array().into_iter().flatten().cloned().chain([self.entry()]).collect()
            }
            5 | 6 => self.some_entry(spec)["nodePort"] = self.node_port(),
            7 => self.some_entry(spec)["nodePort"] = self.some_entry(spec)["nodePort"].clone(),
            8 => self.some_entry(spec)["nodePort"] = Json::Null,
            9 => self.some_entry(spec)["targetPort"] = self.pick(json!([8080, "http", 0])),
            10 => {
                let is_v4 = self.0.random_ratio(3, 4);
                spec["clusterIP"] = self.ip(is_v4);
            }
            11 => spec["clusterIP"] = self.pick(json!([null, "None", "None"])),
            12 => {
                if spec["clusterIP"].is_null() {
                    spec["clusterIP"] = self.ip(true);
                }
                let (first, second) = (spec["clusterIP"].clone(), self.ip(false));
                spec["clusterIPs"] = self.pick(json!([null, [first], [first, second], [first, second]]));
                spec["ipFamilyPolicy"] = self.pick(json!([null, "PreferDualStack", "RequireDualStack"]));
            }
            13 | 14 => {
                spec["ipFamilyPolicy"] =
                    self.pick(json!([null, "SingleStack", "PreferDualStack", "RequireDualStack"]))
            }
            15 => {
                spec["ipFamilies"] =
                    self.pick(json!([null, ["IPv4"], ["IPv6"], ["IPv4", "IPv6"], ["IPv6", "IPv4"]]))
            }
            16 => spec["externalTrafficPolicy"] = self.pick(json!([null, "Cluster", "Local"])),
            17 => {
                spec["healthCheckNodePort"] =
                    if self.0.random_ratio(1, 3) { Json::Null } else { self.node_port() }
            }
            18 => spec["allocateLoadBalancerNodePorts"] = self.pick(json!([null, true, false, false])),
            19 => spec["selector"] = self.pick(json!([null, {"app": "web"}])),
            20 => spec["sessionAffinity"] = self.pick(json!(["None", "ClientIP"])),
            21 => spec["externalIPs"] = self.pick(json!([null, ["192.0.2.1"]])),
            _ => request["metadata"]["finalizers"] = self.pick(json!([null, ["example.com/a"]])),
        }
    }

    /// A change that is seldom valid.
    fn spoil(&mut self, request: &mut Json) {
        let spoiler = self.pick(json!([
            ["metadata", {"name": "9lives"}],
            ["metadata", {"labels": {"a/b/c": "x"}}],
            ["metadata", {"annotations": {"-": "x"}}],
            ["metadata", {"annotations": {"service.beta.kubernetes.io/load-balancer-source-ranges": "10.0.0.0/8, x"}}],
            ["metadata", {"finalizers": ["plain"]}],
            ["metadata", {"resourceVersion": "1"}],
            ["metadata", {"uid": "another"}],
            ["entry", {"name": null}],
            ["entry", {"name": "Web"}],
            ["entry", {"port": 0}],
            ["entry", {"protocol": "tcp"}],
            ["entry", {"targetPort": "80"}],
            ["entry", {"nodePort": 70000}],
            ["entry", {"appProtocol": "a b"}],
            ["spec", {"ports": null}],
            ["spec", {"type": "Headless"}],
            ["spec", {"clusterIP": "10.0.0"}],
            ["spec", {"clusterIP": "None", "clusterIPs": ["None", "fd00::99"]}],
            ["spec", {"clusterIP": "10.1.0.1", "clusterIPs": ["10.1.0.1", "10.1.0.2"]}],
            ["spec", {"ipFamilies": ["IPv4", "IPv4"]}],
            ["spec", {"ipFamilies": ["IPv5"]}],
            ["spec", {"ipFamilyPolicy": "Dual"}],
            ["spec", {"externalName": "-"}],
            ["spec", {"externalIPs": ["192.0.2.1", "169.254.0.1"]}],
            ["spec", {"externalTrafficPolicy": "Far"}],
            ["spec", {"internalTrafficPolicy": "Far"}],
            ["spec", {"trafficDistribution": "Far"}],
            ["spec", {"selector": {"app": "-"}}],
            ["spec", {"sessionAffinity": "Cookie"}],
            ["spec", {"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 0}}}],
            ["spec", {"loadBalancerClass": "example.com/class"}],
            ["spec", {"loadBalancerSourceRanges": [" 10.0.0.0/8", "10.0.0.0"]}],
        ]));
        let target = match spoiler[0].as_str().unwrap() {
            "entry" => self.some_entry(&mut request["spec"]),
            part => &mut request[part],
        };
        target.as_object_mut().unwrap().extend(spoiler[1].as_object().unwrap().clone());
    }
}

/// Leaves out the requests on which kube-apiserver goes wrong. docs/services.md lists them.
fn avoid_documented_bugs(request: &mut Service, old: Option<&Service>, held: &BTreeSet<Value>) {
    let own = old.map(values_in).unwrap_or_default();
    let is_in =
        |set: &BTreeSet<Value>, port: i32| u16::try_from(port).is_ok_and(|port| set.contains(&port.into()));
    let spec = request.spec.as_mut().unwrap();
    let is_alias = spec.type_.as_deref() == Some("ExternalName");
    let old_probe = old.and_then(|old| old.spec.as_ref()?.health_check_node_port);

    // It would store an IP that an update to ExternalName mentions, without allocating it.
    if is_alias
        && spec.cluster_ips.is_none()
        && let Some(old) = old.and_then(|old| old.spec.as_ref())
    {
        spec.cluster_ip.take_if(|ip| old.cluster_ip.as_ref().is_some_and(|old| old != ip));
    }

    // It would try to allocate a second IP for a Service that is turning headless.
    if spec.cluster_ip.as_deref() == Some("None") && own.iter().any(|value| value.ip().is_some()) && !is_alias
    {
        spec.ip_family_policy = Some("SingleStack".into());
    }

    let mut follows_a_pick = false;
    for port in spec.ports.iter_mut().flatten().map(|entry| &mut entry.node_port) {
        // It would treat a node port that an ExternalName mentions as that Service's own.
        port.take_if(|port| is_alias && (!is_in(&own, *port) || Some(*port) == old_probe));
        // Its pick for an earlier entry may land on a free port that a later one names.
        port.take_if(|port| follows_a_pick && !is_in(held, *port));
        follows_a_pick |= port.is_none();
    }
    spec.health_check_node_port.take_if(|port| follows_a_pick && !is_in(held, *port));
}
