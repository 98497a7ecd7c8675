//! The stored allocator and its operations.

use std::collections::BTreeSet;

use futures::future::join_all;
use lbaddr::{
    range::{Error, Snapshot, StoredAllocator, Value},
    store::Store,
};
use tokio::time::{sleep, timeout};

use crate::support::{Fault, KEY, LATENCY, Link, peer_of, ports, range, stored};

#[tokio::test(start_paused = true)]
async fn nothing_works_until_the_range_is_initialized() {
    let link = Link::new();
    let allocator = StoredAllocator::new(link.clone(), KEY, range("1-9"));
    assert!(matches!(allocator.allocate_next().await, Err(Error::NotInitialized { .. })));
    assert!(matches!(allocator.release(1).await, Err(Error::NotInitialized { .. })));
    assert_eq!(link.writes(), 0);

    let rival = StoredAllocator::new(link.peer(), KEY, range("1-9"));
    let created = tokio::try_join!(allocator.initialize(), rival.initialize()).unwrap();
    assert!(created.0 != created.1);
    allocator.allocate(1).await.unwrap();
    assert_eq!((rival.initialize().await, rival.used().await, rival.free().await), (Ok(false), Ok(1), Ok(8)));
}

#[tokio::test(start_paused = true)]
async fn the_common_path_is_one_write_and_no_read() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    allocator.allocate_many(3).await.unwrap();
    assert_eq!(allocator.release(1).await, Ok(true));
    assert_eq!(link.calls(), ["put"; 3]);

    peer_of(&link).await.allocate(1).await.unwrap();
    allocator.refresh().await.unwrap();
    allocator.allocate_next().await.unwrap();
    assert_eq!(link.calls(), ["get", "put"]);
}

#[tokio::test(start_paused = true)]
async fn callers_who_arrive_together_share_a_write_and_keep_their_own_answers() {
    let (allocator, link) = stored("1-100").await;
    let (first, second, too_many, others) = tokio::join!(
        allocator.allocate(7),
        allocator.allocate(7),
        allocator.allocate_many(usize::MAX),
        join_all((0..60).map(|_| allocator.allocate_next())),
    );
    assert_eq!(link.calls(), ["put"]);
    assert_eq!(BTreeSet::from([first.is_ok(), second.is_ok()]).len(), 2);
    assert!(matches!(too_many, Err(Error::Full { .. })));
    assert_eq!(others.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>().len(), 60);
    assert_eq!(allocator.used().await, Ok(61));
}

#[tokio::test(start_paused = true)]
async fn taken_full_and_already_free_are_confirmed_against_the_store() {
    let (allocator, link) = stored("1-2").await;
    let peer = peer_of(&link).await;
    allocator.allocate_many(2).await.unwrap();

    peer.release(1).await.unwrap();
    allocator.allocate(1).await.unwrap();
    peer.release(2).await.unwrap();
    assert_eq!(allocator.allocate_next().await, Ok(Value::Port(2)));
    assert_eq!(peer.release(2).await, Ok(true));

    link.calls();
    assert_eq!(allocator.allocate(1).await, Err(Error::AlreadyAllocated(Value::Port(1))));
    assert_eq!((allocator.release(2).await, allocator.release(3).await), (Ok(false), Ok(false)));
    assert_eq!(link.calls(), ["get"; 3]);
}

