//! Breaks load balancers at random, and compares the diagnosis with the fake cloud's trace. The two share no code.

use std::{collections::BTreeSet, net::IpAddr};

use lbaddr::{
    compute::{
        Address, Allowed, BackendService, Direction, Firewall, ForwardingRule, Instance, IpProtocol, Kind,
        Link, ServiceAccount, Update,
    },
    diagnosis::{Diagnosis, Hop, State},
    ilb::Port,
};
use lbaddr_fakes::{Connection, FakeCloud, Hop as Traced, ResourceType, sample};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    audit_support::apply,
    diagnosis_support::*,
    support::{add_shared_address, ip, parse},
    wish::{ORDERS, Wish},
};

const SEEDS: u64 = 300;
const QUESTIONS: usize = 8;
const VMS: [&str; 5] = [
    "us-central1-a/db-1",
    "us-central1-a/db-2",
    "us-central1-b/db-3",
    "us-central1-b/db-4",
    "us-central1-c/old",
];
const WEB: &str = "10.128.0.70";
const CLIENTS: [&str; 5] = [WEB, "10.128.0.2", IN_EUROPE, "10.128.9.9", "192.168.0.9"];
const PORTS: [u16; 5] = [53, 80, 81, 443, 9000];
const RANGES: [&str; 8] = [
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.128.0.64/26",
    "10.132.0.0/20",
    "192.168.0.0/16",
    "35.191.0.0/16",
    "130.211.1.0/24",
    "::/0",
];
const TAGS: [&str; 3] = ["web", "db", "cache"];
const ACCOUNTS: [&str; 2] = ["web@demo.iam.gserviceaccount.com", "db@demo.iam.gserviceaccount.com"];

struct World {
    cloud: FakeCloud,
    rng: StdRng,
}

impl World {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    fn any<T: ResourceType + Clone>(&mut self) -> Option<T> {
        self.cloud.all().choose(&mut self.rng).cloned()
    }

    /// Returns it with the name of its load balancer, which is whole.
    async fn new(seed: u64) -> (Self, &'static str) {
        let mut world = Self { cloud: FakeCloud::new(), rng: StdRng::seed_from_u64(seed) };
        add_europe(&world.cloud);
        let backends =
            VMS.map(
                |name| {
                    if name.ends_with("old") { sample::vm(name, None) } else { sample::dual_stack_vm(name) }
                },
            );
        let backends = backends.map(|vm| (vm, 1));
        for (mut vm, role) in backends.into_iter().chain([(sample::vm("web", Some(WEB)), 0)]) {
            (vm.tags.items, vm.service_accounts) =
                (vec![TAGS[role].into()], vec![ServiceAccount::new(ACCOUNTS[role])]);
            world.cloud.add(vm).unwrap();
        }
        if seed.is_multiple_of(2) {
            world.add_ours().await;
            (world, "orders")
        } else {
            world.add_strangers();
            (world, "tcp-80")
        }
    }

    async fn add_ours(&mut self) {
        let wish = Wish {
            ports: self.pick(&[&["80"][..], &["80", "443"], &["80", "1", "2", "3", "4", "443"], &["all"]]),
            instances: self.pick(&[&VMS[..1], &VMS[..4], &VMS[2..]]),
            families: self.pick(&[&[][..], &[], &["IPv4", "IPv6"]]),
            sources: self.pick(&[&[][..], &["10.128.0.0/20", "fd20::/20"]]),
            tags: self.pick(&[&[][..], &["db"]]),
            probe: Some((self.pick(&[80, 8008]), None)),
            global_access: self.rng.random(),
            ..ORDERS
        };
        let with_udp = Wish { ports: &["80", "53/udp"], families: &[], ..wish };
        let wish = self.pick(&[wish, wish, with_udp]);
        apply(&self.cloud, "prod", wish).await;
    }

