//! The generic registry, on ConfigMaps.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::join_all;
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use lbaddr::{
    cluster::{Effect, ErrorKind, FieldError, HookError, ObjectName, Registry, Strategy},
    store::Store,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    plane::{fields, kind, name},
    support::{Fault, Link},
};

struct Strict;

impl Strategy<ConfigMap> for Strict {}

impl Strategy<ClusterRole> for Strict {
    fn is_namespaced(&self) -> bool {
        false
    }
}

/// Allows everything, notes each call, and acts on the map's value.
#[derive(Clone, Default)]
struct Recording(Arc<Mutex<Vec<String>>>);

impl Recording {
    fn note(&self, call: impl ToString) {
        self.0.lock().unwrap().push(call.to_string());
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(", ")
    }
}

#[async_trait]
impl Strategy<ConfigMap> for Recording {
    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn allows_unconditional_update(&self) -> bool {
        true
    }

    fn prepare_for_create(&self, _: &mut ConfigMap) {
        self.note("prepare create");
    }

    fn prepare_for_update(&self, _: &mut ConfigMap, _: &ConfigMap) {
        self.note("prepare update");
    }

    fn validate(&self, map: &ConfigMap) -> Vec<FieldError> {
        self.note("validate");
        Vec::from_iter((value(map) == "bad").then(|| FieldError::new("data.key", "is bad")))
    }

    fn validate_update(&self, _: &ConfigMap, old: &ConfigMap) -> Vec<FieldError> {
        Vec::from_iter((value(old) == "final").then(|| FieldError::new("data", "is final")))
    }

    fn ttl(&self, map: &ConfigMap, remaining: Option<Duration>) -> Option<Duration> {
        self.note(format!("ttl {:?}", remaining.map(|left| left.as_secs())));
        value(map).parse().ok().map(Duration::from_secs).or(remaining)
    }

    async fn after_create(&self, map: &ConfigMap) -> Result<(), HookError> {
        self.note("after create");
        if value(map) == "unlucky" { Err("no luck".into()) } else { Ok(()) }
    }

    async fn after_update(&self, _: &ConfigMap) -> Result<(), HookError> {
        self.note("after update");
        sleep(Duration::from_secs(2)).await;
        Ok(())
    }

    fn decorate(&self, reply: &mut ConfigMap) {
        self.note("decorate");
        reply.immutable = Some(true);
    }
}

fn map(name: &str, value: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"key": value}})).unwrap()
}

fn value(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["key"]
}

fn recording() -> (Registry<ConfigMap>, Recording, Arc<Link>) {
    let (link, calls) = (Link::new(), Recording::default());
    (Registry::new(link.clone(), calls.clone()), calls, link)
}

#[tokio::test(start_paused = true)]
async fn versions_and_uids_guard_every_write() {
    let link = Link::new();
    let maps = Registry::new(link.clone(), Strict);
    assert_eq!(kind(maps.update(map("a", "1")).await), ErrorKind::NotFound);
    let first = maps.create(map("a", "1")).await.unwrap().object;
    assert!(first.metadata.uid.is_some() && first.metadata.creation_timestamp.is_some());
    assert_eq!(maps.get(&name("default/a")).await.unwrap(), first);
    assert_eq!(kind(maps.create(map("a", "2")).await), ErrorKind::AlreadyExists);
    assert_eq!(fields(maps.create(first.clone()).await), ["metadata.resourceVersion"]);
    assert_eq!(fields(maps.update(map("a", "2")).await), ["metadata.resourceVersion"]);

    link.calls();
    let same = maps.update(first.clone()).await.unwrap();
    assert_eq!((same.effect, &same.object, link.writes()), (Effect::Unchanged, &first, 0));

    let edited = ConfigMap { data: map("a", "2").data, ..first.clone() };
    let mut second = maps.update(edited.clone()).await.unwrap().object;
    assert_ne!(second.metadata.resource_version, first.metadata.resource_version);
    assert_eq!(kind(maps.update(edited).await), ErrorKind::Conflict);
    assert_eq!(kind(maps.delete_if(&name("a"), |stored| *stored == first).await), ErrorKind::Conflict);
    second.metadata.uid = Some("another".into());
    assert_eq!(kind(maps.update(second).await), ErrorKind::Conflict);

    assert_eq!(maps.delete(&name("a")).await.unwrap().effect, Effect::Deleted);
    assert_eq!(maps.delete(&name("a")).await.unwrap_err().to_string(), "ConfigMap default/a: not found");
}

