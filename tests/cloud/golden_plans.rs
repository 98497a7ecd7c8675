//! The plans of typical edits, compared with `fixtures/plans.txt`. `LBADDR_REWRITE_PLANS=1` rewrites that file.
//!
//! Steps are sorted by resource and name the steps that they wait for, so a plan that only numbers its steps
//! differently reads the same.

use std::{
    collections::BTreeSet,
    fmt::Write,
    sync::{Arc, OnceLock},
};

use lbaddr::{
    compute::{Address, Kind, Update},
    ilb::{Backends, Error, Event, Plan, Provisioner, Retention},
};
use lbaddr_fakes::{Call, FakeCloud, Fault, Verb, sample};

use crate::{
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloud/fixtures/plans.txt");

const DUAL: Wish = Wish { families: &["IPv4", "IPv6"], ..ORDERS };
const DNS: Wish = Wish { ports: &["53", "53/udp"], ..ORDERS };
const SEVEN: Wish = Wish { ports: &["1", "2", "3", "4", "5", "6", "7"], ..ORDERS };
const GROUPED: Wish = Wish { instances: &[], groups: &["us-central1-a/workers"], ..ORDERS };
const HOSTED: Wish = Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/shared-1"], ..ORDERS };
const MOVED: Wish = Wish { ip: Some("10.128.0.51"), ..ORDERS };
const TWO_PORTS: Wish = Wish { ports: &["80", "443"], ..ORDERS };
const GUEST: Wish = Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ORDERS };
const EVERY_KEY: Wish = Wish {
    ip: Some("10.128.0.50"),
    ports: &["80", "443"],
    probe: Some((8080, Some("/healthz"))),
    sources: &["10.0.0.0/8"],
    tags: &["web"],
    global_access: true,
    sticky: true,
    retain: true,
    labels: &[("team", "ledger")],
    ..ORDERS
};

#[tokio::test]
async fn plans_are_as_recorded() {
    let mut plans = Plans::default();
    creates(&mut plans).await;
    edits(&mut plans).await;
    moves(&mut plans).await;
    repairs(&mut plans).await;
    backend_updates(&mut plans).await;
    deletes(&mut plans).await;

    if std::env::var_os("LBADDR_REWRITE_PLANS").is_some() {
        std::fs::write(FIXTURE, &plans.0).unwrap();
    }
    let recorded = std::fs::read_to_string(FIXTURE).unwrap();
    let differing = recorded.split("\n\n").zip(plans.0.split("\n\n")).find(|(old, new)| old != new);
    if let Some((old, new)) = differing {
        panic!(
            "recorded:\n{old}\n\nplanned now:\n{new}\n\nLBADDR_REWRITE_PLANS=1 rewrites the file, to diff"
        );
    }
    assert_eq!(recorded.len(), plans.0.len());
}

async fn creates(plans: &mut Plans) {
    for (title, wish) in [
        ("one port", ORDERS),
        ("every key", EVERY_KEY),
        ("TCP and UDP", DNS),
        ("dual stack", DUAL),
        ("IPv6 only", Wish { families: &["IPv6"], ..ORDERS }),
        ("seven ports", SEVEN),
        ("a user's group and no firewall", Wish { firewall: false, ..GROUPED }),
        ("Shared VPC", HOSTED),
        ("a user's address", Wish { address: Some("unshared"), ..ORDERS }),
    ] {
        plans.apply(&format!("Create: {title}"), &serving(&[]).await, wish).await;
    }
    let cloud = serving(&[]).await;
    plain(&cloud, "orders").hold().await.unwrap();
    plans.apply("Create: on a hold of its name", &cloud, ORDERS).await;
    plans.apply("Create: on another balancer's address", &serving(&[ORDERS]).await, GUEST).await;
}

