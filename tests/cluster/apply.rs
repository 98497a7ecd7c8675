//! Where applying a manifest differs from an update.

use lbaddr::cluster::{Effect, ErrorKind};
use serde_json::json;

use crate::plane::*;

#[tokio::test(start_paused = true)]
async fn applying_twice_writes_nothing() {
    let dual = "PreferDualStack";
    for manifest in [
        with_finalizers(greedy("a"), &["example.com/b", "example.com/a"]),
        node_port_service("a", &[(53, "TCP", 30001), (53, "UDP", 0)]),
        service("a", json!({"ipFamilyPolicy": dual, "ipFamilies": ["IPv6"]})),
        service("a", json!({"ipFamilyPolicy": dual, "clusterIP": "FD00::5", "clusterIPs": ["FD00::5"]})),
        service("a", json!({"clusterIP": "None", "ipFamilies": ["IPv6"], "selector": {}, "ports": []})),
        service("a", json!({"type": "ExternalName", "externalName": "db", "sessionAffinity": "ClientIP"})),
        service("a", json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false})),
    ] {
        let plane = Plane::new().await;
        let created = plane.apply(manifest.clone()).await.unwrap().object;
        plane.link.calls();
        for again in [manifest, created.clone()] {
            let applied = plane.apply(again).await.unwrap();
            assert_eq!(
                (&applied.object, applied.effect, plane.link.writes()),
                (&created, Effect::Unchanged, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_renamed_entry_keeps_its_node_port_unless_the_manifest_moves_it() {
    let plane = Plane::new().await;
    let apply = async |manifest| node_ports(&plane.apply(manifest).await.unwrap().object);
    let first = apply(service("a", json!({"type": "NodePort"}))).await[0];
    assert_eq!(apply(node_port_service("a", &[(443, "TCP", 0), (80, "TCP", 0)])).await[1], first);
    let moved = apply(node_port_service("a", &[(443, "TCP", first), (80, "TCP", 0)])).await;
    assert!(moved[0] == first && moved[1] != first);
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn a_manifest_removes_only_its_own_finalizers_unless_it_lists_none() {
    let plane = Plane::new().await;
    let own = with_finalizers(greedy("a"), &["example.com/own"]);
    let created = plane.apply(own.clone()).await.unwrap().object;
    plane.update(with_finalizers(created, &["example.com/own", "example.com/controller"])).await.unwrap();
    assert_eq!(plane.apply(own).await.unwrap().effect, Effect::Unchanged);

    plane.delete(&name("a")).await.unwrap();
    assert_eq!(
        plane.apply(greedy("a")).await.unwrap().object.metadata.finalizers.unwrap(),
        ["example.com/controller"]
    );
    assert_eq!(plane.apply(with_finalizers(greedy("a"), &[])).await.unwrap().effect, Effect::Deleted);
}

#[tokio::test(start_paused = true)]
async fn an_edited_export_does_not_undo_a_later_change() {
    let plane = Plane::new().await;
    let export = plane.apply(greedy("a")).await.unwrap().object;
    let labelled = |team: &str| {
        let mut edited = export.clone();
        edited.metadata.labels = Some([("team".into(), team.into())].into());
        edited
    };
    assert_eq!(plane.apply(labelled("x")).await.unwrap().effect, Effect::Updated);
    assert_eq!(plane.apply(labelled("x")).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(kind(plane.apply(labelled("y")).await), ErrorKind::Conflict);

    let elsewhere = Plane::new().await;
    assert_eq!(values_of(&elsewhere.apply(labelled("x")).await.unwrap().object), values_of(&export));
    assert_eq!(elsewhere.apply(labelled("y")).await.unwrap().effect, Effect::Updated);
}

#[tokio::test(start_paused = true)]
async fn replicas_that_apply_one_manifest_at_once_make_one_service() {
    let plane = Plane::new().await;
    let peers = [plane.peer(), plane.peer(), plane.peer()];
    let named = json!({"type": "NodePort", "clusterIP": "10.0.0.9", "ports": entries(&[(80, "TCP", 30009)])});
    for manifest in [service("named", named), greedy("a")] {
        let applies = peers.iter().map(|peer| peer.apply(manifest.clone()));
        let written = futures::future::try_join_all(applies).await.unwrap();
        assert!(written.iter().all(|each| each.object == written[0].object));
    }
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_refuses_what_is_too_large_to_store() {
    let plane = Plane::new().await;
    let selector: serde_json::Map<_, _> = (0..20_000).map(|key| (format!("{key:060}"), json!("x"))).collect();
    let refusal = plane.dry_run().apply(service("big", json!({"selector": selector}))).await.unwrap_err();
    assert!(refusal.to_string().contains("larger than 1 MiB"), "{refusal}");
}
