//! How a kind whose objects hold values takes part in a write.

use async_trait::async_trait;
use futures::future::join_all;

use crate::{
    cluster::{Result, error::Problems},
    range::{Operation, Value},
};

#[async_trait]
pub(in crate::cluster) trait ValueAllocator<T>: Send + Sync {
    /// Fails if `object` has `problems` or faults of its own; otherwise gives it the values that it lacks.
    ///
    /// Without a reservation it only finds out whether they could be had.
    async fn admit(
        &self,
        object: &mut T,
        old: Option<&T>,
        problems: Problems,
        into: Option<&mut Reservation>,
    ) -> Result<()>;

    /// Queues the release of what `old` holds and `successor` does not.
    async fn give_up(&self, old: &T, successor: Option<&T>, into: &mut Reservation) -> Result<()>;
}

/// The range operations that stand or fall with one write.
#[derive(Default)]
pub(in crate::cluster) struct Reservation(pub Vec<Operation>);

impl Reservation {
    pub(super) fn keep_if_dropped(&mut self) {
        self.0.iter_mut().for_each(Operation::keep_if_dropped);
    }

    /// Commits or rolls back, and returns the values that could not be freed.
    pub(super) async fn settle(self, was_written: bool) -> Vec<Value> {
        let settle = |operation: Operation| async move {
            let (values, freed) = if was_written {
                (operation.to_release().to_vec(), operation.commit().await)
            } else {
                (operation.allocated().to_vec(), operation.roll_back().await)
            };
            let Err(error) = freed else { return Vec::new() };
            let shown: Vec<_> = values.iter().map(Value::to_string).collect();
            tracing::warn!("{} may stay allocated until a repair: {error}", shown.join(", "));
            values
        };
        join_all(self.0.into_iter().map(settle)).await.concat()
    }
}
