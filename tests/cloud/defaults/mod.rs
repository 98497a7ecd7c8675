//! The promises, for a user who passes no flags.

mod interruption;

use std::net::IpAddr;

use lbaddr::ilb::{Applied, Error, Plan, ProvisionerBuilder, Spec};
use lbaddr_fakes::FakeCloud;

use crate::{support::*, wish::provisioner_with_defaults, wish_traffic::Flow};

const VMS: &str = "backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}";

/// The entry with these keys. Unless they say otherwise, it is `orders` and has two VMs.
fn entry(keys: &str) -> Spec {
    let name = if keys.starts_with("name:") { "" } else { "name: orders, " };
    let backends = if keys.contains("backends:") { "" } else { VMS };
    Spec::parse(format!("{{{name}{keys}, {backends}}}").as_bytes()).unwrap().remove(0)
}

/// Someone who runs the command line with an owner, and no other flag.
#[derive(Clone)]
struct User {
    cloud: FakeCloud,
    owner: &'static str,
}

impl User {
    fn new() -> Self {
        Self { cloud: FakeCloud::new(), owner: "payments" }
    }

    fn provisioner(&self) -> ProvisionerBuilder {
        provisioner_with_defaults(&self.cloud).owner(parse(self.owner)).replace(false)
    }

    async fn plan(&self, keys: &str) -> Plan {
        self.provisioner().build().plan(&entry(keys)).await.unwrap()
    }

    async fn try_apply(&self, keys: &str) -> Result<Applied, Error> {
        self.provisioner().build().ensure(&entry(keys)).await
    }

    /// Also asserts that nothing is left to do. Returns the first IP.
    async fn apply(&self, keys: &str) -> IpAddr {
        let ip = self.try_apply(keys).await.unwrap().ips[0];
        let next = self.plan(keys).await;
        assert!(next.is_empty(), "{next:#?}");
        ip
    }

    /// Asserts that the apply fails before any write.
    async fn refused(&self, keys: &str) -> Error {
        without_writes(&self.cloud, self.try_apply(keys)).await.unwrap_err()
    }

    /// `port` is written as in a file.
    fn answers(&self, ip: IpAddr, port: &str) -> bool {
        Flow::to(ip, port).trace(&self.cloud).is_served()
    }

    /// From now on, fails the test at any change after which the port does not answer.
    fn must_keep_answering(&self, ip: IpAddr, port: &'static str) {
        self.cloud.after_change(move |cloud, change| {
            assert!(Flow::to(ip, port).trace(cloud).is_served(), "{port} is down after {change:?}");
        });
    }
}
