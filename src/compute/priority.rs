//! Which requests go first when the rate limit holds some back.

use tokio::sync::watch;

tokio::task_local! {
    static CURRENT: SharedPriority;
}

/// How soon a request goes when a [`RateLimit`](super::RateLimit) holds some back. The greater goes first.
///
/// None starves: a priority that has been passed over for long enough gets one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Priority {
    /// Nobody waits for it, as with a search for drift.
    Background,
    /// Whatever names no priority.
    #[default]
    Normal,
    /// Someone waits for it, or traffic soon will.
    Urgent,
    /// Traffic is down until it is done.
    Outage,
}

impl Priority {
    /// Highest first.
    pub(crate) const ALL: [Self; 4] = [Self::Outage, Self::Urgent, Self::Normal, Self::Background];

    /// Runs `future` with its requests at this priority.
    ///
    /// An inner scope overrides an outer one. A task that `future` spawns does not inherit it.
    pub(crate) fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        SharedPriority::new(self).scope(future)
    }
}

/// A priority that can change while its work runs. Requests that wait already then change too.
#[derive(Clone, Debug)]
pub(crate) struct SharedPriority(watch::Sender<Priority>);

impl SharedPriority {
    pub(crate) fn new(priority: Priority) -> Self {
        Self(watch::Sender::new(priority))
    }

    /// That of the innermost scope.
    pub(super) fn watch_current() -> watch::Receiver<Priority> {
        CURRENT.try_with(Clone::clone).unwrap_or_else(|_| Self::new(Priority::default())).0.subscribe()
    }

    pub(crate) fn get(&self) -> Priority {
        *self.0.borrow()
    }

    pub(crate) fn set(&self, priority: Priority) {
        self.0.send_replace(priority);
    }

    pub(crate) fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }
}