    /// Several rules of one protocol on one IP, one for all protocols, failover, and firewall rules by identity.
    fn add_strangers(&mut self) {
        let cloud = self.cloud.clone();
        add_shared_address(&cloud, "vip", LEGACY_IP);
        cloud.add(sample::health_check("legacy")).unwrap();
        let mut service = sample::backend_service("legacy", "legacy");
        service.protocol = Some(IpProtocol::Unspecified);
        service.backends =
            vec![add_group(&cloud, "primary", &VMS[..2]), add_group(&cloud, "standby", &VMS[2..4])];
        if self.rng.random_bool(0.7) {
            service.backends[1].failover = true;
            service.failover_policy.failover_ratio = parse(self.pick(&["0", "0.5", "0.6", "1"]));
            service.failover_policy.drop_traffic_if_unhealthy = self.rng.random();
        }
        cloud.add(service).unwrap();
        for (name, protocol, ports) in [
            ("tcp-80", IpProtocol::Tcp, &[80, 81][..]),
            ("tcp-443", IpProtocol::Tcp, &[443]),
            ("udp", IpProtocol::Udp, &[53]),
            ("rest", IpProtocol::L3Default, &[]),
        ] {
            let mut rule = sample::forwarding_rule(name, "legacy", Some(LEGACY_IP));
            (rule.protocol, rule.all_ports) = (Some(protocol), ports.is_empty());
            rule.ports = ports.iter().map(|port| (*port).into()).collect();
            rule.allow_global_access = self.rng.random();
            if name == "tcp-80" || self.rng.random() {
                cloud.add(rule).unwrap();
            }
        }
        let mut probes = sample::firewall("probes");
        probes.source_ranges = vec![parse("35.191.0.0/16"), parse("130.211.0.0/22")];
        cloud.add(probes).unwrap();
        let mut clients = sample::firewall("clients");
        clients.allowed = vec![Allowed::new("6", vec![parse("80-443")]), Allowed::new("udp", vec![])];
        self.choose_peers(&mut clients, 0, 1);
        cloud.add(clients).unwrap();
    }

    fn choose_peers(&mut self, rule: &mut Firewall, from: usize, to: usize) {
        match self.rng.random_range(0..4) {
            0 => (rule.source_ranges, rule.source_tags) = (vec![], vec![TAGS[from].into()]),
            1 => rule.target_tags = vec![TAGS[to].into()],
            2 => {
                rule.source_service_accounts = vec![ACCOUNTS[from].into()];
                rule.target_service_accounts = vec![ACCOUNTS[to].into()];
            }
            _ => {}
        }
    }

    fn add_firewall(&mut self, number: usize) {
        let mut rule = sample::firewall(&format!("extra-{number}"));
        let ports = self.pick(&[&[][..], &["80"], &["50-100"], &["443", "8000-9000"]]);
        let ports: Vec<_> = ports.iter().map(|ports| parse(ports)).collect();
        let protocol = if ports.is_empty() { self.pick(&["all", "tcp"]) } else { self.pick(&["tcp", "udp"]) };
        rule.allowed = vec![Allowed::new(protocol, ports)];
        rule.source_ranges = vec![parse(self.pick(&RANGES))];
        rule.priority = Some(self.pick(&[0, 999, 1000, 1001]));
        if self.rng.random_bool(0.7) {
            std::mem::swap(&mut rule.allowed, &mut rule.denied);
        }
        let (from, to) = (self.rng.random_range(0..2), self.rng.random_range(0..2));
        if self.rng.random_bool(0.2) {
            rule.direction = Direction::Egress;
            std::mem::swap(&mut rule.source_ranges, &mut rule.destination_ranges);
            rule.target_tags = self.pick(&[vec![], vec![TAGS[from].into()]]);
        } else {
            self.choose_peers(&mut rule, from, to);
        }
        self.cloud.add(rule).unwrap();
    }

    /// `None` if there was nothing of the kind left to break.
    fn break_something(&mut self, number: usize) -> Option<()> {
        let cloud = self.cloud.clone();
        let backend = vm(self.pick(&VMS));
        match self.rng.random_range(0..15) {
            0 => cloud.remove(&self.any::<Address>()?.link).ok()?,
            1 => cloud.remove(&self.any::<ForwardingRule>()?.link).unwrap(),
            2 => cloud.remove(&self.any::<Firewall>()?.link).unwrap(),
            3 => edit_firewall(&cloud, &self.any::<Firewall>()?.link, |rule| rule.disabled = true),
            4 => {
                let link =
                    self.any::<Firewall>().filter(|rule| rule.target_service_accounts.is_empty())?.link;
                edit_firewall(&cloud, &link, |rule| rule.target_tags = vec![self.pick(&TAGS).into()]);
            }
            5 => cloud.set_tags(&backend, self.pick(&[&[][..], &["cache"], &["web", "db"]])).unwrap(),
            6 => edit_service(&cloud, &self.any::<BackendService>()?.link, |service| {
                service.backends.truncate(self.rng.random_range(0..2));
                service.failover_policy = Default::default();
            }),
            7 => cloud.set_running(&backend, false).unwrap(),
            8 => cloud.edit(&self.any::<ForwardingRule>()?.link, &Update::global_access(false)).unwrap(),
            9 => VMS.iter().for_each(|name| cloud.set_healthy(&vm(name), false)),
            10 | 11 => VMS.iter().for_each(|name| cloud.set_healthy(&vm(name), self.rng.random())),
            _ => self.add_firewall(number),
        }
        Some(())
    }

