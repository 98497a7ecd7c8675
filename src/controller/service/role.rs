//! Whose a Service is.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    annotations::{self, HANDBACK, HANDOVER, TYPE, looks_like_ours, says_internal},
    fields::is_load_balancer,
};

pub(crate) const CLASS: &str = "lbaddr/internal";
pub(crate) const FINALIZER: &str = "lbaddr/load-balancer";

/// What the controller has to do with a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Serve,
    /// It has our finalizer, and is being deleted or no longer asks for us.
    Leave,
    /// It names our class or has our finalizer, but it has a stock controller's finalizer too. Or
    /// `lbaddr migrate` has yet to give it our class, or that class is misspelt.
    Contested,
    /// It has GKE's annotation and no class, and a stock controller has it or may take it.
    Stock,
    /// `lbaddr migrate --back` is giving it to Google's controller, and alone writes to its load balancer.
    Returning,
    Unrelated,
}

impl Role {
    /// A Service with our finalizer stays ours without `serve_annotated`: a forgotten flag deletes nothing.
    pub(crate) fn of(service: &Service, serve_annotated: bool) -> Self {
        match (asks_for_us(service), has_finalizer(service)) {
            _ if is_returning(service) => Self::Returning,
            _ if is_between_controllers(service) => Self::Contested,
            (false, true) => Self::Leave,
            (false, false) if misspelt_class(service).is_some() => Self::Contested,
            (false, false) => Self::Unrelated,
            (true, _) if rival_finalizer(service).is_some() => Self::Contested,
            (true, _) if stock_finalizer(service).is_some() => Self::Stock,
            (true, false) if class(service).is_none() && !serve_annotated => Self::Stock,
            (true, _) => Self::Serve,
        }
    }
}

fn asks_for_us(service: &Service) -> bool {
    // A typo in the annotation of a served Service earns a warning, and does not cost its IP.
    let is_misspelt = || {
        has_finalizer(service)
            && annotations::find(service, TYPE)
                .is_some_and(|(_, value)| !value.eq_ignore_ascii_case("external"))
    };
    is_load_balancer(service)
        && service.metadata.deletion_timestamp.is_none()
        && class(service).map_or_else(|| is_annotated(service) || is_misspelt(), |class| class == CLASS)
}

fn is_returning(service: &Service) -> bool {
    annotations::find(service, HANDBACK).is_some() && service.metadata.deletion_timestamp.is_none()
}

/// In a handover it is of type NodePort for a moment, which is no reason to delete anything.
pub(crate) fn is_between_controllers(service: &Service) -> bool {
    has_finalizer(service)
        && annotations::find(service, HANDOVER).is_some()
        && service.metadata.deletion_timestamp.is_none()
        && class(service) != Some(CLASS)
}

/// Whether it has our finalizer, and so may have parts in the cloud.
pub(crate) fn has_finalizer(service: &Service) -> bool {
    service.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Whether a controller, with any flags, could have made a load balancer for it, or be about to.
pub(crate) fn may_be_ours(service: &Service) -> bool {
    has_finalizer(service)
        || is_returning(service)
        || class(service).map_or_else(|| is_annotated(service), |class| class == CLASS)
}

/// Whether the IPs in its status may be another controller's.
pub(crate) fn has_another_controller(service: &Service) -> bool {
    stock_finalizer(service).is_some() || class(service).is_some_and(|class| class != CLASS)
}

/// The stock finalizer that keeps us from a Service that names our class or has our finalizer.
pub(crate) fn rival_finalizer(service: &Service) -> Option<&str> {
    stock_finalizer(service).filter(|_| has_finalizer(service) || class(service) == Some(CLASS))
}

fn stock_finalizer(service: &Service) -> Option<&str> {
    service.finalizers().iter().map(String::as_str).find(|finalizer| is_stock_finalizer(finalizer))
}

pub(crate) fn is_stock_finalizer(finalizer: &str) -> bool {
    finalizer.starts_with("gke.networking.io/l4-")
        || finalizer == "service.kubernetes.io/load-balancer-cleanup"
}

pub(crate) fn class(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.load_balancer_class.as_deref()
}

pub(crate) fn misspelt_class(service: &Service) -> Option<&str> {
    let class = class(service).filter(|class| *class != CLASS && looks_like_ours(class))?;
    service.metadata.deletion_timestamp.is_none().then_some(class)
}

pub(crate) fn is_annotated(service: &Service) -> bool {
    annotations::find(service, TYPE).is_some_and(|(_, value)| says_internal(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Role::*, *};
    use crate::controller::samples::service;

    #[test]
    fn class_annotation_and_finalizers_decide_the_role() {
        let (stock, cleanup) = ("gke.networking.io/l4-ilb-v2", "service.kubernetes.io/load-balancer-cleanup");
        for (class, annotation, finalizers, without_flag, with_flag, may_stay) in [
            (Some(CLASS), None, vec![], Serve, Serve, true),
            (Some(CLASS), None, vec!["example.com/backup"], Serve, Serve, true),
            (Some(CLASS), None, vec![stock], Contested, Contested, true),
            (Some("example.com/lb"), Some("Internal"), vec![], Unrelated, Unrelated, false),
            (Some("example.com/lb"), None, vec![FINALIZER], Leave, Leave, true),
            (None, None, vec![], Unrelated, Unrelated, false),
            (None, None, vec![FINALIZER], Leave, Leave, true),
            (None, Some("Internal"), vec![], Stock, Serve, true),
            (None, Some("internal"), vec![FINALIZER], Serve, Serve, true),
            (None, Some("Internal"), vec![cleanup], Stock, Stock, true),
            (None, Some("Internal"), vec![FINALIZER, stock], Contested, Contested, true),
            (None, Some("Intrenal"), vec![], Unrelated, Unrelated, false),
            (None, Some("Intrenal"), vec![FINALIZER], Serve, Serve, true),
            (None, Some("External"), vec![FINALIZER], Leave, Leave, true),
        ] {
            for key in TYPE {
                let service = service(json!({
                    "metadata": {"finalizers": finalizers, "annotations": annotation.map(|value| json!({*key: value}))},
                    "spec": {"loadBalancerClass": class},
                }));
                let found = (Role::of(&service, false), Role::of(&service, true), may_be_ours(&service));
                assert_eq!(
                    found,
                    (without_flag, with_flag, may_stay),
                    "{class:?} {annotation:?} {finalizers:?}"
                );
            }
        }
    }

    #[test]
    fn a_handover_is_neither_served_nor_left_until_it_has_our_class() {
        for (kind, class, deleted, expected) in [
            ("NodePort", None, None, Contested),
            ("LoadBalancer", None, None, Contested),
            ("LoadBalancer", Some(CLASS), None, Serve),
            ("NodePort", None, Some("2026-01-01T00:00:00Z"), Leave),
        ] {
            let annotations = json!({HANDOVER[0]: "{}", TYPE[0]: "Internal"});
            let service = service(json!({
                "metadata": {"finalizers": [FINALIZER], "annotations": annotations, "deletionTimestamp": deleted},
                "spec": {"type": kind, "loadBalancerClass": class},
            }));
            assert_eq!(Role::of(&service, true), expected, "{kind} {class:?} {deleted:?}");
        }
    }

    #[test]
    fn a_service_is_left_when_it_is_deleted_or_changes_its_type() {
        let deleted =
            json!({"metadata": {"finalizers": [FINALIZER], "deletionTimestamp": "2026-01-01T00:00:00Z"}});
        let retyped = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"type": "ClusterIP"}});
        assert_eq!([deleted, retyped].map(|changes| Role::of(&service(changes), false)), [Leave; 2]);
    }
}
