//! The edits that users make to a balancer's file.

use lbaddr::ilb::Forwarding;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::{holds::HOLD, project::USERS_ADDRESSES};
use crate::{
    support::HOST_SUBNET,
    wish::{ORDERS, Texts, Wish},
    wish_settings::Setting::*,
};

pub(super) const NAMES: [&str; 3] = ["orders", "billing", "search"];

/// Each balancer's port lists. Most leave room for the others on a shared address.
const PORTS: [&[Texts]; 3] = [
    &[
        &["80"],
        &["80", "443"],
        &["443", "8443"],
        &["80", "443", "8443"],
        &["8080"],
        &["53/udp"],
        &["80", "53/udp"],
        &["53", "53/udp"],
        &["1", "2", "3", "4", "5", "80"],
        &["1", "2", "3", "4", "5", "80", "443"],
        &["80", "8000-8002"],
        &["80", "9100-9149"],
        &["all"],
    ],
    &[
        &["81"],
        &["81", "444"],
        &["444", "8444"],
        &["54/udp"],
        &["81", "54/udp"],
        &["80", "81"],
        &["81", "8100-8139"],
    ],
    &[&["82"], &["82", "445"], &["55/udp"], &["82", "55/udp", "56/udp"], &["82", "all/udp"]],
];

/// It has the IPs that other wishes name.
pub(super) const POOL: &str = "10.128.0.48/28";

const TAGGED: Texts = &["us-central1-a/web-1", "us-central1-b/web-2"];

const FORWARDINGS: [Forwarding; 4] =
    [Forwarding::Exact, Forwarding::Additive, Forwarding::Additive, Forwarding::All];

fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// The first file of the balancer at `index`. A later one often serves on the address of an earlier one.
pub(super) fn first(rng: &mut StdRng, index: usize) -> Wish {
    let instances = pick(rng, &[ORDERS.instances, TAGGED]);
    let forwarding = pick(rng, &FORWARDINGS);
    let mut wish = Wish { name: NAMES[index], ports: PORTS[index][0], forwarding, instances, ..ORDERS };
    for _ in 0..rng.random_range(0..=2) {
        wish = edit(rng, wish, index + 1);
    }
    if wish.ip.or(wish.address).or(wish.subnet).is_none() && rng.random_bool(0.2) {
        wish = Wish { pool: Some(POOL), families: &["IPv4"], ..wish };
    }
    if index > 0 && rng.random_bool(0.4) { on_address(wish, pick(rng, &NAMES[..index])) } else { wish }
}

/// One to three changes to the file of one of `count` balancers.
pub(super) fn next(rng: &mut StdRng, wish: Wish, count: usize) -> Wish {
    (0..rng.random_range(1..=3)).fold(wish, |wish, _| edit(rng, wish, count))
}

/// The first file of someone who has read only the README. It mostly names its clients.
pub(super) fn first_of_a_novice(rng: &mut StdRng, index: usize) -> Wish {
    let sources = pick(rng, &[&[][..], &["10.1.0.0/16"], &["fd20::/20", "10.1.0.0/16"]]);
    Wish { sources, ..with_defaults(first(rng, index)) }
}

/// An ordinary edit, or one of the slips that such a user makes.
pub(super) fn next_of_a_novice(rng: &mut StdRng, wish: Wish, count: usize) -> Wish {
    with_defaults(match rng.random_range(0..14) {
        0 | 1 => Wish { sources: &[], source_tags: &[], ..wish },
        2 => Wish { instances: &[], failover: &[], groups: &[], ..wish },
        3 => Wish { tags: &["mistyped"], accounts: &[], ..wish },
        4 => Wish { firewall: false, ..wish },
        5 => Wish {
            ip: Some("10.128.0.53"),
            address: None,
            pool: None,
            families: &[],
            ..in_default_subnet(wish)
        },
        _ => next(rng, wish, count),
    })
}

fn with_defaults(wish: Wish) -> Wish {
    Wish { forwarding: Forwarding::default(), says_everyone: false, ..wish }
}

fn edit(rng: &mut StdRng, wish: Wish, count: usize) -> Wish {
    let edited = match rng.random_range(0..28) {
        0..=6 => ports(rng, wish),
        7 | 8 => Wish { forwarding: pick(rng, &FORWARDINGS), ..wish },
        9..=15 => frontend(rng, wish, count),
        16..=18 => backends(rng, wish),
        19..=21 => firewall(rng, wish),
        22 | 23 => rules(rng, wish),
        _ => settings(rng, wish),
    };
    // Some keys exclude or need others.
    let has_one_rule = edited.service_label.is_some() || !edited.shared_address;
    Wish {
        sticky: edited.sticky && !edited.settings.contains(&Subsetting),
        all_protocols: edited.all_protocols || has_one_rule && edited.ports_by_protocol().len() > 1,
        ..edited
    }
}

fn ports(rng: &mut StdRng, wish: Wish) -> Wish {
    let ports = pick(rng, PORTS[NAMES.iter().position(|name| *name == wish.name).unwrap()]);
    let has_a_port_to_probe = ports.iter().any(|port| port.parse::<u16>().is_ok());
    Wish { ports, probe: wish.probe.or((!has_a_port_to_probe).then_some((9000, None))), ..wish }
}

