//! Random edits, faults, crashes, a racing applier and a rival for free IPs, with the promises checked after
//! every change. `LBADDR_SEEDS=100000` runs that many seeds, and `LBADDR_SEEDS=17..18` only one.

use std::{
    net::IpAddr,
    ops::Range,
    panic::catch_unwind,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use lbaddr::{
    address,
    compute::{Address, Firewall, ForwardingRule, Instance, Kind, Resource},
    ilb::{Applied, Error, Retention},
};
use lbaddr_fakes::{FakeCloud, Fault, Origin, Quirk, Verb, sample};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    promises::Promises,
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

const QUICK_SEEDS: u64 = 150;
const EDITS: usize = 6;
type IsOfFamily = fn(&IpAddr) -> bool;
const HOLDERS: [(&str, IsOfFamily); 2] = [("IPv4", IpAddr::is_ipv4), ("IPv6", IpAddr::is_ipv6)];

static SERVED: AtomicU64 = AtomicU64::new(0);
static MOVED: AtomicU64 = AtomicU64::new(0);
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);

#[test]
fn the_promises_hold_for_every_seed() {
    let seeds: Range<u64> = match std::env::var("LBADDR_SEEDS") {
        Ok(text) => {
            text.split_once("..").map_or_else(|| 0..parse(&text), |(first, end)| parse(first)..parse(end))
        }
        Err(_) => 0..QUICK_SEEDS,
    };
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in
                    std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < seeds.end)
                {
                    if catch_unwind(|| simulate(seed)).is_err() {
                        println!("seed {seed} failed");
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");

    let [served, moved, interrupted] = [&SERVED, &MOVED, &INTERRUPTED].map(|count| count.load(Relaxed));
    let count = seeds.end - seeds.start;
    println!("{count} seeds: {served} edits served, {moved} changes of IP, {interrupted} runs interrupted");
    assert!(count < QUICK_SEEDS || (served > 2 * count && moved > count / 4 && interrupted > count));
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64) {
    World::new(seed).run().await;
}

struct World {
    rng: StdRng,
    cloud: FakeCloud,
    promises: Promises,
    wish: Wish,
    wishes: Arc<Mutex<Vec<Wish>>>,
    ips: Vec<IpAddr>,
    story: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let cloud = FakeCloud::new();
        let mut prod = sample::subnet("prod", "default", "10.10.0.0/24");
        prod.internal_ipv6_prefix = Some(parse("fd20:0:0:2::/64"));
        add_vm_in(&cloud, "prod-1", &cloud.add(prod).unwrap().link);
        add_vm_in(&cloud, "lab-1", &add_lab_network(&cloud, "10.30.0.0/24"));
        add_vm_in(&cloud, "shared-1", &add_shared_vpc(&cloud));
        cloud.add(sample::instance_group("workers")).unwrap();
        add_shared_address(&cloud, "vip-shared", "10.128.0.60");
        add_users_address(&cloud, "vip-plain", "10.128.0.61");
        cloud.set_operation_delay(SECOND);
        cloud.set_page_size(*[2, 500].choose(&mut rng).unwrap());
        use Quirk::*;
        for quirk in [
            KeepLabelsOnInsert,
            InUseInOperation,
            StrictIpv6Forms,
            StandardTierByDefault,
            HideUnfinished,
            IgnoreFilters,
        ] {
            cloud.set_quirk(quirk, rng.random_bool(0.3));
        }
        let promises = Promises::watch(&cloud);
        cloud.after_change(grab_a_freed_ip);
        let wishes = Arc::<Mutex<Vec<Wish>>>::default();
        let so_far = wishes.clone();
        cloud.after_change(move |_, change| {
            assert_opens_only_what_was_asked(change.resource(), &so_far.lock().unwrap())
        });
        Self { rng, cloud, promises, wish: ORDERS, wishes, ips: Vec::new(), story: Vec::new() }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    async fn run(mut self) {
        if self.rng.random_bool(0.15) {
            let hold = manager(&self.cloud, "orders").shared(true).build().unwrap();
            self.report(&[hold.hold().await.unwrap().ip]);
        }
        for edit in 0..EDITS {
            (0..self.rng.random_range(1..=3)).for_each(|_| self.edit());
            self.story.push(format!("{:?}", self.wish));
            self.wishes.lock().unwrap().push(self.wish);
            self.ask();
            self.apply_in_bad_weather(edit == 0).await;
            // Now and then the next edit meets what the failed run left.
            if self.rng.random_bool(0.6) {
                self.apply_in_good_weather().await;
                self.delete_something_by_hand();
            }
            self.promises.assert_kept("after an edit");
        }
        self.delete().await;
    }

    fn edit(&mut self) {
        let (wish, vms) = (self.wish, ORDERS.instances);
        self.wish = match self.rng.random_range(0..16) {
            0..=3 => {
                let six: &[&str] = &["1", "2", "3", "4", "5", "6"];
                let ports = self.pick(&[
                    &["80"][..],
                    &["80", "443"],
                    &["8080"],
                    &["53/udp"],
                    &["53", "53/udp"],
                    six,
                    &["all"],
                ]);
                Wish { ports, probe: wish.probe.or(Some((9000, None))), ..wish }
            }
            4 | 5 => {
                let ip =
                    self.pick(&["10.128.0.50", "10.128.0.51", "10.128.0.52", "10.128.0.60", "10.128.0.2"]);
                Wish {
                    ip: Some(ip),
                    address: None,
                    subnet: Some("default"),
                    families: &[],
                    instances: vms,
                    groups: &[],
                    ..wish
                }
            }
            6 => {
                let address = Some(self.pick(&["vip-shared", "vip-plain"]));
                Wish {
                    address,
                    ip: None,
                    subnet: Some("default"),
                    families: &[],
                    instances: vms,
                    groups: &[],
                    ..wish
                }
            }
            7 | 8 => Wish { ip: None, address: None, subnet: None, families: &[], ..wish },
            9 => {
                let lab = ("lab", &["us-central1-a/lab-1"][..]);
                let (subnet, instances) = self.pick(&[
                    ("default", vms),
                    ("prod", vms),
                    lab,
                    (HOST_SUBNET, &["us-central1-a/shared-1"]),
                ]);
                Wish {
                    subnet: Some(subnet),
                    instances,
                    groups: &[],
                    ip: None,
                    address: None,
                    families: &["IPv4"],
                    ..wish
                }
            }
            10 => Wish {
                families: self.pick(&[&["IPv4"][..], &["IPv4", "IPv6"], &["IPv6"]]),
                ip: None,
                address: None,
                ..wish
            },
            11 => {
                let mixed: &[&str] = &["us-central1-a/prod-1", "us-central1-a/vm-1", "us-central1-c/vm-3"];
                let (instances, groups) =
                    self.pick(&[(vms, &[][..]), (mixed, &[]), (&[], &[]), (&[], &["us-central1-a/workers"])]);
                Wish { instances, groups, ..wish }
            }
            12 => Wish { probe: Some(self.pick(&[(9000, None), (9001, Some("/healthz"))])), ..wish },
            13 => Wish {
                sources: self.pick(&[&[][..], &["10.0.0.0/8"], &["fd20::/20", "10.1.0.0/16"]]),
                tags: self.pick(&[&[][..], &["web"]]),
                ..wish
            },
            14 => Wish {
                labels: self.pick(&[&[][..], &[("team", "a")], &[("team", "b")]]),
                retain: self.rng.random(),
                ..wish
            },
            _ => Wish {
                global_access: self.rng.random(),
                sticky: self.rng.random(),
                firewall: self.rng.random_bool(0.7),
                ..wish
            },
        };
    }

    /// Tells the checker which other IPs the wish asks for.
    fn ask(&mut self) {
        let Wish { ip: wanted, address: named, subnet, families, .. } = self.wish;
        let is_moving = HOLDERS.iter().any(|(holder, _)| self.promises.is_moving(holder));
        let reservations: Vec<Address> = self.cloud.all();
        for (holder, is_of_family) in HOLDERS {
            if !families.is_empty() && !families.contains(&holder) {
                self.promises.releases(holder);
            }
            let is_in = |address: &Address, subnet| {
                address.subnetwork.as_ref().unwrap().to_string().ends_with(subnet)
            };
            let held =
                reservations.iter().filter(|address| address.ip.is_some_and(|ip| self.ips.contains(&ip)));
            let stays =
                !is_moving && held.into_iter().all(|held| subnet.is_none_or(|subnet| is_in(held, subnet)));
            self.promises.asks_for(holder, move |address| {
                let Some(its_ip) = address.ip.filter(is_of_family) else { return false };
                match (wanted.filter(|_| its_ip.is_ipv4()), named.filter(|_| its_ip.is_ipv4())) {
                    (Some(wanted), _) => its_ip == ip(wanted),
                    (_, Some(named)) => address.link.name().as_str() == named,
                    _ => {
                        !stays
                            && !address.description.is_empty()
                            && subnet.is_none_or(|subnet| is_in(address, subnet))
                    }
                }
            });
        }
    }

    fn report(&mut self, ips: &[IpAddr]) {
        for (holder, is_of_family) in HOLDERS {
            match ips.iter().find(|ip| is_of_family(ip)) {
                Some(ip) => self.promises.reported(holder, *ip),
                None => assert!(!self.promises.guards(holder), "the {holder} address was dropped unasked"),
            }
        }
        MOVED.fetch_add(u64::from(self.ips.first().is_some_and(|first| !ips.contains(first))), Relaxed);
        self.ips = ips.to_vec();
    }

    /// Arms faults, and returns how long the process has to live.
    fn bad_weather(&mut self) -> Duration {
        let faults: Vec<_> = (0..self.rng.random_range(0..=2))
            .map(|_| (self.rng.random_range(0..30), Fault::ALL.choose(&mut self.rng).unwrap().clone()))
            .collect();
        let life =
            if self.rng.random_bool(0.4) { self.rng.random_range(0..12) * SECOND / 2 } else { 600 * SECOND };
        self.story.push(format!("  {faults:?}, dies after {life:?}"));
        faults.into_iter().for_each(|(call, fault)| self.cloud.fail_call(call, fault));
        life
    }

    async fn apply_in_bad_weather(&mut self, is_create: bool) {
        let (life, wish, cloud) = (self.bad_weather(), self.wish, self.cloud.clone());
        let lag = Duration::from_millis(self.rng.random_range(0..3000));
        let racer = async {
            tokio::time::sleep(lag).await;
            if is_create {
                tokio::time::timeout(600 * SECOND, wish.try_apply(&cloud)).await.ok()
            } else {
                None
            }
        };
        let (first, second) = tokio::join!(biased; tokio::time::timeout(life, wish.try_apply(&cloud)), racer);
        cloud.clear_faults();
        INTERRUPTED.fetch_add(
            u64::from(!matches!(first, Ok(Ok(_)) | Ok(Err(Error::Address(_) | Error::Invalid { .. })))),
            Relaxed,
        );
        // A rerun may start while the dead run's operations are still under way.
        let rerun = if self.rng.random_bool(0.2) { Some(wish.try_apply(&cloud).await) } else { None };
        self.story.push(format!("  {first:?}\n  {second:?}\n  {rerun:?}"));
        for Applied { ips, .. } in [first.ok(), second, rerun].into_iter().flatten().flatten() {
            self.report(&ips);
        }
        cloud.settle();
    }

    async fn apply_in_good_weather(&mut self) {
        self.cloud.clear_calls();
        let applied = self.wish.try_apply(&self.cloud).await;
        self.story.push(format!("  then {applied:?}"));
        match applied {
            Ok(Applied { ips, .. }) => {
                self.report(&ips);
                self.wish.assert_served(&self.cloud, &ips);
                assert_eq!(self.promises.repeat(self.wish.try_apply(&self.cloud)).await.unwrap().ips, ips);
                SERVED.fetch_add(1, Relaxed);
            }
            // Only an insert can show that a VM has the IP.
            Err(Error::Address(address::Error::IpInUse { .. })) => {}
            Err(error) => assert!(error.cloud_error().is_none() && self.cloud.writes().is_empty(), "{error}"),
        }
    }

    fn delete_something_by_hand(&mut self) {
        let rules = self.cloud.all::<ForwardingRule>().into_iter().map(|rule| rule.link);
        let mut links: Vec<_> =
            rules.chain(self.cloud.all::<Firewall>().into_iter().map(|rule| rule.link)).collect();
        links.sort();
        if let Some(link) = links.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.15)) {
            self.story.push(format!("  {link} is deleted by hand"));
            self.cloud.remove(link).unwrap();
        }
    }

    async fn delete(&mut self) {
        HOLDERS.iter().for_each(|(holder, _)| self.promises.releases(holder));
        let (provisioner, spec) = (provisioner(&self.cloud).build(), self.wish.spec());
        let _interrupted =
            tokio::time::timeout(self.bad_weather(), provisioner.delete(spec.id(), Retention::Delete)).await;
        self.cloud.clear_faults();
        provisioner.delete(spec.id(), Retention::Delete).await.unwrap();
        assert!(
            !self.promises.repeat(provisioner.delete(spec.id(), Retention::Delete)).await.unwrap().changed
        );
        if address(&self.cloud, "orders").is_some_and(|left| left.description.contains(r#""hold""#)) {
            plain(&self.cloud, "orders").release().await.unwrap();
        }
        self.promises.all_released();
        self.promises.assert_kept("after the delete");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.story.join("\n"));
        }
    }
}

