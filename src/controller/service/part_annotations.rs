//! The annotations in which GKE names the parts of a Service's load balancer. Its `ServiceAttachment` finds the
//! forwarding rule by them. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    annotations::ATTACHMENT,
    fields::ports,
    googles::{NOT_CLOUD_PROVIDERS, has_googles_name},
};
use crate::{
    compute::{ForwardingRule, IpFamily, IpProtocol, Kind, Link, ResourceName},
    ilb::model::{Admits, Names, family_of, protocol_of},
};

/// Changes to a Service's annotations. `None` takes one away.
pub(crate) type AnnotationChanges = BTreeMap<&'static str, Option<String>>;

const RULES: [(&str, IpProtocol, IpFamily); 6] = [
    ("service.kubernetes.io/tcp-forwarding-rule", IpProtocol::Tcp, IpFamily::V4),
    ("service.kubernetes.io/udp-forwarding-rule", IpProtocol::Udp, IpFamily::V4),
    ("service.kubernetes.io/l3-forwarding-rule", IpProtocol::L3Default, IpFamily::V4),
    ("service.kubernetes.io/tcp-forwarding-rule-ipv6", IpProtocol::Tcp, IpFamily::V6),
    ("service.kubernetes.io/udp-forwarding-rule-ipv6", IpProtocol::Udp, IpFamily::V6),
    ("service.kubernetes.io/l3-forwarding-rule-ipv6", IpProtocol::L3Default, IpFamily::V6),
];
const FIREWALLS: [(&str, Admits, IpFamily); 4] = [
    ("service.kubernetes.io/firewall-rule", Admits::Traffic, IpFamily::V4),
    ("service.kubernetes.io/firewall-rule-ipv6", Admits::Traffic, IpFamily::V6),
    ("service.kubernetes.io/firewall-rule-for-hc", Admits::Probes, IpFamily::V4),
    ("service.kubernetes.io/firewall-rule-for-hc-ipv6", Admits::Probes, IpFamily::V6),
];
const BACKEND_SERVICE: &str = "service.kubernetes.io/backend-service";
const HEALTH_CHECK: &str = "service.kubernetes.io/healthcheck";

fn keys() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.0).chain(FIREWALLS.iter().map(|rule| rule.0)).chain([
        BACKEND_SERVICE,
        HEALTH_CHECK,
        ATTACHMENT[0],
    ])
}

/// Whether we write this annotation for Google's controllers to read.
pub(crate) fn is_kept_for_google(key: &str) -> bool {
    key == NOT_CLOUD_PROVIDERS.0 || keys().any(|ours| ours == key)
}

pub(crate) fn has_part_annotations(service: &Service) -> bool {
    keys().any(|key| service.annotations().contains_key(key))
}

/// ingress-gce serves TCP with UDP on one such rule. Its address is unshared, so two could not take its place.
pub(super) fn has_googles_rule_for_all_protocols(service: &Service) -> bool {
    let name = |key: &str| service.annotations().get(key)?.parse::<ResourceName>().ok();
    RULES.iter().any(|(key, protocol, _)| *protocol == IpProtocol::L3Default && name(key).is_some())
        && name(BACKEND_SERVICE).is_some_and(|name| has_googles_name(&name))
}

/// For a Service that has no load balancer.
pub(crate) fn without_parts() -> AnnotationChanges {
    keys().map(|key| (key, None)).collect()
}

/// Names `rules` and their backend service.
pub(crate) fn of_rules(service: &Service, rules: &[ForwardingRule]) -> AnnotationChanges {
    let first_port = ports(service).find_map(|port| u16::try_from(port.port).ok());
    let (mut annotations, mut backend_service) = (AnnotationChanges::new(), None);
    for (key, protocol, family) in RULES {
        // An attachment cannot change its rule, so the one that is named stays for as long as it exists.
        let rank = |rule: &&ForwardingRule| {
            let is_named =
                service.annotations().get(key).is_some_and(|name| name == rule.link.name().as_str());
            let has_first_port =
                rule.ports.iter().any(|range| first_port.is_some_and(|port| range.contains(port)));
            (!is_named, !has_first_port)
        };
        let fitting = rules.iter().filter(|rule| protocol_of(rule) == protocol && family_of(rule) == family);
        let rule = fitting.min_by_key(rank);
        annotations.insert(key, rule.map(|rule| name(&rule.link)));
        backend_service = backend_service.or_else(|| rule?.backend_service.as_ref().map(name));
    }
    annotations.insert(BACKEND_SERVICE, backend_service);
    annotations
}

/// Names all of a load balancer's `parts`, among which are `rules`.
pub(crate) fn of_parts(
    service: &Service,
    names: Names<'_>,
    parts: &[Link],
    rules: &[ForwardingRule],
) -> AnnotationChanges {
    let mut annotations = of_rules(service, rules);
    for (key, admits, family) in FIREWALLS {
        let rule = parts.iter().find(|part| **part == names.firewall(part.project(), family, admits));
        annotations.insert(key, rule.map(name));
    }
    annotations.insert(HEALTH_CHECK, parts.iter().find(|part| **part == names.health_check()).map(name));
    let attachment = parts.iter().find(|part| *part.kind() == Kind::ServiceAttachment);
    annotations.insert(ATTACHMENT[0], attachment.map(Link::to_string));
    annotations
}

fn name(link: &Link) -> String {
    link.name().to_string()
}
