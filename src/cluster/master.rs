//! The Service through which a cluster's clients reach its control plane.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::time::{Instant, sleep};

use super::{Effect, ObjectName, Result, Services, error::if_found, name::DEFAULT_NAMESPACE};

/// How long another replica gets between taking the IP and storing the Service.
const TAKEN_VALUE_DEADLINE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(100);

/// The master Service: in `default`, on a given IP, with one TCP port and no selector.
///
/// ```
/// # use std::sync::Arc;
/// # use lbaddr::{cluster::{Effect, MasterService, ServiceRanges, Services}, store::MemoryStore};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let ranges = ServiceRanges::new(&["10.96.0.0/16".parse()?], "30000-32767".parse()?)?;
/// # let services = Services::new(Arc::new(MemoryStore::new()), ranges);
/// # services.initialize().await?;
/// let master = MasterService::new("10.96.0.1".parse()?).target_port(8443);
/// assert_eq!(master.ensure(&services).await?, Effect::Created);
/// assert_eq!(master.ensure(&services).await?, Effect::Unchanged);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MasterService {
    name: ObjectName,
    ip: IpAddr,
    provider: String,
    entry: ServicePort,
}

impl MasterService {
    /// `default/kubernetes` on `ip`, with a port named `https` from 443 to 6443.
    pub fn new(ip: IpAddr) -> Self {
        let entry = ServicePort {
            name: Some("https".into()),
            protocol: Some("TCP".into()),
            ..ServicePort::default()
        };
        let name = ObjectName::new(DEFAULT_NAMESPACE, "kubernetes");
        Self { name, ip, provider: "kubernetes".into(), entry }.port(443).target_port(6443)
    }

    /// Another name than `kubernetes`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: ObjectName::new(DEFAULT_NAMESPACE, name), ..self }
    }

    /// Another `provider` label than `kubernetes`.
    pub fn provider(self, provider: impl Into<String>) -> Self {
        Self { provider: provider.into(), ..self }
    }

    /// The port on the cluster IP.
    pub fn port(mut self, port: u16) -> Self {
        self.entry.port = port.into();
        self
    }

    /// The port on which the replicas listen. Zero means the same as on the cluster IP.
    pub fn target_port(mut self, port: u16) -> Self {
        self.entry.target_port = (port != 0).then(|| IntOrString::Int(port.into()));
        self
    }

    /// Makes the type NodePort, on this port. Zero means none.
    pub fn node_port(mut self, port: u16) -> Self {
        self.entry.node_port = (port != 0).then(|| port.into());
        self
    }

    /// Creates the Service if it is missing, or corrects its ports and type, and says which it did.
    ///
    /// Every replica may call it at once; one that loses the race finds the Service [unchanged](Effect::Unchanged).
    /// If the IP or node port is taken and no such Service appears within 15 seconds, that is the error.
    pub async fn ensure(&self, services: &Services) -> Result<Effect> {
        let started = Instant::now();
        loop {
            let written = match if_found(services.get(&self.name).await)? {
                None => services.create(self.fresh()).await,
                Some(service) => services.update(self.corrected(service)).await,
            };
            match written {
                Err(error)
                    if (error.is_lost_race() || error.names_taken_value)
                        && started.elapsed() < TAKEN_VALUE_DEADLINE =>
                {
                    sleep(PAUSE).await;
                }
                written => return written.map(|written| written.effect),
            }
        }
    }

    fn fresh(&self) -> Service {
        let mut metadata = self.name.to_metadata();
        metadata.labels = Some(
            [("component".into(), "apiserver".into()), ("provider".into(), self.provider.clone())].into(),
        );
        self.corrected(Service { metadata, ..Service::default() })
    }

    fn corrected(&self, mut service: Service) -> Service {
        let spec = service.spec.take().unwrap_or_default();
        service.spec = Some(ServiceSpec {
            type_: Some(if self.entry.node_port.is_some() { "NodePort" } else { "ClusterIP" }.into()),
            ports: Some(vec![self.entry.clone()]),
            cluster_ip: spec.cluster_ip.clone().or_else(|| Some(self.ip.to_string())),
            // These belong to other types, and an update does not drop them by itself.
            external_name: None,
            load_balancer_source_ranges: None,
            ..spec
        });
        service
    }
}
