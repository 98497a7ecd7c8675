//! Holds many addresses at once.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{AddressManager, Error, Held, reader::Listing};
use crate::compute::{Kind, Region};

/// Holds every manager's address, at most `concurrency` at a time, and returns a result for each, in order.
///
/// Managers that were given clones of one `Arc` share one listing of each region, so addresses that are
/// already held cost no further request. Given IPs are reserved before the cloud is asked to pick any.
/// A name that comes twice is refused the second time.
pub async fn hold_all(managers: &[AddressManager], concurrency: usize) -> Vec<Result<Held, Error>> {
    let mut listings = HashMap::new();
    for manager in managers {
        if let Entry::Vacant(entry) = listings.entry(place(manager)) {
            entry.insert(Listing::read(&*manager.cloud, &manager.identity.region).await);
        }
    }

    let mut results = Vec::with_capacity(managers.len());
    let mut names = HashSet::new();
    let (mut given, mut picked) = (Vec::new(), Vec::new());
    for (index, manager) in managers.iter().enumerate() {
        let link = manager.identity.link(Kind::Address);
        if !names.insert(link.clone()) {
            results.push((index, Err(Error::invalid(format!("{} is in the batch twice", link.describe())))));
        } else if manager.wanted.ip.is_some() {
            given.push(index);
        } else {
            picked.push(index);
        }
    }

    let listings = &listings;
    for phase in [given, picked] {
        let holds = stream::iter(phase).map(|index: usize| async move {
            let manager = &managers[index];
            match &listings[&place(manager)] {
                Ok(listing) => (index, manager.hold_with(Some(listing)).await),
                Err(error) => (index, Err(error.clone())),
            }
        });
        results.extend(holds.buffer_unordered(concurrency.max(1)).collect::<Vec<_>>().await);
    }
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Two services may have different credentials, so they never answer for each other.
fn place(manager: &AddressManager) -> (usize, &Region) {
    (Arc::as_ptr(&manager.cloud).addr(), &manager.identity.region)
}
