//! The patches to a Service's status, annotations and finalizers. No I/O; `None` means that nothing needs writing.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::{
    api::core::v1::Service,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    fields::{ingress, is_local, published_ips},
    handover,
    part_annotations::AnnotationChanges,
    problem::Problem,
    reason::{EventReason, Reason},
    role::{
        CLASS, FINALIZER, has_another_controller, has_finalizer, is_between_controllers, misspelt_class,
        rival_finalizer,
    },
};
use crate::{compute::Scope, text::listed};

const CONDITION: &str = "lbaddr/Ready";
const LONGEST_MESSAGE: usize = 32 * 1024;

/// What is wrong around a load balancer that matches its Service, if anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub has_no_ready_backend: bool,
    /// The zones that cannot be reached, in which Nodes wait to join.
    pub stalled_zones: BTreeSet<Scope>,
    /// A call that keeps failing.
    pub problem: Option<Problem>,
    /// Its IPs that a stranger's forwarding rule serves on too.
    pub shared_ips: Vec<IpAddr>,
}

impl Findings {
    pub(crate) fn events(&self, service: &Service) -> Vec<(EventReason, String)> {
        let stalled = format!("cannot reach {}, so Nodes there wait to join", listed(&self.stalled_zones));
        let mut events = Vec::new();
        if self.has_no_ready_backend {
            events.push((EventReason::NoBackends, no_backends(service).into()));
        }
        if !self.stalled_zones.is_empty() {
            events.push((EventReason::ZoneUnreachable, stalled));
        }
        if let Some(problem) = &self.problem {
            events.push((EventReason::SyncLoadBalancerFailed, problem.message.clone()));
        }
        events
    }
}

fn no_backends(service: &Service) -> &'static str {
    match is_local(service) {
        true => "no ready Node that can be a backend has a ready pod of this Service",
        false => {
            "no Node can be a backend; one must be ready, and have a providerID in the project and region"
        }
    }
}

/// What a Service's status should say.
pub(crate) struct Report {
    /// `None` leaves those that it has.
    ips: Option<Vec<IpAddr>>,
    /// The reason and the message. `None` takes the condition away.
    condition: Option<(Reason, String)>,
}

impl Report {
    /// For a load balancer that matches its Service, apart from what `findings` says.
    pub(crate) fn served(
        service: &Service,
        ips: &[IpAddr],
        mut warnings: Vec<String>,
        findings: &Findings,
    ) -> Self {
        if let Some(problem) = &findings.problem {
            return Self::failing(service, problem, ips);
        }
        if findings.has_no_ready_backend {
            return Self {
                ips: Some(ips.to_vec()),
                condition: Some((Reason::NoBackends, no_backends(service).into())),
            };
        }
        warnings.extend(findings.events(service).into_iter().map(|(_, note)| note));
        for ip in &findings.shared_ips {
            warnings.push(format!(
                "a forwarding rule that lbaddr did not make serves on {ip} too; `lbaddr who {ip}` names it"
            ));
        }
        Self::serving(ips, &warnings)
    }

    fn serving(ips: &[IpAddr], warnings: &[String]) -> Self {
        let reason = if warnings.is_empty() { Reason::Serving } else { Reason::ServingWithWarnings };
        Self { ips: Some(ips.to_vec()), condition: Some((reason, warnings.join("; "))) }
    }

    /// The IPs that were published stay, since they are what is asked for next time, unless one of their
    /// family is `serving` instead.
    pub(crate) fn failing(service: &Service, problem: &Problem, serving: &[IpAddr]) -> Self {
        let mut ips = published_ips(service);
        ips.retain(|old| serving.iter().all(|new| new.is_ipv4() != old.is_ipv4()));
        ips.extend(serving);
        let condition = (problem.reason, problem.message.clone());
        Self { ips: (!serving.is_empty()).then_some(ips), condition: Some(condition) }
    }

    pub(crate) fn gone() -> Self {
        Self { ips: Some(Vec::new()), condition: None }
    }

    /// Takes the IPs out of the status too.
    pub(crate) fn without_ips(self) -> Self {
        Self { ips: Some(Vec::new()), ..self }
    }

    pub(crate) fn blocked(service: &Service) -> Self {
        if is_between_controllers(service) {
            return Self::failing(service, &handover::pending(service), &[]);
        }
        if let Some(class) = misspelt_class(service) {
            let advice = format!(
                "there is no class {class}; did you mean {CLASS}? To change it, create the Service again"
            );
            return Self::failing(service, &Problem::invalid("loadBalancerClass", advice), &[]);
        }
        let message = match rival_finalizer(service) {
            Some(finalizer) => format!(
                "the finalizer {finalizer} is another controller's, so lbaddr changes nothing until that has let go"
            ),
            None => "it has neither a class nor lbaddr's finalizer, so lbaddr follows it only with --serve-annotated".into(),
        };
        Self::failing(service, &Problem::new(Reason::OtherController, message), &[])
    }

    /// Takes our condition away, and leaves the IPs.
    pub(crate) fn withdrawn() -> Self {
        Self { ips: None, condition: None }
    }

    pub(crate) fn message(&self) -> &str {
        self.condition.as_ref().map_or("", |(.., message)| message)
    }