fn rules(rng: &mut StdRng, wish: Wish) -> Wish {
    match rng.random_range(0..4) {
        0 => Wish { service_label: wish.service_label.xor(Some("db")), ..wish },
        1 => Wish { shared_address: !wish.shared_address, ..wish },
        _ => Wish { all_protocols: !wish.all_protocols, ..wish },
    }
}

fn frontend(rng: &mut StdRng, wish: Wish, count: usize) -> Wish {
    let unplaced = Wish { ip: None, address: None, pool: None, subnet: None, families: &[], ..wish };
    match rng.random_range(0..8) {
        0 | 1 => {
            let ips =
                ["10.128.0.50", "10.128.0.51", "10.128.0.52", "10.128.0.53", "10.128.0.60", "10.128.0.2"];
            Wish { ip: Some(pick(rng, &ips)), ..in_default_subnet(unplaced) }
        }
        2 | 3 => {
            let others = NAMES[..count].iter().copied().filter(|name| *name != wish.name);
            on_address(wish, pick(rng, &Vec::from_iter(others.chain(USERS_ADDRESSES).chain([HOLD]))))
        }
        4 => unplaced,
        5 => Wish { pool: Some(POOL), families: &["IPv4"], ..in_default_subnet(unplaced) },
        6 => {
            let (subnet, instances) = pick(
                rng,
                &[
                    ("default", ORDERS.instances),
                    ("prod", ORDERS.instances),
                    ("lab", &["us-central1-a/lab-1"]),
                    (HOST_SUBNET, &["us-central1-a/shared-1"]),
                ],
            );
            Wish {
                subnet: Some(subnet),
                instances,
                failover: &[],
                groups: &[],
                families: &["IPv4"],
                ..unplaced
            }
        }
        _ => {
            let families = pick(rng, &[&["IPv4"][..], &["IPv4", "IPv6"], &["IPv6"]]);
            Wish { families, subnet: wish.subnet, ..unplaced }
        }
    }
}

fn on_address(wish: Wish, address: &'static str) -> Wish {
    Wish { address: Some(address), ip: None, pool: None, families: &[], ..in_default_subnet(wish) }
}

fn in_default_subnet(wish: Wish) -> Wish {
    let instances = if wish.is_in_default_network() { wish.instances } else { ORDERS.instances };
    Wish { subnet: Some("default"), instances, ..wish }
}

fn backends(rng: &mut StdRng, wish: Wish) -> Wish {
    let choices: [(Texts, Texts); 7] = [
        (ORDERS.instances, &[]),
        (TAGGED, &[]),
        (&["us-central1-a/web-1", "us-central1-b/vm-2"], &[]),
        (&["us-central1-c/vm-3"], &[]),
        (&["us-central1-a/prod-1", "us-central1-a/vm-1", "us-central1-c/vm-3"], &[]),
        (&[], &[]),
        (&[], &["us-central1-a/workers"]),
    ];
    let (instances, groups) = pick(rng, &choices);
    let (vm_1, vm_2): (Texts, Texts) = (&["us-central1-a/vm-1"], &["us-central1-b/vm-2"]);
    match rng.random_range(0..12) {
        0 => Wish { instances: vm_1, failover: vm_2, groups: &[], ..wish },
        1 => Wish { instances: vm_2, failover: vm_1, groups: &[], ..wish },
        2 => Wish { instances: TAGGED, failover: vm_1, groups: &[], ..wish },
        _ => Wish { instances, failover: &[], groups, ..wish },
    }
}

fn firewall(rng: &mut StdRng, wish: Wish) -> Wish {
    match rng.random_range(0..8) {
        0 | 1 => {
            Wish { sources: pick(rng, &[&[][..], &["10.0.0.0/8"], &["fd20::/20", "10.1.0.0/16"]]), ..wish }
        }
        2 => Wish { source_tags: pick(rng, &[&[][..], &["client"], &["client"]]), accounts: &[], ..wish },
        3..=5 => {
            Wish { tags: pick(rng, &[&[][..], &["web"], &["web", "api"], &["api"]]), accounts: &[], ..wish }
        }
        6 => Wish { accounts: &["web@demo.iam.gserviceaccount.com"], tags: &[], source_tags: &[], ..wish },
        _ => Wish { firewall: !wish.firewall, ..wish },
    }
}

fn settings(rng: &mut StdRng, wish: Wish) -> Wish {
    match rng.random_range(0..5) {
        0 => Wish { probe: Some(pick(rng, &[(9000, None), (9001, Some("/healthz"))])), ..wish },
        1 => {
            let labels = pick(rng, &[&[][..], &[("team", "a")], &[("team", "b")]]);
            Wish { labels, retain: rng.random(), ..wish }
        }
        2 => Wish { global_access: rng.random(), sticky: rng.random(), ..wish },
        _ => {
            let settings = pick(
                rng,
                &[
                    &[][..],
                    &[HttpsProbe, Weighted, Thresholds],
                    &[HttpsProbe, QuickProbe, Draining(0)],
                    &[ProbeLogging, Logging, Draining(120)],
                    &[PerSession, ZonalAffinity, QuickProbe],
                    &[Subsetting, Logging],
                ],
            );
            Wish { settings, ..wish }
        }
    }
}
