//! A published next hop that is edited under faults. After every change, what both the old and the new entry want holds.

use std::sync::{Arc, Mutex};

use lbaddr::{
    audit::Selection,
    compute::{Firewall, ResourceId},
};
use lbaddr_fakes::{Fault, Verb};
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::{
    audit_support::sweeper,
    each_fault::{Scene, each_fault_at},
};

/// The keys that matter to consumers and to routed traffic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    ip: &'static str,
    ports: &'static [u16],
    vm: &'static str,
    /// With none, it is not published.
    accept: &'static [&'static str],
    nat_subnets: &'static [&'static str],
    routes: &'static [&'static str],
    priority: u16,
}

pub(crate) const FIRST: Entry = Entry {
    ip: "10.128.0.50",
    ports: &[80],
    vm: "us-central1-a/vm-1",
    accept: &["partner"],
    nat_subnets: &["nat"],
    routes: &["192.168.1.0/24"],
    priority: 1000,
};

impl Entry {
    pub(crate) fn edited(self, rng: &mut StdRng) -> Self {
        fn pick<T: Copy>(rng: &mut StdRng, old: T, choices: &[T]) -> T {
            if rng.random_bool(0.35) { *choices.choose(rng).unwrap() } else { old }
        }
        Self {
            ip: pick(rng, self.ip, &["10.128.0.50", "10.128.0.51"]),
            ports: pick(rng, self.ports, &[&[80], &[80, 443], &[443]]),
            vm: pick(rng, self.vm, &["us-central1-a/vm-1", "us-central1-b/vm-2"]),
            accept: pick(
                rng,
                self.accept,
                &[&[], &["partner"], &["partner", "other"], &["other"], &["everyone"]],
            ),
            nat_subnets: pick(rng, self.nat_subnets, &[&["nat"], &["nat", "nat-2"]]),
            routes: pick(
                rng,
                self.routes,
                &[&[], &["0.0.0.0/0"], &["192.168.1.0/24"], &["192.168.0.0/16", "172.16.0.0/12"]],
            ),
            priority: pick(rng, self.priority, &[900, 1000]),
        }
    }

    fn keys(self) -> String {
        let Self { ip, ports, vm, accept, nat_subnets, routes, priority } = self;
        let routes =
            Vec::from_iter(routes.iter().map(|to| format!("{{to: {to}, priority: {priority}}}"))).join(", ");
        let mut keys =
            format!("ip: {ip}, ports: {ports:?}, backends: {{instances: {vm}}}, routes: [{routes}]");
        keys += ", sharedAddress: false, allowInterruption: true";
        if !accept.is_empty() {
            keys += &format!(", publish: {{natSubnets: {nat_subnets:?}, accept: {accept:?}}}");
        }
        keys
    }

    fn serves_partner(self, port: u16) -> bool {
        self.ports.contains(&port) && self.accept.iter().any(|who| ["partner", "everyone"].contains(who))
    }

    fn routes(self, destination: &str) -> bool {
        self.routes.iter().any(|range| parse::<ipnet::IpNet>(range).contains(&ip(destination)))
    }
}

const PORTS: [u16; 3] = [22, 80, 443];
const DESTINATIONS: [&str; 3] = ["192.168.1.9", "172.16.0.9", "8.8.8.8"];

#[derive(Clone, Default)]
struct Expected {
    /// The last entry that was reported done, and each that was tried since.
    entries: Vec<Entry>,
    partner: Option<(Link, Option<ResourceId>)>,
}

impl Expected {
    fn assert_holds(&self, cloud: &FakeCloud) {
        for rule in cloud.all::<Firewall>().iter().filter(|rule| rule.denied.is_empty()) {
            assert_eq!(rule.target_tags, ["web"], "{}", rule.link);
        }
        let Self { entries, partner } = self;
        for destination in DESTINATIONS.into_iter().filter(|_| !entries.is_empty()) {
            let wanted = entries.iter().filter(|entry| entry.routes(destination)).count();
            assert!(
                if is_routed(cloud, destination) { wanted > 0 } else { wanted < entries.len() },
                "{destination}"
            );
        }
        let Some((endpoint, id)) = partner else { return };
        if entries.iter().all(|entry| !entry.accept.is_empty()) {
            assert_eq!(attachment(cloud).id, *id, "the attachment was made again");
        }
        for port in PORTS {
            let is_listed = entries.iter().any(|entry| entry.ports.contains(&port))
                && entries.iter().any(|entry| entry.ports.iter().any(|port| entry.serves_partner(*port)));
            let is_promised = entries.iter().all(|entry| entry.serves_partner(port));
            assert!(
                if consumer_reaches(cloud, endpoint, port) { is_listed } else { !is_promised },
                "port {port}"
            );
        }
    }
}

pub(crate) struct Watched {
    pub cloud: FakeCloud,
    expected: Arc<Mutex<Expected>>,
}

impl Scene for Watched {
    fn cloud(&self) -> &FakeCloud {
        &self.cloud
    }
}

impl Watched {
    pub(crate) fn new() -> Self {
        Self::of(project(), Expected::default())
    }

    fn of(cloud: FakeCloud, expected: Expected) -> Self {
        let expected = Arc::new(Mutex::new(expected));
        let watched = expected.clone();
        cloud.after_change(move |cloud, change| {
            if change.verb() != Verb::SetLabels {
                watched.lock().unwrap().assert_holds(cloud);
            }
        });
        Self { cloud, expected }
    }

    fn fork(&self) -> Self {
        Self::of(self.cloud.fork(), self.expected.lock().unwrap().clone())
    }

