//! Operations: writes that were accepted, and take effect later.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use lbaddr::compute::{Kind, Link, ProjectId, ResourceId};
use tokio::{runtime::Handle, sync::SetOnce, time::Instant};
use uuid::Uuid;

use super::{FakeCloud, State};
use crate::{
    Change, Quirk, Verb,
    error::{ApiError, Result},
    model::{Action, Checked, Phase, Write},
};

/// The shortest time for which the real cloud keeps a finished Operation.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub(crate) struct Operation {
    pub id: u64,
    pub action: Action,
    pub target: Link,
    pub target_id: ResourceId,
    pub request_id: Option<Uuid>,
    pub started: Timestamp,
    pub delay: Duration,
    pub outcome: SetOnce<Result<()>>,
    due: Instant,
}

struct Running {
    operation: Arc<Operation>,
    stage: Stage,
}

enum Stage {
    Writing {
        write: Write,
        injected_error: Option<ApiError>,
    },
    /// The write has taken effect, and the VMs that it takes out of a group still have connections.
    Draining,
}

#[derive(Default)]
pub(crate) struct Operations {
    pub(super) delay: Duration,
    pub(super) own_delays: HashMap<(Kind, Verb), Duration>,
    /// In the order in which they end.
    running: BTreeMap<(Instant, u64), Running>,
    /// Oldest first, which is also by id.
    known: VecDeque<Arc<Operation>>,
    by_request: HashMap<(ProjectId, Uuid), Arc<Operation>>,
}

impl Operations {
    pub(crate) fn get(&self, id: u64) -> Option<&Arc<Operation>> {
        self.known.get(self.known.binary_search_by_key(&id, |operation| operation.id).ok()?)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.known.iter()
    }

    pub(super) fn running_on(&self, target: &Link) -> Option<Arc<Operation>> {
        self.running
            .values()
            .filter(|running| matches!(running.stage, Stage::Writing { .. }))
            .map(|running| &running.operation)
            .find(|operation| operation.target == *target)
            .cloned()
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.running.values().map(|running| &running.operation)
    }

    fn delay_of(&self, write: &Write) -> Duration {
        match self.own_delays.get(&(write.link.kind().clone(), write.action.verb())) {
            Some(own) => *own,
            None if write.action == Action::SetLabels => Duration::ZERO,
            None => self.delay,
        }
    }

    fn remember(&mut self, operation: &Arc<Operation>) {
        self.known.push_back(operation.clone());
        if let Some(id) = operation.request_id {
            self.by_request.insert((operation.target.project().clone(), id), operation.clone());
        }
    }

    /// Forgets the oldest Operations, as long as they ended at least `age` ago.
    pub(super) fn forget_older_than(&mut self, age: Duration) {
        let is_old = |operation: &mut Arc<Operation>| {
            operation.outcome.initialized() && operation.due.elapsed() >= age
        };
        while let Some(operation) = self.known.pop_front_if(is_old) {
            if let Some(id) = operation.request_id {
                self.by_request.remove(&(operation.target.project().clone(), id));
            }
        }
    }
}

impl State {
    /// Checks and applies a write with no Operation in between.
    pub(super) fn write_at_once(&mut self, write: &Write) -> Result<Change> {
        let id = self.world.target_id(write);
        let checked = self.world.check(write, id, Phase::AtOnce)?;
        self.world.apply(write, checked)
    }
}

impl FakeCloud {
    /// Accepts a write or refuses it. Once accepted, it ends whether or not anybody waits for it.
    pub(crate) fn start(
        &self,
        write: Write,
        request_id: Option<Uuid>,
        injected_error: Option<ApiError>,
    ) -> Result<Arc<Operation>> {
        let mut state = self.lock();
        let State { world, operations, .. } = &mut *state;
        let earlier =
            request_id.and_then(|id| operations.by_request.get(&(write.link.project().clone(), id)));
        if let Some(earlier) = earlier
            && !world.quirks.has(Quirk::ForgetRequestIds)
        {
            return Ok(earlier.clone());
        }
        let delay = operations.delay_of(&write);
        let target_id = world.target_id(&write);
        let checked =
            world.check(&write, target_id, if delay.is_zero() { Phase::AtOnce } else { Phase::Accept })?;
        let operation = Arc::new(Operation {
            id: world.next_id().0,
            action: write.action,
            target: write.link.clone(),
            target_id,
            request_id,
            started: Timestamp::now(),
            delay,
            outcome: SetOnce::new(),
            due: Instant::now() + delay,
        });
        operations.remember(&operation);
        if delay.is_zero() {
            self.conclude(state, &operation, &write, injected_error.map_or(Ok(checked), Err));
            return Ok(operation);
        }
        world.begin(&write, checked);
        let stage = Stage::Writing { write, injected_error };
        self.schedule(operations, operation.due, Running { operation: operation.clone(), stage });
        Ok(operation)
    }

    fn schedule(&self, operations: &mut Operations, due: Instant, running: Running) {
        operations.running.insert((due, running.operation.id), running);
        // Only `settle` gets here with no runtime, and it ends what is scheduled.
        let Ok(runtime) = Handle::try_current() else { return };
        let cloud = self.clone();
        runtime.spawn(async move {
            tokio::time::sleep_until(due).await;
            cloud.finish_due_operations();
        });
    }

    pub(super) fn finish_due_operations(&self) {
        let now = Instant::now();
        while self.finish_next(|due| due <= now) {}
        let mut state = self.lock();
        state.operations.forget_older_than(KEPT_FOR);
        state.world.store.catch_up();
    }

    /// Ends the next Operation if `is_due`, and says whether it did. Hooks see the cloud after each one.
    pub(super) fn finish_next(&self, is_due: impl Fn(Instant) -> bool) -> bool {
        let mut state = self.lock();
        let next = state.operations.running.first_entry().filter(|next| is_due(next.key().0));
        let Some(((due, _), Running { operation, stage })) = next.map(|next| next.remove_entry()) else {
            return false;
        };
        let world = &mut state.world;
        match stage {
            Stage::Writing { write, injected_error } => {
                let checked = injected_error
                    .map_or_else(|| world.check(&write, operation.target_id, Phase::Apply), Err);
                world.end(&write);
                self.conclude(state, &operation, &write, checked);
            }
            Stage::Draining => {
                world.end_draining(&operation.target, due);
                operation.outcome.set(Ok(())).ok();
            }
        }
        true
    }

    fn conclude(
        &self,
        mut state: MutexGuard<'_, State>,
        operation: &Arc<Operation>,
        write: &Write,
        checked: Result<Checked>,
    ) {
        let drains_until = checked.as_ref().ok().and_then(|checked| checked.drains_until);
        let applied = checked.and_then(|checked| state.world.apply(write, checked));
        let outcome = applied.map(|change| self.announce(state, &change)).map_err(ApiError::in_operation);
        // Only now, so that whoever waits for the Operation also sees what the hooks did.
        match drains_until {
            Some(due) if outcome.is_ok() => {
                let running = Running { operation: operation.clone(), stage: Stage::Draining };
                self.schedule(&mut self.lock().operations, due, running);
            }
            _ => drop(operation.outcome.set(outcome)),
        }
    }
}
