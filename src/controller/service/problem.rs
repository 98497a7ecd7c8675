//! Why a Service is not served as it asks, in the words of its condition.

use std::{collections::BTreeSet, fmt::Display, net::IpAddr, time::Duration};

use super::reason::Reason;
use crate::{address, compute::ErrorKind, controller::error::Error, ilb};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    /// Explains a failure to take an IP by what the provisioner does not know: that the Service was published on it,
    /// or that its Namespace's pool could not be read.
    pub(crate) fn of_ensure(
        error: ilb::Error,
        last_known: &BTreeSet<IpAddr>,
        unread_pool: Option<Self>,
    ) -> Self {
        use address::Error::{IpInUse, OutsidePool, OutsideSubnet, PoolFull, Taken};
        match &error {
            ilb::Error::Address(IpInUse { ip, .. } | Taken { ip, .. } | OutsideSubnet { ip, .. })
                if last_known.contains(ip) =>
            {
                let advice = "the Service was published on it, so free it, or name another in loadBalancerIP";
                Self::new(Reason::AddressUnavailable, format!("{}; {advice}", for_a_tenant(&error)))
            }
            ilb::Error::Address(OutsidePool { .. } | PoolFull { .. }) => {
                unread_pool.unwrap_or_else(|| error.into())
            }
            _ => error.into(),
        }
    }

    pub(crate) fn new(reason: Reason, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }

    /// `setting` is a field or an annotation of the Service.
    pub(crate) fn invalid(setting: &str, cause: impl Display) -> Self {
        Self::new(Reason::InvalidService, format!("{setting}: {cause}"))
    }
}

pub(crate) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, impl Into<Problem>>>,
) -> Result<T, Problem> {
    let late = |_| Problem::new(Reason::TimedOut, format!("the cloud was not done within {timeout:?}"));
    tokio::time::timeout(timeout, Box::pin(work)).await.map_err(late)?.map_err(Into::into)
}

impl Reason {
    /// Those of a Service that has no load balancer to keep for now. That is no failure, and is not tried again.
    pub(crate) const PAUSES: [Self; 3] = [Self::OtherCluster, Self::Moved, Self::HandoverPending];

    /// Whether more calls to the cloud are likely to be answered.
    pub(crate) fn leaves_cloud_usable(self) -> bool {
        !matches!(self, Self::CloudUnavailable | Self::TimedOut | Self::KubernetesFailed | Self::Stopped)
            && !Self::PAUSES.contains(&self)
    }

    pub(crate) fn of(error: &ilb::Error) -> Self {
        match error {
            ilb::Error::Invalid { .. } | ilb::Error::Address(address::Error::Invalid { .. }) => {
                Self::InvalidService
            }
            ilb::Error::Missing { .. } | ilb::Error::NotFound { .. } => Self::ResourceMissing,
            ilb::Error::Address(_) | ilb::Error::PortConflict { .. } | ilb::Error::NotShared { .. } => {
                Self::AddressUnavailable
            }
            ilb::Error::OtherCluster { .. } => Self::OtherCluster,
            ilb::Error::WouldInterrupt { .. } | ilb::Error::Retained { .. } => Self::ConsentNeeded,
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
        let advice = match &error {
            ilb::Error::Invalid { field, reason } => return Self::invalid(in_a_service(field), reason),
            ilb::Error::OtherCluster { cluster, .. } => format!(
                "; this cluster changes none of it, even if this Service is deleted. To take it over, put \
                 `inheritFrom: {cluster}` in lbaddr/settings; that works once for a Service"
            ),
            ilb::Error::WouldInterrupt { .. } => {
                "; it serves on as it was. To accept that, put `allowInterruption: true` in lbaddr/settings"
                    .into()
            }
            ilb::Error::Retained { .. } => {
                "; to let it go, first set lbaddr/retain-address to \"false\"".into()
            }
            _ => String::new(),
        };
        Self::new(Reason::of(&error), for_a_tenant(&error) + &advice)
    }
}

/// An error's text without the names of other load balancers, which would show one tenant another's Services.
fn for_a_tenant(error: &ilb::Error) -> String {
    use address::Error::{IpInUse, PoolFull, Taken};
    match error {
        ilb::Error::Address(Taken { ip, .. }) => not_shared(*ip),
        ilb::Error::Address(IpInUse { ip, users }) if users.iter().any(|user| user.as_rule().is_some()) => {
            format!("{ip} is in use by another load balancer")
        }
        ilb::Error::NotShared { .. } => {
            "its address is another owner's, whose `shareWith` does not name this cluster's".into()
        }
        ilb::Error::Address(PoolFull { pool, .. }) => format!("the pool {pool} is full"),
        ilb::Error::PortConflict { ip, .. } => format!(
            "another load balancer forwards some of these ports on {ip}. One that has dropped a port lets go of it with \
             `forwarding: exact`, which for a Service goes in lbaddr/settings"
        ),
        error => error.to_string(),
    }
}

pub(crate) fn not_shared(ip: IpAddr) -> String {
    format!(
        "{ip} is taken. To share it, a Service of this namespace must name it in loadBalancerIP too, and any other \
         holder must name this namespace, or this cluster's owner, in `shareWith`"
    )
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
