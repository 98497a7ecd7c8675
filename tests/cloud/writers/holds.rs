//! Holds and releases beside other runs.

use lbaddr::{address::Error, compute::Kind};
use lbaddr_fakes::{Fault, Quirk, Verb};
use tokio::time::timeout;

use super::{pace::Pace, *};

async fn holding() -> FakeCloud {
    let cloud = FakeCloud::new();
    manager(&cloud, "z")
        .owner(parse("shop"))
        .shared(true)
        .ip(ip("10.128.0.50"))
        .build()
        .unwrap()
        .hold()
        .await
        .unwrap();
    cloud.set_operation_delay(SECOND);
    cloud
}

fn hold(cloud: &FakeCloud) -> lbaddr::address::AddressManagerBuilder {
    manager(cloud, "z").owner(parse("shop"))
}

#[tokio::test(start_paused = true)]
async fn a_plain_hold_reports_no_ip_that_a_running_replace_releases() {
    for delay in (1..45).step_by(4).map(|tenths| SECOND * tenths / 10) {
        let cloud = holding().await;
        let (replace, plain) =
            (hold(&cloud).ip(ip("10.128.0.51")).build().unwrap(), hold(&cloud).build().unwrap());
        let (replaced, held) = tokio::join!(replace.hold(), after(delay, plain.hold()));
        assert_eq!(Some(held.unwrap().ip), address(&cloud, "z").unwrap().ip, "{delay:?}");
        assert!(matches!(replaced, Ok(_) | Err(Error::Overtaken { .. })), "{replaced:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_waits_for_a_slow_replace_does_not_take_its_name() {
    for wake_up in 2..30 {
        let cloud = holding().await;
        let (replace, plain) =
            (hold(&cloud).ip(ip("10.128.0.51")).build().unwrap(), hold(&cloud).build().unwrap());
        let slow = Pace { freeze: Some((wake_up, 6 * SECOND)), ..Pace::default() };
        let (replaced, held) = tokio::join!(slow.run(replace.hold()), after(SECOND / 2, plain.hold()));
        replaced.unwrap().and(held).unwrap();
        assert_eq!(addresses(&cloud), ["z=10.128.0.51"], "{wake_up}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_waits_for_the_insert_that_a_killed_or_failed_replace_left() {
    for is_killed in [true, false] {
        let cloud = holding().await;
        cloud.set_quirk(Quirk::HideUnfinished, true);
        cloud.set_operation_delay_of(Kind::Address, Verb::Insert, 300 * SECOND);
        let replace = hold(&cloud).ip(ip("10.128.0.51")).build().unwrap();
        if is_killed {
            timeout(10 * SECOND, replace.hold()).await.unwrap_err();
        } else {
            cloud.fail_when(|call| call.is(Verb::Insert, Kind::Address), Fault::LoseTrack);
            replace.hold().await.unwrap_err();
        }
        hold(&cloud).build().unwrap().release().await.unwrap();
        cloud.settle();
        assert_eq!(addresses(&cloud), [""; 0], "{is_killed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_and_a_balancer_that_starts_on_the_hold_do_not_both_succeed() {
    for delay in [0, 1, 500, 1500, 2500].map(Duration::from_millis) {
        let cloud = holding().await;
        let release = hold(&cloud).build().unwrap();
        let (applied, released) = tokio::join!(apply(&cloud, "address: z"), after(delay, release.release()));
        assert!(applied.is_ok() != released.is_ok(), "{delay:?}: {applied:?} {released:?}");
        assert_eq!(unreserved_rules(&cloud), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_came_into_use_as_it_was_released_is_put_back() {
    let cloud = holding().await;
    cloud.before_call(|cloud, call| {
        if call.is(Verb::Delete, Kind::Address) {
            cloud.add_rule("tenant", Some("10.128.0.50")).unwrap();
        }
    });
    let released = hold(&cloud).build().unwrap().release().await;
    assert!(matches!(released, Err(Error::HasUsers { .. })), "{released:?}");
    assert_eq!(addresses(&cloud), ["z=10.128.0.50"]);
}