    pub(crate) fn patch(&self, service: &Service) -> Option<Value> {
        let mut status = serde_json::Map::new();
        if let Some(mut ips) = self.ips.clone().filter(|_| !has_another_controller(service)) {
            let families = service.spec.as_ref().and_then(|spec| spec.ip_families.as_deref());
            let is_ipv6_first = families.and_then(<[_]>::first).is_some_and(|family| family == "IPv6");
            ips.sort_by_key(|ip| ip.is_ipv6() != is_ipv6_first);
            if !ingress(service).eq(ips.iter().copied().map(Some)) {
                let ingress: Vec<_> = ips.iter().map(|ip| json!({"ip": ip})).collect();
                status.insert("loadBalancer".into(), json!({"ingress": ingress}));
            }
        }
        let found =
            service.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
        let (ours, others): (Vec<_>, Vec<_>) =
            found.iter().partition(|condition| condition.type_ == CONDITION);
        let wanted = self.condition(service, ours.first().copied());
        if !ours.into_iter().eq(&wanted) {
            status.insert("conditions".into(), json!(Vec::from_iter(others.into_iter().chain(&wanted))));
        }
        (!status.is_empty()).then(|| json!({"status": status}))
    }

    fn condition(&self, service: &Service, found: Option<&Condition>) -> Option<Condition> {
        let (reason, message) = self.condition.as_ref()?;
        let status =
            if matches!(reason, Reason::Serving | Reason::ServingWithWarnings) { "True" } else { "False" };
        let since =
            found.filter(|found| found.status == status).map(|found| found.last_transition_time.clone());
        Some(Condition {
            type_: CONDITION.into(),
            status: status.into(),
            reason: reason.as_str().into(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
            last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
            observed_generation: service.metadata.generation,
        })
    }
}

pub(crate) fn our_condition(service: &Service) -> Option<&Condition> {
    service.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == CONDITION)
}

/// Whether it says that the load balancer matches its Service, whether or not any backend is ready.
pub(crate) fn is_in_place(condition: &Condition) -> bool {
    condition.status == "True" || condition.reason == Reason::NoBackends.as_str()
}

/// Why an earlier leader paused it, if one did.
pub(crate) fn shown_pause(service: &Service) -> Option<Reason> {
    let shown = &our_condition(service)?.reason;
    Reason::PAUSES.into_iter().find(|reason| reason.as_str() == shown)
}

pub(crate) fn set_finalizer(service: &Service, present: bool) -> Option<Value> {
    let others = service.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
    (has_finalizer(service) != present).then(|| json!({"metadata": {"finalizers": finalizers}}))
}

pub(crate) fn set_annotations(service: &Service, changes: &AnnotationChanges) -> Option<Value> {
    let differs = changes.iter().any(|(key, value)| service.annotations().get(*key) != value.as_ref());
    differs.then(|| json!({"metadata": {"annotations": changes}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::service;

    fn ips(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn serving(texts: &[&str]) -> Service {
        service(Report::serving(&ips(texts), &[]).patch(&service(json!({}))).unwrap())
    }

    #[test]
    fn a_status_that_is_right_is_not_written() {
        let service = serving(&["10.128.0.40"]);
        assert_eq!(Report::serving(&ips(&["10.128.0.40"]), &[]).patch(&service), None);
        let moved = json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.128.0.41"}]}}});
        assert_eq!(Report::serving(&ips(&["10.128.0.41"]), &[]).patch(&service), Some(moved));
    }

    #[test]
    fn ips_follow_the_order_of_the_families() {
        let (both, report) =
            (["fd20::", "10.128.0.40"], Report::serving(&ips(&["10.128.0.40", "fd20::"]), &[]));
        let patch = report.patch(&service(json!({"spec": {"ipFamilies": ["IPv6", "IPv4"]}})));
        assert_eq!(published_ips(&service(patch.unwrap())), ips(&both));
    }

    #[test]
    fn a_failure_keeps_each_ip_that_nothing_has_replaced() {
        let (before, problem) = (serving(&["10.128.0.40", "fd20::"]), Problem::new(Reason::TimedOut, "late"));
        let patch = Report::failing(&before, &problem, &[]).patch(&before).unwrap();
        assert_eq!(patch["status"]["conditions"][0]["reason"], "TimedOut");
        assert!(patch["status"].get("loadBalancer").is_none());

        let patch = Report::failing(&before, &problem, &ips(&["10.128.0.41"])).patch(&before).unwrap();
        assert_eq!(published_ips(&service(patch)), ips(&["10.128.0.41", "fd20::"]));
    }

    #[test]
    fn leaving_spares_what_others_wrote() {
        let condition = |kind| json!({"type": kind, "status": "True", "reason": "X", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let service = service(json!({
            "metadata": {"finalizers": [FINALIZER, "example.com/lb"]},
            "spec": {"loadBalancerClass": "example.com/lb"},
            "status": {"loadBalancer": {"ingress": [{"ip": "10.9.9.9"}]}, "conditions": [condition(CONDITION), condition("Theirs")]},
        }));
        assert_eq!(
            Report::gone().patch(&service),
            Some(json!({"status": {"conditions": [condition("Theirs")]}}))
        );
        assert_eq!(
            set_finalizer(&service, false),
            Some(json!({"metadata": {"finalizers": ["example.com/lb"]}}))
        );
        assert_eq!(set_finalizer(&service, true), None);
    }
}
