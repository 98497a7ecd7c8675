//! Live load balancers move in, are edited and renamed, and move out, while the fake cloud watches their traffic.

use std::sync::{Arc, Mutex};

use lbaddr::compute::{ForwardingRule, Link, Resource, ResourceId};
use lbaddr_fakes::{Connection, FakeCloud};
use serde_json::{Value, json};

use crate::{
    cloud::ServedCloud,
    gke::Capture,
    google_tools::{Gcloud, Tofu},
    tutorial,
};

/// Checks after every change that each connection reaches the VMs that it did at the start.
pub(crate) struct Watch {
    cuts: Arc<Mutex<Vec<String>>>,
    rules: Vec<(Link, Option<ResourceId>)>,
}

impl Watch {
    pub(crate) fn start(cloud: &FakeCloud, connections: Vec<Connection>) -> Self {
        let reached = |cloud: &FakeCloud, connection: &Connection| -> Vec<Link> {
            cloud.trace(connection).served_by().into_iter().cloned().collect()
        };
        let before: Vec<_> = connections.iter().map(|connection| reached(cloud, connection)).collect();
        assert!(
            !before.is_empty() && before.iter().all(|vms| !vms.is_empty()),
            "{connections:?}: {before:?}"
        );
        let cuts = Arc::<Mutex<Vec<String>>>::default();
        let seen = cuts.clone();
        cloud.after_change(move |cloud, change| {
            let cut = connections
                .iter()
                .zip(&before)
                .filter(|(connection, vms)| reached(cloud, connection) != **vms);
            seen.lock()
                .unwrap()
                .extend(cut.map(|(connection, _)| format!("{connection} at {}", change.link())));
        });
        Self { cuts, rules: rules(cloud) }
    }

    #[track_caller]
    pub(crate) fn assert_no_cut(&self, cloud: &FakeCloud) {
        assert_eq!(*self.cuts.lock().unwrap(), [""; 0]);
        let now = rules(cloud);
        assert!(self.rules.iter().all(|rule| now.contains(rule)), "{:?} became {now:?}", self.rules);
    }
}

fn rules(cloud: &FakeCloud) -> Vec<(Link, Option<ResourceId>)> {
    cloud.all::<ForwardingRule>().into_iter().map(|rule| (rule.link, rule.id)).collect()
}

/// Applies a file with no interruption, and checks that applying it again writes nothing.
#[track_caller]
pub(crate) fn apply(served: &ServedCloud, file: &str) {
    let command = "ilb apply -f - --owner team --no-interruption";
    let ran = served.lbaddr_with_input(command, file);
    assert_eq!(ran.status, Some(0), "{file}\n{}", ran.stderr);
    served.cloud.clear_calls();
    served.lbaddr_with_input(command, file).ok();
    assert_eq!(served.cloud.writes().len(), 0, "{file}");
}

/// Adopts every load balancer and edits each. Then it renames the first to `web`.
fn adopt_edit_and_rename(served: &ServedCloud, edit: impl Fn(&mut Value)) {
    served.cloud.clear_calls();
    let (yaml, mut entries) =
        (served.lbaddr("ilb import --all"), served.lbaddr("ilb import --all -o json").json());
    assert_eq!(served.cloud.writes().len(), 0);
    apply(served, yaml.ok());
    assert_eq!(served.lbaddr("ilb import --all").ok(), "");

    for entry in entries.as_array_mut().unwrap() {
        entry.as_object_mut().unwrap().remove("adopt").unwrap();
        entry["globalAccess"] = true.into();
        edit(entry);
    }
    apply(served, &entries.to_string());
    assert!(served.cloud.all::<ForwardingRule>().iter().all(|rule| rule.allow_global_access));

    let old_name = entries[0]["name"].as_str().unwrap().to_owned();
    (entries[0]["name"], entries[0]["movedFrom"]) = ("web".into(), old_name.clone().into());
    let plan = served.lbaddr_with_input("ilb plan -f - --owner team --prune", entries.to_string());
    assert!(!plan.ok().contains("pruned"), "{}", plan.stdout);
    apply(served, &entries.to_string());
    served.lbaddr(&format!("ilb delete {old_name} --owner team"));
    served.lbaddr_with_input("ilb apply -f - --owner team --prune --replace", entries.to_string()).ok();
    assert_eq!(served.cloud.writes().len(), 0);
}

/// Abandons `web`, and has OpenTofu import it.
fn hand_to_opentofu(served: &ServedCloud) {
    let before = served.lbaddr("ilb export web --owner team").ok().to_owned();
    served.lbaddr("ilb abandon web --owner team --yes").ok();
    let hcl = served.lbaddr("ilb export web --owner team").ok().to_owned();
    assert_eq!(before, hcl);
    served.cloud.clear_calls();
    let tofu = Tofu::new(served, &hcl);
    let applied = tofu.run("apply -auto-approve");
    assert!(applied.ok().contains("to import, 0 to add, 0 to change, 0 to destroy"), "{}", applied.stdout);
    assert!(tofu.run("plan -detailed-exitcode").ok().contains("No changes"));
    served.lbaddr("sweep --all --owner team --min-age 0s --yes").ok();
    assert_eq!(served.cloud.writes().len(), 0);
}

