//! What is asked of one load balancer.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{
    cluster::{ClusterClaim, ClusterId, Inheritance},
    confirmed::Confirmed,
};
use crate::{
    address::Identity,
    compute::{Firewall, Kind, Link, Region, SubnetRef},
    ilb::spec::{Backends, Maker, Spec},
};

/// What is asked of one load balancer. A provisioner makes one, and a caller that knows more sets the other fields.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub(crate) identity: Identity,
    pub(crate) intent: Intent<'a>,
    /// What may be taken away from our endpoint groups.
    pub removal: Removal,
    /// The cluster that asks. What another cluster holds is then left alone.
    pub(crate) cluster: Option<FromCluster>,
    /// Makes the reservations that the spec needs, and nothing else.
    pub only_reserves: bool,
    /// Deletes it though it is protected. A Service that is being deleted can take the key off, but not apply that.
    pub lifts_protection: bool,
    /// Whether its entry says `protect`, which refuses a delete even before an apply has recorded it.
    pub(crate) is_protected: bool,
    /// Lets a delete take a service attachment away from its consumers.
    pub allows_interruption: bool,
    /// What a sweep has shown, and may delete.
    pub(crate) confirmed: Option<&'a Confirmed>,
}

/// What a cluster's controller knows beyond the spec.
#[derive(Clone, Debug)]
pub(crate) struct FromCluster {
    pub id: ClusterId,
    pub grace: Grace,
    pub service_created: Option<Timestamp>,
    /// The clusters that it may take the load balancer from.
    pub inheritances: Vec<Inheritance>,
    /// Why `movedFrom` may not start a move. One that is under way is finished all the same.
    pub move_refusal: Option<String>,
    /// With no interval or timeout given, a new health check probes as fast as GKE's does under policy Local.
    pub probes_fast: bool,
}

/// For how long an address that is given up stays reserved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grace {
    pub now: Timestamp,
    pub period: Duration,
}

impl Grace {
    /// How much of it is left for an address that has been unused since then.
    pub(crate) fn left(self, since: Timestamp) -> Duration {
        self.period.saturating_sub(self.now.duration_since(since).try_into().unwrap_or_default())
    }
}

