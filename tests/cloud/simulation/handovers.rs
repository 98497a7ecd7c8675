//! The story of a seed in which one balancer is adopted, moved and abandoned, with faults and crashes.

use lbaddr_fakes::{Fault, Quirk};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{sleep, timeout};

use super::{
    faults::LONG_LIFE,
    story::Story,
    tally::{Seen, Tally},
};
use crate::{
    handover::{Command, Handover, Holder, Start},
    support::SECOND,
    wish::ORDERS,
};

const ROUNDS: usize = 3;
const HOLDERS: [Holder; 4] = [
    Holder { owner: "us", name: "web" },
    Holder { owner: "us", name: "shop" },
    Holder { owner: "them", name: "web" },
    Holder { owner: "them", name: "store" },
];

pub(super) async fn run(seed: u64) -> Tally {
    let (mut rng, mut tally, mut story) = (StdRng::seed_from_u64(seed), Tally::default(), Story::default());
    let starts = [Start::Ours(HOLDERS[0]), Start::StrangersOnAnEphemeralIp, Start::StrangersOnAReservedIp];
    let start = *starts.choose(&mut rng).unwrap();
    let mut handover = Handover::new(start).await;
    let mut quirks =
        vec![Quirk::LaggingListings, Quirk::HideUnfinished, Quirk::KeepLabelsOnInsert, Quirk::IgnoreFilters];
    quirks.retain(|_| rng.random_bool(0.3));
    quirks.iter().for_each(|quirk| handover.cloud.set_quirk(*quirk, true));
    sleep(10 * SECOND).await;
    story.tell(format!("{start:?}, {quirks:?}"));

    let mut holder = if let Start::Ours(holder) = start { Some(holder) } else { None };
    for _ in 0..ROUNDS {
        let next = *HOLDERS.choose(&mut rng).unwrap();
        let command = match holder {
            None => Command::Adopt(next),
            Some(holder) if holder == next => Command::Abandon(holder),
            Some(from) => Command::Move { from, to: next },
        };
        let vms = *[ORDERS.instances, ORDERS.instances, &["us-central1-c/vm-3"]].choose(&mut rng).unwrap();
        let (call, fault) = (rng.random_range(0..80), Fault::ALL.choose(&mut rng).unwrap());
        let life = if rng.random_bool(0.5) { rng.random_range(0..12) * SECOND / 2 } else { LONG_LIFE };
        story.tell(format!("{command:?} with {vms:?}: {fault:?} at {call}, dies after {life:?}"));
        handover.agree_to(command).await;
        handover.cloud.fail_call(call, fault.clone());
        let result = timeout(life, handover.run(command, vms)).await;
        story.tell(format!("  {result:?}"));
        handover.cloud.settle();
        handover.assert_one_deleter_at_most().await;
        holder = handover.finish(command, vms).await;
        tally.count(Seen::Handover, true);
    }
    if let Some(holder) = holder {
        handover.delete(holder).await;
    }
    tally
}
