//! Stores the changes of callers who arrive together in one compare-and-swap.
//!
//! A task of its own does the writing, so a caller who gives up cannot strand the others.

use std::sync::{Arc, Mutex};

use tokio::{runtime::Handle, sync::oneshot};

use super::{
    Error, Range, Result, Snapshot,
    record::{Applied, Change, Record},
};
use crate::store::{self, Contention, ErrorKind, Store, Version, lock};

pub(super) struct Writer {
    pub store: Arc<dyn Store>,
    pub key: String,
    /// What the caller named. The stored range is this one, or was resized from it.
    configured: Range,
    /// A state that the store has acknowledged. It may be old, but is never one that was only attempted.
    known: Mutex<Option<(Record, Version)>>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    requests: Vec<Request>,
    has_task: bool,
}

struct Request {
    change: Change,
    reply: oneshot::Sender<Result<Applied>>,
}

impl Request {
    fn is_allocation(&self) -> bool {
        matches!(self.change, Change::Take(_) | Change::TakeMany(_))
    }
}

impl Writer {
    pub(super) fn new(store: Arc<dyn Store>, key: String, range: Range) -> Arc<Self> {
        Arc::new(Self { store, key, configured: range, known: Mutex::default(), queue: Mutex::default() })
    }

    /// The range as it was last seen.
    pub(super) fn range(&self) -> Range {
        lock(&self.known).as_ref().map_or(self.configured, |(record, _)| record.range())
    }

    /// What to store if the key is missing.
    pub(super) fn empty_record(&self) -> Record {
        match &*lock(&self.known) {
            Some((known, _)) => Record {
                ranges: known.ranges.emptied(),
                earlier: known.earlier.clone(),
                ..Record::new(Snapshot::new(known.range()))
            },
            None => Record::new(Snapshot::new(self.configured)),
        }
    }

    pub(super) async fn load(&self) -> Result<(Record, Version)> {
        // Before the read, during which another call may see a later resize.
        let expected = self.range();
        let entry = self.store.get(&self.key).await?;
        let entry = entry.ok_or_else(|| Error::NotInitialized { key: self.key.clone() })?;
        let record = Record::from_entry(&entry)?;
        if !record.is_or_was(expected) && !record.is_or_was(self.configured) {
            return Err(Error::MismatchedRange { expected, found: record.range() });
        }
        self.remember(record.clone(), entry.version);
        Ok((record, entry.version))
    }

    pub(super) fn remember(&self, record: Record, version: Version) {
        *lock(&self.known) = Some((record, version));
    }

    /// Queues a change at once. The future only waits for its outcome, and may be dropped.
    pub(super) fn submit(self: &Arc<Self>, change: Change) -> impl Future<Output = Result<Applied>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let mut queue = lock(&self.queue);
        queue.requests.push(Request { change, reply });
        let needs_task = !std::mem::replace(&mut queue.has_task, true);
        drop(queue);
        if needs_task {
            let task = Task { writer: self.clone(), is_done: false };
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn(task.run());
            }
        }
        async {
            let stopped = || store::Error::new(ErrorKind::OutcomeUnknown, "the tokio runtime is not running");
            outcome.await.unwrap_or_else(|_| Err(stopped().into()))
        }
    }

    /// Answers every request of the batch.
    async fn serve(self: &Arc<Self>, mut batch: Vec<Request>) {
        let mut contention = Contention::default();
        let mut known = lock(&self.known).clone();
        loop {
            let is_fresh = known.is_none();
            let (mut record, version) = match known.take() {
                Some(known) => known,
                None => match self.load().await {
                    Ok(loaded) => loaded,
                    Err(error) => return fail(batch, &error),
                },
            };
            batch.retain(|request| !(request.is_allocation() && request.reply.is_closed()));
            let outcomes: Vec<_> = batch.iter().map(|request| record.apply(&request.change)).collect();
            let wrote = |outcome: &Result<Applied>| outcome.as_ref().is_ok_and(Applied::needs_write);

            if !outcomes.iter().any(wrote) {
                // "Taken", "full" and "already free" count only if the store says so now.
                if is_fresh {
                    return self.answer(batch, outcomes);
                }
                continue;
            }
            // A write that succeeds proves that the state was current, and so confirms the refusals too.
            match self.store.put(&self.key, &record.to_bytes(), Some(version), None).await {
                Ok(version) => {
                    self.remember(record, version);
                    return self.answer(batch, outcomes);
                }
                // Only a write that surely did not land is tried again.
                Err(error) if error.is_conflict() => {
                    if !contention.try_again().await {
                        return fail(batch, &Error::Conflict { key: self.key.clone() });
                    }
                    batch.append(&mut lock(&self.queue).requests);
                }
                Err(error) => {
                    let error_for =
                        |outcome| if wrote(outcome) { error.clone() } else { error.as_not_written() };
                    return self.answer(
                        batch,
                        outcomes.iter().map(|outcome| Err(error_for(outcome).into())).collect(),
                    );
                }
            }
        }
    }

    fn answer(self: &Arc<Self>, batch: Vec<Request>, outcomes: Vec<Result<Applied>>) {
        for (request, outcome) in batch.into_iter().zip(outcomes) {
            let is_allocation = request.is_allocation();
            if let Err(Ok(unheard)) = request.reply.send(outcome)
                && is_allocation
            {
                // Nobody ever learned of these values, so nobody can be using them.
                drop(self.submit(Change::Release(unheard.taken)));
            }
        }
    }
}

fn fail(batch: Vec<Request>, error: &Error) {
    for request in batch {
        // A caller who has left needs no answer.
        let _ = request.reply.send(Err(error.clone()));
    }
}

/// Empties the queue. There is at most one for each writer.
struct Task {
    writer: Arc<Writer>,
    is_done: bool,
}

impl Task {
    async fn run(mut self) {
        loop {
            // Lets the callers who are ready to run, such as those just answered, join this batch.
            tokio::task::yield_now().await;
            let batch = {
                let mut queue = lock(&self.writer.queue);
                queue.has_task = !queue.requests.is_empty();
                std::mem::take(&mut queue.requests)
            };
            if batch.is_empty() {
                self.is_done = true;
                return;
            }
            self.writer.serve(batch).await;
        }
    }
}

/// If the runtime stops or the store panics, those who wait get an error and later callers a new task.
impl Drop for Task {
    fn drop(&mut self) {
        if !self.is_done {
            let _abandoned = std::mem::take(&mut *lock(&self.writer.queue));
        }
    }
}
