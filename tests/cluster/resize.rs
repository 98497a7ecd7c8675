//! Resizing one stored range.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use futures::future::join_all;
use lbaddr::{
    range::{Error, Snapshot, StoredAllocator, Value},
    store::Store,
};
use proptest::prelude::*;
use tokio::time::sleep;

use crate::support::{Fault, KEY, LATENCY, peer_of, ports, range, stored, value};

const SHORT: Duration = Duration::from_millis(1);

#[tokio::test(start_paused = true)]
async fn widening_downward_moves_nobody_and_shrinking_past_holders_names_them() {
    let (allocator, link) = stored("192.0.2.80/28").await;
    let held = ["192.0.2.81", "192.0.2.88", "192.0.2.94"].map(value);
    for ip in held {
        allocator.allocate(ip).await.unwrap();
    }
    link.calls();
    assert_eq!(allocator.resize(range("192.0.2.64/27")).await, Ok(true));
    assert_eq!(link.calls(), ["put"]);
    assert_eq!((allocator.values().await, allocator.free().await), (Ok(held.into()), Ok(27)));

    let error = allocator.resize(range("192.0.2.64/28")).await.unwrap_err();
    assert!(error.to_string().ends_with(": 192.0.2.81, 192.0.2.88, 192.0.2.94"), "{error}");
    assert_eq!((allocator.resize(range("192.0.2.64/27")).await, link.writes()), (Ok(false), 0));

    // The narrower range's network address is an ordinary value of the wider one.
    allocator.allocate(value("192.0.2.80")).await.unwrap();
    assert!(matches!(allocator.resize(range("192.0.2.80/28")).await, Err(Error::InUse { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_range_keeps_its_kind_even_when_it_is_empty() {
    let (allocator, link) = stored("10.0.0.0/24").await;
    for other in ["1-9", "fd00::/120"] {
        assert!(matches!(allocator.resize(range(other)).await, Err(Error::InvalidResize { .. })));
    }
    assert_eq!(link.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn live_callers_and_programs_with_the_old_setting_follow_a_resize() {
    let (allocator, link) = stored("5-6").await;
    allocator.allocate_many(2).await.unwrap();
    let (admin, idle) = (peer_of(&link).await, peer_of(&link).await);
    for spec in ["5-9", "1-9", "4-6"] {
        admin.resize(range(spec)).await.unwrap();
    }
    assert_eq!((allocator.allocate_next().await, allocator.range()), (Ok(4.into()), range("4-6")));
    assert!(matches!(idle.allocate(7).await, Err(Error::NotInRange { .. })));

    let started_with = async |spec| StoredAllocator::new(link.peer(), KEY, range(spec)).initialize().await;
    assert_eq!(started_with("5-6").await, Ok(false));
    assert!(matches!(started_with("5-7").await, Err(Error::MismatchedRange { .. })));

    let (snapshot, version) = admin.snapshot().await.unwrap();
    admin.create_or_update(&snapshot, Some(version)).await.unwrap();
    for last in 10..200 {
        admin.resize(range(&format!("4-{last}"))).await.unwrap();
    }
    assert_eq!(started_with("5-6").await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn a_range_that_was_never_resized_is_stored_as_kubernetes_would() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate_many(3).await.unwrap();
    allocator.resize(range("1-9")).await.unwrap();
    allocator.resize(range("20-29")).await.unwrap_err();
    let bytes = link.get(KEY).await.unwrap().unwrap().value;
    assert_eq!(Snapshot::decode(&bytes).unwrap().to_protobuf(), bytes);
}

#[tokio::test(start_paused = true)]
async fn repairs_notes_move_with_their_values() {
    let (allocator, link) = stored("10-19").await;
    let held = || Ok::<_, Error>(vec![(12.into(), "a".into()), (12.into(), "b".into())]);
    for port in [12, 15] {
        allocator.allocate(port).await.unwrap();
    }
    allocator.repair(SHORT, async || held()).await.unwrap();
    allocator.resize(range("5-19")).await.unwrap();
    // These two now have the offsets that 12 and 15 had.
    let peer = peer_of(&link).await;
    for port in [7, 10] {
        peer.allocate(port).await.unwrap();
    }
    assert_eq!(peer.release_many([7, 12]).await, Ok(ports([7])));
    std::thread::sleep(2 * SHORT);
    let report = peer.repair(SHORT, async || held()).await.unwrap();
    assert_eq!((report.freed, report.waiting), (ports([15]), ports([10])));
}

#[tokio::test(start_paused = true)]
async fn a_resize_in_the_middle_of_a_repair_shifts_none_of_its_findings() {
    let (allocator, link) = stored("10-19").await;
    for port in [10, 15] {
        allocator.allocate(port).await.unwrap();
    }
    let (admin, listings) = (peer_of(&link).await, std::cell::Cell::new(0));
    let list = async || {
        if listings.replace(listings.get() + 1) == 1 {
            admin.resize(range("5-17")).await?;
        }
        Ok::<_, Error>([10, 17, 19].map(|port| (port.into(), "a".into())).into())
    };
    let report = allocator.repair(Duration::ZERO, list).await.unwrap();
    assert_eq!((report.restored, report.freed), (ports([17]), ports([15])));
    assert_eq!(allocator.values().await, Ok(ports([10, 17])));
}

#[tokio::test(start_paused = true)]
async fn a_resize_that_fails_loses_nothing_and_can_be_repeated() {
    for fault in [Fault::Refused, Fault::Lost, Fault::Unacknowledged] {
        let (allocator, link) = stored("5-6").await;
        allocator.allocate_many(2).await.unwrap();
        link.fail_after(0, fault);
        allocator.resize(range("1-9")).await.unwrap_err();
        assert_eq!(allocator.resize(range("1-9")).await, Ok(fault != Fault::Unacknowledged));
        assert_eq!(allocator.values().await, Ok(ports([5, 6])));
    }
}

#[tokio::test(start_paused = true)]
async fn processes_that_drain_a_growing_range_get_every_value_once() {
    let (admin, link) = stored("10.0.0.224/28").await;
    let drain = async |_| {
        let (allocator, mut taken) = (peer_of(&link).await, Vec::new());
        loop {
            match allocator.allocate_next().await {
                Ok(value) => taken.push(value),
                Err(Error::Full { range, .. }) if range.size() == 254 => return taken,
                Err(Error::Full { .. }) => sleep(LATENCY).await,
                Err(error) => panic!("{error}"),
            }
        }
    };
    let grow = async {
        for prefix in (24..28).rev() {
            sleep(20 * LATENCY).await;
            admin.resize(range(&format!("10.0.0.224/{prefix}"))).await.unwrap();
        }
    };
    let taken = tokio::join!(join_all((0..5).map(drain)), grow).0.concat();
    assert_eq!((taken.len(), BTreeSet::from_iter(&taken).len()), (254, 254));
}

#[derive(Clone, Debug)]
enum Step {
    Allocate(u8),
    Many(usize),
    Release(u8),
    ReleaseAllBut(usize),
    /// Around this number, with this many host bits.
    Resize(u8, u32),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        any::<u8>().prop_map(Step::Allocate),
        (0..9_usize).prop_map(Step::Many),
        any::<u8>().prop_map(Step::Release),
        (0..3_usize).prop_map(Step::ReleaseAllBut),
        (any::<u8>(), 2..=8_u32).prop_map(|(number, bits)| Step::Resize(number, bits)),
    ]
}

/// A spec of IPv4, IPv6 or ports, and the last bytes of its values.
fn block(kind: usize, number: u8, bits: u32) -> (String, RangeInclusive<u8>) {
    let mask = u8::MAX >> (8 - bits);
    let (low, high) = (number & !mask, number | mask);
    match kind {
        0 => (format!("10.0.0.{low}/{}", 32 - bits), low + 1..=high - 1),
        1 => (format!("fd00::{low:x}/{}", 128 - bits), low + 1..=high),
        _ => (format!("{low}-{high}"), low..=high),
    }
}

async fn follow_the_model(kind: usize, steps: Vec<(bool, Step)>) {
    let nth = |n: u8| value(&[format!("10.0.0.{n}"), format!("fd00::{n:x}"), n.to_string()][kind]);
    let values_of = |(_, numbers): (String, RangeInclusive<u8>)| BTreeSet::from_iter(numbers.map(nth));
    let (first, link) = stored(&block(kind, 128, 5).0).await;
    let (second, mut inside, mut held) =
        (peer_of(&link).await, values_of(block(kind, 128, 5)), BTreeSet::new());
    for (is_first, step) in steps {
        let allocator = if is_first { &first } else { &second };
        match step {
            Step::Allocate(n) => {
                assert_eq!(
                    allocator.allocate(nth(n)).await.is_ok(),
                    inside.contains(&nth(n)) && held.insert(nth(n))
                );
            }
            Step::Many(count) => match allocator.allocate_many(count).await {
                Ok(values) => {
                    assert!(values.into_iter().all(|value| inside.contains(&value) && held.insert(value)))
                }
                Err(_) => assert!(held.len() + count > inside.len()),
            },
            Step::Release(n) => assert_eq!(allocator.release(nth(n)).await, Ok(held.remove(&nth(n)))),
            Step::ReleaseAllBut(kept) => {
                let spare: Vec<Value> = held.iter().skip(kept).copied().collect();
                held.retain(|value| !spare.contains(value));
                assert_eq!(allocator.release_many(spare.clone()).await, Ok(spare));
            }
            Step::Resize(number, bits) => {
                let wanted = values_of(block(kind, number, bits));
                let left_out = Vec::from_iter(&held - &wanted);
                match allocator.resize(range(&block(kind, number, bits).0)).await {
                    Ok(changed) => {
                        assert_eq!((left_out, changed), (vec![], wanted != inside));
                        inside = wanted;
                    }
                    Err(Error::InUse { values, .. }) => assert!(values == left_out && !values.is_empty()),
                    Err(error) => panic!("{error}"),
                }
            }
        }
        // A third process looks, so that what the other two know goes stale.
        let stored = peer_of(&link).await.snapshot().await.unwrap().0;
        assert_eq!((&stored.values().collect(), stored.free()), (&held, inside.len() - held.len()));
    }
}

proptest! {
    #[test]
    fn two_processes_that_resize_agree_with_a_plain_set(
        kind in 0..3_usize,
        steps in prop::collection::vec((any::<bool>(), step()), 0..60),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(follow_the_model(kind, steps));
    }
}
