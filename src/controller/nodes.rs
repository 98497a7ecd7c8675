//! Which Nodes can be backends, and which of them each Service gets. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tracing::warn;

use super::key::Key;
use crate::{
    compute::{Region, ResourceName, Scope},
    ilb::{Backends, Vm},
    naming::short_hash,
};

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const MOST_FOR_CLUSTER: usize = 25;
const MOST_FOR_LOCAL: usize = 250;

/// All that matters of a Node. Its status is no part of it: the health check judges that.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Standing {
    Usable(Machine),
    Excluded,
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Machine {
    zone: ResourceName,
    name: ResourceName,
    seed: u64,
}

#[derive(Default)]
pub(super) struct Nodes(HashMap<String, Standing>);

impl Nodes {
    /// Returns whether anything that matters has changed.
    pub(super) fn put(&mut self, node: &Node, region: &Region) -> bool {
        let standing = match node.labels().contains_key(EXCLUDE_LABEL) {
            true => Standing::Excluded,
            false => machine(node, region).map_or_else(Standing::Unusable, Standing::Usable),
        };
        let changed = self.0.insert(node.name_any(), standing.clone()).as_ref() != Some(&standing);
        if let (true, Standing::Unusable(reason)) = (changed, standing) {
            warn!(node = node.name_any(), reason, "this Node cannot be a backend");
        }
        changed
    }

    pub(super) fn remove(&mut self, node: &Key) {
        self.0.remove(&node.name);
    }

    pub(super) fn retain(&mut self, listed: &HashSet<Key>) {
        self.0.retain(|name, _| listed.contains(&Key { namespace: String::new(), name: name.clone() }));
    }

    /// The backends under policy Cluster.
    pub(super) fn subset(&self, service: &Key) -> Backends {
        spread(service, self.0.values(), MOST_FOR_CLUSTER)
    }

    /// The backends under policy Local.
    pub(super) fn among(&self, service: &Key, names: &BTreeSet<&str>) -> Backends {
        spread(service, names.iter().filter_map(|name| self.0.get(*name)), MOST_FOR_LOCAL)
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
    Ok(Machine { seed: seed(&format!("{zone}/{name}")), zone, name })
}

/// Takes from each zone in turn the machine that scores best for this Service (rendezvous hashing).
///
/// So every replica picks the same, Services pick differently, and a Node that comes or goes displaces one.
fn spread<'a>(service: &Key, nodes: impl Iterator<Item = &'a Standing>, limit: usize) -> Backends {
    let service = seed(&service.to_string());
    let mut zones: BTreeMap<&ResourceName, Vec<(u64, &ResourceName)>> = BTreeMap::new();
    for node in nodes {
        if let Standing::Usable(machine) = node {
            zones.entry(&machine.zone).or_default().push((mix(service ^ machine.seed), &machine.name));
        }
    }
    let mut turns = Vec::new();
    for (zone, mut scored) in zones {
        if scored.len() > limit {
            scored.select_nth_unstable(limit);
            scored.truncate(limit);
        }
        scored.sort_unstable();
        let place = mix(service ^ seed(zone.as_str()));
        turns.extend(scored.into_iter().enumerate().map(|(round, (_, name))| (round, place, zone, name)));
    }
    turns.sort_unstable();
    Backends::instances(
        turns.into_iter().take(limit).map(|(_, _, zone, name)| Vm::new(zone.clone(), name.clone())),
    )
}

/// Not the standard hasher, which may change with the compiler and would move every backend.
fn seed(text: &str) -> u64 {
    u64::from_str_radix(&short_hash(text, 8), 16).unwrap_or_default()
}

/// SplitMix64's finalizer.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::{node, settings};

    fn cluster(zones: &[(char, usize)]) -> Nodes {
        let mut nodes = Nodes::default();
        for (zone, count) in zones {
            (0..*count).for_each(|n| _ = nodes.put(&node(*zone, &format!("{zone}{n}")), &settings().region));
        }
        nodes
    }

    fn key(number: usize) -> Key {
        Key { namespace: "shop".into(), name: format!("web-{number}") }
    }

    fn names(backends: Backends) -> BTreeSet<String> {
        let Backends::Instances(vms) = backends else { panic!("{backends:?}") };
        vms.iter().map(|vm| vm.to_string().rsplit('/').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_subset_is_spread_over_zones_and_filled_from_the_larger_ones() {
        let picked = names(cluster(&[('a', 100), ('b', 40), ('c', 3)]).subset(&key(0)));
        let in_zone = |zone| picked.iter().filter(|name| name.starts_with(zone)).count();
        assert_eq!(['a', 'b', 'c'].map(in_zone), [11, 11, 3]);
    }

    #[test]
    fn the_choice_is_frozen_so_that_an_upgrade_moves_no_backend() {
        let nodes = cluster(&[('a', 14), ('b', 14)]);
        let picked = names(nodes.subset(&key(0)));
        let left_out: BTreeSet<_> = nodes.0.keys().filter(|name| !picked.contains(*name)).collect();
        assert_eq!(Vec::from_iter(left_out), ["a7", "b1", "b3"]);
    }

    #[test]
    fn a_new_node_displaces_one_backend_of_few_services_and_all_nodes_get_a_share() {
        let (before, after) = (cluster(&[('a', 150), ('b', 150)]), cluster(&[('a', 151), ('b', 150)]));
        let (mut touched, mut used) = (0, BTreeSet::new());
        for service in (0..200).map(key) {
            let (old, new) = (names(before.subset(&service)), names(after.subset(&service)));
            assert!(new.len() == 25 && new.difference(&old).all(|name| name == "a150"));
            touched += usize::from(old != new);
            used.extend(old);
        }
        assert!((5..=35).contains(&touched), "{touched} of 200, where 25 in 301 are expected");
        assert_eq!(used.len(), 300);
    }

    #[test]
    fn policy_local_takes_the_named_nodes_up_to_the_limit() {
        let nodes = cluster(&[('a', 200), ('b', 200)]);
        assert_eq!(names(nodes.among(&key(0), &["a1", "gone"].into())), ["a1".to_owned()].into());
        assert_eq!(names(nodes.among(&key(0), &nodes.0.keys().map(String::as_str).collect())).len(), 250);
    }

    #[test]
    fn excluded_and_foreign_nodes_are_left_out() {
        let (mut nodes, region) = (cluster(&[('a', 2)]), settings().region);
        let mut excluded = node('a', "a1");
        excluded.labels_mut().insert(EXCLUDE_LABEL.into(), String::new());
        assert!(nodes.put(&excluded, &region));
        for (number, id) in [
            None,
            Some("aws:///us-east-1a/i-1"),
            Some("gce://other/us-central1-a/x"),
            Some("gce://demo/europe-west1-b/x"),
            Some("gce://demo/us-central1-a/x/y"),
            Some("gce://demo/us-central1-a/X?"),
        ]
        .into_iter()
        .enumerate()
        {
            let mut foreign = node('a', &format!("foreign-{number}"));
            foreign.spec.as_mut().unwrap().provider_id = id.map(Into::into);
            nodes.put(&foreign, &region);
        }
        assert_eq!(names(nodes.subset(&key(0))), ["a0".to_owned()].into());
    }
}
