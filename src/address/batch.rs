//! Holds many addresses at once.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{AddressManager, Error, Held, Picker, reader::Listing};
use crate::{
    compute::{Kind, Region},
    converge::MAX_SMALL_BATCH,
};

/// Holds every manager's address, at most `concurrency` at a time, and returns a result for each, in order.
///
/// More than 16 managers that have one region and clones of one `Arc` share one listing, so addresses that it shows
/// as held cost no further request. Given IPs are reserved first, then those of pools, and only then does the cloud
/// pick any. A name that comes twice is refused the second time.
pub async fn hold_all(managers: &[AddressManager], concurrency: usize) -> Vec<Result<Held, Error>> {
    let mut groups: HashMap<_, Vec<&AddressManager>> = HashMap::new();
    for manager in managers {
        groups.entry(place(manager)).or_default().push(manager);
    }
    let mut listings = HashMap::new();
    for (place, group) in groups {
        let listing = match group.len() > MAX_SMALL_BATCH {
            true => Listing::read(&*group[0].cloud, place.1).await,
            false => Ok(Listing::default()),
        };
        listings.insert(place, (listing, Picker::default()));
    }

    let mut results = Vec::with_capacity(managers.len());
    let mut names = HashSet::new();
    let (mut given, mut pooled, mut picked) = (Vec::new(), Vec::new(), Vec::new());
    for (index, manager) in managers.iter().enumerate() {
        let link = manager.identity.link(Kind::Address);
        if !names.insert(link.clone()) {
            results.push((index, Err(Error::invalid(format!("{} is in the batch twice", link.describe())))));
        } else if manager.wanted.ip.is_some() {
            given.push(index);
        } else if manager.wanted.pool.is_some() {
            pooled.push(index);
        } else {
            picked.push(index);
        }
    }

    let listings = &listings;
    for phase in [given, pooled, picked] {
        let holds = stream::iter(phase).map(|index: usize| async move {
            let manager = &managers[index];
            match &listings[&place(manager)] {
                (Ok(listing), picker) => (index, manager.hold_with(Some(listing), picker).await),
                (Err(error), _) => (index, Err(error.clone())),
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
