//! A plan names someone else's attachment or route when an edit hurts it.

use lbaddr::compute::NextHop;

use super::*;

async fn warnings(cloud: &FakeCloud, keys: &str) -> String {
    Vec::from_iter(plan(cloud, keys).await.warnings.iter().map(ToString::to_string)).join("\n")
}

#[tokio::test]
async fn an_attachment_is_named_for_a_further_rule_narrower_sources_and_the_end_of_global_access() {
    let cloud = project();
    apply(&cloud, "sourceRanges: 10.0.0.0/8, globalAccess: true").await;
    cloud
        .add(sample::service_attachment("theirs", &sample::link(Kind::ForwardingRule, "api"), "nat"))
        .unwrap();
    for (keys, cause) in [
        ("sourceRanges: 10.0.0.0/8, globalAccess: true, ports: [80, 443]", "443"),
        ("globalAccess: true", "10.200.0.0/24"),
        ("sourceRanges: 10.0.0.0/8", "`globalAccess`"),
    ] {
        let said = warnings(&cloud, keys).await;
        assert!(said.contains("service attachment theirs") && said.contains(cause), "{keys}: {said}");
    }
    assert_eq!(warnings(&cloud, "sourceRanges: 10.128.0.0/9, globalAccess: true").await, "");
}

#[tokio::test]
async fn a_route_is_named_for_the_end_of_global_access() {
    let cloud = project();
    let ip = apply(&cloud, "sharedAddress: false, globalAccess: true").await;
    cloud.add(sample::route("theirs", NextHop::Ip(ip))).unwrap();
    assert!(warnings(&cloud, "").await.contains("route theirs"));
}
