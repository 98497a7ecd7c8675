//! Service attachments and routes pass between lbaddr and the real gcloud and OpenTofu.

use lbaddr::compute::{ConnectionStatus, Kind, Resource, Route, ServiceAttachment};
use lbaddr_fakes::{Connection, Source, sample};
use serde_json::json;

use crate::{
    cloud::ServedCloud,
    google_tools::{Gcloud, Tofu},
    migration::{Watch, apply},
};

const IP: &str = "10.128.0.50";

const PLAIN: &str = "\
name: web
ip: 10.128.0.50
ports: [80]
sharedAddress: false
globalAccess: true
sourceRanges: [10.0.0.0/8]
targetTags: [web]
backends: {instances: [us-central1-a/vm-1]}
";

const BOTH: &str = "\
publish: {natSubnets: [nat], accept: [{project: partner, limit: 3}], reject: [rival], domain: example.com}
routes: [{to: 192.168.0.0/16}, {to: 172.16.0.0/12, priority: 0, tags: [inside]}]
";

fn start() -> ServedCloud {
    let served = ServedCloud::start();
    served.cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
    served.cloud.set_tags(&sample::link(Kind::Instance, "vm-1"), &["web"]).unwrap();
    served
}

/// Connects an endpoint of `partner` to the one attachment.
fn consumer(served: &ServedCloud) -> Connection {
    let attachment = served.cloud.all::<ServiceAttachment>().remove(0).link;
    let endpoint = served.cloud.connect(&attachment, &sample::consumer_network("partner")).unwrap();
    Connection::tcp(Source::Consumer(endpoint), IP.parse().unwrap(), 80)
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn both_move_to_opentofu_and_back_through_the_removed_blocks() {
    let served = start();
    apply(&served, &format!("{PLAIN}{BOTH}"));
    let routed = Connection::udp(std::net::IpAddr::from([10, 128, 0, 200]), [192, 168, 0, 1].into(), 53);
    let watch = Watch::start(&served.cloud, vec![consumer(&served), routed]);
    let count = served.cloud.all::<Resource>().len();

    served.lbaddr("ilb abandon web --owner team --yes").ok();
    let export = served.lbaddr("ilb export web --owner team");
    let hcl = export.ok();
    let resources = |kind: &str| hcl.matches(&format!("resource \"google_compute_{kind}\"")).count();
    assert_eq!((resources("service_attachment"), resources("route"), &*export.stderr), (1, 2, ""));
    served.cloud.clear_calls();
    let tofu = Tofu::new(&served, hcl);
    let applied = tofu.run("apply -auto-approve");
    assert!(applied.ok().contains("to import, 0 to add, 0 to change, 0 to destroy"), "{}", applied.stdout);
    assert!(tofu.run("plan -detailed-exitcode").ok().contains("No changes"));

    // The user keeps the address and the groups, and so their blocks.
    let state = tofu.run("state pull").ok().to_owned();
    let removed =
        served.lbaddr_with_input("ilb import web --removed-blocks --state -", state).ok().to_owned();
    let stays = ["address", "network_endpoint_group", "network_endpoints"];
    let kept = hcl.split_inclusive("\n}\n").filter(|block| {
        stays
            .iter()
            .any(|kind| block.trim_start().starts_with(&format!("resource \"google_compute_{kind}\"")))
    });
    tofu.configure(&format!("{removed}\n{}", kept.collect::<String>()));
    tofu.run("apply -auto-approve").ok();
    assert_eq!(tofu.run("state list").ok().lines().count(), stays.len());
    assert_eq!(served.cloud.writes().len(), 0);

    apply(&served, served.lbaddr("ilb import web").ok());
    assert_eq!(served.cloud.all::<Resource>().len(), count);
    served.lbaddr("ilb status web --owner team --exit-code").ok();
    watch.assert_no_cut(&served.cloud);
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_makes_both_and_lbaddr_takes_them_over() {
    let served = start();
    apply(&served, PLAIN);
    served.lbaddr("ilb abandon web --owner team --yes").ok();
    let gcloud = Gcloud::new(&served);
    let create = "service-attachments create shop --producer-forwarding-rule web --nat-subnets nat \
                  --connection-preference ACCEPT_MANUAL --consumer-accept-list other=1";
    gcloud.compute(create).ok();
    gcloud.compute("service-attachments update shop --consumer-accept-list partner=3").ok();
    gcloud.compute("routes create egress --destination-range 0.0.0.0/0 --next-hop-ilb web --next-hop-ilb-region us-central1").ok();
    let watch = Watch::start(&served.cloud, vec![consumer(&served)]);
    let routes = served.cloud.all::<Route>();

    let mut entry = served.lbaddr("ilb import web -o json").json()[0].take();
    assert_eq!(
        entry["publish"],
        json!({"natSubnets": ["nat"], "accept": [{"project": "partner", "limit": 3}]})
    );
    assert_eq!(entry["routes"], json!([{"to": "0.0.0.0/0"}]));
    apply(&served, &entry.to_string());
    entry["publish"]["reject"] = json!(["rival"]);
    apply(&served, &entry.to_string());

    let described = gcloud.compute("service-attachments describe shop --format json").json();
    assert_eq!(described["consumerRejectLists"], json!(["rival"]));
    assert_eq!(described["connectedEndpoints"][0]["status"], ConnectionStatus::Accepted.as_str());
    assert_eq!(served.cloud.all::<Route>(), routes);
    watch.assert_no_cut(&served.cloud);
}
