//! `lbaddr hold --from`.

use std::{collections::BTreeSet, thread, time::Duration};

use crate::cloud::ServedCloud;

#[test]
fn eight_processes_that_race_for_six_ips_get_six_and_two_refusals() {
    let served = &ServedCloud::start();
    served.cloud.set_operation_delay(Duration::from_millis(500));
    let hold =
        |name: &str| served.lbaddr(&format!("hold {name} --from 10.128.4.0/30 --from 10.128.5.1-10.128.5.2"));
    assert_eq!(hold("a --dry-run").ok(), "would reserve address a (a free IP of the pool)");

    let ran = thread::scope(|scope| {
        ["a", "b", "c", "d", "e", "f", "g", "h"]
            .map(|name| scope.spawn(move || hold(name)))
            .map(|racer| racer.join().unwrap())
    });
    let (won, lost): (Vec<_>, Vec<_>) = ran.iter().partition(|ran| ran.status == Some(0));
    let expected = ["10.128.4.0", "10.128.4.1", "10.128.4.2", "10.128.4.3", "10.128.5.1", "10.128.5.2"];
    assert_eq!((BTreeSet::from_iter(won.iter().map(|ran| ran.ok())), lost.len()), (expected.into(), 2));
    for ran in lost {
        ran.fails(1, &["the pool 10.128.4.0/30, 10.128.5.1-10.128.5.2 is full", "10.128.5.2 ("]);
    }
    assert_eq!(served.lbaddr("list -o json").json().as_array().unwrap().len(), 6);
    let entry =
        |name| format!("- {{name: {name}, ipFrom: 10.128.6.1, ports: [80], backends: {{groups: []}}}}\n");
    served.lbaddr_with_input("ilb plan -f -", entry("one")).ok();
    served
        .lbaddr_with_input("ilb plan -f -", entry("one") + &entry("two"))
        .fails(1, &["is full: 10.128.6.1 (address one)"]);
    served.lbaddr("hold z --from 10.128.4.9-10.128.4.1").fails(2, &["ends before it starts"]);
}
