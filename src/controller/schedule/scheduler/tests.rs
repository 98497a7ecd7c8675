use std::iter;

use serde_json::{Value, json};

use super::*;
use crate::{
    address::Marker,
    compute::{self, EndpointGroup, ErrorKind, Instance, Kind, Priority::*},
    controller::{
        backends::{GroupCache, group_cache::MemberWrite},
        kube::Seen,
        samples::{node, node_with, region, service, slice, translator},
        service::FINALIZER,
        sync::{Duty, Outcome},
    },
    ilb::{self, model::Names},
};

const IP: &str = "10.128.0.40";
const PERIOD: Duration = Duration::from_secs(600);

fn claimed(changes: Value) -> Service {
    let mut service = service(changes);
    service.metadata.finalizers = Some(vec![FINALIZER.into()]);
    service
}

fn published(spec: Value) -> Service {
    claimed(json!({"spec": spec, "status": {"loadBalancer": {"ingress": [{"ip": IP}]}}}))
}

fn local() -> Service {
    published(json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}))
}

fn key() -> Key {
    Key::of(&service(json!({})))
}

fn zone(letter: char) -> Scope {
    Scope::Zone(format!("us-central1-{letter}").parse().unwrap())
}

fn default(kind: Kind) -> Link {
    region().link(kind, &"default".parse().unwrap())
}

/// A scheduler, and a cloud in which every call succeeds at once. A VM's name starts with its zone's letter.
struct Leader(Scheduler);

impl Leader {
    /// A new leader that has listed and read everything.
    fn of(service: Service, nodes: &[&str], attached: &[&str]) -> Self {
        let options = Options { workers: 4, resync_period: PERIOD, serve_annotated: false };
        let cache = SharedCache::default();
        let mut leader = Self(Scheduler::new(Arc::new(translator()), options, cache.clone()));
        nodes.iter().for_each(|name| leader.join(name));
        leader.see(service);
        leader.0.see_service(Seen::Listed([key()].into()), Instant::now());
        for letter in ['a', 'b', 'c'] {
            let members = attached.iter().filter(|name| name.starts_with(letter));
            let members: Vec<_> = members.map(|name| name.parse().unwrap()).collect();
            if !members.is_empty() {
                let (group, mut cache) = (group(letter), cache.lock());
                let now = cache.revision();
                cache.see_group(&group, &translator(), now);
                let now = cache.revision();
                cache.see_members(&group.link, members.into_iter().collect(), now);
                cache.see_backends(&[backend(letter)]);
            }
        }
        cache.lock().see_all(&HashSet::new(), Default::default());
        leader
    }

    /// The same, once it has found the load balancer right.
    fn confirmed(service: Service, nodes: &[&str], attached: &[&str]) -> Self {
        let mut leader = Self::of(service, nodes, attached);
        let pods = Vec::from_iter(attached.iter().map(|name| (*name, json!({}))));
        leader.0.see_slice(Seen::Put(slice("cart-1", &pods)));
        leader.0.request(&key(), Work::Full, Normal, Instant::now());
        assert_eq!(leader.syncs(), [(Work::Full, Normal)]);
        leader
    }

    fn see(&mut self, service: Service) {
        self.0.see_service(Seen::Put(service), Instant::now());
    }

    fn join(&mut self, name: &str) {
        self.0.see_node(Seen::Put(node(name.chars().next().unwrap(), name)));
        self.0.apply_node_changes();
    }

    fn retire(&mut self, name: &str) {
        let taints =
            json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}});
        self.0.see_node(Seen::Put(node_with(name.chars().next().unwrap(), name, taints)));
    }

    fn pods(&mut self, pods: &[(&str, Value)]) {
        self.0.see_slice(Seen::Put(slice("cart-1", pods)));
    }

    fn duties(&mut self, outcome: Outcome) -> Vec<(Duty, Priority)> {
        let now = Instant::now();
        let run = || {
            self.0.follow_backends(now);
            let started = self.0.next_sync(Background, now)?;
            self.0.finish_sync(&started.task.key, outcome.clone(), now);
            Some((started.task.duty, started.priority.get()))
        };
        iter::from_fn(run).take(10).collect()
    }

    fn syncs(&mut self) -> Vec<(Work, Priority)> {
        let work =
            |(duty, priority)| if let Duty::Serve(job) = duty { Some((job.work, priority)) } else { None };
        self.duties(Outcome::Served(vec![IP.parse().unwrap()])).into_iter().filter_map(work).collect()
    }

    /// Makes the zonal calls that are due, and returns them like `Attach a1 Urgent`. A read finds no member.
    fn calls(&mut self) -> Vec<String> {
        let now = Instant::now();
        let run = || {
            self.0.apply_node_changes();
            self.0.follow_backends(now);
            let started = self.0.next_zonal(Background, now)?;
            let (task, names) = (started.task.task, started.task.names);
            let shown =
                format!("{:?} {} {:?}", task.verb, crate::text::listed(&names), started.priority.get());
            let mut cache = self.0.cache.lock();
            let asked = cache.revision();
            match task.verb {
                Verb::Locate => cache.see_vm(&task.target, Some(&instance(&task.target))),
                Verb::Read => cache.see_members(&task.target, names, asked),
                verb => {
                    let write = MemberWrite { names, is_attach: verb == Verb::Attach };
                    cache.begin_write(&task.target, &write);
                    cache.end_write(&task.target, &write, true);
                }
            }
            drop(cache);
            self.0.finish_zonal(&task, Ok(()), now);
            Some(shown.replace("  ", " "))
        };
        iter::from_fn(run).take(10).collect()
    }
}

