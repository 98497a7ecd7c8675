//! Which Kubernetes cluster holds a balancer, when several have one owner. No I/O.

use jiff::Timestamp;

use crate::compute::{ParseError, checked_text};

checked_text! {
    /// A Kubernetes cluster, by the UID of its `kube-system`.
    ClusterId, check_cluster_id
}

/// It goes into the patterns of listings.
fn check_cluster_id(text: &str) -> Result<(), ParseError> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match is_plain && (1..=64).contains(&text.len()) {
        true => Ok(()),
        false => Err(ParseError::new("cluster", text, "it must have 1 to 64 letters, digits and hyphens")),
    }
}

/// A cluster's claim to a balancer.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "(ClusterId, Timestamp)", into = "(ClusterId, Timestamp)")]
pub(crate) struct ClusterClaim {
    pub service_created: Timestamp,
    pub cluster: ClusterId,
}

impl From<(ClusterId, Timestamp)> for ClusterClaim {
    fn from((cluster, service_created): (ClusterId, Timestamp)) -> Self {
        Self { service_created, cluster }
    }
}

impl From<ClusterClaim> for (ClusterId, Timestamp) {
    fn from(claim: ClusterClaim) -> Self {
        (claim.cluster, claim.service_created)
    }
}

/// A user's word that a Service may take its balancer from another cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inheritance {
    pub from: ClusterId,
    /// It is recorded when it is used, and works only once. Two clusters that name each other would never stop.
    pub token: String,
}
