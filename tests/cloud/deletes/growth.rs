//! Ten times the load balancers cost at most eleven times the bytes and the requests.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use lbaddr::{
    audit::{Auditor, Pruner, Selection, Sweeper},
    ilb::Spec,
};
use lbaddr_fakes::FakeCloud;

use super::{OWNER, entry};
use crate::{audit_support::links, read_costs::counting_client, support::parse, wish::provisioner};

/// The requests and bytes of an audit of `count` load balancers, of pruning nine tenths, and of sweeping all.
async fn costs(count: usize) -> [(usize, usize); 3] {
    let cloud = FakeCloud::new();
    let empty = links(&cloud);
    let keys = |index| format!("name: lb-{index}, ports: [80], backends: {{instances: []}}");
    let specs: Vec<Spec> = (0..count).map(|index| entry(&keys(index))).collect();
    let provisioner = provisioner(&cloud).owner(parse(OWNER)).build();
    let create = async || assert!(provisioner.ensure_all(&specs).await.iter().all(Result::is_ok));
    create().await;
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let (client, bytes) = counting_client(emulator.address()).await;
    let (client, region) = (Arc::new(client), cloud.region());
    let spent = || {
        let spent = (cloud.calls().len(), bytes.swap(0, Relaxed));
        cloud.clear_calls();
        spent
    };
    spent();
    assert_eq!(Auditor::new(client.clone(), region.clone()).run().await.unwrap().groups.len(), count);
    let audit = spent();

    let wanted = specs[..count / 10].iter().map(|spec| (region.clone(), spec.clone()));
    let pruner = Pruner::new(client.clone(), parse(OWNER), wanted).unwrap().max_deletes(count);
    let plan = pruner.plan().await.unwrap();
    assert_eq!(pruner.run(&plan).await.unwrap().balancers.len(), count / 10 * 9);
    let prune = spent();
    create().await;
    spent();

    let sweeper = Sweeper::new(client, region, parse(OWNER)).unwrap().min_age(Duration::ZERO);
    sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
    assert_eq!(links(&cloud), empty);
    [audit, prune, spent()]
}

#[tokio::test]
async fn audit_prune_and_sweep_grow_no_faster_than_the_job() {
    let (few, many) = (costs(20).await, costs(200).await);
    for (job, (few, many)) in ["audit", "prune", "sweep"].into_iter().zip(few.into_iter().zip(many)) {
        println!("{job}: {few:?} and {many:?}");
        assert!(many.0 <= 11 * few.0 && many.1 <= 11 * few.1, "{job}: {few:?} and {many:?}");
    }
}
