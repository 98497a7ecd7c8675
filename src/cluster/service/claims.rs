//! Which values a request needs, and where each goes. There is no I/O here.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr},
};

use k8s_openapi::api::core::v1::ServiceSpec;

use super::spec::{Family, Spec};
use crate::{
    cluster::{Error, FieldError, items, syntax},
    range::{self, Value},
};

/// Which range a value comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RangeKind {
    Ips(Family),
    NodePorts,
}

impl RangeKind {
    pub(super) fn of(value: Value) -> Self {
        value.ip().map_or(Self::NodePorts, |ip| Self::Ips(Family::of(ip)))
    }
}

#[derive(Clone, Copy)]
enum Place {
    ClusterIp(usize),
    NodePort(usize),
    HealthCheck,
}

impl Place {
    fn field(self) -> String {
        match self {
            Self::ClusterIp(_) => "spec.clusterIPs".into(),
            Self::NodePort(index) => format!("spec.ports[{index}].nodePort"),
            Self::HealthCheck => "spec.healthCheckNodePort".into(),
        }
    }
}

/// What one write needs from one range. It is taken all or nothing.
pub(super) struct Claim {
    pub kind: RangeKind,
    /// A named value, or `None` for any.
    pub wanted: Vec<Option<Value>>,
    /// For each, where it goes. An error names the first place.
    places: Vec<Vec<Place>>,
}

impl Claim {
    pub(super) fn fill(&self, spec: &mut ServiceSpec, values: &[Value]) {
        for (places, &value) in self.places.iter().zip(values) {
            let port = value.port().map(i32::from);
            for place in places {
                match *place {
                    Place::HealthCheck => spec.health_check_node_port = port,
                    Place::NodePort(index) => spec.ports.get_or_insert_default()[index].node_port = port,
                    // An IP that was named keeps its spelling.
                    Place::ClusterIp(index) if index < items(&spec.cluster_ips).len() => {}
                    Place::ClusterIp(_) => {
                        spec.cluster_ip.get_or_insert(value.to_string());
                        spec.cluster_ips.get_or_insert_default().push(value.to_string());
                    }
                }
            }
        }
    }

    /// Values that stand in for the picks, so that the result can be validated before anything is taken.
    pub(super) fn placeholders(&self, spec: &ServiceSpec) -> Vec<Value> {
        let named = spec.held();
        let mut unused_ports = (1..=u16::MAX).map(Value::Port).filter(|port| !named.contains(port));
        let mut pick = || match self.kind {
            RangeKind::Ips(Family::V4) => Ipv4Addr::UNSPECIFIED.into(),
            RangeKind::Ips(Family::V6) => Ipv6Addr::UNSPECIFIED.into(),
            RangeKind::NodePorts => unused_ports.next().unwrap_or(Value::Port(1)),
        };
        self.wanted.iter().map(|named_value| named_value.unwrap_or_else(&mut pick)).collect()
    }

    /// Names the field that a refusal is about.
    pub(super) fn explain(&self, error: range::Error) -> Error {
        let index = match &error {
            range::Error::AlreadyAllocated(value) | range::Error::NotInRange { value, .. } => {
                self.wanted.iter().position(|named_value| *named_value == Some(*value))
            }
            range::Error::Full { free, .. } => Some(*free),
            _ => None,
        };
        match index.and_then(|index| self.places.get(index)).map(|places| places[0].field()) {
            Some(field) if matches!(error, range::Error::Full { .. }) => Error::from(error).about(field),
            Some(field) => {
                let mut invalid = Error::invalid_field(field, &error);
                invalid.names_taken_value = matches!(error, range::Error::AlreadyAllocated(_));
                invalid.caused_by(error)
            }
            None => Error::from(error).about("not stored, because allocating failed"),
        }
    }
}

/// Everything that a write needs, in the order in which Kubernetes reports refusals.
pub(super) struct Claims {
    pub claims: Vec<Claim>,
    /// A node port that no range could grant. The claims stop before it.
    pub impossible: Option<FieldError>,
}

