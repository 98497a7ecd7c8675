//! The story of a seed in which one balancer gains, changes and loses an attachment and routes, with faults and crashes.

use std::time::Duration;

use lbaddr_fakes::{FakeCloud, Fault, Quirk};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{sleep, timeout};

use super::{
    faults::LONG_LIFE,
    story::Story,
    tally::{Seen, Tally},
};
use crate::{
    referrers::watched::{FIRST, Watched},
    support::SECOND,
};

const ROUNDS: usize = 5;

pub(super) async fn run(seed: u64) -> Tally {
    let (mut rng, mut tally, mut story) = (StdRng::seed_from_u64(seed), Tally::default(), Story::default());
    let (watched, mut entry) = (Watched::new(), FIRST);
    let mut quirks = vec![Quirk::LaggingListings, Quirk::HideUnfinished, Quirk::IgnoreFilters];
    quirks.retain(|_| rng.random_bool(0.3));
    quirks.iter().for_each(|quirk| watched.cloud.set_quirk(*quirk, true));
    watched.cloud.set_operation_delay(SECOND);
    sleep(10 * SECOND).await;
    story.tell(format!("{quirks:?}"));

    for _ in 0..ROUNDS {
        entry = entry.edited(&mut rng);
        story.tell(format!("apply {entry:?}"));
        let life = arm_a_fault(&watched.cloud, &mut rng, &mut story);
        story.tell(format!("  {:?}", timeout(life, watched.try_apply(entry)).await));
        watched.cloud.clear_faults();
        if rng.random_bool(0.6) {
            story.tell("  again without faults".into());
            watched.finish(entry).await;
            tally.count(Seen::PublishedOrRouted, true);
        } else {
            sleep(60 * SECOND).await;
        }
    }
    story.tell("delete".into());
    let life = arm_a_fault(&watched.cloud, &mut rng, &mut story);
    story.tell(format!("  {:?}", timeout(life, watched.try_delete()).await));
    watched.finish_delete().await;
    tally
}

/// Returns how long the process has to live.
fn arm_a_fault(cloud: &FakeCloud, rng: &mut StdRng, story: &mut Story) -> Duration {
    let (call, fault) = (rng.random_range(0..60), Fault::ALL.choose(rng).unwrap());
    let life = if rng.random_bool(0.5) { rng.random_range(0..14) * SECOND / 2 } else { LONG_LIFE };
    story.tell(format!("  {fault:?} at {call}, dies after {life:?}"));
    cloud.fail_call(call, fault.clone());
    life
}
