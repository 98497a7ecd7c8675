//! Keeps apart the syncs that meet on a load balancer or an IP.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::OwnedMutexGuard;

use crate::controller::service::Key;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Locked {
    Balancer(Key),
    Ip(IpAddr),
}

#[derive(Default)]
pub(crate) struct Locks(Mutex<HashMap<Locked, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    /// Takes them in one order. The caller must hold none, so no two syncs wait for each other.
    pub(super) async fn acquire(&self, services: Vec<Key>, ips: &[IpAddr]) -> Vec<OwnedMutexGuard<()>> {
        let mut wanted = BTreeSet::from_iter(services.into_iter().map(Locked::Balancer));
        wanted.extend(ips.iter().copied().map(Locked::Ip));
        let mut guards = Vec::new();
        for locked in wanted {
            guards.push(self.lock_of(locked).lock_owned().await);
        }
        guards
    }

    fn lock_of(&self, locked: Locked) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&locked).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(locked, Arc::downgrade(&lock));
        lock
    }
}
