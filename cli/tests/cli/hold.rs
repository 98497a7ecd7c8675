//! `hold`, `release` and `list`.

use std::{
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use lbaddr::compute::{Address, Kind};
use lbaddr_fakes::{Fault, Verb, sample};
use serde_json::json;

use crate::{
    cloud::ServedCloud,
    google_tools::Gcloud,
    support::{lbaddr, run},
};

#[test]
fn hold_prints_the_ip_under_the_emulator() {
    let held = run(lbaddr().args("emulator -- lbaddr hold orders --ip 10.128.0.50".split(' ')));
    assert_eq!((held.ok(), held.stderr.as_str()), ("10.128.0.50", ""));
}

#[test]
fn an_ip_is_given_up_only_with_replace_or_release() {
    let served = ServedCloud::start();
    let held = served.lbaddr("hold orders --ip 10.128.0.50 -o json").json();
    assert_eq!(held, json!({"name": "orders", "ip": "10.128.0.50", "ownership": "managed", "shared": false}));
    served.cloud.clear_calls();
    assert_eq!(served.lbaddr("hold orders").ok(), "10.128.0.50");
    for other in ["--ip 10.128.0.51", "--ipv6", "--type external"] {
        served.lbaddr(&format!("hold orders {other}")).fails(1, &["10.128.0.50", "--replace"]);
    }
    assert!(served.lbaddr("hold orders --ip 10.128.0.51 --replace --dry-run").ok().contains("would delete"));
    assert_eq!(served.lbaddr("release orders --dry-run").ok(), "would delete address orders (10.128.0.50)");
    assert_eq!(served.cloud.writes().len(), 0);

    assert_eq!(served.lbaddr("hold orders --ip 10.128.0.51 --replace").ok(), "10.128.0.51");
    let released =
        json!({"name": "orders", "changes": [{"action": "delete", "name": "orders", "ip": "10.128.0.51"}]});
    assert_eq!(served.lbaddr("release orders -o json").json(), released);
    assert!(served.lbaddr("release orders").ok().contains("nothing to release"));
}

#[test]
fn each_flag_reaches_the_cloud() {
    let served = ServedCloud::start();
    served.cloud.add_rule("legacy", Some("10.128.0.40")).unwrap();
    served.cloud.add(sample::internal_address("orphan", None)).unwrap();
    served.lbaddr("hold public --type EXTERNAL --tier standard --service shop/web --owner prod-1").ok();
    served.lbaddr("hold vip --shared --subnet regions/us-central1/subnetworks/default").ok();
    served.lbaddr("hold six --ip fd20:0:0:1:0:7:0:0/96").ok();
    served.lbaddr("hold moved --ip 10.128.0.40").fails(1, &["legacy", "--used-by"]);
    served.lbaddr("hold moved --ip 10.128.0.40 --used-by legacy").ok();

    let listed = served.lbaddr("list -o json").json();
    let row = |name: &str, fields: &[&str]| {
        let row = listed.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        json!(fields.iter().map(|field| &row[field]).collect::<Vec<_>>())
    };
    assert_eq!(
        row("public", &["type", "ownership", "owner", "service"]),
        json!(["external", "other", "prod-1", "shop/web"])
    );
    assert_eq!(row("vip", &["shared", "ownership", "kind"]), json!([true, "managed", "hold"]));
    assert_eq!(row("six", &["ip"]), json!(["fd20::1:0:7:0:0"]));
    assert_eq!(row("orphan", &["ownership"]), json!(["user"]));
    assert_eq!(row("moved", &["users"]), json!([["forwarding rule legacy"]]));
    let public: Address = served.cloud.find(&sample::link(Kind::Address, "public")).unwrap();
    assert_eq!(public.network_tier.unwrap().as_str(), "STANDARD");

    served.lbaddr("release moved").fails(1, &["legacy", "--force"]);
    served.lbaddr("release orphan --force").fails(1, &["orphan", "--adopt-unmarked"]);
    served.lbaddr("release public").fails(1, &["prod-1", "--owner"]);
    for release in ["moved --force", "orphan --adopt-unmarked", "public --owner prod-1 --service shop/web"] {
        assert!(served.lbaddr(&format!("release {release}")).ok().starts_with("released"));
    }
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let served = ServedCloud::start();
    for (arguments, named) in [
        ("hold Orders", "Orders"),
        ("hold ../x", "../x"),
        ("hold a --ip 10.128.0.300", "10.128.0.300"),
        ("hold a --ip 10.128.0.9 --ipv6", "10.128.0.9"),
        ("hold a --subnet a/b", "a/b"),
        ("hold a --subnet regions/europe-west1/subnetworks/x", "europe-west1"),
        ("hold a --tier standard", "STANDARD"),
        ("hold a --project 12345", "12345"),
        ("release a --used-by A", "\"A\""),
    ] {
        served.lbaddr(arguments).fails(2, &[named]);
    }
    assert_eq!(served.cloud.writes().len(), 0);
}

#[test]
fn a_denied_permission_says_what_to_do() {
    let served = ServedCloud::start();
    served.cloud.deny(served.cloud.region().project(), Kind::Address, Verb::WRITES);
    served
        .lbaddr("hold orders")
        .fails(1, &["reserve address orders", "compute.addresses.create", "hint: grant"]);
}

#[test]
fn other_peoples_text_cannot_steer_the_terminal() {
    let served = ServedCloud::start();
    let mut theirs = sample::internal_address("theirs", Some("10.128.0.9"));
    theirs.description = json!({"kubernetes.io/service-name": "a\u{1b}[2J\u{9b}\nb"}).to_string();
    served.cloud.add(theirs).unwrap();
    for arguments in ["list", "list -o json", "hold theirs", "hold mine --ip 10.128.0.9 -vv"] {
        let ran = served.lbaddr(arguments);
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}']), "{printed:?}");
    }
}

