//! The registry of Services, which gives each its cluster IPs and node ports.

mod allocators;
mod apply;
mod claims;
mod families;
mod prepare;
mod ranges;
mod resize;
mod spec;
mod status;
mod validation;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;

pub use self::ranges::ServiceRanges;
use self::{
    allocators::Allocators,
    prepare::ServiceStrategy,
    ranges::{if_initialized, mismatch},
    status::StatusStrategy,
};
use super::{
    Effect, Error, ErrorKind, ObjectName, Registry, Result, Written, error::if_found, registry::conflict,
};
use crate::{
    range::{self, RangeName, RepairReport},
    store::{Contention, Store},
};

/// A named value may be taken by another apply of the same manifest, which is about to store it or give it back.
const TAKEN_VALUE_RETRY_MS: [u64; 5] = [20, 50, 100, 300, 600];

/// Stores Services and allocates their values, answering as kube-apiserver does.
///
/// Any number of processes may share a store. Values are taken before a Service is written and freed only after,
/// so a crash, a dropped call or a write with an unknown outcome can leak one but never give it out twice. Run
/// [`repair`](Self::repair) every few minutes to take leaks back. See the [module](super) for an example.
#[derive(Clone, Debug)]
pub struct Services {
    store: Arc<dyn Store>,
    objects: Registry<Service>,
    statuses: Registry<Service>,
    allocators: Arc<Allocators>,
}

impl Services {
    /// A grace period for [`repair`](Self::repair) that is far longer than any write takes.
    pub const DEFAULT_GRACE: Duration = Duration::from_mins(10);

    /// A registry on these ranges. This does not call the store; see [`initialize`](Self::initialize).
    pub fn new(store: Arc<dyn Store>, ranges: ServiceRanges) -> Self {
        let allocators = Arc::new(Allocators::new(&store, ranges));
        let objects = Registry::new(store.clone(), ServiceStrategy).with_allocator(allocators.clone());
        Self { statuses: Registry::new(store.clone(), StatusStrategy), store, objects, allocators }
    }

    /// A registry on the ranges that the store was initialized with.
    pub async fn open(store: Arc<dyn Store>) -> Result<Self> {
        let ranges = ServiceRanges::load(&store).await?;
        Ok(Self::new(store, ranges))
    }

    /// The ranges that it was made or opened with. See also [`stored_ranges`](Self::stored_ranges).
    pub fn ranges(&self) -> &ServiceRanges {
        &self.allocators.ranges
    }

    /// The same registry, except that writes are only checked and answered. It cannot change the ranges.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { objects: self.objects.dry_run(), statuses: self.statuses.dry_run(), ..self.clone() }
    }

    /// Creates whichever ranges are missing, with the values that stored Services hold, and returns whether any was.
    ///
    /// A second CIDR can be added this way. Any other difference from the stored ranges is refused, unless they
    /// were [resized](Self::resize) from these.
    pub async fn initialize(&self) -> Result<bool> {
        self.check_ranges_may_be_written().await?;
        let mut created_any = false;
        // The primary range goes last, so that nobody opens a dual-stack store while it has only one family.
        for (kind, _, allocator) in self.allocators.all.iter().rev() {
            if if_initialized(allocator.refresh().await)?.is_none() {
                allocator.repair(Duration::MAX, || self.allocators.holdings(*kind)).await?;
                created_any = true;
            }
        }
        Ok(created_any)
    }

    /// Stores a new Service with all the values that it needs, or else takes none.
    pub async fn create(&self, service: Service) -> Result<Written<Service>> {
        self.objects.create(service).await
    }

    /// Reads one Service.
    pub async fn get(&self, name: &ObjectName) -> Result<Service> {
        self.objects.get(name).await
    }

    /// Reads the Services of one namespace, or of all.
    pub async fn list(&self, namespace: Option<&str>) -> Result<Vec<Service>> {
        self.objects.list(namespace).await
    }

    /// Replaces a Service, or creates it. Values that are left blank are kept, and so is the status.
    ///
    /// With a resource version, it is a conflict if the Service has changed since.
    pub async fn update(&self, service: Service) -> Result<Written<Service>> {
        self.objects.update(service).await
    }

    /// Replaces a Service's status, and nothing else.
    pub async fn update_status(&self, service: Service) -> Result<Written<Service>> {
        self.statuses.update(service).await
    }

    /// Creates or updates a Service from a manifest, which may be another cluster's export.
    ///
    /// Unlike [`update`](Self::update), it keeps other writers' finalizers and the node port of a renamed entry,
    /// and applying the same manifest again never writes.
    pub async fn apply(&self, manifest: Service) -> Result<Written<Service>> {
        let (name, mut contention) = (ObjectName::of(&manifest.metadata), Contention::default());
        let mut retry_pauses = TAKEN_VALUE_RETRY_MS.iter().filter(|_| !self.objects.is_dry_run);
        loop {
            let stored = if_found(self.get(&name).await)?;
            let request = apply::request(&manifest, stored.as_ref());
            let written = match stored {
                None => self.create(request).await,
                Some(stored) if apply::is_outdated(&manifest.metadata, &stored.metadata) => {
                    let dry_run = self.dry_run().update(request).await?;
                    let changes_nothing = dry_run.effect == Effect::Unchanged;
                    return changes_nothing
                        .then_some(dry_run)
                        .ok_or_else(|| conflict().about(format!("Service {name}")));
                }
                Some(_) => self.update(request).await,
            };
            if written.as_ref().is_err_and(|error| error.names_taken_value)
                && let Some(longest) = retry_pauses.next()
            {
                tokio::time::sleep(Duration::from_millis(rand::random_range(longest / 2..=*longest))).await;
            } else if !(written.as_ref().is_err_and(Error::is_lost_race) && contention.try_again().await) {
                return written;
            }
        }
    }

    /// Deletes a Service and frees its values. One with finalizers keeps them until an update removes the last.
    pub async fn delete(&self, name: &ObjectName) -> Result<Written<Service>> {
        self.objects.delete(name).await
    }

    /// Brings each range into line with the stored Services. It is safe beside other calls, from any process.
    ///
    /// See [`StoredAllocator::repair`](crate::range::StoredAllocator::repair) for how `grace` is counted.
    pub async fn repair(&self, grace: Duration) -> Result<Vec<(RangeName, RepairReport)>> {
        self.check_ranges_may_be_written().await?;
        let mut reports = Vec::new();
        for (kind, name, allocator) in self.allocators.all.iter().rev() {
            reports.insert(
                0,
                (name.clone(), allocator.repair(grace, || self.allocators.holdings(*kind)).await?),
            );
        }
        Ok(reports)
    }

    async fn check_ranges_may_be_written(&self) -> Result<()> {
        if self.objects.is_dry_run {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a dry run cannot initialize, repair or resize ranges",
            ));
        }
        for (_, name, allocator) in &self.allocators.all {
            if_initialized(allocator.refresh().await).map_err(|error| match error {
                range::Error::MismatchedRange { expected, found } => mismatch(name, found, expected),
                error => error.into(),
            })?;
        }
        self.ranges().check_no_other_family(&self.store).await
    }
}