fn group(letter: char) -> EndpointGroup {
    let (id, subnet) = (translator().id(&key()).unwrap(), default(Kind::Subnetwork));
    let mut group = EndpointGroup::new(
        Names { region: &region(), balancer: id.name() }.endpoint_groups(&zone(letter), &subnet)[0].clone(),
    );
    group.description = Marker::part(&translator().owner, id.service(), &region(), id.name()).description();
    (group.network, group.subnetwork) = (Some(default(Kind::Network)), Some(subnet));
    group
}

fn backend(letter: char) -> compute::Backend {
    serde_json::from_value(json!({"group": group(letter).link})).unwrap()
}

fn vm(name: &str) -> Link {
    let zone = zone(name.chars().next().unwrap());
    Link::new(region().project().clone(), zone, Kind::Instance, name.parse().unwrap())
}

fn instance(link: &Link) -> Instance {
    let nic = json!({"network": default(Kind::Network), "subnetwork": default(Kind::Subnetwork)});
    let mut vm = Instance::new(link.clone());
    vm.network_interfaces = vec![serde_json::from_value(nic).unwrap()];
    vm
}

#[test]
fn only_an_edit_that_the_balancer_would_show_causes_a_sync() {
    let mut leader = Leader::of(service(json!({})), &["a1"], &["a1"]);
    assert_eq!(leader.syncs(), [(Work::Full, Urgent)]);
    for (edited, syncs) in [
        (claimed(json!({})), 0),
        (published(json!({})), 0),
        (claimed(json!({})), 1),
        (claimed(json!({"metadata": {"annotations": {"team": "a"}}, "spec": {"selector": {"app": "b"}}})), 0),
        (service(json!({})), 1),
        (claimed(json!({"metadata": {"uid": "2"}})), 1),
        (claimed(json!({"metadata": {"uid": "2"}, "spec": {"ports": [{"port": 81}]}})), 1),
    ] {
        leader.see(edited.clone());
        assert_eq!(leader.syncs().len(), syncs, "{edited:?}");
    }
}

#[test]
fn a_pod_that_is_unready_or_ending_but_serving_causes_no_write() {
    let mut leader = Leader::confirmed(local(), &["a1", "a2"], &["a1", "a2"]);
    leader.pods(&[("a1", json!({"ready": false})), ("a2", json!({"terminating": true, "serving": true}))]);
    assert_eq!((leader.calls(), leader.syncs()), (vec![], vec![]));
    leader.pods(&[("a1", json!({"ready": false})), ("a2", json!({"terminating": true, "serving": false}))]);
    assert_eq!(leader.calls(), ["Detach a2 Normal"]);
}

#[test]
fn a_starting_pods_node_joins_first_and_with_no_sync() {
    let mut leader = Leader::confirmed(local(), &["a1", "a2", "a3"], &["a1", "a2"]);
    leader.pods(&[("a1", json!({})), ("a3", json!({"ready": false, "serving": false}))]);
    assert_eq!(leader.calls(), ["Locate Urgent", "Attach a3 Urgent", "Detach a2 Normal"]);
    leader.pods(&[("a2", json!({}))]);
    assert_eq!(leader.calls(), ["Locate Outage", "Attach a2 Outage", "Detach a1, a3 Normal"]);
    assert_eq!(leader.syncs(), []);
}

#[test]
fn a_zone_with_no_group_calls_for_a_sync_of_the_groups_alone() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
    leader.join("b1");
    assert_eq!(
        (leader.calls(), leader.syncs()),
        (vec!["Locate Normal".into()], vec![(Work::Groups, Normal)])
    );
}

