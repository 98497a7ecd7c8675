//! Whose a Service is.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::annotations::{self, TYPE, says_internal};

pub(super) const CLASS: &str = "lbaddr/internal";
pub(super) const FINALIZER: &str = "lbaddr/load-balancer";

/// Whether it has our finalizer, and so may have parts in the cloud.
pub(super) fn is_claimed(service: &Service) -> bool {
    service.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Whether a controller, with any flags, could have made a load balancer for it, or be about to.
pub(super) fn may_be_ours(service: &Service) -> bool {
    is_claimed(service) || class(service).map_or_else(|| is_annotated(service), |class| class == CLASS)
}

fn class(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.load_balancer_class.as_deref()
}

fn is_annotated(service: &Service) -> bool {
    annotations::find(service, TYPE).is_some_and(|(_, value)| says_internal(value))
}