#[tokio::test(start_paused = true)]
async fn processes_that_drain_one_range_get_every_value_once() {
    let (_, link) = stored("10.0.0.0/24").await;
    let drain = async |allocator: &StoredAllocator| {
        let mut taken = Vec::new();
        loop {
            match allocator.allocate_next().await {
                Ok(value) => taken.push(value),
                Err(Error::Full { .. }) => return taken,
                Err(error) => panic!("{error}"),
            }
        }
    };
    let processes = join_all((0..5).map(|_| peer_of(&link))).await;
    let taken = join_all(processes.iter().chain(&processes).map(drain)).await.concat();
    assert_eq!((taken.len(), BTreeSet::from_iter(&taken).len()), (254, 254));
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_leaves_no_trace_for_the_next_to_store() {
    for fault in [Fault::Refused, Fault::Lost] {
        let (allocator, link) = stored("1-9").await;
        allocator.allocate(1).await.unwrap();
        link.fail_after(0, fault);
        let (allocated, released, refused) =
            tokio::join!(biased; allocator.allocate(2), allocator.release(1), allocator.allocate(2));
        assert_eq!(allocated.unwrap_err().is_outcome_unknown(), fault == Fault::Lost);
        assert_eq!(released.unwrap_err().is_outcome_unknown(), fault == Fault::Lost);
        // It was "taken" only by the write that failed.
        assert!(matches!(refused, Err(Error::Store(error)) if !error.is_outcome_unknown()));

        allocator.allocate(3).await.unwrap();
        assert_eq!(allocator.values().await.unwrap(), ports([1, 3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_timed_out_but_landed_is_not_repeated_under_the_next_holder() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    link.fail_after(0, Fault::Unacknowledged);
    assert!(allocator.release(1).await.unwrap_err().is_outcome_unknown());
    peer_of(&link).await.allocate(1).await.unwrap();

    allocator.allocate(2).await.unwrap();
    sleep(1000 * LATENCY).await;
    assert_eq!(allocator.values().await.unwrap(), ports([1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_gives_up_leaks_nothing_and_strands_nobody() {
    let (allocator, _) = stored("1-9").await;
    let (impatient, patient) =
        tokio::join!(timeout(LATENCY / 2, allocator.allocate(1)), allocator.allocate(2));
    assert!(impatient.is_err() && patient.is_ok());
    sleep(10 * LATENCY).await;
    assert_eq!(allocator.values().await.unwrap(), ports([2]));
}

#[test]
fn an_allocator_outlives_a_runtime_that_stops_in_mid_write() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let allocator = runtime().block_on(async {
        let (allocator, _) = stored("1-9").await;
        timeout(LATENCY / 2, allocator.allocate(1)).await.unwrap_err();
        allocator
    });
    assert_eq!(runtime().block_on(async { timeout(100 * LATENCY, allocator.allocate(2)).await }), Ok(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn create_or_update_needs_the_current_version() {
    let (allocator, link) = stored("1-9").await;
    let is_conflict = |result| matches!(result, Err(Error::Conflict { .. }));
    let (empty, stale) = allocator.snapshot().await.unwrap();
    allocator.allocate(1).await.unwrap();
    assert!(is_conflict(allocator.create_or_update(&empty, None).await));
    assert!(is_conflict(allocator.create_or_update(&empty, Some(stale)).await));

    let current = allocator.snapshot().await.unwrap().1;
    let other = allocator.create_or_update(&Snapshot::new(range("1-8")), Some(current)).await;
    assert!(matches!(other, Err(Error::MismatchedRange { .. })));
    let restored = allocator.create_or_update(&empty, Some(current)).await.unwrap();
    assert_eq!(allocator.snapshot().await, Ok((empty.clone(), restored)));

    link.delete(KEY, restored).await.unwrap();
    assert!(is_conflict(allocator.create_or_update(&empty, Some(restored)).await));
    assert!(matches!(allocator.allocate(1).await, Err(Error::NotInitialized { .. })));
}

#[tokio::test(start_paused = true)]
async fn damaged_or_different_data_is_never_overwritten() {
    for (bytes, cause) in [
        (b"k8s\0junk".to_vec(), "/lbaddr/ranges/test is damaged"),
        (Snapshot::new(range("1-8")).to_protobuf(), "the range is 1-8, not 1-9"),
    ] {
        let (allocator, link) = stored("1-9").await;
        let version = allocator.snapshot().await.unwrap().1;
        let version = link.put(KEY, &bytes, Some(version), None).await.unwrap();
        for error in [
            allocator.allocate_next().await.unwrap_err(),
            allocator.release(1).await.unwrap_err(),
            allocator.initialize().await.unwrap_err(),
            allocator.repair(LATENCY, async || Ok::<_, Error>(Vec::new())).await.unwrap_err(),
        ] {
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert_eq!(link.get(KEY).await.unwrap().unwrap().version, version);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_allocates_at_once_and_releases_only_on_commit() {
    for (ending, left) in [("commit", &[2][..]), ("roll back", &[1]), ("drop", &[1]), ("keep", &[1, 2])] {
        let (allocator, _) = stored("1-9").await;
        allocator.allocate(1).await.unwrap();
        let mut operation = allocator.operation();
        operation.allocate(2).await.unwrap();
        operation.release([1]).await.unwrap();
        operation.allocate_each(&[None, Some(Value::Port(1))]).await.unwrap_err();
        assert_eq!(allocator.values().await.unwrap(), ports([1, 2]));

        match ending {
            "commit" => operation.commit().await.unwrap(),
            "roll back" => operation.roll_back().await.unwrap(),
            "drop" => drop(operation),
            _ => {
                operation.keep_if_dropped();
                drop(operation);
            }
        }
        sleep(10 * LATENCY).await;
        assert!(
            allocator.values().await.unwrap().into_iter().eq(left.iter().copied().map(Value::Port)),
            "{ending}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_fails_keeps_the_allocations() {
    let (allocator, link) = stored("1-9").await;
    allocator.allocate(1).await.unwrap();
    let mut operation = allocator.operation();
    operation.allocate(2).await.unwrap();
    operation.release([1]).await.unwrap();
    link.fail_after(0, Fault::Refused);
    operation.commit().await.unwrap_err();
    sleep(10 * LATENCY).await;
    assert_eq!(allocator.values().await.unwrap(), ports([1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_pick_never_lands_on_a_value_that_the_same_call_names() {
    for _ in 0..20 {
        let (allocator, _) = stored("1-2").await;
        assert_eq!(
            allocator.operation().allocate_each(&[None, Some(1.into())]).await.unwrap(),
            ports([2, 1])
        );
    }
}
