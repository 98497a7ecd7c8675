//! Repair of one stored range.

use std::{cell::Cell, time::Duration};

use lbaddr::range::{Error, RepairReport, StoredAllocator, Value};

use crate::support::{KEY, Link, peer_of, ports, range, stored};

const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(1);

fn owners(held: &[(u16, &str)]) -> Result<Vec<(Value, String)>, Error> {
    Ok(held.iter().map(|(port, owner)| (Value::Port(*port), owner.to_string())).collect())
}

async fn repair(allocator: &StoredAllocator, grace: Duration, held: &[(u16, &str)]) -> RepairReport {
    // Grace is counted on the system's clock, since it spans processes. This makes `SHORT` pass.
    std::thread::sleep(2 * SHORT);
    allocator.repair(grace, async || owners(held)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn missing_values_are_restored_and_duplicates_and_strays_reported() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    let held = [(1, "a"), (1, "b"), (2, "c"), (2, "c"), (77, "d")];
    let report = repair(&allocator, LONG, &held).await;
    assert_eq!(
        serde_json::json!(report),
        serde_json::json!({
            "restored": [2], "freed": [], "waiting": [],
            "duplicates": [{"value": 1, "owners": ["a", "b"]}],
            "strays": [{"value": 77, "owners": ["d"]}],
        })
    );
    assert_eq!(allocator.values().await.unwrap(), ports([1, 2]));

    link.calls();
    repair(&allocator, LONG, &held).await;
    assert_eq!(link.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_range_is_created_with_what_its_owners_hold_in_one_write() {
    let link = Link::new();
    let allocator = StoredAllocator::new(link.clone(), KEY, range("1-9"));
    assert_eq!(repair(&allocator, LONG, &[(4, "a")]).await.restored, ports([4]));
    assert_eq!((link.writes(), allocator.values().await.unwrap()), (1, ports([4])));
}

#[tokio::test(start_paused = true)]
async fn a_value_whose_owner_is_not_stored_yet_stays_taken() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    for grace in [SHORT, LONG, LONG, LONG] {
        assert_eq!(repair(&peer_of(&link).await, grace, &[]).await.waiting, ports([1]));
        assert_eq!(peer_of(&link).await.allocate(1).await, Err(Error::AlreadyAllocated(1.into())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leak_is_freed_by_another_process_once_its_grace_is_over() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    repair(&allocator, SHORT, &[]).await;
    // The note survives other callers' writes.
    peer_of(&link).await.allocate(2).await.unwrap();
    assert_eq!(repair(&peer_of(&link).await, SHORT, &[(2, "a")]).await.freed, ports([1]));
    assert_eq!(allocator.values().await.unwrap(), ports([2]));
}

#[tokio::test(start_paused = true)]
async fn grace_starts_again_after_an_owner_a_release_or_an_earlier_leak() {
    for event in ["owner", "release", "leak"] {
        let (allocator, _) = stored("1-9").await;
        allocator.allocate(1).await.unwrap();
        repair(&allocator, SHORT, &[]).await;
        match event {
            "owner" => assert_eq!(repair(&allocator, SHORT, &[(1, "a")]).await, RepairReport::default()),
            "release" => assert_eq!(allocator.release(1).await, Ok(true)),
            _ => assert_eq!(repair(&allocator, SHORT, &[]).await.freed, ports([1])),
        }
        assert_eq!(allocator.allocate(1).await.is_ok(), event != "owner");
        assert_eq!(repair(&allocator, SHORT, &[]).await.waiting, ports([1]), "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leak_that_changes_hands_while_the_owners_are_listed_is_not_freed() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    repair(&allocator, SHORT, &[]).await;
    std::thread::sleep(2 * SHORT);

    let peer = peer_of(&link).await;
    let list_during_traffic = async || {
        peer.release(1).await?;
        peer.allocate(1).await?;
        peer.allocate(2).await?;
        owners(&[])
    };
    assert_eq!(allocator.repair(SHORT, list_during_traffic).await.unwrap().freed, []);
    assert_eq!(allocator.values().await.unwrap(), ports([1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_comes_and_goes_while_the_owners_are_listed_is_not_restored() {
    let (allocator, _) = stored("1-9").await;
    let is_first = Cell::new(true);
    let list = async || owners(if is_first.replace(false) { &[(1, "short-lived")] } else { &[] });
    assert_eq!(allocator.repair(LONG, list).await.unwrap(), RepairReport::default());
}

#[tokio::test(start_paused = true)]
async fn repair_does_not_free_a_value_between_its_owners_deletion_and_its_release() {
    let (allocator, _) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    // One repair ran just before the owner was stored; the next runs just after it is deleted.
    repair(&allocator, SHORT, &[]).await;
    let mut deletion = allocator.operation();
    deletion.release([1]).await.unwrap();
    assert_eq!(repair(&allocator, SHORT, &[]).await.freed, []);
    deletion.commit().await.unwrap();
    assert_eq!(allocator.used().await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_leaks_is_freed_over_several_repairs() {
    let (allocator, _) = stored("10.0.0.0/16").await;
    allocator.allocate_many(15_000).await.unwrap();
    let mut freed = Vec::new();
    for _ in 0..3 {
        freed.push(repair(&allocator, SHORT, &[]).await.freed.len());
    }
    assert_eq!((freed, allocator.used().await), (vec![0, 10_000, 5000], Ok(0)));
}