fn watch_tutorial(cloud: &FakeCloud) -> Watch {
    let client = std::net::IpAddr::from([10, 1, 2, 200]);
    Watch::start(
        cloud,
        [80, 8008].map(|port| Connection::tcp(client, tutorial::IP.parse().unwrap(), port)).into(),
    )
}

#[test]
#[ignore = "needs gcloud and OpenTofu; run scripts/interop"]
fn a_balancer_of_gclouds_moves_in_and_on_to_opentofu() {
    let served = ServedCloud::start();
    tutorial::build_with_gcloud(&Gcloud::new(&served));
    let watch = watch_tutorial(&served.cloud);
    adopt_edit_and_rename(&served, |entry| entry["drainingTimeout"] = "1m".into());
    hand_to_opentofu(&served);
    watch.assert_no_cut(&served.cloud);
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn a_balancer_of_opentofus_moves_in_and_back() {
    let served = ServedCloud::start();
    Tofu::new(&served, &[tutorial::FOUNDATION, tutorial::BALANCER].concat()).run("apply -auto-approve").ok();
    let watch = watch_tutorial(&served.cloud);
    adopt_edit_and_rename(&served, |entry| entry["healthCheck"]["path"] = "/ready".into());
    hand_to_opentofu(&served);
    watch.assert_no_cut(&served.cloud);
}

fn replay(capture: &Capture) -> (ServedCloud, Watch) {
    let served = ServedCloud::start();
    capture.replay(&served.cloud);
    let watch = watch_every_rule(&served.cloud);
    (served, watch)
}

/// Watches one port of each rule; 80 of one for all ports.
pub(crate) fn watch_every_rule(cloud: &FakeCloud) -> Watch {
    let connections = cloud.all::<ForwardingRule>().into_iter().map(|rule| {
        let client = if rule.ip.unwrap().is_ipv4() { "10.128.0.200" } else { "fd20:0:0:1:0:99::" };
        let is_udp = rule.protocol.as_ref().is_some_and(|protocol| protocol.as_str() == "UDP");
        let (client, ip, port) = (
            client.parse::<std::net::IpAddr>().unwrap(),
            rule.ip.unwrap(),
            rule.ports.first().map_or(80, |ports| ports.first()),
        );
        if is_udp { Connection::udp(client, ip, port) } else { Connection::tcp(client, ip, port) }
    });
    Watch::start(cloud, connections.collect())
}

#[test]
fn the_balancers_of_googles_controllers_move_in() {
    for capture in Capture::all() {
        let (served, watch) = replay(&capture);
        let import = served.lbaddr("ilb import --all -o json");
        assert_eq!(import.json().as_array().unwrap().len(), capture.services.len(), "{}", capture.name);
        assert!(
            import.stderr.contains("must let go") && !import.stderr.contains("no key says"),
            "{import:#?}"
        );
        assert_eq!(import.json()[0]["targetTags"], json!(["gke-demo-node"]), "{}", capture.name);
        adopt_edit_and_rename(&served, |entry| entry["sessionAffinity"] = "ClientIP".into());
        watch.assert_no_cut(&served.cloud);
    }
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn the_balancers_of_googles_controllers_move_on_to_opentofu() {
    for capture in Capture::all().filter(|capture| capture.services.len() == 1) {
        let (served, watch) = replay(&capture);
        adopt_edit_and_rename(&served, |_| {});
        hand_to_opentofu(&served);
        watch.assert_no_cut(&served.cloud);
    }
}

#[test]
fn an_abandoned_balancer_stays_and_can_be_imported_again() {
    let served = ServedCloud::start();
    apply(&served, "{name: web, ports: [80, 53/udp], backends: {instances: [us-central1-a/vm-1]}}");
    served.lbaddr("ilb import web").fails(1, &["lbaddr manages it already", "\"team\""]);
    let listed = served.lbaddr("ilb abandon web --owner team");
    listed.fails(1, &["--yes"]);
    assert!(listed.stdout.contains("web: would abandon forwarding rule web"), "{listed:#?}");
    served.lbaddr("ilb abandon web --yes").fails(1, &["not ours"]);
    assert_eq!(served.cloud.writes().len(), 0);

    let count = served.cloud.all::<Resource>().len();
    let abandoned = served.lbaddr("ilb abandon web --owner team --yes -o json").json();
    assert_eq!(abandoned["parts"].as_array().unwrap().len(), listed.stdout.lines().count());
    served.lbaddr("ilb delete web --owner team");
    served.lbaddr("sweep --all --owner team --min-age 0s --yes").ok();
    assert_eq!(served.cloud.all::<Resource>().len(), count);

    apply(&served, served.lbaddr("ilb import web").ok());
    assert_eq!(served.cloud.all::<Resource>().len(), count);
}
