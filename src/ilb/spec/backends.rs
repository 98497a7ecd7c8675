//! Where a load balancer sends its traffic.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::{
    compute::{Kind, Link, ParseError, PartialLink, ProjectId, Region, ResourceName, Scope},
    ilb::Error,
};

pub(crate) const MAX_GROUPS: usize = 50;

/// How many VMs a backend service takes.
pub(crate) const fn max_vms(subsetting: bool) -> usize {
    if subsetting { 2000 } else { 250 }
}

/// The VMs behind a load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backends {
    /// At most 250 VMs, or 2,000 with subsetting, for which the load balancer makes endpoint groups of its own.
    Instances(BTreeSet<Vm>),
    /// At most 50 existing groups: all instance groups, or all `GCE_VM_IP` endpoint groups.
    Groups(BTreeSet<Group>),
    /// Whichever groups another tool gives its backend services, such as a deploy system.
    Unmanaged,
}

impl Backends {
    /// These VMs.
    pub fn instances(vms: impl IntoIterator<Item = Vm>) -> Self {
        Self::Instances(vms.into_iter().collect())
    }

    /// These groups.
    pub fn groups(groups: impl IntoIterator<Item = Group>) -> Self {
        Self::Groups(groups.into_iter().collect())
    }

    pub(crate) fn vms(&self) -> impl Iterator<Item = &Vm> {
        if let Self::Instances(vms) = self { Some(vms) } else { None }.into_iter().flatten()
    }

    pub(crate) fn named_groups(&self) -> impl Iterator<Item = &Group> {
        if let Self::Groups(groups) = self { Some(groups) } else { None }.into_iter().flatten()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.vms().next().is_none() && self.named_groups().next().is_none()
    }

    pub(crate) fn check_size(&self, subsetting: bool) -> Result<(), Error> {
        let (count, limit, what) = match self {
            Self::Instances(vms) => (vms.len(), max_vms(subsetting), "instances"),
            Self::Groups(groups) => (groups.len(), MAX_GROUPS, "groups"),
            Self::Unmanaged => return Ok(()),
        };
        if count > limit {
            return Err(Error::invalid(
                "backends",
                format!("{count} {what} are listed; the limit is {limit}"),
            ));
        }
        Ok(())
    }
}

/// A VM in the load balancer's project. It parses from `ZONE/NAME` or from a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vm(Place);

/// An instance group or an endpoint group. It parses from `ZONE/NAME`, from `REGION/NAME`, or from a link to it
/// or to its manager.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(Place);

impl Vm {
    /// The VM `name` in `zone`.
    pub fn new(zone: ResourceName, name: ResourceName) -> Self {
        Self(Place { project: None, scope: Scope::Zone(zone), kind: None, name })
    }

    pub(crate) fn link(&self, region: &Region) -> Result<Link, Error> {
        self.0.link(region, Kind::Instance)
    }
}

impl Group {
    pub(crate) fn name(&self) -> &ResourceName {
        &self.0.name
    }

    /// What it could stand for: a bare `ZONE/NAME` does not tell the kind.
    pub(crate) fn candidates(&self, region: &Region) -> Result<Vec<Link>, Error> {
        if self.0.kind.is_none() && self.0.scope == Scope::Zone(region.name().clone()) {
            return Ok(vec![region.link(Kind::InstanceGroup, &self.0.name)]);
        }
        let kinds = self.0.kind.clone().map_or(GROUP_KINDS.to_vec(), |kind| vec![kind]);
        kinds.into_iter().map(|kind| self.0.link(region, kind)).collect()
    }
}

const GROUP_KINDS: [Kind; 2] = [Kind::InstanceGroup, Kind::EndpointGroup];

impl FromStr for Vm {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = "write ZONE/NAME, like us-central1-a/vm-1, or its URL";
        Place::parse(text, &[Kind::Instance]).map(Self).ok_or_else(|| ParseError::new("instance", text, rule))
    }
}

impl FromStr for Group {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = "write ZONE/NAME or REGION/NAME, like us-central1-a/workers, or the URL of a group";
        Place::parse(text, &GROUP_KINDS).map(Self).ok_or_else(|| ParseError::new("group", text, rule))
    }
}

impl fmt::Display for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    project: Option<ProjectId>,
    scope: Scope,
    kind: Option<Kind>,
    name: ResourceName,
}

impl Place {
    fn parse(text: &str, kinds: &[Kind]) -> Option<Self> {
        if let Some(PartialLink { project, scope, kind, name }) = PartialLink::parse(text) {
            // A managed group has its manager's name.
            let kind = if kind.as_str() == "instanceGroupManagers" { Kind::InstanceGroup } else { kind };
            return kinds.contains(&kind).then_some(Self { project, scope, kind: Some(kind), name });
        }
        let (zone, name) = text.split_once('/')?;
        Some(Self {
            project: None,
            scope: Scope::Zone(zone.parse().ok()?),
            kind: None,
            name: name.parse().ok()?,
        })
    }

    fn link(&self, region: &Region, kind: Kind) -> Result<Link, Error> {
        if !region.covers(&self.scope) || self.project.as_ref().is_some_and(|other| other != region.project())
        {
            return Err(Error::invalid("backends", format!("{self} is not in {region}")));
        }
        Ok(Link::new(region.project().clone(), self.scope.clone(), kind, self.name.clone()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.project.iter().try_for_each(|project| write!(f, "projects/{project}/"))?;
        match (&self.scope, &self.kind) {
            (scope, Some(kind)) => write!(f, "{scope}/{kind}/{}", self.name),
            (Scope::Zone(zone), None) => write!(f, "{zone}/{}", self.name),
            (scope, None) => write!(f, "{scope}/{}", self.name),
        }
    }
}