/// What is to become of a load balancer.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Intent<'a> {
    /// It matches the spec. A new one whose spec names no subnet goes in the default.
    Ensure { spec: &'a Spec, default_subnet: Option<&'a SubnetRef> },
    /// It has these backends, and stays as it is in all else.
    SetBackends { backends: &'a Backends, skip_missing: bool },
    /// It is gone.
    Delete(Retention),
    /// The bare hold of its name is gone. A load balancer of that name stays.
    Release(Retention),
    /// It serves on, and is nobody's.
    Abandon,
    /// It changes in one aspect, and stays as it is in all else.
    Amend(Amendment<'a>),
}

/// A change that needs no spec.
#[derive(Clone, Copy, Debug)]
pub enum Amendment<'a> {
    /// Its firewall rules admit nobody outside these ranges.
    NarrowSources(&'a [IpNet]),
    /// These firewall rules, which its former manager has put back, are gone. A later one of the same name stays.
    RemoveFirewalls(&'a [Firewall]),
    /// This address, which it has begun to borrow, no longer waits for its release.
    CancelRelease(&'a Link),
    /// Its former manager has the forwarding rules and backend services again. The addresses are retained, and the
    /// other parts are gone.
    HandBack,
}

/// What a delete does with the load balancer's own addresses. The user's, and holds, always stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// Keeps those that an apply labelled as retained.
    #[default]
    ByLabel,
    /// Keeps them, labelling them if no apply has.
    Keep,
    /// Deletes them, retained or not.
    Delete,
}

/// Which of our groups and their members a plan takes away, if its backends leave them out.
///
/// Less than all is for a caller that detaches VMs by itself. Its plans never wait for a drain, read only the members
/// that they must, and leave the zones that cannot be reached as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removal {
    /// Groups and members.
    #[default]
    All,
    /// Only the groups that have no member.
    EmptyGroups,
    /// Neither.
    Nothing,
}

impl<'a> Request<'a> {
    pub(crate) fn new(identity: Identity, intent: Intent<'a>) -> Self {
        Self {
            identity,
            intent,
            removal: Removal::All,
            cluster: None,
            only_reserves: false,
            lifts_protection: false,
            is_protected: false,
            allows_interruption: false,
            confirmed: None,
        }
    }

    /// The same request, for a load balancer in another region.
    #[must_use]
    pub fn in_region(mut self, region: Region) -> Self {
        self.identity.region = region;
        self
    }

    /// The same delete, with the guard and the consent that the load balancer's entry has.
    #[must_use]
    pub fn as_in(self, entry: &Spec) -> Self {
        Self { is_protected: entry.protect, allows_interruption: entry.allow_interruption, ..self }
    }

    pub(crate) fn spec(&self) -> Option<&'a Spec> {
        if let Intent::Ensure { spec, .. } = self.intent { Some(spec) } else { None }
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = &'a Backends> + use<'a> {
        let given =
            if let Intent::SetBackends { backends, .. } = self.intent { Some(backends) } else { None };
        self.spec().into_iter().flat_map(Spec::all_backends).chain(given)
    }

    pub(crate) fn skips_missing_vms(&self) -> bool {
        match self.intent {
            Intent::Ensure { spec, .. } => spec.skip_missing_instances,
            Intent::SetBackends { skip_missing, .. } => skip_missing,
            Intent::Delete(_) | Intent::Release(_) | Intent::Abandon | Intent::Amend(_) => false,
        }
    }

    pub(crate) fn cluster_claim(&self) -> Option<ClusterClaim> {
        let cluster = self.cluster.as_ref()?;
        Some(ClusterClaim { service_created: cluster.service_created?, cluster: cluster.id.clone() })
    }

    pub(crate) fn move_refusal(&self) -> Option<&str> {
        self.cluster.as_ref()?.move_refusal.as_deref()
    }

    /// What kind of caller asks.
    pub(crate) fn maker(&self) -> Maker {
        match (&self.cluster, self.spec()) {
            (Some(_), _) => Maker::Controller,
            (None, Some(spec)) => spec.origin.0,
            (None, None) => Maker::Program,
        }
    }

    /// Whether someone reads its plan, so that a warning is worth a request.
    pub(crate) fn has_a_reader(&self) -> bool {
        self.maker() != Maker::Controller
    }

    /// Whether the balancer is to be gone, with its parts or without them. No part may then be missed.
    pub(crate) fn is_delete(&self) -> bool {
        matches!(
            self.intent,
            Intent::Delete(_) | Intent::Release(_) | Intent::Abandon | Intent::Amend(Amendment::HandBack)
        ) || self.spec().is_some_and(|spec| spec.abandon)
    }

    pub(crate) fn named_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.spec().into_iter().flat_map(|spec| spec.ips.iter().chain(&spec.last_known_ips)).copied()
    }

    /// Whether planning needs the parts of this kind. To add a group takes no rule, firewall or address.
    pub(crate) fn concerns(&self, kind: &Kind) -> bool {
        let only_adds_backends =
            self.removal != Removal::All && matches!(self.intent, Intent::SetBackends { .. });
        !only_adds_backends || matches!(kind, Kind::BackendService | Kind::EndpointGroup | Kind::HealthCheck)
    }

    /// Adding groups touches no address or rule, and the backend service's fingerprint guards it.
    pub(crate) fn takes_a_lock(&self) -> bool {
        self.concerns(&Kind::Address)
    }

    /// The same for requests that may share a lock. A cluster's do, since it has one leader at a time.
    pub(crate) fn lock_key(&self) -> String {
        match &self.cluster {
            Some(cluster) => cluster.id.to_string(),
            None => format!("{:?}", self.intent),
        }
    }

    pub(crate) fn needs_members_of(&self, group: &Link) -> bool {
        let mut vms =
            self.backends().flat_map(Backends::vms).filter_map(|vm| vm.link(&self.identity.region).ok());
        !self.is_delete() && (self.removal != Removal::Nothing || vms.any(|vm| vm.scope() == group.scope()))
    }
}
