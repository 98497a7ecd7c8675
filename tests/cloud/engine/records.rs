//! Records that cannot be read, and records of a later release.

use lbaddr::{
    compute::{BackendService, Firewall, HealthCheck, Update},
    ilb::{Error, Retention},
};
use lbaddr_fakes::FakeCloud;

use crate::{
    ilb_settings::{apply, spec, try_apply},
    support::*,
    wish::provisioner,
};

fn edit_record(cloud: &FakeCloud, balancer: &str, edit: impl Fn(&str) -> String) {
    let found: HealthCheck = cloud
        .all()
        .into_iter()
        .find(|check: &HealthCheck| check.link.name().as_str().starts_with(balancer))
        .unwrap();
    let mut edited = found.clone();
    edited.description = edit(&found.description);
    cloud.edit(&found.link, &Update::replace_health_check(&found, &edited)).unwrap();
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(result: Result<T, Error>, balancer: &str) {
    let names_it = matches!(&result, Err(Error::DamagedRecord { resource, .. }) if resource.name().as_str().starts_with(balancer));
    assert!(names_it, "{result:?}");
}

#[tokio::test]
async fn a_record_that_cannot_be_read_stops_all_work_on_its_balancer_and_no_other() {
    let damages: [fn(&str) -> String; 3] = [
        |record| record.replace(r#"["db"]"#, r#""db""#),
        |record| record.trim_end_matches('}').into(),
        |record| format!("{record} (do not delete)"),
    ];
    for damage in damages {
        let cloud = FakeCloud::new();
        apply(&cloud, "").await;
        edit_record(&cloud, "db", damage);
        let (ours, db) = (provisioner(&cloud).build(), spec("ports: [80, 443]"));
        assert_damaged(without_writes(&cloud, ours.ensure(&db)).await, "db-hc");
        assert_damaged(without_writes(&cloud, ours.delete(db.id(), Retention::ByLabel)).await, "db-hc");
        assert_damaged(without_writes(&cloud, ours.abandon(db.id())).await, "db-hc");
        assert_damaged(ours.get(db.id()).await, "db-hc");
        apply(&cloud, "name: other").await;
    }
}

#[tokio::test]
async fn an_address_stays_while_a_record_that_cannot_be_read_names_it() {
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    apply(&cloud, "name: guest\naddress: db\nports: [443]").await;
    cloud.remove(&lbaddr_fakes::sample::link(lbaddr::compute::Kind::ForwardingRule, "guest")).unwrap();
    edit_record(&cloud, "guest", |record| record.trim_end_matches('}').into());
    let ours = provisioner(&cloud).build();
    assert_damaged(without_writes(&cloud, ours.delete(spec("").id(), Retention::ByLabel)).await, "guest-hc");
}

#[tokio::test]
async fn keys_of_a_later_release_survive_every_rewrite() {
    const LATER: &str = r#","lbaddr/later":{"a":[1]}"#;
    let with_later = |record: &str| format!("{}{LATER}}}", record.strip_suffix('}').unwrap());
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    edit_record(&cloud, "db", with_later);
    let service = cloud.all::<BackendService>().remove(0);
    let mut edited = service.clone();
    edited.description = with_later(&service.description);
    cloud.edit(&service.link, &Update::replace_backend_service(&service, &edited)).unwrap();
    for firewall in cloud.all::<Firewall>() {
        let mut edited = firewall.clone();
        edited.description = with_later(&firewall.description);
        cloud.edit(&firewall.link, &Update::replace_firewall(&firewall, &edited)).unwrap();
    }
    without_writes(&cloud, try_apply(&cloud, "")).await.unwrap();

    apply(&cloud, "ip: 10.128.0.51\nlogging: true\nhealthCheck: {port: 81, interval: 9s}").await;
    provisioner(&cloud).build().abandon(spec("").id()).await.unwrap();
    let firewalls = cloud.all::<Firewall>().into_iter().map(|rule| rule.description);
    let others = [
        cloud.all::<HealthCheck>().remove(0).description,
        cloud.all::<BackendService>().remove(0).description,
    ];
    firewalls.chain(others).for_each(|record| assert_eq!(record.matches(LATER).count(), 1, "{record}"));
}
