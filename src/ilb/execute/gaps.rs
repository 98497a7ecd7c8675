//! A gap is the time from deleting a forwarding rule to having its successor. Few are open at once, their requests go
//! first, a stop waits for them, and one that cannot be closed gets the old rule back.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::send::set_labels;
use crate::{
    address::Identity,
    compute::{ComputeService, ForwardingRule, Region, Resource, ResourceName, if_found},
    ilb::model::LabelEdit,
};

/// A gap takes four requests, so this many fit in the default rate limit's burst.
const MAX_OPEN_GAPS: usize = 8;

pub(super) struct Gaps {
    room: Semaphore,
    /// The balancers that earlier runs have left down. They use up the room until they are mended.
    down: Mutex<BTreeSet<(Region, ResourceName)>>,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { room: Semaphore::new(MAX_OPEN_GAPS), down: Mutex::default() }
    }
}

impl Gaps {
    /// Waits until `count` more gaps may be open. `None` if too many balancers are down.
    pub(super) async fn room_for(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let permit = self.room.acquire_many(count.min(MAX_OPEN_GAPS) as u32).await.ok()?;
        let (down, open) = (self.down().len(), MAX_OPEN_GAPS - self.room.available_permits());
        (down == 0 || down + open <= MAX_OPEN_GAPS).then_some(permit)
    }

    pub(super) fn set_down(&self, balancer: &Identity, is_down: bool) {
        let key = (balancer.region.clone(), balancer.name.clone());
        if is_down {
            self.down().insert(key);
        } else {
            self.down().remove(&key);
        }
    }

    fn down(&self) -> MutexGuard<'_, BTreeSet<(Region, ResourceName)>> {
        self.down.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a deleted rule again as it was. Returns whether a rule of its name is there afterwards.
pub(super) async fn put_back(cloud: &dyn ComputeService, rule: &ForwardingRule) -> bool {
    if cloud.insert(&Resource::from(rule.clone())).await.is_err() {
        // Its delete may not have landed after all, or its successor's insert may have.
        return matches!(if_found(cloud.get(&rule.link).await), Ok(Some(_)));
    }
    if !rule.labels.is_empty() {
        // It serves without them, and the next apply sets them.
        set_labels(cloud, &rule.link, None, &LabelEdit::setting(rule.labels.clone())).await.ok();
    }
    true
}
