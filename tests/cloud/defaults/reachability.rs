//! An edit after which no connection could reach a serving balancer is refused.

use lbaddr::ilb::Backends;

use super::*;

const DEAD_ENDS: [&str; 6] = [
    "backends: {instances: []}",
    "backends: {groups: [us-central1-a/empty]}",
    "targetTags: [mistyped]",
    "manageFirewall: false",
    "sourceRanges: [fd20::/20]",
    "sourceRanges: [172.16.0.0/24]",
];

fn beside_an_empty_group_and_a_denial() -> User {
    let user = User::new();
    user.cloud.add(sample::instance_group("empty")).unwrap();
    user.deny("172.16.0.0/12", 500);
    user
}

#[tokio::test]
async fn an_edit_that_leaves_it_unreachable_needs_consent() {
    for keys in DEAD_ENDS {
        let user = beside_an_empty_group_and_a_denial();
        let ip = user.apply("ports: [80]").await;
        let error = user.refused(&format!("ports: [80], {keys}")).await;
        assert!(matches!(error, Error::WouldInterrupt { .. }), "{keys}: {error}");
        user.apply(&format!("ports: [80], {keys}, allowInterruption: true")).await;
        assert!(!user.answers(ip, "80"), "{keys}");
    }
}

#[tokio::test]
async fn one_that_does_not_serve_yet_is_made_and_edited_with_a_warning() {
    for keys in DEAD_ENDS {
        let user = beside_an_empty_group_and_a_denial();
        for keys in [format!("ports: [80], {keys}"), format!("ports: [80, 443], {keys}")] {
            let warnings = user.plan(&keys).await.warnings;
            assert!(warnings.iter().any(|warning| warning.to_string().contains("no connection")), "{keys}");
            user.apply(&keys).await;
        }
    }
}

#[tokio::test]
async fn a_move_to_a_port_that_the_users_own_firewall_does_not_admit_is_refused() {
    let user = User::new();
    user.cloud.add(sample::firewall("port-80")).unwrap();
    let keys = "manageFirewall: false, healthCheck: {port: 9000}";
    user.apply(&format!("ports: [80], {keys}")).await;
    assert!(matches!(user.refused(&format!("ports: [81], {keys}")).await, Error::WouldInterrupt { .. }));
}

#[tokio::test]
async fn a_programs_update_to_no_backends_is_refused() {
    let user = User::new();
    user.apply("ports: [80]").await;
    let (provisioner, spec, none) =
        (user.provisioner().build(), entry("ports: [80]"), Backends::instances([]));
    let result = without_writes(&user.cloud, provisioner.update_backends(spec.id(), &none)).await;
    assert!(matches!(result, Err(Error::WouldInterrupt { .. })), "{result:?}");
}
