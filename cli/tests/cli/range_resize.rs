//! `lbaddr range resize` and `lbaddr service resize`. The checks that take a store are run on etcd too.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::json;

use crate::{
    loopback::Etcd,
    range::{Killer, assert_sound, command_on, from_workers, on, scratch_store},
    support::{Ran, run_with_input},
};

pub(crate) fn node_port_manifest(name: &str) -> String {
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}).to_string()
}

fn create(store: &str, name: &str) -> Ran {
    run_with_input(&mut command_on(store, "service apply -f - -o json"), node_port_manifest(name).as_bytes())
}

fn resizes_that_are_killed_beside_allocations_lose_and_repeat_nothing(store: &str) {
    on(store, "range init moving 5000-5999").ok();
    let is_done = AtomicBool::new(false);
    let taken = thread::scope(|scope| {
        let allocating = scope.spawn(|| {
            from_workers(2, || {
                let (mut killer, mut taken) = (Killer::default(), Vec::new());
                while !is_done.load(Ordering::Relaxed) || taken.len() < 10 {
                    taken.extend(killer.run(store, "range allocate moving").lines().map(String::from));
                }
                taken
            })
        });
        let resizing = scope.spawn(|| {
            let (mut killer, mut lowest) = (Killer::default(), 5000);
            while killer.killed < 15 || killer.finished < 15 {
                lowest -= 7;
                killer.run(store, &format!("range resize moving {lowest}-5999"));
            }
        });
        let resized = resizing.join();
        is_done.store(true, Ordering::Relaxed);
        resized.unwrap();
        allocating.join().unwrap()
    });
    assert_sound(&taken, on(store, "range list moving").ok());
}

fn a_full_service_range_is_widened_under_live_creates(store: &str) {
    on(store, "service init --cidr 10.0.0.24/29 --node-ports 30000-30005").ok();
    let before: Vec<_> = (0..6).map(|index| create(store, &format!("old{index}")).json()).collect();
    create(store, "more").fails(1, &["is full", "lbaddr service resize"]);

    let create_four = || {
        let create_one = |_| loop {
            let ran = create(store, &format!("s{}", rand::random::<u64>()));
            if ran.status == Some(0) {
                return ran.json()["spec"]["clusterIP"].as_str().unwrap().to_owned();
            }
            ran.fails(1, &["is full"]);
        };
        (0..4).map(create_one).collect()
    };
    let taken = thread::scope(|scope| {
        let creating = scope.spawn(|| from_workers(3, create_four));
        for change in ["resize 29000-30005", "resize 10.0.0.16/28", "add-cidr 10.1.0.0/28"] {
            on(store, &format!("service {change}")).ok();
        }
        creating.join().unwrap()
    });
    assert_sound(&taken, on(store, "range list serviceips").ok());
    let after = on(store, "service get -o json").json();
    assert!(before.iter().all(|service| after["items"].as_array().unwrap().contains(service)));
    assert_eq!(on(store, "service repair").ok(), "serviceips: in order\nservicenodeports: in order");
}

#[test]
fn ranges_are_resized_in_sqlite() {
    let (_folder, store) = scratch_store();
    resizes_that_are_killed_beside_allocations_lose_and_repeat_nothing(&store);
    a_full_service_range_is_widened_under_live_creates(&store);
}

#[test]
#[ignore = "needs etcd; run scripts/interop"]
fn ranges_are_resized_in_etcd() {
    let etcd = Etcd::start();
    resizes_that_are_killed_beside_allocations_lose_and_repeat_nothing(&etcd.store());
    a_full_service_range_is_widened_under_live_creates(&etcd.store());
}

#[test]
fn a_resize_prints_the_range_or_names_who_is_in_the_way() {
    let (_folder, store) = scratch_store();
    on(&store, "range resize vips 1-9").fails(1, &["not initialized"]);
    on(&store, "range init vips 192.0.2.80/28").ok();
    on(&store, "range allocate vips 192.0.2.81").ok();
    let wider = json!({"name": "vips", "range": "192.0.2.64/27", "used": 1, "free": 29});
    assert_eq!(on(&store, "range resize vips 192.0.2.64/27 -o json").json(), wider);
    assert_eq!(on(&store, "range init vips 192.0.2.80/28 -o json").json(), wider);
    on(&store, "range resize vips 192.0.2.64/28").fails(1, &["vips:", "left out: 192.0.2.81"]);
    on(&store, "range resize vips 1-9").fails(1, &["it has IPv4 addresses, and 1-9 has ports"]);

    on(&store, "service init --cidr 10.0.0.0/24").ok();
    on(&store, "range resize serviceips 10.0.0.0/23").fails(1, &["`lbaddr service resize 10.0.0.0/23`"]);
    on(&store, "service add-cidr 10.0.0.0/23").fails(1, &["10.0.0.0/23 overlaps 10.0.0.0/24"]);
    assert_eq!(
        on(&store, "service add-cidr 10.1.0.0/28").ok(),
        "NAME              RANGE\n\
         serviceips        10.0.0.0/24\n\
         serviceips        10.1.0.0/28\n\
         servicenodeports  30000-32767"
    );
    assert_eq!(on(&store, "range status serviceips -o json").json()["further"][0]["free"], 14);
    assert_eq!(on(&store, "service init --cidr 10.0.0.0/24 -o json").json()["serviceips"], "10.0.0.0/24");
    on(&store, "service remove-cidr 10.1.0.0/29").fails(1, &["it has 10.1.0.0/28, not 10.1.0.0/29"]);
    on(&store, "service remove-cidr 10.2.0.0/28").fails(0, &["nothing changed"]);
    assert_eq!(
        on(&store, "service remove-cidr 10.1.0.0/28 -o json").json(),
        json!([{"name": "serviceips", "range": "10.0.0.0/24"}, {"name": "servicenodeports", "range": "30000-32767"}])
    );
}
