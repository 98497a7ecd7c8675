//! The way back to Google's controller.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use lbaddr::{
    address::Marker,
    compute::{Address, ForwardingRule, Kind, Link, Resource},
    ilb::Settings,
    internal::{Direction, Handback, MigrationError, MigrationPlan, MigrationStage},
};
use lbaddr_fakes::{Call, FakeCloud, Verb};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    annotated,
    api_server::PatchFault,
    both,
    cluster::{Cluster, LEASE, Replica, pass, service_path},
    google::{CLOUD_PROVIDER, Google, INGRESS_GCE, INTERNAL, WEB},
    on_ip, plain, saying,
};
use crate::each_fault::each_fault_at;

async fn hand_back(cluster: &Cluster, service: &str, rebuild: bool) -> Result<MigrationPlan, MigrationError> {
    let handback = Handback::check(&cluster.installation().await, service, rebuild).await?;
    handback.run(pass(600)).await?;
    handback.finish().await.map(|()| handback.plan().clone())
}

async fn beside<T>(google: &Google, work: impl Future<Output = T>) -> T {
    tokio::select! {
        done = work => done,
        () = google.run() => unreachable!(),
    }
}

/// Asserts that Google's controller serves it on `vip`, and that only a retained address is left of lbaddr's.
fn assert_is_googles(cluster: &Cluster, vip: IpAddr) {
    let (shown, service) = (cluster.get(WEB).unwrap(), cluster.object(WEB));
    assert_eq!((shown.ips, shown.reason.as_str(), cluster.answers(vip, 80)), (vec![vip], "", true));
    let metadata = service["metadata"].to_string();
    assert!(
        !metadata.contains("lbaddr/load-balancer")
            && !metadata.contains("lbaddr/hand")
            && !metadata.contains("l4-rbs"),
        "{metadata}"
    );
    let mut ours = cluster.cloud.all::<Resource>();
    ours.retain(|part| Marker::parse(part.description()).is_some_and(|marker| marker.owner().is_some()));
    assert!(
        matches!(&ours[..], [Resource::Address(kept)] if kept.ip == Some(vip) && kept.labels["lbaddr-retain"] == "true"),
        "{ours:#?}"
    );
    assert!(
        cluster.cloud.all::<ForwardingRule>().iter().all(|rule| !rule.labels.contains_key("lbaddr-holder"))
    );
    for version in cluster.api.lock().versions(service_path(WEB)) {
        let is_googles =
            version["spec"]["type"] == "LoadBalancer" && version["spec"]["loadBalancerClass"].is_null();
        assert!(
            !is_googles || version["metadata"]["annotations"][INTERNAL] == "Internal",
            "it was public: {version}"
        );
    }
}

struct Scene {
    cluster: Cluster,
    google: Google,
    vip: IpAddr,
    replica: Option<Replica>,
}

impl crate::each_fault::Scene for Scene {
    fn cloud(&self) -> &FakeCloud {
        &self.cluster.cloud
    }
}

impl Scene {
    /// The Service is lbaddr's, whether it came from Google's controller or was lbaddr's from the start.
    async fn new(capture: &str, came_from_google: bool) -> Self {
        let cluster = Cluster::new();
        let (google, replica) = (Google::new(&cluster, capture), cluster.start_leading().await);
        if came_from_google {
            google.serve();
            cluster.migrate(WEB).await.unwrap();
        } else {
            cluster.create(WEB, plain());
        }
        Self { vip: cluster.served(WEB).await, cluster, google, replica: Some(replica) }
    }

    async fn stopped(mut self) -> Self {
        self.replica.take().unwrap().stop().await;
        self
    }

    async fn hand_back(&self) -> Result<MigrationPlan, MigrationError> {
        beside(&self.google, hand_back(&self.cluster, WEB, false)).await
    }
}

