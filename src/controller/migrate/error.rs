//! Why a Service was not handed over.

use crate::{
    controller::{self, service::Problem},
    ilb,
};

/// Why a Service was not handed over, or not all the way.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum MigrationError {
    /// The Service, the controller or the load balancer is not as a handover needs it.
    #[error("{reason}")]
    Refused { reason: String, next_step: &'static str },

    /// The Service has left one controller, or may have, and has no IP in its status.
    #[error("it may be left with no IP in its status, and so take no new connection: {cause}")]
    Interrupted {
        #[source]
        cause: controller::Error,
    },

    /// No Lease says where the controller's load balancers are.
    #[error("no lbaddr controller has recorded its settings in this cluster")]
    NoInstallation,

    /// It was asked to stop.
    #[error("stopped before the handover was confirmed")]
    Stopped,

    /// The cluster could not be read or written.
    #[error(transparent)]
    Cluster(#[from] controller::Error),

    /// The load balancer could not be read, or cannot be adopted as it is.
    #[error(transparent)]
    Cloud(#[from] ilb::Error),
}

impl MigrationError {
    pub(super) fn refused(reason: impl ToString, next_step: &'static str) -> Self {
        Self::Refused { reason: reason.to_string(), next_step }
    }

    pub(super) fn invalid(problem: Problem) -> Self {
        Self::refused(
            format!("lbaddr cannot serve it: {}", problem.message),
            "correct the Service, then run again",
        )
    }
}
