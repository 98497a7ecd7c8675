//! What a full run reports, and what it may touch.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use lbaddr::compute::{Allowed, BackendService, ForwardingRule, Kind, Resource};
use lbaddr_fakes::{ApiError, Assumption, Connection, Fault, Metric, Quirk, Verb, sample};
use serde_json::json;

use super::{
    FULL_RUN, FULL_RUN_WITH_NAT, PROBES, PROBES_WITH_NAT, assumptions, check_footprint, everything, is_named,
    on_each, report, rows, with_slow_probes,
};
use crate::cloud::ServedCloud;

#[test]
fn a_cloud_with_no_quirk_is_as_assumed_and_the_run_makes_what_it_said() {
    let served = super::with_slow_probes_and_a_drain_of(std::time::Duration::from_secs(31));
    let report = served.lbaddr(FULL_RUN_WITH_NAT).json();

    for step in rows(&report, "lifeCycle") {
        assert_eq!(step["verdict"], "asAssumed", "{step}");
    }
    assert_eq!(rows(&report, "assumptions").len(), Assumption::ALL.len());
    assert_eq!(assumptions(&report, "differs"), BTreeSet::new());
    assert_eq!(
        assumptions(&report, "notSeen"),
        ["DoneAtOnce", "EarlyWaits", "LaggingListings", "RequestIdWindow", "SparsePages"].into(),
        "{}",
        report["assumptions"]
    );
    assert_eq!(
        assumptions(&report, "notProbed"),
        ["InternalRanges", "QuotaInOperation", "WritesSpareTraffic"].into()
    );
    check_footprint(&served.cloud, &report);
}

fn quirks() -> Vec<Quirk> {
    let quirks = Assumption::ALL.iter().filter_map(|assumption| match assumption {
        Assumption::Quirk(quirk) => Some(*quirk),
        Assumption::Guess(_) => None,
    });
    quirks.collect()
}

/// Runs `command` on a cloud with these quirks, and requires that it names them and nothing else.
fn names_exactly(quirks: &[Quirk], command: &str) {
    let served = with_slow_probes();
    quirks.iter().for_each(|quirk| served.cloud.set_quirk(*quirk, true));
    if quirks.contains(&Quirk::QuotaInOperation) {
        served.cloud.set_quota(&sample::region(), Metric::InstanceGroups, 0);
    }
    let before = everything(&served.cloud);
    let ran = served.lbaddr(command);
    let report = report(&ran);

    for step in rows(&report, "lifeCycle") {
        assert_eq!(step["verdict"], "asAssumed", "{quirks:?}: {step}");
    }
    let names = Vec::from_iter(quirks.iter().map(|quirk| format!("{quirk:?}")));
    assert_eq!(assumptions(&report, "differs"), names.iter().map(String::as_str).collect());
    assert_eq!(assumptions(&report, "couldNotTell"), BTreeSet::new(), "{quirks:?}");
    let matters = quirks.iter().any(|quirk| Assumption::from(*quirk).at_stake().is_some());
    assert_eq!(ran.status, Some(if matters { 3 } else { 0 }), "{quirks:?}: {ran:#?}");
    assert_eq!(everything(&served.cloud), before, "{quirks:?}");
}

#[test]
fn each_quirk_is_named_and_no_other() {
    on_each(&quirks(), |quirk| {
        names_exactly(&[*quirk], if *quirk == Quirk::LaxAttachmentSyntax { PROBES_WITH_NAT } else { PROBES });
    });
}

#[test]
fn the_life_cycle_passes_with_the_quirks_all_at_once() {
    // These two would hide how pages are cut.
    let hiding = [Quirk::RefuseFilters, Quirk::IgnoreFilters];
    names_exactly(
        &Vec::from_iter(quirks().into_iter().filter(|quirk| !hiding.contains(quirk))),
        FULL_RUN_WITH_NAT,
    );
}

#[test]
fn what_cannot_be_probed_here_is_not_called_as_assumed() {
    let served = ServedCloud::start();
    served.cloud.add(sample::subnet("old", "default", "10.9.0.0/24")).unwrap();
    for kind in [Kind::InstanceGroup, Kind::Route] {
        served.cloud.deny(sample::region().project(), kind, &[Verb::Delete]);
    }
    let report = served.lbaddr("selftest --yes --probes-only --subnet old -o json").json();
    let open = assumptions(&report, "notProbed");
    for name in [
        "HideUnfinished",
        "StrictIpv6Forms",
        "RefuseVmInTwoGroups",
        "SwapGroupKinds",
        "RouteByIp",
        "RouteTwins",
    ] {
        assert!(open.contains(name), "{name} is not in {open:?}");
    }
    let need_nat =
        rows(&report, "assumptions").iter().filter(|row| row["observed"] == "it needs --nat-subnet");
    assert_eq!(need_nat.filter(|row| row["verdict"] == "notProbed").count(), 9);
}