#[tokio::test(start_paused = true)]
async fn googles_own_rule_goes_back_and_forth_with_no_cut() {
    for (capture, is_running) in [(INGRESS_GCE, true), (CLOUD_PROVIDER, true), (INGRESS_GCE, false)] {
        let mut scene = Scene::new(capture, true).await;
        if !is_running {
            scene = scene.stopped().await;
        }
        let (cluster, vip) = (&scene.cluster, scene.vip);
        let cuts = Arc::new(Mutex::new(Vec::new()));
        let (seen, watched) = (cuts.clone(), cluster.clone());
        cluster.cloud.after_change(move |_, change| {
            if !watched.answers(vip, 80) {
                seen.lock().unwrap().push(change.link().to_string());
            }
        });
        let rule = || cluster.cloud.all::<ForwardingRule>().remove(0).id;
        let before = rule();
        assert_eq!(cluster.installation().await.services_to_move(Direction::ToGoogle).await.unwrap(), [WEB]);

        let plan = scene.hand_back().await.unwrap();
        assert_eq!((plan.rules.len(), plan.steps.len(), plan.ips), (1, 0, vec![vip]));
        pass(1300).await;
        assert_is_googles(cluster, vip);
        assert_eq!(hand_back(cluster, WEB, false).await.unwrap().stage, MigrationStage::Done);

        let _replica = if is_running { None } else { Some(cluster.start_leading().await) };
        cluster.migrate(WEB).await.unwrap();
        assert_eq!((cluster.served(WEB).await, rule()), (vip, before));
        assert_eq!(*cuts.lock().unwrap(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_is_built_anew_on_its_ip() {
    for (came_from_google, is_running) in [(false, true), (false, false), (true, true)] {
        let mut scene = Scene::new(INGRESS_GCE, came_from_google).await;
        if !is_running {
            scene = scene.stopped().await;
            // Even the Lease has gone.
            scene.cluster.api.lock().delete(LEASE);
        }
        let (cluster, vip) = (&scene.cluster, scene.vip);
        let plan = beside(&scene.google, hand_back(cluster, WEB, came_from_google)).await.unwrap();
        let cuts = Vec::from_iter(plan.steps.iter().flat_map(|step| &step.cuts));
        assert!(
            plan.rules.is_empty() && !cuts.is_empty() && cuts.iter().all(|cut| cut.still_wanted),
            "{plan:#?}"
        );
        pass(1300).await;
        assert_is_googles(cluster, vip);
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_lbaddr_knew_is_written_on_the_service() {
    let cluster = Cluster::new();
    let defaults = Settings::parse(b"sourceRanges: [10.128.0.0/16]").unwrap();
    let _replica = Replica::start(cluster.builder().default_settings(defaults));
    let vip = cluster.serve(WEB, saying("globalAccess: true")).await;
    let plan = beside(&Google::new(&cluster, CLOUD_PROVIDER), hand_back(&cluster, WEB, false)).await.unwrap();
    let expected = json!({
        "metadata": {"annotations": {
            INTERNAL: "Internal",
            "networking.gke.io/internal-load-balancer-allow-global-access": "true",
            "networking.gke.io/internal-load-balancer-subnet": "default",
        }},
        "spec": {"loadBalancerClass": null, "loadBalancerIP": vip, "loadBalancerSourceRanges": ["10.128.0.0/16"]},
    });
    assert_eq!((both(cluster.object(WEB), expected.clone()), plan.manifest), (cluster.object(WEB), expected));
    assert!(cluster.answers(vip, 80) && plan.warnings[0].contains("lbaddr/settings"));

    cluster.serve("a/dual", json!({"spec": {"ipFamilies": ["IPv4", "IPv6"], "loadBalancerSourceRanges": ["10.0.0.0/8", "fd20::/20"]}})).await;
    let dual = Handback::check(&cluster.installation().await, "a/dual", false).await.unwrap();
    let names =
        dual.plan().manifest["metadata"]["annotations"]["networking.gke.io/load-balancer-ip-addresses"]
            .clone();
    let addresses = cluster.parts::<Address>("a/dual");
    assert!(
        addresses.len() == 2
            && addresses.iter().all(|address| names.as_str().unwrap().contains(address.link.name().as_str()))
    );
}

#[tokio::test(start_paused = true)]
async fn what_would_be_opened_lost_or_left_down_is_refused_untouched() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let shared = cluster.serve("a/holder", saying("shareWith: [a]")).await;
    let both_protocols = json!({"spec": {"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}});
    let only_ipv4_sources =
        json!({"spec": {"ipFamilies": ["IPv4", "IPv6"], "loadBalancerSourceRanges": ["10.0.0.0/8"]}});
    for (name, changes, words) in [
        ("a/tags", saying("sourceTags: [clients]"), "would admit everyone"),
        ("a/dual", only_ipv4_sources, "no IPv6 source range"),
        ("a/mixed", both_protocols, "TCP and UDP"),
        ("a/protected", saying("protect: true"), "is protected"),
        ("a/guest", on_ip(shared, 81), "its holder could release"),
        (
            "a/pending",
            annotated("networking.gke.io/load-balancer-ip-addresses", "missing"),
            "no load balancer",
        ),
    ] {
        cluster.create(name, changes);
        pass(30).await;
        let before = cluster.object(name);
        cluster.cloud.clear_calls();
        let error = hand_back(&cluster, name, false).await.unwrap_err().to_string();
        assert!(error.contains(words), "{name}: {error}");
        assert_eq!((cluster.object(name), cluster.cloud.writes()), (before, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_serves_on_when_its_holder_goes_back_and_can_then_follow() {
    let scene = Scene::new(CLOUD_PROVIDER, false).await;
    let (cluster, vip) = (&scene.cluster, scene.vip);
    cluster.patch(WEB, on_ip(vip, 80));
    cluster.serve("default/guest", on_ip(vip, 81)).await;
    scene.hand_back().await.unwrap();
    pass(1300).await;
    assert!(
        cluster.served("default/guest").await == vip && cluster.answers(vip, 80) && cluster.answers(vip, 81)
    );
    assert!(Handback::check(&cluster.installation().await, "default/guest", false).await.is_ok());
    cluster.delete("default/guest").await;
    pass(1300).await;
    assert_is_googles(cluster, vip);
}

#[tokio::test(start_paused = true)]
async fn lbaddrs_parts_serve_on_until_googles_controller_has_come() {
    let scene = Scene::new(INGRESS_GCE, true).await;
    let links = || Vec::from_iter(scene.cluster.cloud.all::<Resource>().iter().map(Resource::link).cloned());
    let before: Vec<Link> = links();
    assert!(matches!(hand_back(&scene.cluster, WEB, false).await, Err(MigrationError::Stopped)));
    assert_eq!((links(), scene.cluster.get(WEB).unwrap().ips), (before, vec![scene.vip]));
    assert_eq!(scene.hand_back().await.unwrap().stage, MigrationStage::HandedOver);
    assert_is_googles(&scene.cluster, scene.vip);
}

#[tokio::test(start_paused = true)]
async fn a_forged_record_gets_no_ip_into_the_status() {
    let scene = Scene::new(INGRESS_GCE, true).await;
    let record = json!({"ips": [scene.vip]}).to_string();
    let forged = json!({"metadata": {"annotations": {"lbaddr/handback": record, INTERNAL: "Internal"}}, "spec": {"type": "NodePort"}});
    scene.cluster.create("a/thief", forged);
    assert!(hand_back(&scene.cluster, "a/thief", false).await.is_err());
    assert_eq!(scene.cluster.get("a/thief").unwrap().ips, [] as [IpAddr; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_is_under_way_ends_before_anything_is_deleted() {
    let scene = Scene::new(INGRESS_GCE, false).await;
    scene.cluster.cloud.set_operation_delay(Duration::from_secs(5));
    scene.cluster.patch(WEB, super::on_ports(&[80, 81]));
    pass(1).await;
    scene.hand_back().await.unwrap();
    pass(1300).await;
    assert_is_googles(&scene.cluster, scene.vip);
}

#[tokio::test(start_paused = true)]
async fn a_second_run_finishes_after_any_fault_of_the_api_server() {
    for came_from_google in [true, false] {
        for fault in [PatchFault::Refuse, PatchFault::LoseReply, PatchFault::ApplyAndHang] {
            for patch in 0.. {
                let scene = Scene::new(INGRESS_GCE, came_from_google).await;
                scene.cluster.patch(WEB, json!({"spec": {"loadBalancerSourceRanges": ["10.128.0.0/16"]}}));
                pass(30).await;
                scene.cluster.api.lock().failing_patch = Some((patch, fault));
                let twice = async {
                    // One that hangs is killed before it gives up on the reply.
                    let patience =
                        Duration::from_secs(if fault == PatchFault::ApplyAndHang { 25 } else { 900 });
                    let _ = timeout(patience, hand_back(&scene.cluster, WEB, false)).await;
                    let has_failed = scene.cluster.api.lock().failing_patch.take().is_none();
                    hand_back(&scene.cluster, WEB, false).await.map(|_| has_failed)
                };
                let has_failed = beside(&scene.google, twice)
                    .await
                    .unwrap_or_else(|error| panic!("{fault:?} at {patch}: {error}"));
                assert_is_googles(&scene.cluster, scene.vip);
                let sources: Value = scene.cluster.object(WEB)["spec"]["loadBalancerSourceRanges"].take();
                assert_eq!(sources, json!(["10.128.0.0/16"]), "{fault:?} at {patch}");
                if !has_failed {
                    assert!(patch >= 5);
                    break;
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_run_finishes_after_any_fault_of_a_write_to_the_cloud() {
    for came_from_google in [true, false] {
        each_fault_at(
            |call: &Call| {
                call.is(Verb::Update, Kind::BackendService)
                    || call.verb == Verb::Delete
                        && matches!(call.kind, Kind::ForwardingRule | Kind::HealthCheck)
            },
            async || Scene::new(INGRESS_GCE, came_from_google).await.stopped().await,
            async |scene| scene.hand_back().await,
            async |scene, _| {
                let is_served = scene.cluster.object(WEB)["metadata"]["finalizers"]
                    .to_string()
                    .contains("gke.networking.io");
                match is_served {
                    true => hand_back(&scene.cluster, WEB, false).await.unwrap(),
                    false => scene.hand_back().await.unwrap(),
                };
                assert_is_googles(&scene.cluster, scene.vip);
            },
        )
        .await;
    }
}
