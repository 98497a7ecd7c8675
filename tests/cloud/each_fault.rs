//! Each fault at each call of a piece of work.

use lbaddr_fakes::{Call, FakeCloud, Fault};

use crate::support::unless_it_hangs;

/// A cloud, and whatever else a test has set up on it.
pub(crate) trait Scene {
    fn cloud(&self) -> &FakeCloud;
}

impl Scene for FakeCloud {
    fn cloud(&self) -> &FakeCloud {
        self
    }
}

impl<T> Scene for (FakeCloud, T) {
    fn cloud(&self) -> &FakeCloud {
        &self.0
    }
}

/// Runs `work` on a new scene for each fault at each of its calls, and then `check`, with no fault left. That gets
/// what the work returned, or `None` if it hung and was killed. Needs tokio's paused clock.
pub(crate) async fn each_fault_at_each_call<S: Scene, T>(
    start: impl AsyncFn() -> S,
    work: impl AsyncFn(&mut S) -> T,
    check: impl AsyncFn(S, Option<T>),
) {
    each_fault_at(|_| true, start, work, check).await;
}

/// The same, at the calls that `picks` accepts.
pub(crate) async fn each_fault_at<S: Scene, T>(
    picks: fn(&Call) -> bool,
    start: impl AsyncFn() -> S,
    work: impl AsyncFn(&mut S) -> T,
    check: impl AsyncFn(S, Option<T>),
) {
    let mut undisturbed = start().await;
    undisturbed.cloud().clear_calls();
    work(&mut undisturbed).await;
    let calls = undisturbed.cloud().calls();
    assert!(calls.iter().any(picks));
    for (index, call) in calls.iter().enumerate().filter(|(_, call)| picks(call)) {
        for fault in Fault::ALL {
            println!("{fault:?} at call {index}, {call}");
            let mut scene = start().await;
            scene.cloud().clear_calls();
            scene.cloud().fail_call(index, fault.clone());
            let result = unless_it_hangs(work(&mut scene)).await;
            assert!(scene.cloud().calls()[index].fault.is_some());
            scene.cloud().clear_faults();
            check(scene, result).await;
        }
    }
}
