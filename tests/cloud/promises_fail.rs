//! Each checker, shown failing on an implementation that is wrong on purpose.

use lbaddr::{
    compute::{
        Address, AddressService, Allowed, ComputeService, Endpoint, EndpointGroup, Firewall, Kind, Labels,
        NextHop, Update,
    },
    ilb::{Event, Forwarding, Plan},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use crate::{
    promises::{Broken, Promises},
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

fn marked(name: &str, ip: &str) -> Address {
    let mut address = sample::internal_address(name, Some(ip));
    address.description = r#"{"kubernetes.io/service-name":"cart","lbaddr/owner":"default"}"#.into();
    address
}

async fn holding(ip: &str) -> (FakeCloud, Promises, Address) {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    let address = marked("cart", ip);
    cloud.insert_address(&address).await.unwrap();
    promises.reported("cart", parse(ip));
    promises.assert_kept("so far all is right");
    (cloud, promises, address)
}

#[tokio::test]
async fn deleting_the_old_ip_before_reserving_the_new_is_a_loss() {
    let (cloud, promises, old) = holding("10.128.0.20").await;
    promises.is_bare_hold("cart");
    promises.asks_for("cart", |address| address.ip == Some(ip("10.128.0.21")));
    cloud.delete_address(&old.link).await.unwrap();
    cloud.insert_address(&marked("cart", "10.128.0.21")).await.unwrap();
    assert_eq!(promises.broken(), [Broken::LostIp(ip("10.128.0.20"))]);
}

#[tokio::test]
async fn reporting_an_ip_that_nobody_asked_for_is_a_loss() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    cloud.insert_address(&marked("cart-2", "10.128.0.21")).await.unwrap();
    promises.reported("cart", ip("10.128.0.21"));
    assert_eq!(promises.broken(), [Broken::LostIp(ip("10.128.0.20"))]);
}

#[tokio::test]
async fn deleting_by_name_alone_touches_the_users_address() {
    let cloud = FakeCloud::new();
    let users = add_users_address(&cloud, "cart", "10.128.0.20");
    let promises = Promises::watch(&cloud);
    cloud.delete_address(&users.link).await.unwrap();
    assert_eq!(promises.broken(), [Broken::TouchedOthers(users.link)]);
}

#[tokio::test]
async fn an_insert_with_no_marker_and_a_forgotten_address_are_leaks() {
    let (cloud, promises, forgotten) = holding("10.128.0.20").await;
    let unmarked = sample::internal_address("other", None);
    cloud.insert_address(&unmarked).await.unwrap();
    cloud.delete_address(&unmarked.link).await.unwrap();
    promises.releases("cart");
    promises.all_released();
    assert_eq!(promises.broken(), [Broken::Unmarked(unmarked.link), Broken::Leaked(forgotten.link)]);
}

#[tokio::test]
async fn setting_what_is_already_set_is_a_needless_write() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    let held = address(&cloud, "cart").unwrap();
    let same = Update::labels(Labels::new(), held.label_fingerprint);
    promises.repeat(cloud.update(&held.link, &same)).await.unwrap();
    assert!(matches!(promises.broken()[..], [Broken::NeedlessWrite(_)]));
}

#[tokio::test]
async fn trusting_any_reservation_or_any_insert_gives_an_ip_two_holders() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    promises.reported("other", ip("10.128.0.20"));
    cloud.insert_address(&marked("third", "10.128.0.2")).await.unwrap();
    promises.reported("third", ip("10.128.0.2"));
    assert_eq!(promises.broken(), ["10.128.0.20", "10.128.0.2"].map(|text| Broken::TwoHolders(ip(text))));
}

const TWO_PORTS: Wish = Wish { ports: &["80", "443"], ..ORDERS };

async fn serving(wish: Wish) -> (FakeCloud, Promises) {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    promises.delivers(wish, &[wish.apply(&cloud).await]);
    (cloud, promises)
}

/// Applies `wish` with a planner whose plans are as `falsify` leaves them.
async fn apply_falsified(cloud: &FakeCloud, promises: &Promises, wish: Wish, falsify: fn(&mut Plan)) {
    let listener = promises.listener(&[wish], true);
    let lying = provisioner(cloud).on_progress(move |event| match event {
        Event::Planned(plan) => {
            let mut plan = plan.clone();
            falsify(&mut plan);
            listener(Event::Planned(&plan));
        }
        event => listener(event),
    });
    lying.build().ensure(&wish.spec()).await.unwrap();
}

#[tokio::test]
async fn a_cut_by_a_step_with_no_flag_is_found_whether_it_is_wanted_or_not() {
    for (first, edited, is_wanted) in
        [(ORDERS, TWO_PORTS, true), (Wish { ports: &["80", "53/udp"], ..ORDERS }, ORDERS, false)]
    {
        let (cloud, promises) = serving(first).await;
        let hide_flags =
            |plan: &mut Plan| plan.steps.iter_mut().for_each(|step| step.interrupts_traffic = false);
        apply_falsified(&cloud, &promises, edited, hide_flags).await;
        let broken = promises.broken();
        assert!(
            matches!(&broken[..], [Broken::UnflaggedCut(cut)] if cut.is_still_wanted == is_wanted),
            "{broken:?}"
        );
    }
}

#[tokio::test]
async fn a_flagged_step_that_is_taken_before_its_turn_excuses_nothing() {
    let (cloud, promises) = serving(ORDERS).await;
    let moved = Wish { ip: Some("10.128.0.51"), ..ORDERS };
    let plan = provisioner(&cloud).build().plan(&moved.spec()).await.unwrap();
    promises.listener(&[moved], true)(Event::Planned(&plan));
    cloud.delete(&sample::link(Kind::ForwardingRule, "orders")).await.unwrap();
    assert!(matches!(promises.broken()[..], [Broken::UnplannedCut(_)]));
}

