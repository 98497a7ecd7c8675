//! What changes cost in a large cluster, in requests to the cloud. Tests and the benchmark share this file.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use lbaddr::compute::{ForwardingRule, Kind, Link, Resource};
use lbaddr_fakes::{Call, Verb};
use serde_json::json;

use super::{
    cluster::{Pod, local},
    rig::{Replica, Rig, eventually, manifest},
};

const LIMITED: &str = "--rate-limit=20";
/// Logged before a resync reads the groups, which takes minutes under the limit.
const PLANS_CHECKED: &str = "resynced";
const SHORT_LEASE: &str = "--lease-duration=6s";

/// Services under policy Cluster, and one more under Local.
pub(crate) struct LargeCluster {
    pub rig: Rig,
    services: usize,
}

pub(crate) fn create_services(rig: &Rig, count: usize) {
    let create = async |number| {
        let service = manifest(&format!("web-{number:04}"), json!({}));
        rig.services.create(&PostParams::default(), &service).await.map(drop)
    };
    rig.runtime.block_on(stream::iter(0..count).map(create).buffer_unordered(8).try_collect::<()>()).unwrap();
}

pub(crate) fn wait_until_served(replica: &Replica, count: usize) {
    // In steps, since each wait has a deadline.
    for served in (1..=10).map(|tenth| count * tenth / 10) {
        replica.wait_for_metric(r#"syncs_total{outcome="served"}"#, served as f64);
    }
}

impl LargeCluster {
    /// Returns it with the leader that has served it, which has no rate limit.
    pub(crate) fn start(services: usize, nodes: usize) -> (Self, Replica) {
        let rig = Rig::start(&[]);
        for number in 3..nodes {
            rig.add_machine(&format!("us-central1-{}/node-{number}", ["a", "b", "c"][number % 3]));
        }
        create_services(&rig, services);
        rig.set_pods("local", &[("vm-1", Pod::Ready)]);
        rig.create("local", local());
        let leader = rig.replica(&[]);
        wait_until_served(&leader, services + 1);
        leader.wait_until_idle();
        (Self { rig, services }, leader)
    }

    /// The requests, and the Services that they write to, from `change` until `is_done`.
    fn cost(
        &self,
        leader: &Replica,
        change: impl FnOnce(),
        is_done: impl Fn(&[Call]) -> bool,
    ) -> (usize, usize) {
        self.rig.cloud.clear_calls();
        change();
        eventually(|| is_done(&self.rig.cloud.calls()), |is_done| *is_done);
        leader.wait_until_idle();
        let written = self.rig.cloud.writes().into_iter().filter_map(|call| Some(call.link?.name().clone()));
        // A Service's groups have one name in every zone.
        (self.rig.cloud.calls().len(), BTreeSet::from_iter(written).len())
    }

    /// A Node joins. If every Service has enough already, `leaving` gives way to it.
    pub(crate) fn node_joins(&self, leader: &Replica, leaving: Option<&str>) -> (usize, usize) {
        let change = || {
            self.rig.add_machine("us-central1-a/joiner");
            leaving.into_iter().for_each(|node| self.rig.retire(node));
        };
        let last = if leaving.is_some() { Verb::Detach } else { Verb::Attach };
        let at_least = if leaving.is_some() { 1 } else { self.services };
        self.cost(leader, change, |calls| calls.iter().filter(|call| call.verb == last).count() >= at_least)
    }

    /// The requests of a new leader until it knows every group, and those of its next resync.
    pub(crate) fn restart_and_resync(&self) -> (usize, usize, Replica) {
        self.rig.cloud.clear_calls();
        let leader = self.rig.replica(&["--resync-period=5s"]);
        leader.wait_for_metric("resyncs_total", 1.0);
        leader.wait_until_idle();
        let restart = self.rig.cloud.calls().len();
        // Between the ends of two resyncs lies exactly one.
        let ends = [1.0, 2.0].map(|_| {
            leader.wait_for_metric("resyncs_total", leader.metric("resyncs_total") + 1.0);
            self.rig.cloud.calls().len()
        });
        assert_eq!(self.rig.cloud.writes(), []);
        (restart, ends[1] - ends[0], leader)
    }

    /// The requests before the Node of a pod that has moved to `zone` is attached, while another Node joins.
    /// If every Service has enough already, `leaving` gives way, so that there is other work to get ahead of.
    pub(crate) fn pod_moves(&self, zone: char, leaving: Option<&str>) -> usize {
        let (rig, name) = (&self.rig, format!("host-{zone}"));
        let leader = rig.replica(&[LIMITED]);
        leader.wait_for_log(PLANS_CHECKED);
        rig.cloud.clear_calls();
        rig.add_machine(&format!("us-central1-{zone}/{name}"));
        rig.add_machine(&format!("us-central1-c/beside-{zone}"));
        leaving.into_iter().for_each(|node| rig.retire(node));
        eventually(|| rig.cloud.writes().len(), |attaches| *attaches > 0);

        let earlier = rig.cloud.calls().len();
        rig.set_pods("local", &[("vm-1", Pod::Ready), (&name, Pod::Unready)]);
        let is_it =
            |call: &Call| call.verb == Verb::Attach && call.to_string().contains("k8s-default-local-");
        let before = eventually(|| rig.cloud.calls()[earlier..].iter().position(is_it), Option::is_some);
        // The count means nothing unless the attach went ahead of work that still waits.
        leader.wait_for_metric("backend_tasks", self.services as f64);
        leader.stop();
        before.unwrap()
    }

    /// The requests before a new leader puts back the last Service's rule, and those of them that are writes.
    pub(crate) fn missing_rule(&self) -> (usize, usize) {
        let rig = &self.rig;
        rig.cloud.remove(&self.rule(self.services - 1)).unwrap();
        rig.cloud.clear_calls();
        let leader = rig.replica(&[LIMITED]);
        let insert = || rig.cloud.calls().iter().position(|call| call.is(Verb::Insert, Kind::ForwardingRule));
        let before = eventually(insert, Option::is_some).unwrap();
        leader.stop();
        (before, rig.cloud.calls()[..before].iter().filter(|call| crate::support::is_step(call)).count())
    }

    /// For how long a Service has no rule, when a dead leader's delete lands after the next leader's resync.
    pub(crate) fn late_delete(&self) -> Duration {
        let (rig, rule) = (&self.rig, self.rule(0));
        let leader = rig.replica(&[SHORT_LEASE]);
        leader.wait_for_metric("resyncs_total", 1.0);
        leader.wait_until_idle();
        rig.cloud.clear_calls();
        rig.cloud.set_operation_delay_of(Kind::ForwardingRule, Verb::Delete, Duration::from_secs(3600));
        let exact = json!({"annotations": {"lbaddr/settings": "forwarding: exact"}});
        rig.patch("web-0000", json!({"metadata": exact, "spec": {"ports": [{"port": 81}]}}));
        let is_accepted = || {
            let mut since_the_delete =
                rig.cloud.calls().into_iter().skip_while(|call| !call.is(Verb::Delete, Kind::ForwardingRule));
            since_the_delete.any(|call| call.verb == Verb::Wait && call.scope.as_ref() == Some(rule.scope()))
        };
        eventually(is_accepted, |is_accepted| *is_accepted);
        drop(leader);
        rig.cloud.set_operation_delay_of(Kind::ForwardingRule, Verb::Delete, Duration::ZERO);
        rig.patch("web-0000", json!({"spec": {"ports": [{"port": 80}]}}));

        let leader = rig.replica(&[LIMITED]);
        // If it has to close the firewall to the port that was never served, it waits for the delete first.
        eventually(
            || leader.log(),
            |log| log.contains("drifted=0") || log.contains("an earlier run's Operation"),
        );
        rig.cloud.clear_changes();
        rig.cloud.settle();
        let landed = Instant::now();
        assert!(
            rig.cloud.changes().iter().any(|change| (change.verb(), change.link()) == (Verb::Delete, &rule))
        );
        eventually(|| rig.cloud.find::<ForwardingRule>(&rule), Option::is_some);
        let down = landed.elapsed();
        assert_eq!(leader.log().matches(PLANS_CHECKED).count(), 1);
        leader.stop();
        down
    }

    fn rule(&self, service: usize) -> Link {
        let parts = self.rig.parts(&format!("web-{service:04}"));
        parts.iter().map(Resource::link).find(|link| *link.kind() == Kind::ForwardingRule).unwrap().clone()
    }
}
