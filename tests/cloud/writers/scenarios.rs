//! Pairs of runs that once went wrong, with the second starting at each moment of the first.

use lbaddr::{
    compute::{Address, Firewall, Kind},
    ilb::{Backends, Retention},
};
use lbaddr_fakes::{Connection, Verb, sample};

use super::{pace::Pace, *};

/// From before the first run's first write to after its last.
fn delays() -> impl Iterator<Item = Duration> {
    [0, 1, 500, 1500, 2500, 3500, 5500].map(Duration::from_millis).into_iter()
}

#[tokio::test(start_paused = true)]
async fn a_swap_of_backends_and_the_older_file_leave_one_of_the_two() {
    for delay in delays() {
        let cloud = serving("").await;
        let (swapped, older) = tokio::join!(apply(&cloud, ON_VM_2), after(delay, apply(&cloud, "")));
        let vip = swapped.and(older).unwrap().ips[0];
        assert_eq!(members(&cloud).len(), 1, "{delay:?}");
        assert!(cloud.trace(&Connection::tcp(ip("10.128.0.200"), vip, 80)).is_served(), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_and_another_move_or_a_port_edit_leave_every_rule_on_a_reserved_ip() {
    for (delay, keys) in delays().flat_map(|delay| [(delay, "ip: 10.128.0.52"), (delay, "ports: [80, 443]")])
    {
        let cloud = serving("").await;
        let (first, second) =
            tokio::join!(apply(&cloud, "ip: 10.128.0.51"), after(delay, apply(&cloud, keys)));
        first.and(second).unwrap();
        assert_eq!((unreserved_rules(&cloud), addresses(&cloud).len()), (vec![], 1), "{delay:?} {keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_never_ends_on_an_address_that_its_host_has_given_up() {
    for (delay, moves) in delays().flat_map(|delay| [(delay, true), (delay, false)]) {
        let cloud = serving("").await;
        let host = async {
            if moves {
                apply(&cloud, "ip: 10.128.0.51").await.map(drop)
            } else {
                writer(&cloud).build().delete(spec("").id(), Retention::ByLabel).await.map(drop)
            }
        };
        let guest = apply(&cloud, "name: b\naddress: a\nports: [443]");
        let (guest, host) = tokio::join!(guest, after(delay, host));
        assert!(guest.is_ok() || host.is_ok());
        assert_eq!(unreserved_rules(&cloud), [""; 0], "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_one_of_two_owners_adopts_a_balancer() {
    for delay in delays() {
        let cloud = FakeCloud::new();
        cloud.add_rule("legacy", Some("10.128.0.50")).unwrap();
        cloud.set_operation_delay(SECOND);
        let adopt = async |name: &str| {
            let ours = provisioner_with_defaults(&cloud).owner(parse(name)).allow_interruption(true).build();
            ours.ensure(&spec(&format!("name: {name}\nadopt: legacy"))).await
        };
        let (first, second) = tokio::join!(adopt("a"), after(delay, adopt("b")));
        let loser = first.as_ref().err().xor(second.as_ref().err());
        assert!(matches!(loser, Some(Error::NotOurs { .. })), "{delay:?}: {first:?} {second:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_delete_spares_a_strangers_resource_of_the_same_name() {
    let cloud = serving("").await;
    let ours = address(&cloud, "a").unwrap();
    cloud.before_call(move |cloud, call| {
        if call.is(Verb::Delete, Kind::Address) && address(cloud, "a").is_some_and(|now| now.id == ours.id) {
            cloud.remove(&ours.link).unwrap();
            add_users_address(cloud, "a", "10.128.0.99");
        }
    });
    writer(&cloud).build().delete(spec("").id(), Retention::ByLabel).await.unwrap();
    assert_eq!(addresses(&cloud), ["a=10.128.0.99"]);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_came_into_use_as_it_was_deleted_is_put_back() {
    let cloud = serving("ip: 10.128.0.50").await;
    cloud.before_call(|cloud, call| {
        if call.is(Verb::Delete, Kind::Address) {
            cloud.add_rule("tenant", Some("10.128.0.50")).ok();
        }
    });
    let deleted = writer(&cloud).build().delete(spec("").id(), Retention::ByLabel).await;
    assert!(matches!(deleted, Err(Error::Remains { .. })), "{deleted:?}");
    assert_eq!(addresses(&cloud), ["a=10.128.0.50"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_address_or_rule_is_deleted_under_it_mends_that_before_it_succeeds() {
    for kind in [Kind::Address, Kind::ForwardingRule] {
        let cloud = serving("ip: 10.128.0.50").await;
        let meddle = after(SECOND / 2, async { cloud.remove(&sample::link(kind.clone(), "a")).unwrap() });
        let (applied, ()) = tokio::join!(apply(&cloud, "sourceRanges: [10.128.0.0/16]"), meddle);
        assert_eq!(applied.unwrap().ips, [ip("10.128.0.50")]);
        assert_eq!(
            (addresses(&cloud), cloud.all::<ForwardingRule>().len()),
            (vec!["a=10.128.0.50".into()], 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn runs_on_different_balancers_do_not_wait_for_each_other() {
    let cloud = serving("").await;
    let (_, (other, took)) =
        tokio::join!(apply(&cloud, ON_VM_2), after(SECOND / 2, timed(apply(&cloud, "name: b"))));
    assert_eq!((other.is_ok(), took.as_secs()), (true, 3));
}

#[tokio::test(start_paused = true)]
async fn on_the_users_address_the_rules_carry_the_lock() {
    let cloud = FakeCloud::new();
    let users = add_shared_address(&cloud, "users", "10.128.0.60");
    apply(&cloud, "address: users").await.unwrap();
    cloud.set_operation_delay(SECOND);
    let (second, waits) = watched(&cloud);
    let second = after(SECOND / 2, async { second.build().ensure(&spec("address: users")).await });
    let (first, second) = tokio::join!(apply(&cloud, ON_VM_2), second);
    first.and(second).unwrap();
    assert!(
        matches!(&waits.lock().unwrap()[0], Wait::Lock { resource, .. } if *resource.kind() == Kind::ForwardingRule)
    );
    assert_eq!(members(&cloud), ["vm-1"]);
    assert_eq!(cloud.find::<Address>(&users.link).unwrap().labels, users.labels);
}

#[tokio::test(start_paused = true)]
async fn a_create_on_the_users_address_does_not_undo_an_edit_that_built_on_it() {
    let mut overtaken = 0;
    for wake_up in 2..50 {
        let cloud = FakeCloud::new();
        add_shared_address(&cloud, "users", "10.128.0.60");
        let frozen = Pace { freeze: Some((wake_up, 100 * SECOND)), ..Pace::default() };
        let (editor, spec) = (writer(&cloud).build(), spec(""));
        let backends = Backends::instances([parse("us-central1-b/vm-2")]);
        let edit = after(SECOND, editor.update_backends(spec.id(), &backends));
        match tokio::join!(frozen.run(Box::pin(apply(&cloud, "address: users"))), edit) {
            (Some(Err(Error::Overtaken { .. })), Ok(_)) => overtaken += 1,
            (Some(Ok(_)), Ok(_)) => assert_eq!(members(&cloud), ["vm-2"], "{wake_up}"),
            (Some(Ok(_)), Err(Error::NotFound { .. })) => assert_eq!(members(&cloud), ["vm-1"]),
            other => panic!("{wake_up}: {other:?}"),
        }
    }
    assert!(overtaken > 0);
}

#[tokio::test(start_paused = true)]
async fn who_may_not_set_labels_still_applies_and_checks_its_work() {
    let cloud = FakeCloud::new();
    cloud.deny(&parse("demo"), Kind::Address, &[Verb::SetLabels]);
    apply(&cloud, "").await.unwrap();
    cloud.set_operation_delay(SECOND);
    let meddle = after(SECOND / 2, async { cloud.remove(&cloud.all::<Firewall>()[0].link).unwrap() });
    let (applied, ()) = tokio::join!(apply(&cloud, ON_VM_2), meddle);
    assert!(applied.unwrap().changed && !apply(&cloud, ON_VM_2).await.unwrap().changed);
}
