//! Which Kubernetes cluster holds a balancer, when several have one owner. The newest Service wins. No I/O.

use jiff::Timestamp;

use crate::{
    compute::{ParseError, checked_text},
    ilb::{Error, FAMILIES, Spec, View, goal::Goal},
};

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

/// A cluster's claim to a balancer. The later wins, so two clusters agree without knowing of each other.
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

impl View<'_> {
    /// The cluster that holds it, if that is recorded.
    pub(crate) fn cluster(&self) -> Option<&ClusterId> {
        Some(&self.record?.cluster.as_ref()?.cluster)
    }

    /// The claim that its record is to have.
    pub(in crate::ilb) fn claim_to_record(&self, spec: &Spec) -> Option<ClusterClaim> {
        let recorded = self.check().and(self.record).and_then(|record| record.cluster.clone());
        let Some(claim) = spec.cluster_claim.clone() else { return recorded };
        // An earlier release recorded none. Its own Services need none until another cluster comes.
        let is_published = FAMILIES
            .into_iter()
            .any(|family| self.current(family).is_some_and(|now| spec.last_known_ips.contains(&now.ip)));
        let was_made_for_it = is_published
            && self
                .check()
                .is_some_and(|check| check.created.is_none_or(|made| claim.service_created <= made));
        (recorded.is_some() || !was_made_for_it).then_some(claim)
    }
}

impl Goal<'_> {
    /// Fails if another cluster holds the balancer, unless the goal is that of a newer Service of the same name.
    pub(in crate::ilb) fn check_cluster(&self, view: &View<'_>) -> Result<(), Error> {
        let recorded = view.record.and_then(|record| record.cluster.as_ref());
        let Some((ours, holder)) = self.cluster.as_ref().zip(recorded) else { return Ok(()) };
        // Creation is recorded in whole seconds. Within one, the Service that has yet to be served came last.
        let is_newer = |spec: &Spec| {
            spec.cluster_claim.as_ref().is_some_and(|claim| match spec.last_known_ips.is_empty() {
                true => claim.service_created >= holder.service_created,
                false => claim.service_created > holder.service_created,
            })
        };
        // Without a check of its own, the record is that of the balancer that it would be moved from.
        let inherits = view.check().is_some() && self.spec().is_some_and(is_newer);
        if holder.cluster == *ours || inherits {
            return Ok(());
        }
        Err(Error::OtherCluster { name: self.identity.name.clone(), cluster: holder.cluster.to_string() })
    }
}
