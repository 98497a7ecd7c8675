//! What a plan finds out about the surroundings of its balancer: VMs' IPs, quotas and firewall rules.

use std::sync::{Arc, Mutex};

use lbaddr::{
    compute::Kind,
    ilb::{Error, Event, Plan, Spec},
};
use lbaddr_fakes::{Connection, FakeCloud, Metric, Verb, sample};

use crate::{
    diagnosis_support::{add_europe, add_group, denial, vm},
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

fn many(count: usize, keys: impl Fn(usize) -> String) -> Vec<Spec> {
    let entry = |index| {
        format!(
            "- {{name: lb-{index}, ports: [80], backends: {{instances: [us-central1-a/vm-1]}}, {}}}\n",
            keys(index)
        )
    };
    Spec::parse((0..count).map(entry).collect::<String>().as_bytes()).unwrap()
}

fn warnings<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Vec<String> {
    let of = |plan: &'a Plan| plan.warnings.iter().map(move |warning| format!("{}: {warning}", plan.name));
    plans.into_iter().flat_map(of).collect()
}

async fn plan(cloud: &FakeCloud, wish: Wish) -> Plan {
    provisioner(cloud).build().plan(&wish.spec()).await.unwrap()
}

#[tokio::test]
async fn an_ip_that_a_vm_has_is_refused_before_any_write() {
    let cloud = FakeCloud::new();
    let (ours, taken) = (provisioner(&cloud).build(), Wish { ip: Some("10.128.0.4"), ..ORDERS });
    let words = ["10.128.0.4 is in use by VM us-central1-c/vm-3"];
    refused(ours.plan(&taken.spec()).await, &words);
    refused(without_writes(&cloud, ours.ensure(&taken.spec())).await, &words);

    let specs = many(40, |index| format!("ip: 10.128.{}.4", index));
    cloud.clear_calls();
    let mut plans = ours.plan_all(&specs).await;
    assert!(cloud.calls().iter().filter(|call| call.is(Verb::List, Kind::Instance)).count() <= 2);
    refused(plans.remove(0), &words);
    assert!(plans[..15].iter().all(Result::is_ok));
    refused(without_writes(&cloud, ours.ensure_all(&specs[..1])).await.remove(0), &words);

    // The same IP in another VPC is free.
    let lab = add_lab_network(&cloud, "10.128.0.0/24");
    add_vm_in(&cloud, "guest", &lab);
    Wish { subnet: Some("lab"), instances: &["us-central1-a/guest"], ..taken }.apply(&cloud).await;
}

#[tokio::test]
async fn a_balancer_that_does_not_fit_a_quota_is_warned_of_and_not_begun() {
    for (metric, limit, expected) in [
        (Metric::HealthChecks, 51, None),
        (
            Metric::HealthChecks,
            50,
            Some("lb-49: the quota HEALTH_CHECKS of project demo has no room for it: 1 of 50"),
        ),
        (Metric::Firewalls, 9, Some("lb-3: the quota FIREWALLS of project demo")),
        (Metric::InternalAddresses, 0, Some("lb-0: the quota INTERNAL_ADDRESSES of demo/us-central1")),
        (Metric::BackendServices, 2, Some("lb-1: the quota REGIONAL_INTERNAL_LB_BACKEND_SERVICES")),
        (Metric::EndpointGroups, 3, Some("lb-1: the quota NETWORK_ENDPOINT_GROUPS")),
    ] {
        let cloud = FakeCloud::new();
        ORDERS.apply(&cloud).await;
        cloud.set_quota(&cloud.region(), metric, limit);
        let (ours, specs) = (provisioner(&cloud).build(), many(50, |_| String::new()));
        let warned = warnings(ours.plan_all(&specs).await.iter().flatten());
        assert_eq!(warned.is_empty(), expected.is_none(), "{warned:?}");
        assert!(warned.iter().zip(expected).all(|(warned, start)| warned.starts_with(start)), "{warned:?}");
        cloud.clear_calls();
        let refused: Vec<_> = ours.ensure_all(&specs).await.into_iter().filter_map(Result::err).collect();
        assert_eq!(refused.len(), warned.len());
        assert!(refused.iter().all(|error| matches!(error, Error::QuotaExceeded { .. })), "{refused:?}");
        let begun = cloud.writes().iter().filter(|call| call.is(Verb::Insert, Kind::HealthCheck)).count();
        assert_eq!(begun, specs.len() - refused.len());
    }
}

#[tokio::test]
async fn a_projects_quota_is_shared_by_its_regions() {
    let cloud = FakeCloud::new();
    let far = Wish { subnet: Some("europe"), instances: &["europe-west1-b/far"], ..ORDERS };
    cloud.set_quota(&cloud.region(), Metric::HealthChecks, 1);
    let (ours, specs) = (provisioner(&cloud).build(), [ORDERS.spec(), far.spec()]);
    let requests = [ours.request_for(&specs[0]), ours.request_for(&specs[1]).in_region(add_europe(&cloud))];
    let plans: Vec<Plan> = ours.plan_requests(&requests).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(plans.iter().map(|plan| plan.warnings.len()).collect::<Vec<_>>(), [0, 1]);
}

#[tokio::test]
async fn plan_and_apply_warn_exactly_when_the_cloud_then_lets_no_connection_in() {
    type Setup = fn(&FakeCloud);
    let (nothing, pool): (Setup, _) =
        (|_| {}, Wish { instances: &[], groups: &["us-central1-a/pool"], ..ORDERS });
    let tagged_pool: Setup = |cloud| {
        add_group(cloud, "pool", &["us-central1-a/vm-1"]);
        cloud.set_tags(&vm("vm-1"), &["search"]).unwrap();
    };
    let deny_the_rest: Setup = |cloud| drop(cloud.add(denial("the-rest", "0.0.0.0/0", 65534)));
    let cases: [(Setup, Wish, Option<&str>); 12] = [
        (deny_the_rest, Wish { sources: &["10.0.0.0/8"], ..ORDERS }, None),
        (deny_the_rest, ORDERS, Some("the-rest denies")),
        (nothing, Wish { instances: &[], ..ORDERS }, Some("no backend VM")),
        (|cloud| drop(cloud.add(sample::instance_group("pool"))), pool, Some("no backend VM")),
        (tagged_pool, Wish { tags: &["search"], ..pool }, None),
        (tagged_pool, Wish { tags: &["search"], ..ORDERS }, None),
        (tagged_pool, Wish { tags: &["serach"], ..pool }, Some("which is for serach")),
        (nothing, Wish { sources: &["fd20::/20"], ..ORDERS }, Some("no range of its IP's family")),
        (nothing, Wish { firewall: false, ..ORDERS }, Some("no firewall rule admits")),
        (|cloud| drop(cloud.add(sample::firewall("theirs"))), Wish { firewall: false, ..ORDERS }, None),
        (|cloud| drop(cloud.add(denial("lockdown", "10.0.0.0/8", 10))), ORDERS, Some("lockdown denies")),
        (|cloud| drop(cloud.add(denial("guests", "172.16.0.0/12", 10))), ORDERS, None),
    ];
    for (set_up, wish, words) in cases {
        let cloud = FakeCloud::new();
        set_up(&cloud);
        let planned = warnings([&plan(&cloud, wish).await]);
        let why: Vec<_> =
            planned.iter().filter(|warning| warning.contains("no connection could reach")).collect();
        assert_eq!(why.len(), usize::from(words.is_some()), "{wish:?}: {planned:?}");
        assert!(why.iter().zip(words).all(|(why, words)| why.contains(words)), "{why:?}");

        let reported = Arc::new(Mutex::new(Vec::new()));
        let sink = reported.clone();
        let ours = provisioner(&cloud).on_progress(move |event| {
            if let Event::Planned(plan) = event {
                sink.lock().unwrap().extend(warnings([plan]));
            }
        });
        let vip = ours.build().ensure(&wish.spec()).await.unwrap().ips[0];
        assert_eq!(*reported.lock().unwrap(), planned);
        assert_eq!(
            cloud.trace(&Connection::tcp(ip("10.128.0.4"), vip, 80)).reached().is_empty(),
            words.is_some()
        );
    }
}

#[tokio::test]
async fn the_checks_read_nothing_when_nothing_changes_and_need_no_permission() {
    let cloud = FakeCloud::new();
    let wish = Wish { ip: Some("10.128.0.50"), tags: &["web"], ..ORDERS };
    wish.apply(&cloud).await;
    cloud.clear_calls();
    assert!(plan(&cloud, wish).await.is_empty());
    let side_reads = [Kind::Instance, "regions".into(), "projects".into()];
    let is_side_read = |call: &lbaddr_fakes::Call| side_reads.contains(&call.kind);
    assert!(!cloud.calls().iter().any(is_side_read));

    let moved = Wish { ip: Some("10.128.0.51"), ports: &["80", "53/udp"], ..wish };
    cloud.set_quota(&cloud.region(), Metric::InternalAddresses, 1);
    assert_eq!(plan(&cloud, moved).await.warnings.len(), 2);
    assert!(side_reads.iter().all(|kind| cloud.calls().iter().any(|call| call.kind == *kind)));
    side_reads.iter().for_each(|kind| cloud.deny(&parse("demo"), kind.clone(), Verb::READS));
    assert_eq!(warnings([&plan(&cloud, moved).await]), [""; 0]);
}
