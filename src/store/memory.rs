//! The store that lives and dies with its process.

use std::{collections::BTreeMap, ops::Bound, sync::Mutex, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Entry, Error, Result, Store, Version, check_key, check_put, lock};

/// A [`Store`] in memory. TTLs follow tokio's clock, so a test can pause and advance them.
#[derive(Debug, Default)]
pub struct MemoryStore {
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    revision: u64,
    slots: BTreeMap<String, Slot>,
    /// The number of slots at which expired ones are next thrown away.
    sweep_at: usize,
}

#[derive(Debug)]
struct Slot {
    value: Vec<u8>,
    version: Version,
    expiry: Option<Instant>,
}

impl Slot {
    fn is_live(&self, now: Instant) -> bool {
        self.expiry.is_none_or(|expiry| expiry > now)
    }

    fn entry(&self, key: &str, now: Instant) -> Option<Entry> {
        let ttl = self.expiry.map(|expiry| expiry - now);
        self.is_live(now).then(|| Entry::new(key, self.value.clone(), self.version, ttl))
    }
}

impl State {
    fn compare(&self, key: &str, expected: Option<Version>) -> Result<()> {
        let current = self.slots.get(key).filter(|slot| slot.is_live(Instant::now()));
        if current.map(|slot| slot.version) == expected { Ok(()) } else { Err(Error::conflict(key)) }
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        check_key(key)?;
        Ok(lock(&self.state).slots.get(key).and_then(|slot| slot.entry(key, Instant::now())))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let (state, now) = (lock(&self.state), Instant::now());
        let from_prefix = state.slots.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let matching = from_prefix.take_while(|(key, _)| key.starts_with(prefix));
        Ok(matching.filter_map(|(key, slot)| slot.entry(key, now)).collect())
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version> {
        let ttl = check_put(key, value, ttl)?;
        let (mut state, now) = (lock(&self.state), Instant::now());
        state.compare(key, expected)?;
        if state.slots.len() >= state.sweep_at {
            state.slots.retain(|_, slot| slot.is_live(now));
            state.sweep_at = 2 * state.slots.len();
        }
        state.revision += 1;
        let version = Version(state.revision);
        state
            .slots
            .insert(key.into(), Slot { value: value.into(), version, expiry: ttl.map(|ttl| now + ttl) });
        Ok(version)
    }

    async fn delete(&self, key: &str, expected: Version) -> Result<()> {
        check_key(key)?;
        let mut state = lock(&self.state);
        state.compare(key, Some(expected))?;
        state.slots.remove(key);
        Ok(())
    }
}
