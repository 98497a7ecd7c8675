//! The master-count reconciler. A number stands for the address 10.0.0.N.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Endpoints;
use lbaddr::cluster::{Effect, ErrorKind, MasterCountReconciler, Registry};
use proptest::prelude::*;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    plane::{fields, kind, name},
    support::{Fault, LATENCY, Link},
};

fn replica(link: &Arc<Link>, count: usize, own: u8) -> MasterCountReconciler {
    MasterCountReconciler::new(
        Registry::endpoints(link.clone()),
        [10, 0, 0, own].into(),
        count.try_into().unwrap(),
    )
}

async fn holding(subsets: &[impl AsRef<[u8]>], port: u16) -> Arc<Link> {
    let subset = |octets: &[u8]| {
        let addresses: Vec<_> = octets.iter().map(|octet| json!({"ip": format!("10.0.0.{octet}")})).collect();
        json!({"addresses": addresses, "ports": [{"name": "https", "port": port}]})
    };
    let subsets: Vec<_> = subsets.iter().map(|octets| subset(octets.as_ref())).collect();
    let endpoints: Endpoints = serde_json::from_value(json!({"subsets": subsets})).unwrap();
    let link = Link::new();
    Registry::endpoints(link.peer()).create_named(&name("kubernetes"), endpoints).await.unwrap();
    link
}

/// Each subset's addresses and first port.
async fn stored(link: &Link) -> Vec<(Vec<u8>, i32)> {
    let subsets = Registry::endpoints(link.peer()).get(&name("kubernetes")).await.unwrap().subsets;
    let summary = |subset: k8s_openapi::api::core::v1::EndpointSubset| {
        let octets = subset.addresses.unwrap().into_iter().map(|address| address.ip[7..].parse().unwrap());
        (octets.collect(), subset.ports.unwrap()[0].port)
    };
    subsets.into_iter().flatten().map(summary).collect()
}

#[tokio::test(start_paused = true)]
async fn a_missing_object_is_created() {
    let link = Link::new();
    assert_eq!(replica(&link, 1, 1).reconcile().await, Ok(Effect::Created));
    assert_eq!(stored(&link).await, [(vec![1], 6443)]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_adds_itself_and_drops_those_that_follow_it() {
    for (count, own, before, after) in [
        (3, 1, vec![vec![2, 1]], vec![2, 1]),
        (3, 2, vec![vec![9, 10]], vec![10, 2, 9]),
        (3, 2, vec![vec![1, 2, 3, 4, 5]], vec![1, 2, 5]),
        (2, 3, vec![vec![1, 2]], vec![2, 3]),
        (3, 1, vec![vec![1, 2], vec![3]], vec![1]),
        (3, 1, vec![], vec![1]),
        (2, 1, vec![vec![1, 2, 2]], vec![1, 2]),
        // In these two, Kubernetes loses its place after wrapping around.
        (2, 4, vec![vec![1, 2, 3]], vec![3, 4]),
        (1, 3, vec![vec![1, 2]], vec![3]),
    ] {
        let link = holding(&before, 6443).await;
        let changes = before != [after.clone()];
        let effect = replica(&link, count, own).reconcile().await.unwrap();
        assert_eq!((effect == Effect::Updated, link.writes()), (changes, changes.into()), "{before:?}");
        assert_eq!(stored(&link).await, [(after, 6443)], "{before:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_port_is_fixed_only_if_that_is_on() {
    for (is_on, port) in [(true, 6443), (false, 443)] {
        let link = holding(&[[1, 2]], 443).await;
        replica(&link, 2, 1).reconcile_ports(is_on).reconcile().await.unwrap();
        assert_eq!((link.writes(), stored(&link).await), (is_on.into(), vec![(vec![1, 2], port)]));
    }
}

#[tokio::test(start_paused = true)]
async fn removal_writes_only_if_the_address_is_there() {
    let link = holding(&[[1]], 6443).await;
    assert_eq!(replica(&link, 3, 2).remove_own_address().await, Ok(Effect::Unchanged));
    assert_eq!(replica(&link, 3, 1).remove_own_address().await, Ok(Effect::Updated));
    assert_eq!(replica(&link, 3, 1).remove_own_address().await, Ok(Effect::Unchanged));
    assert_eq!((link.writes(), stored(&link).await), (1, vec![]));
    assert_eq!(replica(&Link::new(), 3, 1).remove_own_address().await, Ok(Effect::Unchanged));
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_a_race_reads_again() {
    let link = Link::new();
    let [a, b, c] = [1, 2, 3].map(|own| replica(&link, 3, own));
    tokio::try_join!(a.reconcile(), b.reconcile(), c.reconcile()).unwrap();
    assert_eq!(stored(&link).await, [(vec![1, 2, 3], 6443)]);
    tokio::try_join!(a.remove_own_address(), c.remove_own_address()).unwrap();
    assert_eq!(stored(&link).await, [(vec![2], 6443)]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_evicts_nobody() {
    let link = holding(&[[1, 2]], 6443).await;
    link.fail_after(0, Fault::Refused);
    assert_eq!((kind(replica(&link, 3, 3).reconcile().await), link.writes()), (ErrorKind::Unavailable, 0));
}

#[tokio::test(start_paused = true)]
async fn an_address_that_nobody_could_reach_is_refused() {
    let loopback = MasterCountReconciler::new(
        Registry::endpoints(Link::new()),
        [127, 0, 0, 1].into(),
        1.try_into().unwrap(),
    );
    assert_eq!(fields(loopback.reconcile().await), ["subsets[0].addresses[0].ip"]);
}

#[tokio::test(start_paused = true)]
async fn stop_waits_for_a_reconcile_in_flight_and_ends_later_ones() {
    let link = holding(&[[2]], 6443).await;
    let leaving = replica(&link, 3, 1);
    let stop = async {
        sleep(LATENCY / 2).await;
        leaving.stop().await;
        link.writes()
    };
    assert_eq!(tokio::join!(leaving.reconcile(), stop), (Ok(Effect::Updated), 1));
    leaving.remove_own_address().await.unwrap();
    assert_eq!(leaving.reconcile().await, Ok(Effect::Unchanged));
    assert_eq!(stored(&link).await, [(vec![2], 6443)]);
}

proptest! {
    #[test]
    fn replicas_converge_on_exactly_their_addresses_and_stop_writing(
        live in prop::collection::btree_set(1..25_u8, 1..7),
        start in prop::option::of(prop::collection::vec(prop::collection::vec(1..25_u8, 1..10), 0..3)),
        port in prop::sample::select(&[443, 6443][..]),
        seed: u64,
    ) {
        use rand::{SeedableRng, seq::SliceRandom};

        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(async {
            let link = match &start {
                Some(subsets) => holding(subsets, port).await,
                None => Link::new(),
            };
            let mut replicas: Vec<_> = live.iter().map(|own| replica(&link, live.len(), *own)).collect();
            let mut rng = rand::rngs::StdRng::seed_from_u64(seed);
            for _ in 0..=live.len() {
                link.calls();
                replicas.shuffle(&mut rng);
                // Some take turns, and some race.
                for together in replicas.chunks(1 + seed as usize % 3) {
                    futures::future::try_join_all(together.iter().map(MasterCountReconciler::reconcile)).await.unwrap();
                }
            }
            let mut subsets = stored(&link).await;
            subsets[0].0.sort_unstable();
            assert_eq!((subsets, link.writes()), (vec![(Vec::from_iter(live), 6443)], 0));
        });
    }
}