#[tokio::test(start_paused = true)]
async fn names_are_given_checked_and_listed_by_namespace() {
    let link = Link::new();
    let maps = Registry::new(link.clone(), Strict);
    for place in ["shop/a", "shop/b", "shop2/a"] {
        maps.create_named(&name(place), map("", "1")).await.unwrap();
    }
    assert_eq!(fields(maps.create_named(&name("shop/c"), map("d", "1")).await), ["metadata.name"]);
    assert_eq!((maps.list(Some("shop")).await.unwrap().len(), maps.list(None).await.unwrap().len()), (2, 3));

    for bad in ["", "..", "a/b", "A", "a b"] {
        assert_eq!(fields(maps.create(map(bad, "1")).await), ["metadata.name"], "{bad}");
    }
    assert_eq!(fields(maps.get(&ObjectName::new("shop/a", "b")).await), ["metadata.namespace"]);
    assert_eq!(fields(maps.list(Some("shop/a")).await), ["metadata.namespace"]);

    let roles = Registry::new(link.clone(), Strict);
    let role = roles.create_named(&name("admin"), ClusterRole::default()).await.unwrap().object;
    assert_eq!(role.metadata.namespace, None);
    assert!(
        link.get("/lbaddr/objects/clusterroles.rbac.authorization.k8s.io/admin").await.unwrap().is_some()
    );
}

/// Stores an object under each name that it is shown, until it has done so often enough.
struct Squatter(Arc<Link>, Mutex<usize>);

