//! Which Nodes can be backends. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::warn;

use super::subset::{Candidates, Machine};
use crate::{
    compute::{Link, Region, ResourceName, Scope},
    controller::service::Key,
};

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// It has the value `drain` while GKE upgrades the Node.
const GKE_OPERATION_LABEL: &str = "operation.gke.io/type";

/// Those of a Node that does not answer, whatever its conditions say.
const LOST_TAINTS: [&str; 3] = [
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
];
/// A Node that is not ready for this long is lost. Shorter spells are left to the health check, and cost no write.
const LOST_AFTER: Duration = Duration::from_secs(30);

/// All that matters of a Node, but for its readiness.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Facts {
    /// Or why it has none that we can use.
    machine: Result<Arc<Machine>, String>,
    eligibility: Eligibility,
    created: Option<Time>,
    /// Its UID and boot ID. With others, its VM may be a new one of the same name.
    incarnation: (Option<String>, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Eligibility {
    Eligible,
    /// It is about to be removed, so it gives way under policy Cluster.
    Retiring,
    Excluded,
}

/// What the sight of a Node has changed.
pub(crate) enum Change {
    None,
    Eligibility,
    /// This VM is new, or may have been made again.
    Vm(Link),
}

#[derive(Default)]
pub(crate) struct Nodes {
    facts: HashMap<String, Facts>,
    /// Since when each has been seen not to be ready.
    unready: HashMap<String, Instant>,
    /// The VMs of those that are lost.
    lost: HashSet<Link>,
}

impl Nodes {
    pub(crate) fn put(&mut self, node: &Node, region: &Region) -> Change {
        let boot = node.status.as_ref().and_then(|status| Some(status.node_info.as_ref()?.boot_id.clone()));
        let facts = Facts {
            machine: machine(node, region).map(Arc::new),
            eligibility: eligibility(node),
            created: node.creation_timestamp(),
            incarnation: (node.uid(), boot.filter(|boot| !boot.is_empty())),
        };
        if is_ready(node) {
            self.unready.remove(&node.name_any());
        } else {
            self.unready.entry(node.name_any()).or_insert_with(Instant::now);
        }
        let old = self.facts.insert(node.name_any(), facts.clone());
        match (old, facts) {
            (Some(old), new) if old == new => Change::None,
            (Some(old), new) if (&old.machine, &old.incarnation) == (&new.machine, &new.incarnation) => {
                Change::Eligibility
            }
            (_, Facts { machine: Ok(machine), .. }) => Change::Vm(machine.link.clone()),
            (_, Facts { machine: Err(reason), eligibility, .. }) => {
                if eligibility != Eligibility::Excluded {
                    warn!(node = node.name_any(), reason, "this Node cannot be a backend");
                }
                Change::Eligibility
            }
        }
    }

    /// Whether there are Nodes, and none is a VM of the project and region.
    pub(crate) fn are_all_elsewhere(&self) -> bool {
        !self.facts.is_empty() && self.facts.values().all(|facts| facts.machine.is_err())
    }

    pub(crate) fn remove(&mut self, node: &Key) {
        self.facts.remove(&node.name);
    }

    pub(crate) fn retain(&mut self, listed: &HashSet<Key>) {
        self.facts.retain(|name, _| listed.contains(&Key { namespace: String::new(), name: name.clone() }));
    }

    /// Returns whether any Node has been lost, or has come back, since the last call.
    pub(crate) fn update_lost(&mut self) -> bool {
        self.unready.retain(|name, _| self.facts.contains_key(name));
        let overdue = self.unready.iter().filter(|(_, since)| since.elapsed() >= LOST_AFTER);
        let lost = overdue
            .filter_map(|(name, _)| Some(self.facts.get(name)?.machine.as_ref().ok()?.link.clone()))
            .collect();
        mem::replace(&mut self.lost, lost) != self.lost
    }

    pub(crate) fn is_lost(&self, machine: &Machine) -> bool {
        self.lost.contains(&machine.link)
    }

    /// Those for policy Cluster. Retiring Nodes stay if there is no other to give way to.
    pub(crate) fn for_cluster(&self) -> Candidates {
        let eligible: Candidates =
            self.facts.values().filter_map(|node| node.at_least(Eligibility::Eligible)).collect();
        if eligible.len() > 0 { eligible } else { self.with_retiring() }
    }

    pub(crate) fn with_retiring(&self) -> Candidates {
        self.facts.values().filter_map(|node| node.at_least(Eligibility::Retiring)).collect()
    }

    /// Those for policy Local. A retiring Node stays, since only it can reach its pods.
    pub(crate) fn for_local(&self, names: &BTreeSet<&str>) -> Candidates {
        names.iter().filter_map(|name| self.facts.get(*name)?.at_least(Eligibility::Retiring)).collect()
    }

    /// The VMs of the oldest Nodes.
    pub(crate) fn oldest(&self, count: usize) -> Vec<Link> {
        let vms =
            self.facts.values().filter_map(|node| Some((&node.created, &node.machine.as_ref().ok()?.link)));
        BTreeSet::from_iter(vms).into_iter().take(count).map(|(_, vm)| vm.clone()).collect()
    }
}

impl Facts {
    fn at_least(&self, lowest: Eligibility) -> Option<&Arc<Machine>> {
        self.machine.as_ref().ok().filter(|_| [Eligibility::Eligible, lowest].contains(&self.eligibility))
    }
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    conditions.all(|condition| condition.type_ != "Ready" || condition.status == "True")
        && taints.all(|taint| !LOST_TAINTS.contains(&taint.key.as_str()))
}

fn eligibility(node: &Node) -> Eligibility {
    let label = |key| node.labels().get(key).map(String::as_str);
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    if label(EXCLUDE_LABEL).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
        Eligibility::Excluded
    } else if node.metadata.deletion_timestamp.is_some()
        || label(GKE_OPERATION_LABEL) == Some("drain")
        || taints.any(|taint| taint.key == AUTOSCALER_TAINT)
    {
        Eligibility::Retiring
    } else {
        Eligibility::Eligible
    }
}