async fn edits(plans: &mut Plans) {
    let unshared = Wish { address: Some("unshared"), probe: Some((9000, None)), ..ORDERS };
    let probed = Wish { probe: Some((9000, None)), ..ORDERS };
    let mixed = Wish { ports: &["80", "53/udp"], ..ORDERS };
    for (title, before, after) in [
        ("nothing", EVERY_KEY, EVERY_KEY),
        ("add a port", ORDERS, TWO_PORTS),
        ("change the probed port, beside UDP", mixed, Wish { ports: &["8080", "53/udp"], ..ORDERS }),
        ("one port to seven", probed, Wish { ports: SEVEN.ports, ..probed }),
        ("drop one of seven ports", SEVEN, Wish { ports: &["1", "2", "3", "4", "5", "6"], ..ORDERS }),
        ("add UDP", Wish { ports: &["53"], ..ORDERS }, DNS),
        ("drop UDP", DNS, Wish { ports: &["53"], ..ORDERS }),
        ("TCP to UDP", probed, Wish { ports: &["80/udp"], ..probed }),
        ("TCP to UDP on an unshared address", unshared, Wish { ports: &["80/udp"], ..unshared }),
        ("move the probe", ORDERS, Wish { probe: Some((8080, Some("/healthz"))), ..ORDERS }),
        (
            "narrow the sources and add a tag",
            ORDERS,
            Wish { sources: &["10.0.0.0/8"], tags: &["web"], ..ORDERS },
        ),
        ("global access and affinity", ORDERS, Wish { global_access: true, sticky: true, ..ORDERS }),
        ("labels and retention", ORDERS, Wish { labels: &[("team", "ledger")], retain: true, ..ORDERS }),
        ("take out every optional key", EVERY_KEY, TWO_PORTS),
        ("stop managing the firewall", ORDERS, Wish { firewall: false, ..ORDERS }),
        ("swap a zone", ORDERS, Wish { instances: &["us-central1-b/vm-2", "us-central1-c/vm-3"], ..ORDERS }),
        ("instances to a group", ORDERS, GROUPED),
        ("a group to instances", GROUPED, ORDERS),
        ("add a port in a Shared VPC", HOSTED, Wish { ports: &["80", "443"], ..HOSTED }),
    ] {
        plans.apply(&format!("Edit: {title}"), &serving(&[before]).await, after).await;
    }
}

async fn moves(plans: &mut Plans) {
    let lab = Wish { subnet: Some("lab"), instances: &["us-central1-a/lab-1"], ..ORDERS };
    for (title, before, after) in [
        ("another IP", &[ORDERS][..], MOVED),
        ("another IP and port", &[ORDERS], Wish { ports: &["8080"], ..MOVED }),
        ("to a user's address", &[ORDERS], Wish { address: Some("unshared"), ..ORDERS }),
        ("off a user's address", &[Wish { address: Some("unshared"), ..ORDERS }], MOVED),
        ("off an address that a guest uses", &[ORDERS, GUEST], MOVED),
        ("another subnet", &[ORDERS], Wish { subnet: Some("prod"), ..ORDERS }),
        ("another network", &[ORDERS], lab),
        ("into a Shared VPC", &[ORDERS], HOSTED),
        ("add IPv6", &[ORDERS], DUAL),
        ("drop IPv4", &[DUAL], Wish { families: &["IPv6"], ..ORDERS }),
    ] {
        plans.apply(&format!("Move: {title}"), &serving(before).await, after).await;
    }
}

async fn repairs(plans: &mut Plans) {
    for (title, before, wish, (verb, kind)) in [
        ("a create that made no backend service", &[][..], ORDERS, (Verb::Insert, Kind::BackendService)),
        ("a port edit that left no rule", &[ORDERS], TWO_PORTS, (Verb::Insert, Kind::ForwardingRule)),
        ("a move that only reserved the IP", &[ORDERS], MOVED, (Verb::Update, Kind::Firewall)),
        ("a move that left the old address", &[ORDERS], MOVED, (Verb::Delete, Kind::Address)),
    ] {
        let cloud = serving(before).await;
        cloud.fail_when(move |call: &Call| call.is(verb, kind.clone()), Fault::Refuse);
        wish.try_apply(&cloud).await.unwrap_err();
        cloud.clear_faults();
        plans.apply(&format!("Finish: {title}"), &cloud, wish).await;
    }

    let cloud = serving(&[ORDERS]).await;
    cloud.remove(&sample::link(Kind::Address, "orders")).unwrap();
    plans.apply("Repair: the address was deleted by hand, and a port is added", &cloud, TWO_PORTS).await;

    let cloud = serving(&[ORDERS]).await;
    cloud.edit(&sample::link(Kind::ForwardingRule, "orders"), &Update::global_access(true)).unwrap();
    let address: Address = address(&cloud, "orders").unwrap();
    let labels = [("by".into(), "hand".into())].into();
    cloud.edit(&address.link, &Update::labels(labels, address.label_fingerprint)).unwrap();
    plans.apply("Repair: global access and a label were set by hand", &cloud, ORDERS).await;
}

async fn backend_updates(plans: &mut Plans) {
    let vms = |names: &[&str]| Backends::instances(names.iter().map(|name| parse(name)));
    for (title, backends) in [
        ("replace a VM in its zone", vms(&["us-central1-a/vm-4", "us-central1-b/vm-2"])),
        ("swap a zone", vms(&["us-central1-a/vm-1", "us-central1-c/vm-3"])),
        ("to a group", Backends::groups([parse("us-central1-a/workers")])),
    ] {
        let cloud = serving(&[DNS]).await;
        let update = async |provisioner: Provisioner| {
            provisioner.update_backends(DNS.spec().id(), &backends).await.map(drop)
        };
        plans.record(&format!("Backends only: {title}"), &cloud, update).await;
    }
}

