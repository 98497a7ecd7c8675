//! Balancers and holds that the released binary made.

use lbaddr::compute::Resource;
use lbaddr_fakes::sample;

use super::Binary::{self, Current, Released};
use crate::{
    cloud::ServedCloud,
    support::{Ran, lbaddr},
};

/// Each shape of balancer, as its name and the keys that differ from one TCP port on one VM.
const SHAPES: &[(&str, &str)] = &[
    ("plain", ""),
    ("five-ports", "ports: [80, 81, 82, 83, 84]"),
    ("many-ports", "ports: [80, 81, 82, 83, 84, 85, 8443]"),
    ("all-ports", "ports: [all, all/udp], healthCheck: {port: 80}"),
    ("udp", "ports: [53/udp], healthCheck: {port: 8080, path: /healthz}"),
    ("both-protocols", "ports: [53, 53/udp]"),
    ("ipv6", "ipFamilies: [IPv6]"),
    ("dual-stack", "ipFamilies: [IPv4, IPv6], sourceRanges: [10.0.0.0/8, 'fd20::/20']"),
    ("one-family-admitted", "ipFamilies: [IPv4, IPv6], sourceRanges: [10.0.0.0/8]"),
    ("zones", "backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2, us-central1-c/vm-3]}"),
    ("no-backends", "backends: {instances: []}"),
    ("instance-group", "backends: {groups: [us-central1-a/workers]}"),
    ("endpoint-group", "backends: {groups: [us-central1-a/endpoints]}"),
    ("other-subnet", "subnet: lab"),
    ("named-ip", "ip: 10.128.1.1"),
    ("users-ip", "ip: 10.128.1.2"),
    ("users-address", "address: by-name"),
    ("reserved-early", ""),
    ("borrows-a-hold", "address: lent"),
    ("moved", "ip: 10.128.1.5"),
    ("retained", "retainAddress: true"),
    ("no-firewall", "manageFirewall: false"),
    ("settings", "globalAccess: true, sessionAffinity: ClientIP, targetTags: [web], labels: {team: ledger}"),
    ("a-name-so-long-that-the-names-of-all-its-parts-are-cut-to-fit-6", "ports: [80, 80/udp]"),
];

/// The name of each hold, and its flags.
const HOLDS: &[(&str, &str)] = &[
    ("bare", ""),
    ("reserved-early", "--shared"),
    ("lent", "--shared"),
    ("in-lab", "--subnet lab"),
    ("six", "--ipv6"),
    ("outside", "--type external --tier standard"),
    ("cart", "--service shop/cart"),
    ("replaced", "--ip 10.128.1.7"),
    ("users", "--ip 10.128.1.8"),
];

fn file() -> String {
    let entry = |(name, keys): &(&str, &str)| {
        format!(
            "- {{<<: {{ports: [80], backends: {{instances: [us-central1-a/vm-1]}}}}, name: {name}, {keys}}}\n"
        )
    };
    SHAPES.iter().map(entry).collect()
}

impl Binary {
    pub(super) fn on_cloud(self, served: &ServedCloud, arguments: &str, input: &str) -> Ran {
        let mut like = served.aim(lbaddr());
        like.env("LBADDR_OWNER", "team");
        self.run_like(like, arguments, input)
    }
}

struct Made {
    served: ServedCloud,
    users_resources: Vec<Resource>,
    printed: Vec<String>,
}

fn hold_and_apply(binary: Binary, served: &ServedCloud) -> Vec<String> {
    let holds =
        HOLDS.iter().map(|(name, flags)| binary.on_cloud(served, &format!("hold {name} {flags}"), ""));
    let mut printed: Vec<_> = holds.map(|ran| ran.ok().to_owned()).collect();
    let applied = binary.on_cloud(served, "ilb apply -f - -o json", &file()).json();
    printed
        .extend(applied.as_array().unwrap().iter().map(|each| format!("{} {}", each["name"], each["ips"])));
    printed
}

fn made_by_the_release() -> Made {
    let served = ServedCloud::start();
    let cloud = &served.cloud;
    cloud.add(sample::subnet("lab", "default", "10.9.0.0/24")).unwrap();
    cloud.add(sample::instance_group("workers")).unwrap();
    cloud.add(sample::endpoint_group("endpoints")).unwrap();
    for (name, ip) in [("by-ip", "10.128.1.2"), ("by-name", "10.128.1.3"), ("for-a-hold", "10.128.1.8")] {
        cloud.add(sample::internal_address(name, Some(ip))).unwrap();
    }
    let users_resources = cloud.all();

    Released.on_cloud(&served, "hold replaced --ip 10.128.1.6", "").ok();
    Released.on_cloud(&served, "hold replaced --ip 10.128.1.7 --replace", "").ok();
    for ip in ["10.128.1.4", "10.128.1.5"] {
        let moved = format!("{{name: moved, ip: {ip}, ports: [80], backends: {{instances: []}}}}");
        Released.on_cloud(&served, "ilb apply -f - --replace", &moved).ok();
    }
    let printed = hold_and_apply(Released, &served);
    served.cloud.clear_calls();
    Made { served, users_resources, printed }
}

#[test]
#[ignore = "needs the released binary; run scripts/compat"]
fn what_the_release_made_is_read_left_alone_and_deleted_cleanly() {
    let Made { served, users_resources, printed } = made_by_the_release();
    let current = |arguments: &str, input: &str| Current.on_cloud(&served, arguments, input);

    assert_eq!(hold_and_apply(Current, &served), printed);
    current("ilb plan -f - --exit-code", &file()).ok();
    // One at a time, a balancer is read by other calls than in a large file.
    for ((name, _), entry) in SHAPES.iter().zip(file().lines()) {
        current("ilb apply -f -", entry).ok();
        let status = format!("ilb status {name} -o json");
        let [before, now] = [Released, Current].map(|binary| binary.on_cloud(&served, &status, "").json());
        for field in ["ips", "addresses", "retained"] {
            assert_eq!(now[field], before[field], "{field} of {name}");
        }
    }
    let swept = current("sweep --owner team -f - --min-age 0s --yes -o json", &file()).json();
    assert_eq!(served.cloud.writes(), [], "{swept}");

    current("ilb delete -f - --include-retained", &file().replace("retainAddress: true", "")).ok();
    for (name, flags) in HOLDS {
        current(&format!("release {name} {}", if *name == "cart" { flags } else { "" }), "").ok();
    }
    assert_eq!(served.cloud.all::<Resource>(), users_resources);
}

#[test]
#[ignore = "needs the released binary; run scripts/compat"]
fn what_the_release_made_is_edited_on_the_same_ips_and_swept() {
    let Made { served, users_resources, printed } = made_by_the_release();
    let applied = Current.on_cloud(&served, "ilb apply -f - -o json", &file().replace("[80", "[90")).json();
    for each in applied.as_array().unwrap() {
        assert!(printed.contains(&format!("{} {}", each["name"], each["ips"])), "{each}");
    }
    Current.on_cloud(&served, "sweep --owner team --all --include-retained --min-age 0s --yes", "").ok();
    assert_eq!(served.cloud.all::<Resource>(), users_resources);
}