impl Claims {
    /// The families of `spec` are resolved.
    pub(super) fn of(spec: &ServiceSpec, old: Option<&ServiceSpec>) -> Self {
        let mut needs = match old {
            _ if !spec.may_have_node_ports() => Vec::new(),
            None => node_ports_for_create(spec),
            Some(old) => node_ports_for_update(spec, old),
        };
        if spec.needs_health_check() && !old.is_some_and(Spec::needs_health_check) {
            needs.push((spec.health_check_node_port, vec![Place::HealthCheck]));
        }

        let mut ports = Claim { kind: RangeKind::NodePorts, wanted: Vec::new(), places: Vec::new() };
        let (mut named, mut impossible) = (BTreeSet::new(), None);
        for (number, places) in needs {
            let named_value = number.map(|number| match syntax::port_number(number)? {
                port if named.insert(port) => Ok(Value::Port(port)),
                port => Err(format!("{port} is already used for another port of this Service")),
            });
            match named_value.transpose() {
                Ok(named_value) => ports.wanted.push(named_value),
                Err(cause) => {
                    impossible = Some(FieldError::new(places[0].field(), cause));
                    break;
                }
            }
            ports.places.push(places);
        }
        let claims = cluster_ips(spec, old).chain([ports]).filter(|claim| !claim.wanted.is_empty());
        Self { claims: claims.collect(), impossible }
    }
}

/// One IP for each family beyond those that the Service already has.
fn cluster_ips(spec: &ServiceSpec, old: Option<&ServiceSpec>) -> impl Iterator<Item = Claim> {
    let takes_ips = spec.has_ip_fields() && !spec.is_headless() && !old.is_some_and(Spec::is_headless);
    let families = if takes_ips { items(&spec.ip_families) } else { &[] };
    let already_has = old.map_or(0, |old| items(&old.cluster_ips).len());
    families.iter().enumerate().skip(already_has).filter_map(|(index, family)| {
        let named = items(&spec.cluster_ips).get(index).and_then(|ip| syntax::ip(ip).ok());
        let (wanted, places) = (vec![named.map(Value::Ip)], vec![vec![Place::ClusterIp(index)]]);
        Some(Claim { kind: RangeKind::Ips(Family::parse(family)?), wanted, places })
    })
}

/// A node port, named or not, and where it goes.
type Need = (Option<i32>, Vec<Place>);

/// Entries with the same `port` share a node port, unless they name different ones.
fn node_ports_for_create(spec: &ServiceSpec) -> Vec<Need> {
    let entries = items(&spec.ports);
    let first_named: BTreeMap<i32, i32> =
        entries.iter().rev().filter_map(|entry| Some((entry.port, entry.node_port?))).collect();
    let (mut needs, mut need_of_port) = (Vec::<Need>::new(), BTreeMap::new());
    for (index, entry) in entries.iter().enumerate() {
        let shared = first_named.get(&entry.port).copied();
        match entry.node_port {
            None if !spec.picks_node_ports() => {}
            own if own.is_some() && own != shared => needs.push((own, vec![Place::NodePort(index)])),
            _ => {
                let need = *need_of_port.entry(entry.port).or_insert_with(|| {
                    needs.push((shared, Vec::new()));
                    needs.len() - 1
                });
                needs[need].1.push(Place::NodePort(index));
            }
        }
    }
    needs
}

/// Any entries may name the same node port, and each blank one gets its own.
fn node_ports_for_update(spec: &ServiceSpec, old: &ServiceSpec) -> Vec<Need> {
    let mut covered = if old.may_have_node_ports() { old.node_ports() } else { BTreeSet::new() };
    let lacking = items(&spec.ports).iter().enumerate().filter(|(_, entry)| match entry.node_port {
        Some(port) => covered.insert(port),
        None => spec.picks_node_ports(),
    });
    lacking.map(|(index, entry)| (entry.node_port, vec![Place::NodePort(index)])).collect()
}
