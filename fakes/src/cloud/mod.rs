//! The fake cloud: the model behind a lock, with time, faults and hooks around it.

mod controls;
mod direct;
mod interceptor;
mod operations;
mod permissions;
mod service;

use std::{
    any::Any,
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use lbaddr::compute::{Region, Resource};

use self::{interceptor::Interceptor, operations::Operations};
pub(crate) use self::{
    interceptor::{Answer, Delivery},
    operations::Operation,
};
use crate::{
    Change, Origin,
    model::{World, Write},
    sample,
};

type Hook<T> = Arc<dyn Fn(&FakeCloud, &T) + Send + Sync>;

/// A Compute Engine in memory. Clones share one cloud.
///
/// It is a [`ComputeService`](lbaddr::compute::ComputeService), and [`serve`](Self::serve) puts it on HTTP. In
/// process it stands for the cloud and a client together: it waits for Operations, follows pages, and waits out
/// a resource that is not ready. It retries nothing else.
///
/// Given the same calls it gives the same answers, apart from creation times, which are the system's.
///
/// ```
/// use lbaddr::compute::{Address, AddressService, Kind};
/// use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let cloud = FakeCloud::new();
/// cloud.fail_once(|call| call.is(Verb::Insert, Kind::Address), Fault::LoseReply);
///
/// let address = sample::internal_address("orders", Some("10.128.0.50"));
/// assert!(cloud.insert_address(&address).await.unwrap_err().is_outcome_unknown());
/// assert_eq!(cloud.find::<Address>(&address.link).unwrap().ip, address.ip);
/// # }
/// ```
#[derive(Clone)]
pub struct FakeCloud(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    pub world: World,
    pub operations: Operations,
    interceptor: Interceptor,
    changes: Vec<Change>,
    after_change: Vec<Hook<Change>>,
    /// A hook may run on a task that nobody joins, so its panic is kept for the test's own task.
    hook_panic: Option<Box<dyn Any + Send>>,
}

/// Built once: a copy shares its records, which makes a new cloud cheap.
static START: LazyLock<World> = LazyLock::new(|| {
    let mut subnet = sample::subnet("default", "default", "10.128.0.0/20");
    subnet.internal_ipv6_prefix = Some(sample::parsed("fd20:0:0:1::/64"));
    let vms = [("a", 1), ("b", 2), ("c", 3)].map(|(zone, number)| {
        let mut vm = sample::dual_stack_vm(&format!("us-central1-{zone}/vm-{number}"));
        vm.can_ip_forward = true;
        // Far from the ranges that are handed out first.
        vm.network_interfaces[0].ipv6 = Some(sample::parsed(&format!("fd20:0:0:1:8000:{number}::")));
        vm
    });
    let mut state = State::default();
    for resource in
        [Resource::from(sample::network("default")), subnet.into()].into_iter().chain(vms.map(Into::into))
    {
        state.write_at_once(&Write::insert(&resource, Origin::Direct)).expect("the starting state is valid");
    }
    state.world
});

impl FakeCloud {
    /// A cloud whose project `demo` has the network `default`, and in `us-central1` the subnet `default`
    /// (10.128.0.0/20, fd20:0:0:1::/64) with `vm-1`, `vm-2` and `vm-3` in zones a, b and c, on 10.128.0.2 to .4
    /// and fd20:0:0:1:8000:1:: to :3::. They may forward packets, as the backends of a next hop must.
    ///
    /// Every other project and region exists too, and is empty.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State { world: START.clone(), ..State::default() })))
    }

    /// Another cloud with the same resources and settings, and none of the faults, hooks and logs. Running Operations
    /// end first. It is cheap, so tests that start alike can share their setup.
    #[must_use]
    pub fn fork(&self) -> Self {
        self.settle();
        let (original, mut copy) = (self.lock(), State::default());
        copy.world = original.world.clone();
        copy.operations.delay = original.operations.delay;
        copy.operations.own_delays.clone_from(&original.operations.own_delays);
        Self(Arc::new(Mutex::new(copy)))
    }

    /// Region `us-central1` of project `demo`.
    pub fn region(&self) -> Region {
        sample::region()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks on behalf of a test, which first gets the panic of any hook that failed.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        if let Some(payload) = state.hook_panic.take() {
            drop(state);
            panic::resume_unwind(payload);
        }
        state
    }

    fn run_hooks<T>(&self, hooks: &[Hook<T>], event: &T) {
        for hook in hooks {
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| hook(self, event))) {
                self.lock().hook_panic.get_or_insert(payload);
            }
        }
    }

    /// Records a change, gives up the lock under which it was made, and tells the hooks.
    fn announce(&self, mut state: MutexGuard<'_, State>, change: &Change) {
        if !state.world.keeps_no_history {
            state.changes.push(change.clone());
        }
        let hooks = state.after_change.clone();
        drop(state);
        self.run_hooks(&hooks, change);
    }
}

impl Default for FakeCloud {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FakeCloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeCloud").finish_non_exhaustive()
    }
}
