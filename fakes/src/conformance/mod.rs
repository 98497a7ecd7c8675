//! Checks that an implementation of lbaddr's service traits behaves as Compute Engine does.
//!
//! The fake passes in process and over HTTP. Run the suites on your own implementation; for a real project there is
//! `lbaddr selftest`.
//!
//! ```
//! use lbaddr_fakes::{FakeCloud, conformance::Suite, sample};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let cloud = FakeCloud::new();
//! let suite = Suite::new(cloud.region(), sample::subnet_link("default"));
//! suite.check_addresses(&cloud).await;
//! suite.check_balancers(&cloud, &sample::link(lbaddr::compute::Kind::Instance, "vm-1")).await;
//! # }
//! ```

mod addresses;
mod balancers;
mod checks;
mod settings;

use std::{
    fmt::Debug,
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, PoisonError},
};

use futures::FutureExt;
use lbaddr::compute::{
    AddressService, ComputeService, ErrorKind, Kind, Link, Region, ResourceName, Result, Scope,
};
use uuid::Uuid;

use crate::sample;

/// Where the checks run.
///
/// Each run creates resources whose names start with `lbaddr-check-` and a random part. It deletes them, and
/// nothing else, when it ends, whether it passed or not.
#[derive(Clone, Debug)]
pub struct Suite {
    region: Region,
    subnet: Link,
}

impl Suite {
    /// Checks in `region`, with IPs from `subnet`, which needs ten free ones.
    pub fn new(region: Region, subnet: Link) -> Self {
        Self { region, subnet }
    }

    /// Checks internal and external addresses, and IPv6 if the subnet has it.
    ///
    /// # Panics
    /// At the first difference from Compute Engine, or if something could not be cleaned up.
    pub async fn check_addresses(&self, service: &(impl AddressService + ?Sized)) {
        let run = Run::new(self);
        run.then_clean_up(addresses::check(&run, service), async |link| service.delete_address(link).await)
            .await;
    }

    /// Checks the parts of a load balancer. `vm` is a VM in the subnet, which is put behind it for a while.
    ///
    /// # Panics
    /// As [`Self::check_addresses`].
    pub async fn check_balancers(&self, service: &(impl ComputeService + ?Sized), vm: &Link) {
        let run = Run::new(self);
        run.then_clean_up(balancers::check(&run, service, vm), async |link| service.delete(link).await).await;
    }

    /// Checks settings and their replacement, instance groups, and reads that span a project.
    ///
    /// # Panics
    /// As [`Self::check_addresses`].
    pub async fn check_settings(&self, service: &(impl ComputeService + ?Sized), vm: &Link) {
        let run = Run::new(self);
        run.then_clean_up(settings::check(&run, service, vm), async |link| service.delete(link).await).await;
    }
}

struct Run {
    region: Region,
    subnet: Link,
    prefix: ResourceName,
    /// Every name that was handed out, in that order, whether or not it came to be used.
    named: Mutex<Vec<Link>>,
}

impl Run {
    fn new(suite: &Suite) -> Self {
        let prefix = sample::parsed(&format!("lbaddr-check-{:08x}", Uuid::new_v4().as_fields().0));
        Self { region: suite.region.clone(), subnet: suite.subnet.clone(), prefix, named: Mutex::default() }
    }

    fn link(&self, kind: Kind, role: &str) -> Link {
        self.link_beside(&self.region.link(kind.clone(), &self.prefix), kind, role)
    }

    /// A link in the project and scope of `neighbour`.
    fn link_beside(&self, neighbour: &Link, kind: Kind, role: &str) -> Link {
        let scope: Scope = neighbour.scope().clone();
        let link = Link::new(
            neighbour.project().clone(),
            scope,
            kind,
            sample::parsed(&format!("{}-{role}", self.prefix)),
        );
        self.named.lock().unwrap_or_else(PoisonError::into_inner).push(link.clone());
        link
    }

    async fn then_clean_up(
        &self,
        checks: impl Future<Output = ()>,
        delete: impl AsyncFn(&Link) -> Result<()>,
    ) {
        let outcome = AssertUnwindSafe(checks).catch_unwind().await;
        let named = std::mem::take(&mut *self.named.lock().unwrap_or_else(PoisonError::into_inner));
        let mut left = Vec::new();
        // Last first, since a resource refers only to those that were named before it.
        for link in named.iter().rev() {
            let failure = delete(link).await.err().filter(|error| !error.is_not_found());
            left.extend(failure.map(|error| format!("{link}: {error}")));
        }
        assert!(left.is_empty(), "delete these by hand: {left:#?}");
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, what: &str) {
    match result {
        Err(error) if error.kind() == kind && !error.is_outcome_unknown() => {}
        other => panic!("{what} must fail with {kind:?}, but gave {other:?}"),
    }
}