impl Strategy<ConfigMap> for Squatter {
    fn prepare_for_create(&self, new: &mut ConfigMap) {
        let mut left = self.1.lock().unwrap();
        if let Some(fewer) = left.checked_sub(1) {
            *left = fewer;
            let key = format!("/lbaddr/objects/configmaps/{}", ObjectName::of(&new.metadata));
            futures::FutureExt::now_or_never(self.0.shared.put(&key, b"{}", None, None)).unwrap().unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_generated_name_is_tried_again_on_a_collision_but_not_for_ever() {
    let mut unnamed = map("", "1");
    unnamed.metadata.generate_name = Some("x".repeat(70) + "-");
    let create = async |collisions| {
        let link = Link::new();
        Registry::new(link.clone(), Squatter(link, Mutex::new(collisions))).create(unnamed.clone()).await
    };
    let generated = create(7).await.unwrap().object.metadata.name.unwrap();
    assert!(generated.len() == 63 && generated.starts_with(&"x".repeat(58)));
    assert_eq!(kind(create(8).await), ErrorKind::AlreadyExists);
}

#[tokio::test(start_paused = true)]
async fn the_strategy_runs_in_order_and_only_replies_are_decorated() {
    let (maps, calls, link) = recording();
    let created = maps.update(map("a", "1000")).await.unwrap();
    assert_eq!((created.effect, created.object.immutable), (Effect::Created, Some(true)));
    assert_eq!(calls.take(), "prepare create, validate, ttl None, after create, decorate");
    assert_eq!(maps.update(map("a", "final")).await.unwrap().effect, Effect::Updated);
    assert_eq!(calls.take(), "prepare update, validate, ttl Some(999), after update, decorate");
    assert_eq!(fields(maps.update(map("a", "bad")).await), ["data.key", "data"]);

    assert_eq!(maps.list(None).await.unwrap()[0].immutable, Some(true));
    assert_eq!(Registry::<ConfigMap>::new(link, Strict).get(&name("a")).await.unwrap().immutable, None);

    assert_eq!(kind(maps.create(map("b", "unlucky")).await), ErrorKind::Hook);
    assert_eq!(maps.get(&name("b")).await.unwrap().immutable, Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_runs_on_through_updates_unless_it_is_set_to_zero() {
    let (maps, ..) = recording();
    for (name, later) in [("fades", "kept"), ("stays", "0")] {
        maps.create(map(name, "60")).await.unwrap();
        maps.update(map(name, later)).await.unwrap();
    }
    sleep(Duration::from_secs(50)).await;
    assert_eq!(maps.list(None).await.unwrap().len(), 2);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(kind(maps.get(&name("fades")).await), ErrorKind::NotFound);
    maps.get(&name("stays")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_update_that_loses_a_race_is_checked_again() {
    let (maps, ..) = recording();
    let effects = join_all(["x", "y", "z"].map(|value| maps.update(map("a", value)))).await;
    assert_eq!(
        effects.into_iter().filter(|written| written.as_ref().unwrap().effect == Effect::Created).count(),
        1
    );

    let late = async {
        sleep(Duration::from_millis(1)).await;
        maps.update(map("a", "late")).await
    };
    let (won, lost) = tokio::join!(maps.update(map("a", "final")), late);
    won.unwrap();
    assert_eq!(fields(lost), ["data"]);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_answers_without_a_write_or_a_hook() {
    let (maps, calls, link) = recording();
    maps.create(map("a", "x")).await.unwrap();
    let (dry, ..) = (maps.dry_run(), calls.take(), link.calls());
    assert_eq!(dry.create(map("b", "x")).await.unwrap().effect, Effect::Created);
    assert_eq!(kind(dry.create(map("a", "x")).await), ErrorKind::AlreadyExists);
    assert_eq!(dry.update(map("a", "y")).await.unwrap().effect, Effect::Updated);
    assert_eq!(dry.delete(&name("a")).await.unwrap().effect, Effect::Deleted);
    assert!(link.writes() == 0 && !calls.take().contains("after"));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_is_not_taken_for_a_missing_one() {
    let (maps, _, link) = recording();
    link.fail_after(0, Fault::Refused);
    assert_eq!(kind(maps.update(map("a", "x")).await), ErrorKind::Unavailable);
    for (damaged, bytes) in [("cut", &b"{\"meta"[..]), ("blank", b"{}")] {
        link.shared
            .put(&format!("/lbaddr/objects/configmaps/default/{damaged}"), bytes, None, None)
            .await
            .unwrap();
        assert_eq!(kind(maps.update(map(damaged, "x")).await), ErrorKind::Damaged);
        assert_eq!(kind(maps.delete(&name(damaged)).await), ErrorKind::Damaged);
    }
    assert!(maps.list(None).await.unwrap_err().to_string().contains("default/blank is damaged"));
    assert_eq!(link.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_logged_with_its_steps() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen().unwrap()).finish();
    let _guard = tracing::subscriber::set_default(subscriber);
    let logged = || std::fs::read_to_string(log.path()).unwrap();

    let (maps, _, link) = recording();
    maps.create(map("a", "x")).await.unwrap();
    assert_eq!(logged(), "");
    maps.update(map("a", "y")).await.unwrap();
    for words in ["slow update", "ConfigMap default/a", "read 2ms", "write 2ms", "hook 2000ms"] {
        assert!(logged().contains(words), "{}", logged());
    }

    link.fail_after(0, Fault::Crash);
    timeout(Duration::from_secs(5), maps.get(&name("a"))).await.unwrap_err();
    assert!(logged().contains("read 5000ms"), "{}", logged());
}
