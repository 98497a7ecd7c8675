//! Random edits of balancers and holds that borrow each other's addresses, alone and in batches, with faults,
//! crashes, lagging listings and rivals. The promises are checked after every change. In every eighth seed a
//! balancer changes hands instead, in another it is published and routed to, and in every fourth the user passes no flags and makes mistakes.
//!
//! `LBADDR_SEEDS=100000` runs that many seeds, and `LBADDR_SEEDS=17..18` only one.

mod applies;
mod balancer;
mod deletes;
mod edits;
mod faults;
mod handovers;
mod holds;
mod hooks;
mod project;
mod referrers;
mod removals;
mod story;
mod surroundings;
mod tally;
mod world;

use std::{
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use self::{
    tally::Tally,
    world::{User, World},
};
use crate::support::parse;

const QUICK_SEEDS: u64 = 160;

#[test]
fn the_promises_hold_for_every_seed() {
    let seeds: Range<u64> = match std::env::var("LBADDR_SEEDS") {
        Ok(text) => {
            text.split_once("..").map_or_else(|| 0..parse(&text), |(first, end)| parse(first)..parse(end))
        }
        Err(_) => 0..QUICK_SEEDS,
    };
    let (next, failed, tally) =
        (AtomicU64::new(seeds.start), Mutex::new(Vec::new()), Mutex::<Tally>::default());
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < seeds.end)
        {
            match catch_unwind(|| simulate(seed)) {
                Ok(counted) => tally.lock().unwrap().add(&counted),
                Err(_) => {
                    println!("seed {seed} failed");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });

    let (count, tally) = (seeds.end - seeds.start, tally.into_inner().unwrap());
    println!("{count} seeds: {tally:#?}");
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
    if count >= QUICK_SEEDS {
        tally.assert_covers(count);
    }
}

#[test]
fn the_seeds_that_have_found_a_fault_pass() {
    for seed in
        [2839, 2908, 7928, 13260, 13488, 16318, 16486, 20859, 27401, 37841, 42520, 51813, 66321, 75082, 84610]
    {
        simulate(seed);
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64) -> Tally {
    match seed % 8 {
        7 => handovers::run(seed).await,
        3 => referrers::run(seed).await,
        1 | 5 => World::new(seed, User::Novice).run().await,
        _ => World::new(seed, User::Expert).run().await,
    }
}
