//! `--record` and `--replay`.

use std::path::Path;

use lbaddr_fakes::{Fault, Quirk, Verb, sample};
use serde_json::{Value, json};

use super::{PROBES, is_named, report, rows, with_slow_probes};
use crate::{
    cloud::ServedCloud,
    support::{Ran, lbaddr, run},
};

/// With no cloud to call.
fn replay(file: &Path) -> Ran {
    run(lbaddr().args(["selftest", "-o", "json", "--replay"]).arg(file))
}

#[test]
fn neither_the_recording_nor_the_report_gives_anything_away() {
    const TOKEN: &str = "ya29.very-secret-token";
    let (served, folder) = (ServedCloud::start(), tempfile::tempdir().unwrap());
    let write = |path: &str, body: Value| served.cloud.write_json("POST", path, &body).unwrap();
    write("projects/acmecorp-net/global/networks", json!({ "name": "vpc" }));
    let ranges = json!({ "name": "prod", "network": "global/networks/vpc", "ipCidrRange": "172.27.0.0/24", "internalIpv6Prefix": "fd77:1:2:3::/64" });
    write("projects/acmecorp-net/regions/us-central1/subnetworks", ranges);
    let nat = json!({ "name": "nat", "network": "global/networks/vpc", "ipCidrRange": "172.27.1.0/29", "purpose": "PRIVATE_SERVICE_CONNECT" });
    write("projects/acmecorp-net/regions/us-central1/subnetworks", nat);
    served.cloud.set_consumer_rules(true);
    let subnet = "projects/acmecorp-net/regions/us-central1/subnetworks/prod";
    write(
        "projects/acmecorp-shop/zones/us-central1-a/instances",
        json!({ "name": "web", "networkInterfaces": [{ "subnetwork": subnet }] }),
    );
    write(
        "projects/acmecorp-shop/regions/us-central1/addresses",
        json!({ "name": "payroll", "addressType": "INTERNAL", "subnetwork": subnet }),
    );
    write(
        "projects/acmecorp-net/global/firewalls",
        json!({ "name": "payroll", "network": "global/networks/vpc", "allowed": [{ "IPProtocol": "tcp" }], "sourceRanges": ["172.27.0.0/24"] }),
    );
    let message = format!("jo@acmecorp.example may not use projects/123456789012 with {TOKEN}");
    let refusal = Fault::RefuseWith(lbaddr_fakes::ApiError::new(400, "invalid", message));
    served.cloud.fail_once(|call| call.verb == Verb::Insert && is_named(call, "-foreign"), refusal);
    served.cloud.set_page_size(5);

    let file = folder.path().join("traffic.jsonl");
    let mut command = served.aim(lbaddr());
    command.env("CLOUDSDK_AUTH_ACCESS_TOKEN", TOKEN).args([
        "selftest",
        "--yes",
        "-o",
        "json",
        "--project",
        "acmecorp-shop",
        "--nat-subnet",
        "projects/acmecorp-net/regions/us-central1/subnetworks/nat",
    ]);
    let ran =
        run(command.args(["--subnet", subnet, "--backend", "us-central1-a/web", "--record"]).arg(&file));
    let recording = std::fs::read_to_string(&file).unwrap();
    for text in [ran.ok(), &recording] {
        for secret in [TOKEN, "acmecorp", "172.27.", r"172\\.27", "fd77:", "payroll", "123456789012"] {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{secret}");
        }
        assert!(text.contains("my-project") && text.contains("240.0.0.") && text.contains("[token]"));
    }
    // Two lines come before the calls. The run may end during a heartbeat, which the cloud then may or may not get.
    let (lines, calls) = (recording.lines().count() - 2, served.cloud.calls().len());
    assert!((calls..=calls + 1).contains(&lines), "{lines} lines for {calls} calls");
}

/// The manual's page replays a full run.
#[test]
fn a_replay_lists_where_the_recorded_cloud_is_not_like_the_fake() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("traffic.jsonl");

    let served = with_slow_probes();
    served.cloud.fail_once(|call| call.verb == Verb::Insert && is_named(call, "-rules-hc"), Fault::LoseReply);
    served
        .cloud
        .fail_once(|call| call.verb == Verb::Insert && is_named(call, "-policies-hc"), Fault::FailOperation);
    served.cloud.add(sample::internal_address("shifts-every-ip", None)).unwrap();
    served
        .lbaddr(&format!("{PROBES} --nat-subnet nat-1 --nat-subnet nat-2 --record {}", file.display()))
        .ok();
    let same = replay(&file).json();
    assert_eq!(same["differences"], json!([]));
    assert!(same["compared"].as_u64() > same["skipped"].as_u64().map(|skipped| skipped * 3), "{same}");

    let served = ServedCloud::start();
    for quirk in [Quirk::ShowDefaultLocalityPolicy, Quirk::InUseInOperation] {
        served.cloud.set_quirk(quirk, true);
    }
    served.lbaddr(&format!("{PROBES} --record {}", file.display())).ok();
    let ran = replay(&file);
    let report = report(&ran);
    let found = rows(&report, "differences")
        .iter()
        .map(|row| json!([row["call"], row["about"], row["cloud"], row["fake"]]));
    let expected = [
        json!(["GET backendServices", "localityLbPolicy", "\"GCP_RENDEZVOUS\"", "absent"]),
        json!([
            "DELETE healthChecks",
            "outcome",
            "Operation failed with RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
            "refused with resourceInUseByAnotherResource"
        ]),
    ];
    assert_eq!((ran.status, Vec::from_iter(found)), (Some(3), expected.into()));
}

#[test]
fn a_file_that_is_no_recording_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("other");
    replay(&file).fails(2, &["other: "]);
    for (text, cause) in [
        ("", "not a recording"),
        ("name: orders\n", "line 1"),
        ("{\"recording\":{\"format\":9,\"version\":\"9.0.0\",\"run\":\"x\"}}\n", "needs lbaddr 9.0.0"),
        (
            "{\"recording\":{\"format\":1,\"version\":\"0.2.0\",\"run\":\"x\"}}\n",
            "before it had found the subnet",
        ),
    ] {
        std::fs::write(&file, text).unwrap();
        replay(&file).fails(2, &[cause]);
    }
}