    fn client_of(&mut self, vip: IpAddr) -> IpAddr {
        let dual: Instance = self.cloud.find(&sample::link(Kind::Instance, "vm-1")).unwrap();
        let backend: Instance = self.cloud.find(&vm(VMS[0])).unwrap();
        match vip {
            IpAddr::V4(_) if self.rng.random_bool(0.15) => backend.network_interfaces[0].ip.unwrap(),
            IpAddr::V4(_) => ip(self.pick(&CLIENTS)),
            IpAddr::V6(_) => self.pick(&[dual.network_interfaces[0].ipv6.unwrap(), ip("2001:db8::9")]),
        }
    }
}

fn ours(hop: Traced) -> Hop {
    match hop {
        Traced::Rule => Hop::Rule,
        Traced::Egress => Hop::Egress,
        Traced::Region => Hop::Region,
        Traced::Backends => Hop::Backends,
        Traced::Health => Hop::Health,
        Traced::Firewall => Hop::Clients,
        Traced::Probes => Hop::Probes,
        other => panic!("no client here stops at {other:?}"),
    }
}

/// Returns where the connection stops, if it does.
fn compare(cloud: &FakeCloud, connection: &Connection, diagnosis: &Diagnosis, seed: u64) -> Option<Hop> {
    let trace = cloud.trace(connection);
    let context = || format!("seed {seed}, {connection}: {trace:#?}\n{diagnosis:#?}");
    let [path] = &diagnosis.paths[..] else { panic!("{}", context()) };
    let reaches: BTreeSet<&Link> = path.reaches.iter().collect();
    assert_eq!(reaches, trace.reached().into_iter().collect(), "{}", context());

    // Probes that leave no VM healthy are the cause behind a stop for health.
    let stops =
        path.hops.iter().find(|check| check.stops_traffic && check.hop != Hop::Probes).map(|check| check.hop);
    assert_eq!(stops, trace.stop().map(ours), "{}", context());
    let cause = diagnosis.cause.as_ref();
    assert_eq!(cause.is_some_and(|cause| cause.stops_traffic), stops.is_some(), "{}", context());
    assert!(trace.is_served() || trace.answers_itself.is_some() || cause.is_some(), "{}", context());

    let has_failed = |hop| path.hops.iter().any(|check| check.hop == hop && check.state == State::Failed);
    let up = || trace.members.iter().filter(|member| member.is_up);
    if up().next().is_some() {
        assert_eq!(has_failed(Hop::Probes), up().any(|one| !one.probes.is_allowed()), "{}", context());
        assert_eq!(has_failed(Hop::Health), up().all(|one| !one.is_healthy), "{}", context());
    }
    let is_reserved = cloud.all::<Address>().iter().any(|address| address.ip == path.ip);
    assert_eq!(has_failed(Hop::Reservation), !is_reserved, "{}", context());
    assert!(
        path.hops.iter().all(|check| (check.state == State::Failed) <= check.advice.is_some()),
        "{}",
        context()
    );
    stops
}

#[tokio::test]
async fn the_diagnosis_agrees_with_the_fake_clouds_trace() {
    let mut outcomes = BTreeSet::new();
    let seeds = std::env::var("LBADDR_DIAGNOSIS_SEEDS").map_or(SEEDS, |seeds| parse(&seeds));
    for seed in 0..seeds {
        let (mut world, name) = World::new(seed).await;
        let cloud = world.cloud.clone();
        let whole = diagnose(&cloud, &about(name)).await;
        assert_eq!(whole.cause, None, "seed {seed}");
        for number in 0..world.rng.random_range(0..5) {
            world.break_something(number);
        }
        for _ in 0..QUESTIONS {
            let vip = world.pick(&whole.summary.balancer.ips);
            let (client, number) = (world.client_of(vip), world.pick(&[80, 80, 80, 0]));
            let (port, connection) = match (number, world.pick(&PORTS), world.rng.random()) {
                (0, number, true) => (Port::udp(number), Connection::udp(client, vip, number)),
                (0, number, false) | (number, ..) => {
                    (Port::tcp(number), Connection::tcp(client, vip, number))
                }
            };
            let question = about(&vip.to_string()).client(client).port(port);
            match &inspector(&cloud).status(&question).await.unwrap()[..] {
                [diagnosis] => drop(outcomes.insert(compare(&cloud, &connection, diagnosis, seed))),
                found => assert!(found.is_empty() && cloud.trace(&connection).rule.is_none(), "seed {seed}"),
            }
        }
    }
    let stops = [Hop::Rule, Hop::Egress, Hop::Region, Hop::Backends, Hop::Health, Hop::Clients];
    assert_eq!(outcomes, stops.map(Some).into_iter().chain([None]).collect(), "each outcome must occur");
}
