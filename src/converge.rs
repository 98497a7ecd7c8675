//! The loop that holds and load balancers share: plan, apply, and plan again if the cloud has changed.

use std::{fmt::Display, time::Duration};

use tracing::info;

use crate::compute::{self, ErrorKind};

/// Past this many holds or load balancers, a batch lists everything, and what needs no write rests on that.
pub(crate) const MAX_SMALL_BATCH: usize = 16;
/// How often work is planned again, other than to wait for a running operation.
pub(crate) const MAX_ROUNDS: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// With the pauses above, about two minutes.
const MAX_PAUSES: u32 = 35;

/// What may help after an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// An operation is probably still running.
    Wait,
    /// The write may have landed, and is worth sending again if it has not.
    Repeat,
    /// The cloud may have changed since it was read. The same writes would fail in the same way.
    Replan,
    None,
}

impl Recovery {
    pub(crate) fn after(error: &compute::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            // A name is taken from the moment that its insert starts, perhaps before any read shows it.
            AlreadyExists | NotReady => Self::Wait,
            _ if error.is_outcome_unknown() => Self::Repeat,
            // "Already reserved" is a plain 400 for an external IP, and a 412 for IPv6.
            NotFound | IpInUse | InUse | Invalid | ConditionNotMet => Self::Replan,
            _ => Self::None,
        }
    }
}

pub(crate) trait Recoverable: Display {
    fn recovery(&self) -> Recovery;
}

/// Work that reads the cloud, plans and writes.
pub(crate) trait Reconcile {
    type Plan;
    type Output;
    type Error: Recoverable;

    /// Reads the cloud anew. `previous` is the plan that was applied last.
    async fn plan(&mut self, previous: Option<&Self::Plan>) -> Result<Self::Plan, Self::Error>;

    async fn apply(&mut self, plan: &Self::Plan) -> Result<Self::Output, Self::Error>;

    fn same_writes(one: &Self::Plan, other: &Self::Plan) -> bool;
}

/// Carries out `planned`, and then new plans, until the work is done or no new plan would help.
pub(crate) async fn converge<W: Reconcile>(
    work: &mut W,
    mut planned: Result<W::Plan, W::Error>,
) -> Result<W::Output, W::Error> {
    let (mut backoff, mut rounds, mut previous) = (Backoff::default(), 0, None);
    loop {
        let (error, recovery) = match planned {
            Ok(plan) => match work.apply(previous.insert(plan)).await {
                Ok(output) => return Ok(output),
                Err(error) => {
                    info!(%error, "looking again");
                    let recovery = error.recovery();
                    (error, recovery)
                }
            },
            Err(error) if error.recovery() == Recovery::Wait => (error, Recovery::Wait),
            Err(error) => return Err(error),
        };
        match recovery {
            Recovery::Wait if backoff.pause().await => {}
            Recovery::Repeat | Recovery::Replan if rounds < MAX_ROUNDS => rounds += 1,
            _ => return Err(error),
        }
        planned = work.plan(previous.as_ref()).await;
        if let (Recovery::Replan, Ok(next), Some(previous)) = (recovery, &planned, &previous)
            && W::same_writes(next, previous)
        {
            return Err(error);
        }
    }
}

/// Reads again for as long as the error says that an operation is still running.
pub(crate) async fn when_settled<T, E: Recoverable, F: Future<Output = Result<T, E>>>(
    read: impl Fn() -> F,
) -> Result<T, E> {
    let mut backoff = Backoff::default();
    loop {
        match read().await {
            Err(error) if error.recovery() == Recovery::Wait && backoff.pause().await => {}
            result => return result,
        }
    }
}

/// Waits for someone else's Operation, which we cannot poll.
#[derive(Default)]
struct Backoff {
    pauses: u32,
}

impl Backoff {
    /// Returns false, at once, when the time is up.
    async fn pause(&mut self) -> bool {
        if self.pauses == MAX_PAUSES {
            return false;
        }
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.pauses)).min(LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
        self.pauses += 1;
        true
    }
}
