//! `ilb plan`, `apply`, `status` and `delete`.

use lbaddr::compute::{Address, Firewall, Kind};
use lbaddr_fakes::{Verb, sample};
use serde_json::json;

use crate::{
    cloud::ServedCloud,
    google_tools::Gcloud,
    support::{lbaddr, run},
};

const ORDERS: &str = "\
name: orders
ip: 10.128.0.50
ports: [80, 53/udp]
backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}
";

fn sorted(mut list: serde_json::Value) -> serde_json::Value {
    list.as_array_mut().unwrap().sort_by_key(ToString::to_string);
    list
}

#[test]
fn apply_and_status_give_the_dns_names_whether_or_not_anything_changed() {
    let served = ServedCloud::start();
    let file = "{name: db, ports: [5432], serviceLabel: pg, backends: {instances: [us-central1-a/vm-1]}}";
    let [created, again] =
        [(); 2].map(|()| served.lbaddr_with_input("ilb apply -f - -o json", file).json()[0].take());
    assert_eq!(created["dnsNames"], json!(["pg.db.il4.us-central1.lb.demo.internal"]));
    assert_eq!([&again["dnsNames"], &again["parts"]], [&created["dnsNames"], &created["parts"]]);
    assert_eq!(served.lbaddr("ilb status db -o json").json()["dnsNames"], created["dnsNames"]);
}

#[test]
fn a_text_plan_has_only_what_a_reviewer_needs_and_ends_with_totals() {
    let served = ServedCloud::start();
    let file = |keys: [&str; 3]| {
        let entries = ["same", "edited", "noted"].into_iter().zip(keys);
        String::from_iter(entries.map(|(name, keys)| crate::repository::entry(name, &format!("{keys}\n---"))))
    };
    assert!(!served.lbaddr_with_input("ilb plan -f -", file([""; 3])).ok().contains("notedAddresses"));
    served.lbaddr_with_input("ilb apply -f -", file([""; 3])).ok();
    let edited = file(["", "globalAccess: true", "logging: false"]);
    assert_eq!(
        served.lbaddr_with_input("ilb plan -f -", &edited).ok(),
        "edited: 1 step\n  ~ update forwarding rule edited\n      globalAccess: true\n\
         noted: only lbaddr's own records change\n\nLoad balancers: 2 to change, 1 up to date"
    );
    assert!(served.lbaddr_with_input("ilb plan -f - -v", &edited).ok().contains("notedSettings: logging"));
}

#[test]
fn a_balancers_whole_life() {
    let served = ServedCloud::start();
    let ilb = |arguments: &str, file: &str| served.lbaddr_with_input(&format!("ilb {arguments}"), file);
    let plan = ilb("plan -f - --exit-code", ORDERS);
    assert!(
        plan.status == Some(3) && plan.stdout.contains("+ create address orders\n      ip: 10.128.0.50"),
        "{plan:#?}"
    );
    assert_eq!(ilb("plan -f - -o json", ORDERS).json()[0]["steps"][0]["action"], "create");
    assert_eq!(served.cloud.writes().len(), 0);

    let applied = ilb("apply -f - -o json", ORDERS);
    let parts = ilb("status orders -o json", "").json()["parts"].take();
    let expected = json!({"name": "orders", "ips": ["10.128.0.50"], "changed": true, "parts": sorted(parts), "dnsNames": []});
    let mut document = applied.json()[0].take();
    document["parts"] = sorted(document["parts"].take());
    assert_eq!(document, expected);
    assert!(applied.stderr.lines().any(|line| line == "orders: create forwarding rule orders: done"));
    assert_eq!(ilb("plan -f - --exit-code", ORDERS).ok(), "Load balancers: 1 up to date");
    assert!(ilb("plan -f - -v", ORDERS).ok().starts_with("orders: up to date on 10.128.0.50\n"));

    served.cloud.set_healthy(&sample::link(Kind::Instance, "us-central1-b/vm-2"), false);
    let status = ilb("status orders", "");
    for words in ["TCP 80 on 10.128.0.50", "UDP 53", "1 of 2 healthy", "vm-2: UNHEALTHY"] {
        assert!(status.ok().contains(words), "{status:#?}");
    }
    assert_eq!(ilb("status orders -o json", "").json()["backends"][1]["healthy"], false);

    let moved = ORDERS.replace(".50", ".51") + "retainAddress: true\n";
    let plan = ilb("plan -f -", &moved);
    assert!(
        plan.ok().contains("delete forwarding rule orders  [interrupts traffic]  [changes the IP]"),
        "{plan:#?}"
    );
    ilb("apply -f -", &moved).fails(1, &["10.128.0.50", "--replace"]);
    assert_eq!(ilb("apply -f - --replace", &moved).ok(), "orders 10.128.0.51");

    ilb("delete orders --owner other", "").fails(1, &["not ours", "--owner"]);
    assert_eq!(ilb("delete -f -", ORDERS).ok(), "orders: deleted; 10.128.0.51 is retained");
    assert!(ilb("status orders", "").ok().contains("serves nothing"));
    assert_eq!(ilb("delete orders --include-retained", "").ok(), "orders: deleted");
    assert_eq!(served.cloud.all::<Address>(), []);
    ilb("status orders", "").fails(1, &["no load balancer orders"]);
}

