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
    assert_eq!(applied.json(), json!([{"name": "orders", "ips": ["10.128.0.50"], "changed": true}]));
    assert!(applied.stderr.lines().any(|line| line == "orders: create forwarding rule orders: done"));
    assert_eq!(ilb("plan -f - --exit-code", ORDERS).ok(), "orders: up to date on 10.128.0.50");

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
        assert_eq!(served.cloud.writes().len(), 0, "{pasted:?}");
    }
    assert_eq!(served.cloud.all::<Firewall>(), []);
}
