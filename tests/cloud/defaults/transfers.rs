//! An adoption or a move that stopped is finished or taken back from the file.

use lbaddr::compute::{BackendService, HealthCheck};

use super::*;
use crate::audit_support::links;

const RENAMED: &str = "name: shop, movedFrom: orders, ports: [80]";

/// Applies `keys` as far as it gets with this many writes. Returns whether that was all the way.
async fn stop_after(user: &User, writes: usize, keys: &str) -> bool {
    let seen = std::sync::atomic::AtomicUsize::new(0);
    let is_late = move |call: &lbaddr_fakes::Call| {
        is_step(call) && seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= writes
    };
    user.cloud.fail_when(is_late, Fault::Refuse);
    let is_done = user.try_apply(keys).await.is_ok();
    user.cloud.clear_faults();
    // A lock that could not be given back runs out.
    tokio::time::sleep(3600 * SECOND).await;
    is_done
}

fn has_let_go(user: &User) -> bool {
    user.cloud.all::<HealthCheck>().iter().any(|check| check.description.contains("lbaddr/held-by"))
}

#[tokio::test(start_paused = true)]
async fn a_rename_that_stopped_at_any_write_is_mended_by_either_entry_and_keeps_its_ip() {
    for (name, mending) in [("orders", "ports: [80]"), ("shop", "name: shop, ports: [80]"), ("shop", RENAMED)]
    {
        let mut mended = 0;
        for writes in 0.. {
            let user = User::new();
            let (before, ip) = (links(&user.cloud), user.apply("ports: [80]").await);
            user.must_keep_answering(ip, "80");
            if stop_after(&user, writes, RENAMED).await {
                break;
            }
            // Before its first write there is no move, and after its last there is only the new name.
            if !has_let_go(&user) {
                continue;
            }
            assert_eq!(user.apply(mending).await, ip, "{mending} after {writes} writes");
            assert_eq!(user.cloud.all::<HealthCheck>().len(), 1, "{mending} after {writes} writes");
            user.cloud.clear_hooks();
            user.delete(name).await.unwrap();
            assert_eq!(links(&user.cloud), before, "{mending} after {writes} writes");
            mended += 1;
        }
        assert!(mended > 3, "{mended}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_givers_entry_does_not_take_back_a_move_that_is_under_way() {
    let giver = User::new();
    let taker = giver.colleague("platform");
    let ip = giver.apply("ports: [80]").await;
    giver.apply("ports: [80], movedTo: platform").await;
    giver.cloud.fail_once(|call| call.is(Verb::Insert, Kind::HealthCheck), Fault::Refuse);
    taker.try_apply(RENAMED).await.unwrap_err();
    without_writes(&giver.cloud, giver.try_apply("ports: [80], movedTo: platform")).await.unwrap();
    assert_eq!(taker.apply(RENAMED).await, ip);
}

#[tokio::test(start_paused = true)]
async fn both_sides_of_a_stopped_move_in_one_file_do_not_both_take_it() {
    let user = User::new();
    let ip = user.apply("ports: [80]").await;
    user.cloud.fail_once(|call| call.is(Verb::Insert, Kind::HealthCheck), Fault::Refuse);
    user.try_apply(RENAMED).await.unwrap_err();
    let specs = ["ports: [80]", "name: shop, ports: [80]"].map(entry);
    let results = user.provisioner().build().ensure_all(&specs).await;
    assert!(matches!(&results[..], [Ok(old), Err(_)] if old.ips == [ip]), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn an_adoption_that_stopped_at_any_write_is_finished_or_given_back() {
    for gives_back in [false, true] {
        for writes in 0.. {
            let user = User::new();
            let ip = user.leave_a_strangers_balancer("ports: [80]").await;
            user.must_keep_answering(ip, "80");
            if stop_after(&user, writes, "adopt: legacy, ports: [80]").await {
                break;
            }
            if !gives_back {
                assert_eq!(user.apply("adopt: legacy, ports: [80]").await, ip);
                continue;
            }
            let abandoned = user.provisioner().build().abandon(entry("ports: [80]").id()).await;
            assert!(matches!(abandoned, Ok(_) | Err(Error::NotFound { .. })), "{abandoned:?}");
            without_writes(&user.cloud, user.delete("orders")).await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_old_health_check_is_named_where_backend_services_may_not_be_listed_everywhere() {
    let user = User::new();
    user.leave_a_strangers_balancer("ports: [80]").await;
    let old = user.cloud.all::<HealthCheck>().remove(0).link;
    let denied = Fault::RefuseWith(lbaddr_fakes::ApiError::new(403, "forbidden", "No."));
    user.cloud.fail_when(|call| call.is(Verb::List, Kind::BackendService) && call.scope.is_none(), denied);
    user.apply("adopt: legacy, ports: [80]").await;
    assert!(user.plan("ports: [80]").await.warnings[0].to_string().contains(old.name().as_str()));
    user.cloud.clear_faults();
    user.apply("ports: [80]").await;
    assert_eq!(user.cloud.find::<HealthCheck>(&old), None);
}

#[tokio::test]
async fn a_step_that_the_cloud_refuses_as_in_use_is_reported_as_kept_and_why() {
    let user = User::new();
    user.leave_a_strangers_balancer("ports: [80]").await;
    let old = user.cloud.all::<HealthCheck>().remove(0).link;
    user.cloud.before_call(move |cloud, call| {
        if call.is(Verb::Delete, Kind::HealthCheck) {
            cloud.add(sample::backend_service("latecomer", old.name().as_str())).unwrap();
        }
    });
    let (sender, reasons) = std::sync::mpsc::channel();
    let provisioner = user.provisioner().on_progress(move |event| {
        if let lbaddr::ilb::Event::Finished { kept: Some(why), .. } = event {
            sender.send(why.to_owned()).unwrap();
        }
    });
    provisioner.build().ensure(&entry("adopt: legacy, ports: [80]")).await.unwrap();
    assert!(matches!(&Vec::from_iter(reasons.try_iter())[..], [why] if why.contains("latecomer")));
}

#[tokio::test]
async fn an_old_health_check_that_had_to_be_left_is_named_and_taken_by_a_later_apply() {
    for is_used_by_others in [false, true] {
        let user = User::new();
        user.leave_a_strangers_balancer("ports: [80]").await;
        let old: Link = user.cloud.all::<HealthCheck>().remove(0).link;
        if is_used_by_others {
            user.cloud.add::<BackendService>(sample::backend_service("others", old.name().as_str())).unwrap();
        }
        user.cloud.set_unreachable(lbaddr::compute::Scope::Region(parse("europe-west1")), true);
        user.apply("adopt: legacy, ports: [80]").await;
        let warnings = user.plan("ports: [80]").await.warnings;
        assert!(
            warnings.iter().any(|warning| warning.to_string().contains(old.name().as_str())),
            "{warnings:?}"
        );

        user.cloud.set_unreachable(lbaddr::compute::Scope::Region(parse("europe-west1")), false);
        user.apply("ports: [80]").await;
        assert_eq!(user.cloud.find::<HealthCheck>(&old).is_some(), is_used_by_others);
        assert_eq!(user.plan("ports: [80]").await.warnings, []);
        assert_eq!(user.cloud.all::<ForwardingRule>().len(), 1);
    }
}
