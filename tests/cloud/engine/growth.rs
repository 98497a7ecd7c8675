//! Ten times the balancers cost at most 11 times the bytes and the requests, counted on the wire.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use lbaddr::ilb::{Provisioner, Retention, Spec};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use crate::{diagnosis_support::add_group, read_costs::counting_client, support::*};

/// Each edit of a balancer is laid over the one before. `N` is its number.
const JOBS: [(&str, &str); 8] = [
    ("create", "name: lb-N, ports: [80]"),
    ("add a port", "name: lb-N, ports: [80, 443]"),
    ("drop a port", "name: lb-N, ports: [80]"),
    ("swap a VM", "name: lb-N, ports: [80], backends: {instances: [us-central1-b/vm-2]}"),
    (
        "change the targets",
        "name: lb-N, ports: [80], backends: {instances: [us-central1-b/vm-2]}, targetTags: [web]",
    ),
    ("move", "name: lb-N, ports: [80], backends: {instances: [us-central1-b/vm-2]}, ip: 10.128.2.N"),
    (
        "leave the firewall",
        "name: lb-N, ports: [80], backends: {instances: [us-central1-b/vm-2]}, manageFirewall: false",
    ),
    ("adopt", "name: adopted-N, ports: [80], adopt: legacy-N, backends: {groups: [us-central1-a/workers]}"),
];

/// The bytes, requests and listings of each job.
async fn costs(count: usize) -> Vec<(&'static str, [usize; 3])> {
    let cloud = FakeCloud::new();
    cloud.add(sample::firewall("theirs")).unwrap();
    cloud.set_tags(&parse("projects/demo/zones/us-central1-b/instances/vm-2"), &["web"]).unwrap();
    add_group(&cloud, "workers", &["us-central1-a/vm-1"]);
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let (client, bytes) = counting_client(emulator.address()).await;
    let ours = Provisioner::builder(Arc::new(client), cloud.region())
        .owner(parse("shop"))
        .allow_interruption(true)
        .build();
    let specs = |keys: &str| {
        let usual = "backends: {instances: [us-central1-a/vm-1]}, sourceRanges: [10.0.0.0/8]";
        let entry = |number: usize| {
            format!(
                "- {{<<: {{{usual}}}, {}}}\n",
                keys.replace("-N", &format!("-{number}")).replace(".N", &format!(".{number}"))
            )
        };
        Spec::parse(String::from_iter((1..=count).map(entry)).as_bytes()).unwrap()
    };
    let mut costs = Vec::new();
    let mut note = |job| {
        let listings = cloud.calls().iter().filter(|call| call.verb == Verb::List).count();
        costs.push((job, [bytes.swap(0, Relaxed), cloud.calls().len(), listings]));
        cloud.clear_calls();
    };
    for (job, keys) in JOBS {
        if job == "adopt" {
            for number in 1..=count {
                let name = format!("legacy-{number}");
                cloud.add(sample::health_check(&name)).unwrap();
                cloud.add(sample::backend_service(&name, &name)).unwrap();
                cloud
                    .add(sample::forwarding_rule(&name, &name, Some(&format!("10.128.3.{number}"))))
                    .unwrap();
            }
        }
        for applied in ours.ensure_all(&specs(keys)).await {
            assert!(applied.unwrap().changed, "{job}");
        }
        note(job);
    }
    let ids: Vec<_> = specs(JOBS[0].1).iter().map(|spec| (spec.id().clone(), Retention::ByLabel)).collect();
    assert!(ours.delete_all(&ids).await.into_iter().all(|deleted| deleted.unwrap().changed));
    note("delete");
    costs
}

#[tokio::test]
async fn every_job_of_a_batch_is_linear() {
    for ((job, few), (_, many)) in costs(17).await.into_iter().zip(costs(170).await) {
        println!("{job}: bytes, requests and listings go from {few:?} to {many:?}");
        assert!(many[0] <= 11 * few[0] && many[1] <= 11 * few[1], "{job}");
        // A listing for each balancer would cost the cloud in proportion to the square. More pages are no more listings.
        assert!(many[2] <= few[2] + 4, "{job}");
        assert!(many[0] / 170 * 1000 < 100_000_000, "{job}");
    }
}
