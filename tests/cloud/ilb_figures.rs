//! What load balancers cost, on tokio's paused clock and by counts.

use std::sync::Arc;

use lbaddr::ilb::{Provisioner, Spec};
use lbaddr_fakes::{FakeCloud, sample};
use tokio::time::Instant;

use crate::{
    each_fault::each_fault_at_each_call,
    promises::Promises,
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

/// With operations of one second, the seconds that `work` takes are its longest chain of writes.
async fn chain<T>(work: impl Future<Output = T>) -> u64 {
    let started = Instant::now();
    work.await;
    started.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn chains_of_writes_for_create_port_edit_and_delete() {
    let hosted = Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/shared-1"], ..ORDERS };
    for (wish, expected) in [
        (ORDERS, [3, 2, 3]),
        (Wish { families: &["IPv4", "IPv6"], ..ORDERS }, [3, 2, 3]),
        (Wish { instances: &[], groups: &["us-central1-a/workers"], retain: true, ..ORDERS }, [3, 2, 3]),
        (hosted, [3, 2, 3]),
        (Wish { labels: &[("team", "ledger")], ..ORDERS }, [3, 2, 3]),
    ] {
        // The second edit also moves the health check, which follows the lowest port: admit, probe, shut out.
        let [create, _, delete] = expected;
        for (ports, expected) in [(&["80", "443"][..], expected), (&["8080"], [create, 3, delete])] {
            let cloud = FakeCloud::new();
            cloud.add(sample::instance_group("workers")).unwrap();
            add_vm_in(&cloud, "shared-1", &add_shared_vpc(&cloud));
            cloud.set_operation_delay(SECOND);
            let planned = provisioner(&cloud).build().plan(&wish.spec()).await.unwrap().longest_chain();
            let create = chain(wish.apply(&cloud)).await;
            let edit = chain(Wish { ports, ..wish }.apply(&cloud)).await;
            let delete = chain(async { wish.delete(&cloud).await.unwrap() }).await;
            assert_eq!(([create, edit, delete], planned as u64), (expected, create), "{wish:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_fault_at_any_call_of_a_port_or_protocol_edit_loses_the_ip() {
    let probed = Wish { probe: Some((9000, None)), ..ORDERS };
    for first in
        [probed, Wish { address: Some("unshared"), ..probed }, Wish { families: &["IPv6"], ..probed }]
    {
        for ports in [&["80", "443"][..], &["80/udp"]] {
            let edited = Wish { ports, ..probed };
            let cloud = FakeCloud::new();
            add_users_address(&cloud, "unshared", "10.128.0.60");
            let start = Promises::watch(&cloud);
            start.reported("orders", first.try_apply(&cloud).await.unwrap().ips[0]);
            let finish = async |(cloud, promises): (FakeCloud, Promises), _| {
                promises.reported("orders", edited.apply(&cloud).await);
                promises.assert_kept(format!("{ports:?}"));
            };
            each_fault_at_each_call(
                async || start.fork(),
                async |(cloud, _)| edited.try_apply(cloud).await,
                finish,
            )
            .await;
        }
    }
}

#[tokio::test]
async fn checking_a_thousand_unchanged_balancers_takes_a_few_requests() {
    let cloud = FakeCloud::new();
    cloud.add(sample::instance_group("workers")).unwrap();
    let file: String = (0..1000)
        .map(|index| {
            format!("---\n{{name: lb-{index}, ports: [80], backends: {{groups: [us-central1-a/workers]}}}}\n")
        })
        .collect();
    let specs = Spec::parse(file.as_bytes()).unwrap();
    assert!(provisioner(&cloud).build().ensure_all(&specs).await.iter().all(Result::is_ok));

    let emulator = cloud.serve_on_free_port().await.unwrap();
    let over_http = Provisioner::builder(Arc::new(emulator.client().unwrap()), cloud.region()).build();
    for (specs, requests) in [(&specs[..], 16), (&specs[999..], 18)] {
        let results = without_writes(&cloud, over_http.ensure_all(specs)).await;
        assert!(results.iter().all(|result| result.as_ref().is_ok_and(|applied| !applied.changed)));
        assert!((1..=requests).contains(&cloud.calls().len()), "{:#?}", cloud.calls());
    }
}
