//! Stands in for Google's controllers, with the writes that they were seen to make for the Service `default/web`.

use std::{future::pending, net::IpAddr, time::Duration};

use lbaddr::{
    compute::{BackendService, ErrorKind},
    internal::{Migration, MigrationError, MigrationPlan},
};
use serde_json::{Value, json};

use super::cluster::{Cluster, Replica, pass, service_path};
use crate::gke::Capture;

pub(crate) const WEB: &str = "default/web";
pub(crate) const INTERNAL: &str = "networking.gke.io/load-balancer-type";
pub(crate) const INGRESS_GCE: &str = "ingress-cluster";
pub(crate) const CLOUD_PROVIDER: &str = "ccm-cluster";

pub(crate) struct Google {
    cluster: Cluster,
    capture: Capture,
}

impl Google {
    pub(crate) fn new(cluster: &Cluster, capture: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            capture: Capture::all().find(|found| found.name == capture).unwrap(),
        }
    }

    /// Builds the load balancer, with each body as `edit` leaves it, and creates its Service.
    pub(crate) fn serve_with(&self, edit: impl Fn(&str, &mut Value)) -> IpAddr {
        let cloud = &self.cluster.cloud;
        for (method, path, mut body) in self.capture.requests(cloud) {
            edit(path, &mut body);
            cloud.write_json(method, path, &body).unwrap();
        }
        self.cluster.api.lock().create(service_path(WEB), self.capture.services[0].clone());
        self.cluster.get(WEB).unwrap().ips[0]
    }

    pub(crate) fn serve(&self) -> IpAddr {
        self.serve_with(|_, _| {})
    }

    /// A sync that began before the handover, and makes the firewall rules that it misses.
    pub(crate) fn put_firewalls_back(&self) {
        let cloud = &self.cluster.cloud;
        let firewalls = self.capture.requests(cloud).filter(|(_, path, _)| path.ends_with("/firewalls"));
        assert!(
            firewalls.filter(|(method, path, body)| cloud.write_json(method, path, body).is_ok()).count() > 0
        );
    }

    /// Serves the Service once it is Google's, and then waits for ever.
    pub(crate) async fn run(&self) {
        loop {
            pass(3).await;
            let service = self.cluster.object(WEB);
            if service["spec"]["type"] == "LoadBalancer" && service["spec"]["loadBalancerClass"].is_null() {
                assert_eq!(service["metadata"]["annotations"][INTERNAL], "Internal", "it would be public");
                self.sync(&service["spec"]);
                return pending().await;
            }
        }
    }

    fn sync(&self, spec: &Value) {
        let (cloud, ip) = (&self.cluster.cloud, &spec["loadBalancerIP"]);
        for (mut method, path, mut body) in
            self.capture.requests(cloud).filter(|(_, path, _)| !path.contains("/addresses"))
        {
            let mut path = path.to_owned();
            if path.ends_with("/forwardingRules") {
                body["IPAddress"] = ip.clone();
            } else if body.get("destinationRanges").is_some() {
                body["destinationRanges"] = json!([ip]);
                body["sourceRanges"] =
                    spec.get("loadBalancerSourceRanges").cloned().unwrap_or(json!(["0.0.0.0/0"]));
            } else if path.contains("/backendServices") {
                let own = if method == "POST" {
                    format!("{path}/{}", body["name"].as_str().unwrap())
                } else {
                    path.clone()
                };
                if let Some(found) = cloud.find::<BackendService>(&own.parse().unwrap()) {
                    (method, path, body["fingerprint"]) = ("PUT", own, found.fingerprint.clone().into());
                    // ingress-gce keeps the groups that it finds.
                    if self.capture.name == INGRESS_GCE {
                        let mut backends = body["backends"].as_array().cloned().unwrap_or_default();
                        backends.extend(found.backends.iter().map(|backend| json!({"group": backend.group})));
                        body["backends"] = backends.into();
                    }
                }
            }
            match cloud.write_json(method, &path, &body) {
                Err(error)
                    if error.kind() != ErrorKind::AlreadyExists && !path.ends_with("/addInstances") =>
                {
                    panic!("{method} {path}: {error}")
                }
                _ => {}
            }
        }
        let finalizers = &self.capture.services[0]["metadata"]["finalizers"];
        let status = json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
        self.cluster.patch(WEB, json!({"metadata": {"finalizers": finalizers}, "status": status}));
    }
}

impl Cluster {
    pub(crate) async fn start_leading(&self) -> Replica {
        let replica = self.start();
        pass(5).await;
        replica
    }

    pub(crate) async fn migrate(&self, service: &str) -> Result<MigrationPlan, MigrationError> {
        self.migrate_and_watch(service, Duration::ZERO).await
    }

    pub(crate) async fn migrate_and_watch(
        &self,
        service: &str,
        watch: Duration,
    ) -> Result<MigrationPlan, MigrationError> {
        let migration = Migration::check(&self.installation().await, service).await?;
        migration.run(watch, pass(600)).await?;
        migration.finish().await.map(|()| migration.plan().clone())
    }
}