#[test]
fn one_failure_is_reported_and_the_rest_are_applied() {
    let served = ServedCloud::start();
    let file =
        format!("{{name: first, address: nowhere, ports: [80], backends: {{instances: []}}}}\n---\n{ORDERS}");
    let ran = served.lbaddr_with_input("ilb apply -f -", file);
    ran.fails(1, &["error: first: address nowhere does not exist"]);
    assert_eq!(ran.stdout, "orders 10.128.0.50\n");
}

#[test]
fn a_mistake_anywhere_in_a_file_stops_all_of_it() {
    let served = ServedCloud::start();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lb.yaml"), format!("{ORDERS}---\nname: b\nprots: [80]\n")).unwrap();
    for verb in ["plan", "apply", "delete"] {
        let ran = run(served.aim(lbaddr()).current_dir(&folder).args(["ilb", verb, "-f", "lb.yaml"]));
        ran.fails(2, &["lb.yaml:7: ", "prots"]);
    }
    served.lbaddr("ilb apply -f missing.yaml").fails(2, &["missing.yaml"]);
    served.lbaddr_with_input("ilb apply -f -", vec![b'#'; 9 << 20]).fails(2, &["8 MiB"]);
    assert_eq!(served.cloud.calls().len(), 0);
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_lists_and_describes_what_apply_created() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", ORDERS).ok();
    let gcloud = Gcloud::new(&served);
    for (group, count) in [
        ("addresses", 1),
        ("forwarding-rules", 2),
        ("backend-services", 2),
        ("health-checks", 1),
        ("firewall-rules", 2),
        ("network-endpoint-groups", 2),
    ] {
        let listed = gcloud.compute(&format!("{group} list --format value(name)"));
        assert_eq!(listed.ok().lines().filter(|name| name.starts_with("orders")).count(), count, "{group}");
    }
    let rule = gcloud.compute("forwarding-rules describe orders --region us-central1 --format json").json();
    assert_eq!(json!([rule["IPAddress"], rule["ports"]]), json!(["10.128.0.50", ["80"]]));
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn the_commands_for_the_networks_admin_work_when_pasted() {
    let served = ServedCloud::start();
    let confined = Gcloud::new(&served);
    let gcloud = confined.command();
    let edited = format!("{ORDERS}sourceRanges: [10.0.0.0/8]\n");
    for (verb, file) in
        [("apply", format!("{ORDERS}targetTags: [web]\n")), ("apply", edited.clone()), ("delete", edited)]
    {
        let command = format!("ilb {verb} -f - --owner it's-$HOME");
        served.cloud.deny(served.cloud.region().project(), Kind::Firewall, Verb::WRITES);
        let denied = served.lbaddr_with_input(&command, &file);
        denied.fails(1, &["administrator"]);
        served.cloud.allow_all();

        let pasted: Vec<&str> = denied.stderr.lines().filter(|line| line.starts_with("  gcloud ")).collect();
        let mut shell = std::process::Command::new("sh");
        shell.env_clear().envs(gcloud.get_envs().filter_map(|(name, value)| Some((name, value?))));
        run(shell.args(["-ec", &pasted.join("\n")])).ok();

        served.cloud.clear_calls();
        served.lbaddr_with_input(&command, &file).ok();
        // A delete keeps the address and its record for as long as a firewall rule names the IP.
        let has_waited = |kind: &Kind| verb == "delete" && matches!(kind, Kind::Address | Kind::HealthCheck);
        assert!(served.cloud.writes().iter().all(|call| has_waited(&call.kind)), "{pasted:?}");
    }
    assert_eq!(served.cloud.all::<Firewall>(), []);
}
