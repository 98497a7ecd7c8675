//! The two searches for drift: a quick check for what is down, and a resync of everything.

use std::{collections::HashMap, net::IpAddr};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Service, ServicePort};
use tracing::warn;

use crate::{
    address::{HOLDER_LABEL, Marker},
    compute::{self, ComputeService, Filter, ForwardingRule, IpProtocol, Kind, Priority},
    controller::{
        backends::Cloud,
        reads::list,
        service::{Key, is_udp, ports, published_ips},
    },
    ilb::{Action, Plan, Step},
};

/// A resync reads one in this many endpoint groups whose size is right.
const READ_TURNS: usize = 12;
const READS_AT_ONCE: usize = 8;

/// The region's forwarding rules, by IP.
pub(crate) struct Rules(HashMap<IpAddr, Vec<ForwardingRule>>);

/// Lists the rules, and the endpoint groups for the cache. A failure is logged.
pub(crate) async fn quick_check(cloud: &Cloud) -> Option<Rules> {
    let all = Filter::all();
    let (rules, _) = tokio::join!(list(cloud, &cloud.translator.region, &all), list_groups(cloud));
    let rules = rules.inspect_err(|error| warn!(%error, "cannot list the forwarding rules")).ok()?;
    Some(rules.into_iter().collect())
}

async fn list_groups(cloud: &Cloud) -> compute::Result<()> {
    let listed = cloud.list_reachable(&Kind::EndpointGroup, &cloud.translator.region, &Filter::all()).await;
    listed.map(drop).inspect_err(|error| warn!(%error, "cannot list the endpoint groups"))
}

/// Shows the cache every group's size, and the members of those whose turn it is.
pub(crate) async fn read_groups(cloud: &Cloud) {
    if list_groups(cloud).await.is_ok() {
        let due = cloud.cache.lock().least_recently_read(READ_TURNS);
        // One that cannot be read stays first in line.
        let read = |group| async move { _ = cloud.read_members(&group).await };
        stream::iter(due).for_each_concurrent(READS_AT_ONCE, read).await;
    }
}

impl FromIterator<ForwardingRule> for Rules {
    fn from_iter<I: IntoIterator<Item = ForwardingRule>>(listed: I) -> Self {
        let mut rules: HashMap<_, Vec<_>> = HashMap::new();
        for (ip, rule) in listed.into_iter().filter_map(|rule| Some((rule.ip?, rule))) {
            rules.entry(ip).or_default().push(rule);
        }
        Self(rules)
    }
}

impl Rules {
    /// Whether a rule takes each port on each IP that the Service has published.
    pub(crate) fn cover(&self, service: &Service) -> bool {
        published_ips(service).iter().all(|ip| {
            ports(service).all(|port| self.0.get(ip).into_iter().flatten().any(|rule| takes(rule, port)))
        })
    }

    /// The Service's IPs on which a rule that is not lbaddr's serves beside one that is.
    pub(crate) fn strangers_on(&self, service: &Service) -> Vec<IpAddr> {
        let own = Key::of(service).to_string();
        // One that Google's controller made for the Service is about to be adopted.
        let is_known = |rule: &&ForwardingRule| {
            let marker = Marker::parse(&rule.description);
            rule.labels.contains_key(HOLDER_LABEL)
                || marker.is_some_and(|marker| marker.owner().is_some() || marker.service() == Some(&own))
        };
        let has_a_stranger = |ip: &IpAddr| {
            let (known, strangers): (Vec<_>, Vec<_>) =
                self.0.get(ip).into_iter().flatten().partition(is_known);
            strangers.iter().any(|stranger| known.iter().any(|rule| rule.subnetwork == stranger.subnetwork))
        };
        published_ips(service).into_iter().filter(has_a_stranger).collect()
    }

    pub(crate) fn serve_each_ip(&self, service: &Service) -> bool {
        published_ips(service).iter().all(|ip| self.0.contains_key(ip))
    }
}

fn takes(rule: &ForwardingRule, port: &ServicePort) -> bool {
    let other = if is_udp(port) { IpProtocol::Tcp } else { IpProtocol::Udp };
    let is_listed = |number| rule.ports.iter().any(|range| range.contains(number));
    rule.protocol != Some(other) && (rule.all_ports || port.port.try_into().is_ok_and(is_listed))
}

/// Whether the plan makes a part of one of these kinds.
pub(crate) fn restores(plan: &Plan, kinds: &[Kind]) -> bool {
    plan.steps.iter().any(|step| step.action == Action::Create && kinds.contains(step.resource.kind()))
}

/// How urgent it is to carry out what a resync has planned.
pub(crate) fn urgency(plan: &Plan) -> Priority {
    let only_tunes = |step: &Step| {
        step.action == Action::Update && step.changes.iter().all(|change| TUNING.contains(&change.field))
    };
    if restores(plan, &[Kind::ForwardingRule, Kind::BackendService, Kind::Firewall]) {
        Priority::Outage
    } else if plan.steps.iter().all(only_tunes) {
        Priority::Background
    } else {
        Priority::Normal
    }
}

/// The fields, as a plan names them, on which no connection depends.
const TUNING: &[&str] = &["drainingTimeout", "labels"];
