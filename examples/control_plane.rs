//! Three replicas of a small control plane share one store. They announce themselves, one creates a LoadBalancer
//! Service, and another gives it an address on the fake cloud.
//!
//!     cargo run --example control_plane --features cluster

use std::{error::Error, net::IpAddr, sync::Arc};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, LoadBalancerStatus};
use lbaddr::{
    AddressManager,
    cluster::{
        Manifests, MasterCountReconciler, MasterService, ObjectName, Registry, ServiceRanges, Services,
    },
    store::{MemoryStore, Store},
};
use lbaddr_fakes::FakeCloud;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const REPLICA_IPS: [[u8; 4]; 3] = [[10, 128, 0, 2], [10, 128, 0, 3], [10, 128, 0, 4]];
const MANIFEST: &str = "
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: cart}
spec:
  type: LoadBalancer
  selector: {app: cart}
  ports: [{port: 80}]
";

/// Replicas share nothing but the store, so with an `EtcdStore` each could run on a machine of its own.
struct Replica {
    services: Services,
    announcer: MasterCountReconciler,
}

impl Replica {
    async fn start(store: Arc<dyn Store>, ip: IpAddr) -> Result<Self> {
        let ranges = ServiceRanges::new(&["10.96.0.0/16".parse()?], "30000-32767".parse()?)?;
        let services = Services::new(store.clone(), ranges);
        services.initialize().await?;
        let master = MasterService::new("10.96.0.1".parse()?).ensure(&services).await?;

        // A real replica goes on to reconcile every few seconds, and to repair every few minutes.
        let announcer =
            MasterCountReconciler::new(Registry::endpoints(store), ip, REPLICA_IPS.len().try_into()?);
        let endpoints = announcer.reconcile().await?;
        services.repair(Services::DEFAULT_GRACE).await?;
        println!("replica {ip}: master Service {master:?}, endpoints {endpoints:?}");
        Ok(Self { services, announcer })
    }

    /// Holds an address for the Service, and reports it in the status.
    async fn serve(&self, cloud: Arc<FakeCloud>, name: &ObjectName) -> Result<IpAddr> {
        let mut service = self.services.get(name).await?;
        let (region, address) = (cloud.region(), format!("{}-{}", name.namespace(), name.name()).parse()?);
        let manager =
            AddressManager::builder(cloud, region, address).service(name.to_string().parse()?).build()?;
        let ip = manager.hold().await?.ip;

        let ingress = vec![LoadBalancerIngress { ip: Some(ip.to_string()), ..Default::default() }];
        service.status.get_or_insert_default().load_balancer =
            Some(LoadBalancerStatus { ingress: Some(ingress) });
        self.services.update_status(service).await?;
        Ok(ip)
    }
}

async fn announced(store: Arc<dyn Store>) -> Result<Vec<String>> {
    let endpoints = Registry::endpoints(store).get(&"default/kubernetes".parse()?).await?;
    let addresses = endpoints.subsets.into_iter().flatten().flat_map(|subset| subset.addresses).flatten();
    Ok(addresses.map(|address| address.ip).collect())
}

#[tokio::main]
async fn main() -> Result<()> {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let replicas = try_join_all(REPLICA_IPS.map(|ip| Replica::start(store.clone(), ip.into()))).await?;
    let masters = announced(store.clone()).await?;
    println!("announced: {}", masters.join(", "));
    assert_eq!(masters.len(), 3);

    let manifest = Manifests::parse(MANIFEST.as_bytes())?.services.remove(0);
    let name = ObjectName::of(&replicas[0].services.create(manifest).await?.object.metadata);
    let held = replicas[1].serve(Arc::new(FakeCloud::new()), &name).await?;

    let seen = serde_json::json!(replicas[2].services.get(&name).await?);
    let (spec, address) = (&seen["spec"], &seen["status"]["loadBalancer"]["ingress"][0]["ip"]);
    println!(
        "{name}: cluster IP {}, node port {}, address {address}",
        spec["clusterIP"], spec["ports"][0]["nodePort"]
    );
    assert_eq!(*address, held.to_string());

    replicas[0].announcer.stop().await;
    replicas[0].announcer.remove_own_address().await?;
    println!("announced after one has left: {}", announced(store).await?.join(", "));
    Ok(())
}

#[test]
fn runs_to_its_end() -> Result<()> {
    main()
}
