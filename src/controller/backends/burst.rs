//! The reads that a burst of new Services shares.
//!
//! A new Service's sync mostly learns that nothing has its names, which one listing of each kind can tell them all.
//! What a listing shows is still read by GET. If it lags and hides a part, the insert is refused, and the sync plans
//! again from reads of its own.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::time::Instant;

use crate::{
    compute::{self, Filter, Kind, Link, Listing, Priority, Region, Resource},
    controller::latest::{Latest, recently},
    ilb::model::KINDS,
};

tokio::task_local! {
    /// How new a shared read must be. `None` once the sync has written.
    static SINCE: Cell<Option<Instant>>;
}

/// Lets `sync` use shared reads that began after `since`, until its first write.
pub(crate) async fn sharing_reads<F: Future>(since: Option<Instant>, sync: F) -> F::Output {
    SINCE.scope(Cell::new(since), sync).await
}

pub(super) fn stop_sharing() {
    _ = SINCE.try_with(Cell::take);
}

fn since() -> Option<Instant> {
    SINCE.try_with(Cell::get).ok().flatten().map(recently)
}

type Reads<K, T> = Mutex<HashMap<K, Arc<Latest<T>>>>;

#[derive(Default)]
pub(crate) struct SharedReads {
    listings: Reads<(Kind, Region), SharedListing>,
    subnets: Reads<Link, Resource>,
}

pub(super) struct SharedListing {
    listing: Listing,
    links: HashSet<Link>,
}

impl SharedListing {
    pub(super) fn lacks(&self, link: &Link) -> bool {
        !self.links.contains(link)
    }

    pub(super) fn narrowed(&self, filter: &Filter) -> Vec<Resource> {
        self.listing.resources.iter().filter(|resource| filter.accepts(resource)).cloned().collect()
    }
}

impl SharedReads {
    /// `None` if the sync must read for itself, as it does if `list` fails or is not whole.
    pub(super) async fn listing(
        &self,
        kind: &Kind,
        region: &Region,
        list: impl Future<Output = compute::Result<Listing>>,
    ) -> Option<Arc<SharedListing>> {
        if !KINDS.contains(kind) && *kind != Kind::Instance {
            return None;
        }
        let since = since()?;
        let list = async {
            let listing = Priority::Urgent.scope(list).await?;
            let links = listing.resources.iter().map(|resource| resource.link().clone()).collect();
            Ok::<_, compute::Error>(SharedListing { listing, links })
        };
        let shared = read_of(&self.listings, (kind.clone(), region.clone())).get(since, list).await.ok()?;
        (shared.listing.unreachable.is_empty() && shared.listing.unreadable.is_empty()).then_some(shared)
    }

    pub(super) async fn subnet(
        &self,
        link: &Link,
        get: impl Future<Output = compute::Result<Resource>>,
    ) -> Option<Resource> {
        let since = since()?;
        let shared = read_of(&self.subnets, link.clone()).get(since, Priority::Urgent.scope(get)).await;
        shared.ok().as_deref().cloned()
    }

    /// Frees their memory, once the burst is over.
    pub(crate) fn clear(&self) {
        locked(&self.listings).clear();
        locked(&self.subnets).clear();
    }
}

fn read_of<K: Eq + Hash, T>(reads: &Reads<K, T>, key: K) -> Arc<Latest<T>> {
    locked(reads).entry(key).or_default().clone()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