/// The rival: puts a VM on an IPv4 address the moment that we let go of it.
fn grab_a_freed_ip(cloud: &FakeCloud, change: &lbaddr_fakes::Change) {
    let (ip, subnet) = match change.resource() {
        Resource::Address(address) => (address.ip, &address.subnetwork),
        Resource::ForwardingRule(rule) => (rule.ip, &rule.subnetwork),
        _ => return,
    };
    let is_free = |ip: &IpAddr| ip.is_ipv4() && cloud.holders(*ip).is_empty();
    if (change.origin(), change.verb()) == (Origin::Api, Verb::Delete) && ip.as_ref().is_some_and(is_free) {
        let mut vm = Instance::new(sample::link(Kind::Instance, &format!("rival-{}", change.id().0)));
        vm.network_interfaces = sample::vm("rival", None).network_interfaces;
        (vm.network_interfaces[0].ip, vm.network_interfaces[0].subnetwork) = (ip, subnet.clone());
        cloud.add(vm).unwrap();
    }
}

/// Even between two steps, a port is open only to those whom some one wish opened it to.
fn assert_opens_only_what_was_asked(resource: &Resource, wishes: &[Wish]) {
    let Resource::Firewall(firewall) = resource else { return };
    assert!(!firewall.destination_ranges.is_empty());
    for allowed in firewall.allowed.iter().filter(|_| !firewall.link.name().as_str().contains("probes")) {
        let all = allowed.ports.is_empty().then_some(None);
        for port in allowed.ports.iter().map(|port| Some(port.to_string())).chain(all) {
            assert!(
                wishes.iter().any(|wish| wish.opens(&allowed.protocol, port.clone(), firewall)),
                "{firewall:?}"
            );
        }
    }
}