#[test]
fn after_ctrl_c_or_a_timeout_a_rerun_finishes_the_job() {
    let served = ServedCloud::start();
    served.lbaddr("hold orders --ip 10.128.0.50").ok();
    let replace = "hold orders --ip 10.128.0.51 --replace";
    served.cloud.fail_once(|call| call.verb == Verb::Delete, Fault::ApplyAndHang);
    let (deleted, deletes) = mpsc::channel();
    served.cloud.after_change(move |_, change| deleted.send(change.verb()).unwrap_or_default());
    let child = served.aim(lbaddr()).args(replace.split(' ')).stderr(Stdio::piped()).spawn().unwrap();
    while deletes.recv_timeout(Duration::from_secs(60)).unwrap() != Verb::Delete {}
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    let interrupted = child.wait_with_output().unwrap();
    assert_eq!(interrupted.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&interrupted.stderr).contains("run the command again"));

    served.cloud.fail_when(|call| call.is_write(), Fault::Hang);
    served.lbaddr(&format!("{replace} --timeout 200ms")).fails(1, &["--timeout", "run the command again"]);
    served.cloud.clear_faults();
    assert_eq!(served.lbaddr(replace).ok(), "10.128.0.51");
    assert_eq!(served.cloud.all::<Address>().len(), 1);
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn an_address_that_gcloud_reserved_is_used_and_left_alone() {
    let served = ServedCloud::start();
    let gcloud = Gcloud::new(&served);
    gcloud
        .compute("addresses create dns-front --region us-central1 --subnet default --addresses 10.128.0.53")
        .ok();
    let held = served.lbaddr("hold dns --ip 10.128.0.53 -o json").json();
    assert_eq!(
        json!([held["name"], held["ip"], held["ownership"]]),
        json!(["dns-front", "10.128.0.53", "user"])
    );
    served.lbaddr("release dns").ok();
    assert_eq!(gcloud.compute("addresses list --format value(name,address)").ok(), "dns-front\t10.128.0.53");
}
