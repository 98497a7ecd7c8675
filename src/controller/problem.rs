//! Why a Service is not served as it asks, in the words of its condition.

use std::{fmt::Display, net::IpAddr, time::Duration};

use super::Error;
use crate::{address, compute::ErrorKind, ilb};

/// A condition's `reason`. People's alerts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    InvalidService,
    ResourceMissing,
    ResourceUnusable,
    AddressUnavailable,
    FirewallDenied,
    PermissionDenied,
    QuotaExceeded,
    CloudRefused,
    CloudUnavailable,
    KubernetesFailed,
    TimedOut,
    OtherController,
    OtherCluster,
    /// Its load balancer has gone to the Service that its `movedTo` names.
    Moved,
    /// It is deleted, and that Service has yet to take its load balancer.
    MovePending,
    HandoverPending,
    /// This replica is ending. It is never reported, since the next leader goes on.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    /// Explains a failure to take an IP that the Service may not name anywhere but in its status.
    pub(super) fn of_ensure(error: ilb::Error, last_known: &[IpAddr]) -> Self {
        use address::Error::{IpInUse, OutsideSubnet, Taken};
        match &error {
            ilb::Error::Address(IpInUse { ip, .. } | Taken { ip, .. } | OutsideSubnet { ip, .. })
                if last_known.contains(ip) =>
            {
                let advice = "the Service was published on it, so free it, or name another in loadBalancerIP";
                Self::new(Reason::AddressUnavailable, format!("{error}; {advice}"))
            }
            _ => error.into(),
        }
    }

    pub(super) fn new(reason: Reason, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }

    /// `setting` is a field or an annotation of the Service.
    pub(super) fn invalid(setting: &str, cause: impl Display) -> Self {
        Self::new(Reason::InvalidService, format!("{setting}: {cause}"))
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, impl Into<Problem>>>,
) -> Result<T, Problem> {
    let late = |_| Problem::new(Reason::TimedOut, format!("the cloud was not done within {timeout:?}"));
    tokio::time::timeout(timeout, Box::pin(work)).await.map_err(late)?.map_err(Into::into)
}

impl Reason {
    /// Those of a Service that has no load balancer to keep for now. That is no failure, and is not tried again.
    pub(super) const PAUSES: [Self; 3] = [Self::OtherCluster, Self::Moved, Self::HandoverPending];

    /// Whether more calls to the cloud are likely to be answered.
    pub(super) fn leaves_cloud_usable(self) -> bool {
        !matches!(self, Self::CloudUnavailable | Self::TimedOut | Self::KubernetesFailed | Self::Stopped)
            && !Self::PAUSES.contains(&self)
    }

    pub(super) fn of(error: &ilb::Error) -> Self {
        match error {
            ilb::Error::Invalid { .. } | ilb::Error::Address(address::Error::Invalid { .. }) => {
                Self::InvalidService
            }
            ilb::Error::Missing { .. } | ilb::Error::NotFound { .. } => Self::ResourceMissing,
            ilb::Error::Address(_) | ilb::Error::PortConflict { .. } => Self::AddressUnavailable,
            ilb::Error::OtherCluster { .. } => Self::OtherCluster,
            ilb::Error::Stopped { .. } => Self::Stopped,
            ilb::Error::FirewallDenied { .. } => Self::FirewallDenied,
            _ => match error.cloud_error().map(|cause| cause.kind()) {
                None => Self::ResourceUnusable,
                Some(ErrorKind::Denied | ErrorKind::Unauthenticated) => Self::PermissionDenied,
                Some(ErrorKind::QuotaExceeded) => Self::QuotaExceeded,
                Some(ErrorKind::IpInUse | ErrorKind::SubnetFull) => Self::AddressUnavailable,
                Some(kind) if kind.is_transient() || kind == ErrorKind::Incomplete => Self::CloudUnavailable,
                Some(_) => Self::CloudRefused,
            },
        }
    }
}

impl From<ilb::Error> for Problem {
    fn from(error: ilb::Error) -> Self {
        match error {
            ilb::Error::Invalid { field, reason } => Self::invalid(in_a_service(field), reason),
            ilb::Error::OtherCluster { .. } => {
                let advice = "this cluster changes none of it, even if this Service is deleted";
                Self::new(Reason::OtherCluster, format!("{error}; {advice}"))
            }
            error => Self::new(Reason::of(&error), error),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::new(Reason::KubernetesFailed, error)
    }
}

/// A Service's name for a field of a load balancer file.
fn in_a_service(field: &'static str) -> &'static str {
    match field {
        "ip" => "loadBalancerIP",
        "address" => super::annotations::ADDRESSES[0],
        "sourceRanges" => "loadBalancerSourceRanges",
        field => field,
    }
}