#[tokio::test]
async fn deleting_a_neighbours_rule_is_a_cut_whatever_the_plan_flags() {
    let (cloud, promises) = serving(ORDERS).await;
    let guest = Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ORDERS };
    guest.apply(&cloud).await;
    let edited = Wish { ports: &["443", "444"], ..guest };
    let mut plan = provisioner(&cloud).build().plan(&edited.spec()).await.unwrap();
    let delete = plan.steps.iter_mut().find(|step| step.interrupts_traffic).unwrap();
    (delete.resource, delete.after) = (sample::link(Kind::ForwardingRule, "orders"), Vec::new());
    promises.listener(&[edited], true)(Event::Planned(&plan));
    cloud.delete(&sample::link(Kind::ForwardingRule, "orders")).await.unwrap();
    assert!(matches!(&promises.broken()[..], [Broken::UnplannedCut(cut)] if cut.flow.port == 80));
}

#[tokio::test(start_paused = true)]
async fn draining_the_old_backend_while_the_new_one_joins_is_a_cut() {
    let (cloud, promises) = serving(Wish { instances: &["us-central1-a/vm-1"], ..ORDERS }).await;
    let group = cloud.all::<EndpointGroup>().remove(0).link;
    cloud.add(sample::vm("vm-4", None)).unwrap();
    cloud.set_operation_delay(SECOND);
    let endpoint = |vm| vec![Endpoint::new(parse(vm))];
    let (attach, detach) = (Update::attach(endpoint("vm-4")), Update::detach(endpoint("vm-1")));
    let (attached, detached) = tokio::join!(cloud.update(&group, &attach), cloud.update(&group, &detach));
    attached.and(detached).unwrap();
    assert!(matches!(&promises.broken()[..], [Broken::UnplannedCut(cut)] if cut.by == (Verb::Detach, group)));
}

#[tokio::test]
async fn a_wanted_cut_that_is_called_asked_for_is_found() {
    let (cloud, promises) = serving(ORDERS).await;
    let understate = |plan: &mut Plan| {
        plan.steps.iter_mut().flat_map(|step| &mut step.cuts).for_each(|cut| cut.still_wanted = false);
    };
    apply_falsified(&cloud, &promises, TWO_PORTS, understate).await;
    assert!(matches!(promises.broken()[..], [Broken::UnderstatedCut(_)]));
}

/// What the checker says of an exact port edit by a provisioner that was told otherwise.
async fn ignoring(told: Wish, may_interrupt: bool) -> Vec<Broken> {
    let (cloud, promises) = serving(ORDERS).await;
    let deaf = provisioner(&cloud).on_progress(promises.listener(&[told], may_interrupt));
    deaf.build().ensure(&TWO_PORTS.spec()).await.unwrap();
    promises.broken()
}

#[tokio::test]
async fn a_flag_does_not_excuse_ignoring_additive_or_the_ban_on_interruptions() {
    let additive = Wish { forwarding: Forwarding::Additive, ..TWO_PORTS };
    assert!(matches!(ignoring(additive, true).await[..], [Broken::AvoidableCut(_)]));
    assert!(matches!(ignoring(TWO_PORTS, false).await[..], [Broken::ForbiddenCut(_)]));
    assert_eq!(ignoring(TWO_PORTS, true).await, []);
}

#[tokio::test]
async fn taking_a_key_that_is_left_out_for_everyone_admits_unasked() {
    let narrow = Wish { sources: &["10.1.0.0/16"], ..ORDERS };
    for says_everyone in [false, true] {
        let (cloud, promises) = serving(narrow).await;
        // The planner is handed what the user may not have written.
        let careless =
            provisioner(&cloud).on_progress(promises.listener(&[Wish { says_everyone, ..ORDERS }], true));
        careless.build().ensure(&ORDERS.spec()).await.unwrap();
        let broken = promises.broken();
        assert_eq!(matches!(broken[..], [Broken::AdmittedUnasked(_)]), !says_everyone, "{broken:?}");
    }
}

#[tokio::test]
async fn relying_on_the_allow_rule_alone_lets_an_unlisted_port_answer() {
    let cloud = FakeCloud::new();
    let mut wide = sample::firewall("default-allow-internal");
    wide.allowed = vec![Allowed::new("all", Vec::new())];
    cloud.add(wide).unwrap();
    let (promises, wish) = (Promises::watch(&cloud), Wish { forwarding: Forwarding::All, ..ORDERS });
    promises.delivers(wish, &[wish.apply(&cloud).await]);
    promises.assert_kept("so far all is right");
    let denial = cloud.all::<Firewall>().into_iter().find(|rule| !rule.denied.is_empty()).unwrap();
    cloud.delete(&denial.link).await.unwrap();
    assert!(matches!(promises.broken()[..], [Broken::UnlistedPortAnswers(_)]));
}

#[tokio::test]
async fn reporting_success_for_a_write_that_was_not_made_is_found() {
    let (cloud, promises) = serving(ORDERS).await;
    let ips = ORDERS.try_apply(&cloud).await.unwrap().ips;
    promises.succeeded(TWO_PORTS, &ips);
    assert!(matches!(promises.broken()[..], [Broken::ReportedButNotSo(flow)] if flow.port == 443));
}

#[tokio::test]
async fn leaving_it_to_the_cloud_to_protect_a_routes_next_hop_cuts_the_route() {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    let route = cloud.add(sample::route("egress", NextHop::Ip(ORDERS.apply(&cloud).await))).unwrap();
    cloud.delete(&sample::link(Kind::ForwardingRule, "orders")).await.unwrap();
    assert_eq!(promises.broken(), [Broken::CutRoute(route.link)]);
}