fn machine(node: &Node, region: &Region) -> Result<Machine, String> {
    let id =
        node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).ok_or("it has no providerID yet")?;
    let malformed = || format!("its providerID {id:?} is not gce://PROJECT/ZONE/NAME");
    let parts: Vec<&str> = id.strip_prefix("gce://").ok_or_else(malformed)?.split('/').collect();
    let [project, zone, name] = parts[..] else { return Err(malformed()) };
    let (Ok(zone), Ok(name)) = (zone.parse::<ResourceName>(), name.parse()) else { return Err(malformed()) };
    if project != region.project().as_str() || !region.covers(&Scope::Zone(zone.clone())) {
        return Err(format!("its providerID {id:?} is not in {region}"));
    }
    Ok(Machine::new(region.project(), zone, name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::controller::samples::{node, node_with, region};

    /// How many candidates each policy has, of an ordinary Node and one with these changes.
    fn candidates(changes: Value) -> [usize; 2] {
        let mut nodes = Nodes::default();
        nodes.put(&node('a', "vm-1"), &region());
        nodes.put(&node_with('a', "vm-2", changes), &region());
        [nodes.for_cluster().len(), nodes.for_local(&["vm-1", "vm-2", "gone"].into()).len()]
    }

    fn tainted(key: &str) -> Value {
        json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    }

    #[test]
    fn retiring_nodes_give_way_under_policy_cluster_and_excluded_ones_under_both() {
        let labelled = |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}});
        for (changes, expected) in [
            (labelled(EXCLUDE_LABEL, ""), [1, 1]),
            (labelled(EXCLUDE_LABEL, "true"), [1, 1]),
            (labelled(EXCLUDE_LABEL, "false"), [2, 2]),
            (labelled(GKE_OPERATION_LABEL, "drain"), [1, 2]),
            (tainted(AUTOSCALER_TAINT), [1, 2]),
            (tainted("DeletionCandidateOfClusterAutoscaler"), [2, 2]),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), [1, 2]),
            (json!({"spec": {"unschedulable": true}}), [2, 2]),
        ] {
            assert_eq!(candidates(changes.clone()), expected, "{changes}");
        }
    }

    #[test]
    fn the_last_node_stays_though_it_is_retiring() {
        let mut nodes = Nodes::default();
        nodes.put(&node_with('a', "vm-1", tainted(AUTOSCALER_TAINT)), &region());
        assert_eq!(nodes.for_cluster().len(), 1);
    }

    #[test]
    fn foreign_nodes_are_left_out() {
        for id in [
            None,
            Some("aws:///us-east-1a/i-1"),
            Some("gce://other/us-central1-a/x"),
            Some("gce://demo/europe-west1-b/x"),
            Some("gce://demo/us-central1-a/x/y"),
            Some("gce://demo/us-central1-a/X?"),
        ] {
            assert_eq!(candidates(json!({"spec": {"providerID": id}})), [1, 1], "{id:?}");
        }
    }
}
