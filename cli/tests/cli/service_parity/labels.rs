//! Two allocators pick different values, so requests and replies are written in labels.
//!
//! Each side has its own one-to-one map between labels and the values of a range. Whatever a side picks is
//! given the lowest free label, so two sides that behave alike show the very same labels.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Service;
use lbaddr::range::{Allocator, Range, Value};

pub(super) struct Labels {
    ranges: Vec<Range>,
    /// By label.
    actual: BTreeMap<Value, Value>,
}

impl Labels {
    pub(super) fn new(ranges: Vec<Range>) -> Self {
        let all = ranges.iter().flat_map(|range| Allocator::new(*range).allocate_many(range.size()).unwrap());
        Self { actual: all.map(|value| (value, value)).collect(), ranges }
    }

    pub(super) fn label_of(&self, value: Value) -> Value {
        self.actual.iter().find(|(_, actual)| **actual == value).map_or(value, |(label, _)| *label)
    }

    pub(super) fn request(&self, labelled: &Service) -> Service {
        rewritten(labelled, |label| *self.actual.get(&label).unwrap_or(&label))
    }

    /// `known` has the labels that were held or named before this reply.
    pub(super) fn reply(&mut self, reply: &Service, known: &BTreeSet<Value>) -> Service {
        let mut known = known.clone();
        rewritten(reply, |value| {
            let label = self.label_of(value);
            let Some(range) =
                self.ranges.iter().find(|range| range.contains(value) && !known.contains(&label))
            else {
                return label;
            };
            let lowest =
                *self.actual.keys().find(|label| range.contains(**label) && !known.contains(label)).unwrap();
            let displaced = self.actual.insert(lowest, value).unwrap();
            self.actual.insert(label, displaced);
            known.insert(lowest);
            lowest
        })
    }
}

/// Every IP and node port that a Service names.
pub(super) fn values_in(service: &Service) -> BTreeSet<Value> {
    let mut values = BTreeSet::new();
    rewritten(service, |value| {
        values.insert(value);
        value
    });
    values
}

fn rewritten(service: &Service, mut map: impl FnMut(Value) -> Value) -> Service {
    let mut service = service.clone();
    let spec = service.spec.as_mut().unwrap();
    for text in spec.cluster_ip.iter_mut().chain(spec.cluster_ips.iter_mut().flatten()) {
        if let Ok(ip) = text.parse() {
            *text = map(Value::Ip(ip)).to_string();
        }
    }
    let node_ports = spec.ports.iter_mut().flatten().filter_map(|entry| entry.node_port.as_mut());
    for number in node_ports.chain(&mut spec.health_check_node_port) {
        if let Ok(port) = u16::try_from(*number) {
            *number = map(Value::Port(port)).port().unwrap().into();
        }
    }
    service
}