    pub(crate) async fn try_apply(&self, entry: Entry) -> Result<IpAddr, Error> {
        {
            let entries = &mut self.expected.lock().unwrap().entries;
            if entries.is_empty() {
                entries.push(Entry { accept: &[], routes: &[], ..entry });
            }
            entries.push(entry);
        }
        try_apply(&self.cloud, &entry.keys()).await
    }

    /// Applies with no fault. All that the entry wants, and nothing else, must then be so.
    pub(crate) async fn finish(&self, entry: Entry) {
        self.cloud.clear_faults();
        self.try_apply(entry).await.unwrap();
        assert!(plan(&self.cloud, &entry.keys()).await.is_empty());
        assert_eq!(self.cloud.all::<Route>().len(), entry.routes.len());
        assert_eq!(self.cloud.all::<ServiceAttachment>().is_empty(), entry.accept.is_empty());

        let before = std::mem::take(&mut *self.expected.lock().unwrap()).partner;
        let id = self.cloud.all::<ServiceAttachment>().first().map(|attachment| attachment.id);
        let kept = before.filter(|(_, before)| Some(*before) == id);
        let partner = kept.or_else(|| id.map(|id| (connect(&self.cloud, "partner"), id)));
        let expected = Expected { entries: vec![entry], partner };
        expected.assert_holds(&self.cloud);
        *self.expected.lock().unwrap() = expected;
    }

    pub(crate) async fn try_delete(&self) -> Result<(), Error> {
        *self.expected.lock().unwrap() = Expected::default();
        delete(&self.cloud, "api", true).await
    }

    pub(crate) async fn finish_delete(&self) {
        self.cloud.clear_faults();
        self.try_delete().await.unwrap();
        assert_nothing_is_left(&self.cloud);
    }
}

async fn serving() -> Watched {
    let watched = Watched::new();
    watched.finish(FIRST).await;
    watched
}

fn is_about_a_referrer(call: &lbaddr_fakes::Call) -> bool {
    is_step(call) && matches!(call.kind, Kind::Route | Kind::ServiceAttachment | Kind::HealthCheck)
}

#[tokio::test(start_paused = true)]
async fn a_create_that_meets_each_fault_is_finished_or_deleted_whole() {
    let check = async |watched: Watched, _| {
        watched.fork().finish_delete().await;
        watched.finish(FIRST).await;
    };
    each_fault_at(
        is_about_a_referrer,
        async || Watched::new(),
        async |watched| watched.try_apply(FIRST).await,
        check,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_meets_each_fault_keeps_consumers_and_routed_traffic() {
    let start = serving().await;
    let edited =
        Entry { ip: "10.128.0.51", accept: &["partner", "other"], routes: &["192.168.0.0/16"], ..FIRST };
    let check = async |watched: Watched, _| watched.finish(edited).await;
    each_fault_at(is_step, async || start.fork(), async |watched| watched.try_apply(edited).await, check)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_meets_each_fault_leaves_nothing_when_it_is_run_again() {
    let start = serving().await;
    let check = async |watched: Watched, _| watched.finish_delete().await;
    each_fault_at(
        is_about_a_referrer,
        async || start.fork(),
        async |watched| watched.try_delete().await,
        check,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn so_does_a_sweep() {
    let start = project();
    provisioner_with_defaults(&start)
        .owner(parse("dead"))
        .build()
        .ensure(&entry(&FIRST.keys()))
        .await
        .unwrap();
    let sweep = async |cloud: &FakeCloud| {
        let sweeper = sweeper(cloud, "dead");
        sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await?).await
    };
    let check = async |cloud: FakeCloud, _| {
        sweep(&cloud).await.unwrap();
        assert_nothing_is_left(&cloud);
    };
    each_fault_at(is_about_a_referrer, async || start.fork(), async |cloud| sweep(cloud).await, check).await;
}

#[tokio::test]
async fn a_sweep_deletes_a_route_that_no_record_names() {
    let cloud = project();
    let ours = provisioner_with_defaults(&cloud).owner(parse("dead")).build();
    ours.ensure(&entry(&FIRST.keys())).await.unwrap();
    let mut route = cloud.all::<Route>().remove(0);
    ours.ensure(&entry(&Entry { routes: &[], accept: &[], ..FIRST }.keys())).await.unwrap();
    cloud.remove(&cloud.all::<ForwardingRule>()[0].link).unwrap();
    route.next_hop_ilb = Some(lbaddr::compute::NextHop::Ip(ip(FIRST.ip)));
    cloud.add(route).unwrap();

    let sweeper = sweeper(&cloud, "dead");
    sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
    assert_nothing_is_left(&cloud);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_keeps_the_old_route_until_the_killed_runs_insert_has_ended() {
    let (watched, edited) = (serving().await, Entry { routes: &["0.0.0.0/0"], ..FIRST });
    watched.cloud.set_operation_delay_of(Kind::Route, Verb::Insert, 10 * SECOND);
    watched.cloud.fail_when(|call| call.is(Verb::Insert, Kind::Route), Fault::FailOperation);
    tokio::time::timeout(5 * SECOND, watched.try_apply(edited)).await.unwrap_err();
    assert!(watched.cloud.calls().iter().any(|call| call.fault.is_some()));
    watched.finish(edited).await;
}

#[tokio::test]
#[should_panic(expected = "192.168.1.9")]
async fn the_watch_catches_a_route_that_goes_before_its_successor_is_there() {
    let watched = serving().await;
    watched.cloud.remove(&watched.cloud.all::<Route>()[0].link).unwrap();
}