#[test]
fn a_guess_that_is_wrong_is_named() {
    let served = ServedCloud::start();
    let refusal = || Fault::RefuseWith(ApiError::new(400, "invalid", "not here"));
    for part in ["-promoted", "-again"] {
        let is_ipv4 = |call: &_| !is_named(call, "-v6-");
        served.cloud.fail_when(
            move |call| call.verb == Verb::Insert && is_named(call, part) && is_ipv4(call),
            refusal(),
        );
    }
    served.cloud.fail_once(|call| call.verb == Verb::Insert && is_named(call, "-rules-tcp-3"), refusal());
    served.cloud.fail_once(|call| call.verb == Verb::Delete && is_named(call, "-rules-tcp-2"), refusal());
    served.cloud.fail_once(|call| call.verb == Verb::Insert && is_named(call, "-route-00000002"), refusal());
    let sent = AtomicUsize::new(0);
    served.cloud.before_call(move |cloud, call| {
        let is_the_request = call.verb == Verb::Insert && is_named(call, "-window");
        if is_the_request && sent.fetch_add(1, Ordering::SeqCst) == 2 {
            cloud.expire_operations();
        }
    });
    let ran = served.lbaddr(PROBES);
    assert_eq!(ran.status, Some(3));
    assert_eq!(
        assumptions(&report(&ran), "differs"),
        ["LabelOnSharedIp", "Promotion", "RequestIdWindow", "ReservedIpIsTaken", "RouteByIp", "RouteTwins"]
            .into()
    );
}

#[test]
fn no_route_for_every_vm_is_made_unasked_or_where_it_would_take_traffic() {
    for flag in ["", "--untagged-routes"] {
        let served = ServedCloud::start();
        if !flag.is_empty() {
            let route = json!({ "name": "lab", "destRange": "203.0.113.0/24", "nextHopIp": "10.128.0.2" });
            served.cloud.write_json("POST", "projects/demo/global/routes", &route).unwrap();
        }
        let report = served.lbaddr(&format!("selftest --yes --probes-only -o json {flag}")).json();
        assert!(assumptions(&report, "notProbed").contains("RouteTwins"));
        assert!(!served.cloud.writes().iter().any(|call| is_named(call, "-route-00000001")));
    }
}

#[test]
fn a_second_plan_that_is_not_empty_is_a_difference_and_an_outage_is_not() {
    // This cloud forgets the session affinity whenever it is read.
    let served = ServedCloud::start();
    served.cloud.before_call(|cloud, call| {
        let service = call.link.as_ref().and_then(|link| cloud.find::<BackendService>(link));
        if let Some(service) = service.filter(|_| call.verb == Verb::Get && is_named(call, "-by-hand")) {
            let patch = json!({ "sessionAffinity": "NONE", "fingerprint": service.fingerprint });
            if json!(service.session_affinity) == "CLIENT_IP" {
                cloud.write_json("PATCH", &service.link.to_string(), &patch).unwrap();
            }
        }
    });
    let ran = served.lbaddr("selftest --yes");
    assert_eq!(ran.status, Some(3), "{ran:#?}");
    assert!(ran.stdout.contains("The cloud differs in a way that matters: adoption: edit it."), "{ran:#?}");

    let served = ServedCloud::start();
    let spent = Fault::RefuseWith(ApiError::new(403, "quotaExceeded", "Quota exceeded."));
    served.cloud.fail_when(|call| call.is(Verb::Insert, Kind::ForwardingRule), spent);
    served.lbaddr("selftest --yes").fails(1, &["could not tell", "Quota exceeded"]);
}

#[test]
fn it_touches_only_what_it_made_and_admits_no_client() {
    let served = ServedCloud::start();
    let cloud = &served.cloud;
    served
        .lbaddr_with_input(
            "ilb apply -f -",
            "{name: orders, ports: [80], backends: {instances: us-central1-a/vm-1}}",
        )
        .ok();
    let mut open = sample::firewall("everyone");
    (open.priority, open.source_ranges) = (Some(0), vec!["0.0.0.0/0".parse().unwrap()]);
    open.allowed = vec![Allowed::new("all", Vec::new())];
    cloud.add(open).unwrap();
    // A name alone makes nothing the self-test's.
    cloud.add(sample::internal_address("lbaddr-selftest-0123abcd-alive", None)).unwrap();
    let before = everything(cloud);
    cloud.clear_calls();

    let with_a_vm = Arc::new(AtomicUsize::new(0));
    let traced = with_a_vm.clone();
    cloud.after_change(move |cloud, change| {
        let client: IpAddr = "10.128.9.9".parse().unwrap();
        for rule in cloud.all::<ForwardingRule>().iter().filter(|rule| rule.link.name().as_str() != "orders")
        {
            let Some(ip) = rule.ip else { continue };
            for port in rule.ports.iter().map(|ports| ports.first()).chain([80]) {
                let trace = cloud.trace(&Connection::tcp(client, ip, port));
                assert!(trace.reached().is_empty(), "after {change:?}, {ip}:{port} {trace}");
                traced.fetch_add(trace.members.len(), Ordering::SeqCst);
            }
        }
    });
    let report = served.lbaddr(FULL_RUN).json();

    assert!(with_a_vm.load(Ordering::SeqCst) > 0, "no trace met the VM");
    check_footprint(cloud, &report);
    let left_out = rows(&report, "lifeCycle").iter().filter(|step| step["verdict"] == "notProbed");
    let left_out = left_out.map(|step| (step["story"].as_str().unwrap(), step["observed"].as_str().unwrap()));
    assert_eq!(BTreeSet::from_iter(left_out), [("publish", "it needs --nat-subnet")].into());
    assert_eq!(cloud.all::<Resource>(), before);
}