#[test]
fn a_sync_that_cannot_make_a_group_waits_for_its_retry() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
    leader.join("b1");
    assert_eq!((leader.calls().len(), leader.duties(Outcome::Failed).len()), (1, 1));
}

#[test]
fn old_nodes_stay_until_a_backend_service_has_the_new_group() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
    leader.join("b1");
    leader.retire("a1");
    let cache = leader.0.cache.clone();
    let asked = cache.lock().revision();
    cache.lock().see_group(&group('b'), &translator(), asked);
    assert_eq!(leader.calls(), ["Locate Outage", "Attach b1 Outage"]);
    cache.lock().see_backends(&[backend('b')]);
    assert_eq!(leader.calls(), ["Detach a1 Normal"]);
}

#[test]
fn a_retiring_node_stays_while_the_only_other_cannot_join() {
    let obstacles: [fn(&mut GroupCache); 2] =
        [|cache| cache.unreachable.extend([zone('b')]), |cache| cache.see_vm(&vm("b1"), None)];
    for obstacle in obstacles {
        let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
        leader.join("b1");
        obstacle(&mut leader.0.cache.lock());
        leader.retire("a1");
        assert_eq!(leader.calls(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_for_empty_groups_to_go_hurries_that_sync() {
    let mut leader = Leader::confirmed(local(), &["a1"], &["a1"]);
    leader.pods(&[]);
    assert_eq!((leader.calls().len(), leader.syncs().len()), (1, 1));
    tokio::time::advance(3 * PERIOD).await;
    leader.0.request(&key(), Work::Groups, Background, Instant::now());
    let sync = leader.0.next_sync(Background, Instant::now()).unwrap();
    leader.pods(&[("a1", json!({}))]);
    assert_eq!((leader.calls(), sync.priority.get()), (vec![], Outage));
}

#[tokio::test(start_paused = true)]
async fn an_attach_keeps_its_failures_while_its_vm_is_looked_for() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
    leader.join("a2");
    let (cache, vm) = (leader.0.cache.clone(), vm("a2"));
    for _ in 0..2 {
        cache.lock().see_vm(&vm, Some(&instance(&vm)));
        leader.0.stale.insert(key());
        leader.0.follow_backends(Instant::now());
        let attach = leader.0.next_zonal(Background, Instant::now()).unwrap().task.task;
        cache.lock().forget_location(&vm);
        leader.0.finish_zonal(&attach, Err(Problem::invalid("attach", "denied")), Instant::now());
        // The retry is due while the VM is still being looked for.
        tokio::time::advance(PERIOD).await;
        leader.0.follow_backends(Instant::now());
        while leader.0.next_zonal(Background, Instant::now()).is_some() {}
        tokio::time::advance(PERIOD).await;
    }
    assert_eq!(leader.0.gauges()["services_failing"], 1);
}

#[test]
fn a_failed_sync_that_has_left_no_rule_counts_as_down() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1"], &["a1"]);
    leader.see(published(json!({"ports": [{"port": 81}]})));
    assert_eq!((leader.duties(Outcome::Failed).len(), leader.0.lacks_a_listing()), (1, true));
    let epoch = leader.0.epoch();
    leader.0.see_rules(&iter::empty().collect(), epoch, Instant::now());
    assert_eq!(
        (leader.0.gauges()["services_down"], leader.0.lacks_a_listing(), leader.syncs()),
        (1, false, vec![])
    );
}

#[test]
fn only_a_new_boot_id_makes_a_nodes_status_matter() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1", "b1"], &["a1", "b1"]);
    leader.0.see_node(Seen::Put(node_with('a', "a1", json!({"status": {"phase": "Running"}}))));
    assert_eq!(leader.calls(), [""; 0]);
    leader.0.see_node(Seen::Put(node_with('a', "a1", json!({"status": {"nodeInfo": {"bootID": "2"}}}))));
    assert_eq!(leader.calls(), ["Read Normal", "Locate Normal", "Attach a1 Normal"]);
}

#[test]
fn an_unreachable_zone_holds_up_only_its_own_nodes() {
    let mut leader = Leader::confirmed(published(json!({})), &["a1", "b1"], &["a1", "b1"]);
    leader.0.cache.lock().unreachable.extend([zone('b')]);
    ["a2", "b2"].iter().for_each(|name| leader.join(name));
    leader.0.see_node(Seen::Deleted(node('a', "a1")));
    assert_eq!(leader.calls(), ["Locate Normal", "Attach a2 Normal", "Detach a1 Normal"]);
    leader.0.cache.lock().unreachable.clear();
    assert_eq!(leader.calls(), ["Locate Normal", "Attach b2 Normal"]);
}

#[tokio::test(start_paused = true)]
async fn an_emptied_group_stays_for_three_resync_periods() {
    let mut leader = Leader::confirmed(local(), &["a1"], &["a1"]);
    leader.pods(&[]);
    assert_eq!(
        (leader.calls(), leader.syncs()),
        (vec!["Detach a1 Normal".into()], vec![(Work::Status, Normal)])
    );
    assert_eq!(leader.0.gauges()["services_without_backends"], 1);
    for has_expired in [false, false, true] {
        tokio::time::advance(PERIOD).await;
        assert_eq!(leader.0.has_expired_groups(&key()), has_expired);
    }
}

#[test]
fn a_published_port_with_no_rule_is_an_outage() {
    let mut leader = Leader::of(published(json!({})), &["a1"], &["a1"]);
    let epoch = leader.0.epoch();
    leader.0.see_rules(&iter::empty().collect(), epoch, Instant::now());
    assert_eq!(
        (leader.0.gauges()["services_down"], leader.syncs(), leader.0.gauges()["services_down"]),
        (1, vec![(Work::Full, Outage)], 0)
    );

    // That listing is older than the repair.
    leader.0.see_rules(&iter::empty().collect(), epoch, Instant::now());
    assert_eq!(leader.syncs(), []);
}

#[test]
fn a_service_that_is_forced_away_is_cleaned_up_but_one_missing_from_a_listing_is_not() {
    let mut leader = Leader::of(claimed(json!({})), &[], &[]);
    leader.0.see_service(Seen::Deleted(service(json!({}))), Instant::now());
    assert!(matches!(leader.duties(Outcome::Deleted)[..], [(Duty::DeleteOrphan(_), Urgent)]));
    assert!(leader.0.entries.is_empty());

    let mut leader = Leader::of(claimed(json!({})), &[], &[]);
    leader.0.see_service(Seen::Listed(HashSet::new()), Instant::now());
    assert!(leader.duties(Outcome::Deleted).is_empty() && leader.0.entries.is_empty());
}

#[test]
fn an_ordinary_delete_runs_once() {
    let terminating = claimed(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    let mut leader = Leader::of(terminating.clone(), &[], &[]);
    assert_eq!(leader.duties(Outcome::Deleted).len(), 1);
    leader.see(terminating.clone());
    leader.0.see_service(Seen::Deleted(terminating), Instant::now());
    assert!(leader.duties(Outcome::Deleted).is_empty() && leader.0.entries.is_empty());
}

#[test]
fn an_outage_during_a_resync_is_followed_up_only_for_an_unconfirmed_service() {
    let cause = compute::Error::new(ErrorKind::Unavailable, "down");
    let outage = ilb::Error::Cloud { step: "list".into(), cause };
    let mut leader = Leader::of(published(json!({})), &["a1"], &["a1"]);
    for syncs in [1, 0] {
        let (epoch, _) = leader.0.start_resync(Instant::now());
        leader.0.see_plan(&key(), Err(outage.clone().into()), epoch, Instant::now());
        assert_eq!(leader.syncs().len(), syncs);
    }
}

#[test]
fn a_plan_is_dropped_if_the_service_was_synced_while_it_was_made() {
    let mut leader = Leader::of(published(json!({})), &["a1"], &["a1"]);
    let (epoch, _) = leader.0.start_resync(Instant::now());
    leader.see(published(json!({"loadBalancerIP": "10.128.0.41"})));
    assert_eq!(leader.syncs().len(), 1);
    leader.0.see_plan(&key(), Err(Problem::invalid("ip", "stale")), epoch, Instant::now());
    assert_eq!(leader.syncs(), []);
}

#[test]
fn a_classless_service_that_lost_our_finalizer_is_told_so_and_still_cleaned_up() {
    let with = |finalizers: &[&str]| {
        let metadata = json!({"annotations": {"networking.gke.io/load-balancer-type": "Internal"}, "finalizers": finalizers});
        service(json!({"metadata": metadata, "spec": {"loadBalancerClass": null}}))
    };
    let mut leader = Leader::of(with(&[FINALIZER]), &[], &[]);
    leader.see(with(&[]));
    assert!(matches!(leader.duties(Outcome::Skipped)[..], [(Duty::Explain, _)]));
    leader.0.see_service(Seen::Deleted(with(&[])), Instant::now());
    assert!(matches!(leader.duties(Outcome::Deleted)[..], [(Duty::DeleteOrphan(_), _)]));
}
