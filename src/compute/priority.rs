//! Which requests go first when the rate limit holds some back.

tokio::task_local! {
    static CURRENT: Priority;
}

/// How soon a request goes when a [`RateLimit`](super::RateLimit) holds some back. The greater goes first.
///
/// None starves: a priority that has been passed over for long enough gets one turn.
///
/// ```
/// # use lbaddr::compute::Priority;
/// # #[tokio::main] async fn main() {
/// Priority::Background.scope(async { assert_eq!(Priority::current(), Priority::Background) }).await;
/// assert_eq!(Priority::current(), Priority::Normal);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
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
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }

    /// The priority of the innermost [`scope`](Self::scope), or the default outside any.
    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or_default()
    }
}
