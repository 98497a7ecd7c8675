//! What every call passes through: hooks, the log, faults and permissions.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use lbaddr::compute::{Kind, ProjectId, Scope};

use super::{FakeCloud, Hook, State};
use crate::{
    Call, Fault, Verb,
    error::{ApiError, Result},
};

#[derive(Default)]
pub(super) struct Interceptor {
    pub calls: Vec<Call>,
    /// How many calls there have ever been.
    pub count: usize,
    pub before_call: Vec<Hook<Call>>,
    pub faults_by_number: BTreeMap<usize, Fault>,
    pub traps: Vec<Arc<Trap>>,
    pub denied: HashSet<(ProjectId, Kind, Verb)>,
}

/// A fault for the calls that a predicate picks.
pub(super) struct Trap {
    pub picks: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    pub fault: Fault,
    /// Set for a trap that springs only once.
    pub has_sprung: Option<AtomicBool>,
}

impl Trap {
    fn springs_on(&self, call: &Call) -> bool {
        (self.picks)(call)
            && self.has_sprung.as_ref().is_none_or(|sprung| !sprung.swap(true, Ordering::Relaxed))
    }
}

pub(crate) struct Answer<T> {
    pub result: Result<T>,
    pub delivery: Delivery,
}

/// What becomes of an answer on its way back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivery {
    Arrives,
    Lost,
    /// Lost, and the caller gives up without waiting.
    Abandoned,
}

impl FakeCloud {
    /// Answers a call with `serve`, unless something is in the way. `serve` is given the error, if any, that
    /// its Operation must fail with.
    pub(crate) async fn answer<T>(
        &self,
        mut call: Call,
        serve: impl FnOnce(Option<ApiError>) -> Result<T>,
    ) -> Answer<T> {
        // A real call takes time, in which other tasks make theirs.
        tokio::task::yield_now().await;
        self.finish_due_operations();
        let obstacle = self.admit(&mut call);
        let error = match call.fault.clone() {
            Some(Fault::Hang) => return std::future::pending().await,
            Some(Fault::Throttle) => Some(ApiError::rate_limited()),
            Some(Fault::Refuse | Fault::FailOperation) => Some(ApiError::transient()),
            Some(Fault::RefuseWith(error) | Fault::FailOperationWith(error)) => Some(error),
            None | Some(Fault::LoseReply | Fault::LoseTrack | Fault::ApplyAndHang) => None,
        };
        let is_late =
            call.is_write() && matches!(call.fault, Some(Fault::FailOperation | Fault::FailOperationWith(_)));
        let result = match error {
            Some(error) if !is_late => Err(error),
            late_error => obstacle.and_then(|()| serve(late_error)),
        };
        let delivery = match call.fault {
            Some(Fault::ApplyAndHang) => std::future::pending().await,
            Some(Fault::LoseReply) => Delivery::Lost,
            Some(Fault::LoseTrack) => Delivery::Abandoned,
            _ => Delivery::Arrives,
        };
        Answer { result, delivery }
    }

    /// Runs the hooks, picks the call's fault, and logs it.
    fn admit(&self, call: &mut Call) -> Result<()> {
        let hooks = self.lock().interceptor.before_call.clone();
        self.run_hooks(&hooks, call);
        let (numbered, traps) = {
            let interceptor = &mut self.lock().interceptor;
            interceptor.count += 1;
            (interceptor.faults_by_number.remove(&(interceptor.count - 1)), interceptor.traps.clone())
        };
        call.fault =
            numbered.or_else(|| Some(traps.iter().find(|trap| trap.springs_on(call))?.fault.clone()));
        let mut state = self.lock();
        if !state.world.keeps_no_history {
            state.interceptor.calls.push(call.clone());
        }
        state.check_access(call)
    }
}

impl State {
    fn check_access(&self, call: &Call) -> Result<()> {
        let denied = &self.interceptor.denied;
        if !denied.is_empty() && denied.contains(&(call.project.clone(), call.kind.clone(), call.verb)) {
            let message = format!("Required 'compute.{}' permission for '{}'", permission(call), call.path());
            return Err(ApiError::new(403, "forbidden", message));
        }
        if call.scope.as_ref().is_none_or(|scope| self.world.can_reach(scope)) {
            Ok(())
        } else {
            Err(ApiError::transient())
        }
    }
}

pub(super) fn permission(call: &Call) -> String {
    let collection = match (call.kind.as_str(), &call.scope) {
        ("backendServices", Some(Scope::Region(_))) => "regionBackendServices",
        ("healthChecks", Some(Scope::Region(_))) => "regionHealthChecks",
        ("operations", Some(Scope::Region(_))) => "regionOperations",
        ("operations", Some(Scope::Zone(_))) => "zoneOperations",
        ("operations", _) => "globalOperations",
        (collection, _) => collection,
    };
    let action = match call.verb {
        Verb::Get | Verb::ListEndpoints | Verb::GetHealth | Verb::Wait => "get",
        Verb::List | Verb::ListInstances => "list",
        Verb::Insert => "create",
        Verb::Update => "update",
        Verb::SetLabels => "setLabels",
        Verb::SetTags => "setTags",
        Verb::Attach | Verb::Detach if call.kind == Kind::InstanceGroup => "update",
        Verb::Attach => "attachNetworkEndpoints",
        Verb::Detach => "detachNetworkEndpoints",
        Verb::Delete => "delete",
    };
    format!("{collection}.{action}")
}
