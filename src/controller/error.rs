//! Why the controller cannot start or go on.

use std::{io, net::SocketAddr};

use crate::address::Owner;

/// Why the controller cannot start or go on, or a cluster cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Error {
    /// A call to Kubernetes failed. `step` says which, and `status` is that of the reply, if one came.
    #[error("cannot {step}: {cause}")]
    #[non_exhaustive]
    Kubernetes { step: String, status: Option<u16>, cause: String },

    /// The cluster's load balancers were made under another owner, and would be abandoned.
    #[error("this cluster's load balancers belong to owner {recorded}, not {named}")]
    #[non_exhaustive]
    OwnerChanged { recorded: Owner, named: Owner },

    /// The Lease records no owner, and the cloud does not say which one the cluster's load balancers have.
    #[error("cannot tell which owner this cluster's load balancers have: {reason}")]
    #[non_exhaustive]
    OwnerUnknown { reason: String },

    /// An installation whose Lease is in another namespace came first. A cluster can have only one.
    #[error("this cluster already has a controller, whose Lease is in namespace {namespace}")]
    #[non_exhaustive]
    OtherInstallation { namespace: String },

    /// The address for probes and metrics cannot be bound.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen { address: SocketAddr, cause: io::Error },

    /// A setting, or something that the cluster holds, cannot be used.
    #[error("{what}: {reason}")]
    #[non_exhaustive]
    Invalid { what: String, reason: String },
}

impl Error {
    pub(super) fn has_status(&self, code: u16) -> bool {
        matches!(self, Self::Kubernetes { status, .. } if *status == Some(code))
    }

    pub(super) fn invalid(what: impl ToString, reason: impl ToString) -> Self {
        Self::Invalid { what: what.to_string(), reason: reason.to_string() }
    }
}
