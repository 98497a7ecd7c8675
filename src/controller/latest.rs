//! A read that serves everyone who needs nothing newer.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

pub(crate) struct Latest<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Latest<T> {
    /// The result of a read that began at `since` or later. Callers that come while one runs wait for it.
    pub(crate) async fn get<E>(
        &self,
        since: Instant,
        read: impl Future<Output = Result<T, E>>,
    ) -> Result<Arc<T>, E> {
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, value)) if *began >= since => Ok(value.clone()),
            _ => Ok(last.insert((Instant::now(), Arc::new(read.await?))).1.clone()),
        }
    }
}

/// `since`, unless that is so long ago that a shared read would be stale.
pub(crate) fn recently(since: Instant) -> Instant {
    const LIFETIME: Duration = Duration::from_secs(10);
    Instant::now().checked_sub(LIFETIME).map_or(since, |oldest| oldest.max(since))
}