async fn deletes(plans: &mut Plans) {
    for (title, before, retention) in [
        ("one port", &[ORDERS][..], Retention::ByLabel),
        ("dual stack", &[DUAL], Retention::ByLabel),
        ("a retained address", &[EVERY_KEY], Retention::ByLabel),
        ("retain what has no label", &[ORDERS], Retention::Keep),
        ("on a user's address", &[Wish { address: Some("unshared"), ..GROUPED }], Retention::Delete),
        ("an address that a guest uses", &[ORDERS, GUEST], Retention::ByLabel),
    ] {
        let delete = async |provisioner: Provisioner| {
            provisioner.delete(ORDERS.spec().id(), retention).await.map(drop)
        };
        plans.record(&format!("Delete: {title}"), &serving(before).await, delete).await;
    }
}

async fn serving(wishes: &[Wish]) -> FakeCloud {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    add_vm_in(&cloud, "lab-1", &add_lab_network(&cloud, "10.30.0.0/24"));
    add_vm_in(&cloud, "shared-1", &add_shared_vpc(&cloud));
    add_users_address(&cloud, "unshared", "10.128.0.60");
    let (workers, worker) = (sample::instance_group("workers"), sample::vm("worker", Some("10.128.0.90")));
    cloud.add_to_instance_group(&cloud.add(workers).unwrap().link, &cloud.add(worker).unwrap().link).unwrap();
    cloud.add(sample::vm("vm-4", Some("10.128.0.91"))).unwrap();
    for wish in wishes {
        wish.try_apply(&cloud).await.unwrap();
    }
    cloud
}

#[derive(Default)]
struct Plans(String);

impl Plans {
    async fn apply(&mut self, title: &str, cloud: &FakeCloud, wish: Wish) {
        let ensure = async |provisioner: Provisioner| provisioner.ensure(&wish.spec()).await.map(drop);
        self.record(title, cloud, ensure).await;
    }

    /// Writes down the first plan that `work` carries out, and the error that it ends with.
    async fn record(
        &mut self,
        title: &str,
        cloud: &FakeCloud,
        work: impl AsyncFnOnce(Provisioner) -> Result<(), Error>,
    ) {
        let first = Arc::new(OnceLock::new());
        let seen = first.clone();
        let watching = provisioner(cloud).on_progress(move |event| {
            if let Event::Planned(plan) = event {
                seen.get_or_init(|| describe(plan));
            }
        });
        let failure = work(watching.build()).await.err().map(|error| format!("fails: {error}\n"));
        let plan = first.get().map_or("", String::as_str);
        writeln!(self.0, "# {title}\n{plan}{}", failure.unwrap_or_default()).unwrap();
    }
}

fn describe(plan: &Plan) -> String {
    let (ips, gives_up, chain) = (&plan.ips, &plan.gives_up, plan.longest_chain());
    let mut text = format!("IPs {ips:?}, gives up {gives_up:?}, longest chain {chain}\n");
    let (titles, waits) = (titles(plan), direct_waits(plan));
    let mut order = Vec::from_iter(0..plan.steps.len());
    order.sort_by_key(|index| plan.steps[*index].resource.describe());
    for index in order {
        let step = &plan.steps[index];
        let flags = [(step.interrupts_traffic, " [interrupts traffic]"), (step.changes_ip, " [changes IP]")];
        let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| *flag).collect();
        writeln!(text, "{}{flags}", titles[index]).unwrap();
        for change in &step.changes {
            writeln!(text, "    {change}").unwrap();
        }
        for first in BTreeSet::from_iter(waits[index].iter().map(|first| &titles[*first])) {
            writeln!(text, "    AFTER {first}").unwrap();
        }
    }
    text
}

/// Each step's text, with its place where that is not the balancer's, and a number where it is a repeat.
fn titles(plan: &Plan) -> Vec<String> {
    let mut titles = Vec::new();
    for step in &plan.steps {
        let mut title = step.to_string();
        if step.resource.project() != sample::region().project() {
            write!(title, " of project {}", step.resource.project()).unwrap();
        }
        if *step.resource.kind() == Kind::EndpointGroup {
            write!(title, " in {}", step.resource.scope()).unwrap();
        }
        let mut numbered = (1..).map(|n| if n == 1 { title.clone() } else { format!("{title} #{n}") });
        titles.push(numbered.find(|title| !titles.contains(title)).unwrap());
    }
    titles
}

/// What each step waits for, less what those steps wait for themselves.
fn direct_waits(plan: &Plan) -> Vec<Vec<usize>> {
    let (mut all, mut direct) = (Vec::<BTreeSet<usize>>::new(), Vec::new());
    for step in &plan.steps {
        let indirect: BTreeSet<usize> = step.after.iter().flat_map(|first| all[*first].clone()).collect();
        direct.push(step.after.iter().copied().filter(|first| !indirect.contains(first)).collect());
        all.push(indirect.into_iter().chain(step.after.iter().copied()).collect());
    }
    direct
}
