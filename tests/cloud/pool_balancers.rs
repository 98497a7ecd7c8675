//! Load balancers that take their IPs from a pool, and the audit of pools.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use lbaddr::{
    address::Pool,
    audit::{Auditor, Expected},
    compute::{Kind, Subnetwork},
    ilb::{Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{each_fault::each_fault_at_each_call, promises::Promises, support::*, wish::provisioner};

fn spec(name: &str, keys: &str) -> Spec {
    let file =
        format!("{{name: {name}, ports: [80], backends: {{instances: [us-central1-a/vm-1]}}, {keys}}}");
    Spec::parse(file.as_bytes()).unwrap().remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_file_fills_its_pool_with_one_insert_each_before_the_cloud_picks() {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(SECOND);
    // The cloud's own next picks would be .5 and .6.
    let pooled =
        (0..4).map(|index| spec(&format!("p{index}"), "ipFrom: [10.128.0.0/29, 10.128.0.8-10.128.0.9]"));
    let specs: Vec<_> =
        [spec("any", "")].into_iter().chain(pooled).chain([spec("named", "ip: 10.128.0.7")]).collect();
    let one_too_many = [&[spec("p4", "ipFrom: 10.128.0.7")], &specs[..]].concat();
    refused(provisioner(&cloud).build().plan_all(&one_too_many).await.remove(0), &["full", "address named"]);
    let applied = provisioner(&cloud).build().ensure_all(&specs).await;
    let ips = BTreeSet::from_iter(applied[1..5].iter().map(|applied| applied.as_ref().unwrap().ips[0]));
    assert_eq!(ips, ["10.128.0.5", "10.128.0.6", "10.128.0.8", "10.128.0.9"].map(ip).into());
    let is_reservation = |call: &&lbaddr_fakes::Call| call.verb == Verb::Insert && call.kind == Kind::Address;
    assert_eq!(cloud.calls().iter().filter(is_reservation).count(), 6);
    refused(
        provisioner(&cloud).build().ensure(&spec("late", "ipFrom: 10.128.0.7")).await,
        &["full", "address named"],
    );
}

#[tokio::test(start_paused = true)]
async fn changing_the_pool_writes_nothing_and_the_plan_notes_an_ip_outside_it() {
    let cloud = FakeCloud::new();
    let provisioner = provisioner(&cloud).build();
    let first = spec("a", "ipFrom: 10.128.4.1");
    let plan = provisioner.plan(&first).await.unwrap();
    assert!(
        plan.steps
            .iter()
            .flat_map(|step| &step.changes)
            .any(|change| change.to_string() == "ipFrom: 10.128.4.1/32")
    );
    provisioner.ensure(&first).await.unwrap();
    assert_eq!(provisioner.plan(&first).await.unwrap().warnings, []);

    for keys in ["ipFrom: 10.128.5.0/24", "ipFrom: 10.128.5.0/24, ip: 10.128.4.1"] {
        let plan = provisioner.plan(&spec("a", keys)).await.unwrap();
        assert!(plan.is_empty());
        assert_eq!(plan.warnings[0].to_string(), "10.128.4.1 is outside the pool 10.128.5.0/24, and stays");
    }
    // An address that was deleted by hand is reserved again on the IP that clients know.
    cloud.remove(&sample::link(Kind::Address, "a")).unwrap();
    assert_eq!(
        provisioner.ensure(&spec("a", "ipFrom: 10.128.5.0/24")).await.unwrap().ips,
        [ip("10.128.4.1")]
    );
}

#[tokio::test(start_paused = true)]
async fn no_other_key_gets_a_new_ip_outside_the_pool() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.9.9");
    add_prod_subnet(&cloud);
    let provisioner = provisioner(&cloud).build();
    provisioner.ensure(&spec("old", "ipFrom: 10.128.4.0/24")).await.unwrap();
    for name in ["old", "new"] {
        for (keys, words) in [
            ("ip: 10.128.9.8", "not in the pool"),
            ("ip: 10.128.9.9", "not in the pool"),
            ("address: vip", "not in the pool"),
            ("subnet: prod", "is not inside"),
            ("ipFamilies: [IPv4, IPv6]", "has no IPv6 block"),
        ] {
            let asking = spec(name, &format!("ipFrom: 10.128.4.0/24, {keys}"));
            refused(without_writes(&cloud, provisioner.ensure(&asking)).await, &[words]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_at_each_call_of_a_create_ends_on_the_pools_last_ip() {
    let last = spec("a", "ipFrom: 10.128.0.4-10.128.0.5");
    let start = Promises::watch(&FakeCloud::new());
    let create =
        async |(cloud, _): &mut (FakeCloud, Promises)| provisioner(cloud).build().ensure(&last).await;
    each_fault_at_each_call(
        async || start.fork(),
        create,
        async |mut scene, _| {
            assert_eq!(create(&mut scene).await.unwrap().ips, [ip("10.128.0.5")]);
            assert_eq!(addresses(&scene.0), ["a=10.128.0.5"]);
            scene.1.assert_kept("");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn seeded_races_with_faults_and_new_vms_keep_each_ip_to_one_holder() {
    const POOL: &str = "10.128.4.0/29";
    for seed in 0..25 {
        let (cloud, mut rng) = (FakeCloud::new(), StdRng::seed_from_u64(seed));
        cloud.set_operation_delay(SECOND);
        let provisioner = &provisioner(&cloud).build();
        let specs: Vec<_> =
            (0..6).map(|index| spec(&format!("b{index}"), &format!("ipFrom: {POOL}"))).collect();
        for _ in 0..6 {
            cloud.fail_call(
                rng.random_range(0..200),
                Fault::ALL[rng.random_range(0..Fault::ALL.len())].clone(),
            );
        }
        // Between a listing and an insert, a VM may take the very IP that was picked.
        let robbed = rng.random_range(0..6);
        cloud.before_call(move |cloud, call| {
            if call.verb == Verb::Insert && call.kind == Kind::Address {
                _ = cloud.add(sample::vm("robber", Some(&format!("10.128.4.{robbed}"))));
            }
        });
        let starts = specs.iter().map(|spec| (spec, rng.random_range(0..3) * SECOND));
        let race = async |(spec, start)| {
            tokio::time::sleep(start).await;
            unless_it_hangs(provisioner.ensure(spec)).await.and_then(Result::ok)
        };
        let reported = join_all(starts.map(race)).await;
        cloud.clear_faults();
        let mut ips = BTreeSet::from([ip(&format!("10.128.4.{robbed}"))]);
        for (spec, reported) in specs.iter().zip(reported) {
            let now = provisioner.ensure(spec).await.unwrap().ips;
            assert!(reported.is_none_or(|reported| reported.ips == now), "seed {seed}");
            assert!(parse::<Pool>(POOL).contains(now[0]) && ips.insert(now[0]), "seed {seed}");
        }
        for spec in &specs {
            provisioner.delete(spec.id(), Retention::ByLabel).await.unwrap();
        }
        assert_eq!(addresses(&cloud), [""; 0], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_audit_shows_how_full_each_pool_of_a_file_is() {
    let cloud = FakeCloud::new();
    let subnet: Subnetwork = cloud.find(&sample::subnet_link("default")).unwrap();
    let six = subnet.internal_ipv6_prefix.unwrap().subnets(94).unwrap().nth(9).unwrap();
    let specs = [
        spec("a", &format!("ipFrom: [10.128.0.0/29, '{six}'], ipFamilies: [IPv4, IPv6]")),
        spec("b", "ipFrom: 10.128.0.0/29"),
    ];
    provisioner(&cloud)
        .build()
        .ensure_all(&specs)
        .await
        .into_iter()
        .for_each(|applied| drop(applied.unwrap()));
    let auditor = Auditor::new(Arc::new(cloud.clone()), cloud.region()).pool(parse("192.0.2.0/24"));
    let report = auditor.expected(Expected::file(parse("default"), "-", &specs)).run().await.unwrap();
    let pools = report
        .pools
        .iter()
        .map(|usage| (usage.pool.to_string(), usage.subnet.is_some(), usage.used, usage.limit));
    assert_eq!(
        Vec::from_iter(pools),
        [
            ("10.128.0.0/29".into(), true, 5, 6),
            ("192.0.2.0/24".into(), false, 0, 0),
            (six.to_string(), true, 1, 4)
        ]
    );
}
