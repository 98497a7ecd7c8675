//! A store that counts its calls and fails on demand.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use lbaddr::{
    range::{Range, StoredAllocator, Value},
    store::{Entry, Error, ErrorKind, MemoryStore, Result, Store, Version},
};

pub(crate) const KEY: &str = "/lbaddr/ranges/test";
/// What each call takes on tokio's clock, so that concurrent callers really interleave.
pub(crate) const LATENCY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Nothing happens, and the caller is told so.
    Refused,
    /// Nothing happens, but the caller cannot know.
    Lost,
    /// The write lands, but the caller cannot know.
    Unacknowledged,
    /// The write lands, and the caller is told that it did not. No real store may do this.
    Denied,
    /// The write lands, and that call and all later ones never return.
    Crash,
}

/// One process's connection to a shared store.
#[derive(Debug)]
pub(crate) struct Link {
    pub shared: Arc<MemoryStore>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    calls: Vec<&'static str>,
    /// The fault, and how many calls pass before it.
    planned: Option<(usize, Fault)>,
    has_crashed: bool,
}

impl Link {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { shared: Arc::default(), state: Mutex::default() })
    }

    /// Another process's connection to the same store.
    pub(crate) fn peer(&self) -> Arc<Self> {
        Arc::new(Self { shared: self.shared.clone(), state: Mutex::default() })
    }

    pub(crate) fn fail_after(&self, calls: usize, fault: Fault) {
        self.state.lock().unwrap().planned = Some((calls, fault));
    }

    pub(crate) fn has_fault_left(&self) -> bool {
        self.state.lock().unwrap().planned.is_some()
    }

    /// The calls since this was last asked.
    pub(crate) fn calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.state.lock().unwrap().calls)
    }

    /// The writes since this or `calls` was last asked.
    pub(crate) fn writes(&self) -> usize {
        self.calls().into_iter().filter(|call| is_write(call)).count()
    }

    async fn call<T>(&self, name: &'static str, real: impl Future<Output = Result<T>>) -> Result<T> {
        let (fault, has_crashed) = {
            let mut state = self.state.lock().unwrap();
            state.calls.push(name);
            let fault = state.planned.take_if(|(calls, _)| *calls == 0).map(|(_, fault)| fault);
            state.planned.iter_mut().for_each(|(calls, _)| *calls -= 1);
            let has_crashed = state.has_crashed;
            state.has_crashed |= fault == Some(Fault::Crash);
            (fault, has_crashed)
        };
        if has_crashed {
            return std::future::pending().await;
        }
        tokio::time::sleep(LATENCY / 2).await;
        let result =
            if matches!(fault, Some(Fault::Refused | Fault::Lost)) { None } else { Some(real.await) };
        tokio::time::sleep(LATENCY / 2).await;
        match fault {
            None => result.unwrap(),
            Some(Fault::Crash) => std::future::pending().await,
            Some(Fault::Lost | Fault::Unacknowledged) if is_write(name) => {
                Err(Error::new(ErrorKind::OutcomeUnknown, "injected timeout"))
            }
            Some(_) => Err(Error::new(ErrorKind::Unavailable, "injected refusal")),
        }
    }
}

fn is_write(call: &str) -> bool {
    matches!(call, "put" | "delete")
}

#[async_trait]
impl Store for Link {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.call("get", self.shared.get(key)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.call("list", self.shared.list(prefix)).await
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version> {
        self.call("put", self.shared.put(key, value, expected, ttl)).await
    }

    async fn delete(&self, key: &str, expected: Version) -> Result<()> {
        self.call("delete", self.shared.delete(key, expected)).await
    }
}

pub(crate) fn range(text: &str) -> Range {
    text.parse().unwrap()
}

pub(crate) fn value(text: &str) -> Value {
    text.parse().unwrap()
}

pub(crate) fn ports<const N: usize>(ports: [u16; N]) -> Vec<Value> {
    ports.map(Value::Port).into()
}

/// An initialized range, and the link that it uses.
pub(crate) async fn stored(spec: &str) -> (StoredAllocator, Arc<Link>) {
    let link = Link::new();
    let allocator = StoredAllocator::new(link.clone(), KEY, range(spec));
    assert!(allocator.initialize().await.unwrap());
    link.calls();
    (allocator, link)
}

/// The same range, as another process sees it.
pub(crate) async fn peer_of(link: &Link) -> StoredAllocator {
    StoredAllocator::open(link.peer(), KEY).await.unwrap()
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/fixtures").join(name)
}
