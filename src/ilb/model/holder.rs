//! Ownership that changes hands: adopting a stranger's load balancer, moving one of lbaddr's, and abandoning one.
//!
//! The descriptions of addresses, forwarding rules and endpoint groups cannot change, so their markers cannot say who
//! has them now. The new holder's record names them, and a [`HeldBy`] on each part that can carry one points back.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::{
    address::{HOLDER_LABEL, Identity, NO_HOLDER, holder_name},
    compute::{Kind, Link, ProjectId, Region, Resource, ResourceId, ResourceName, Scope},
    naming::{derived_name, short_hash},
};

/// Who has a part that has changed hands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct HeldBy(String);

impl HeldBy {
    pub(crate) fn nobody() -> Self {
        Self(NO_HOLDER.into())
    }

    /// The balancer's name, for people, and a hash of its owner and service.
    pub(crate) fn balancer(identity: &Identity) -> Self {
        let role = short_hash(&format!("{}\n{}", identity.owner, identity.service), 4);
        Self(derived_name(&identity.region, &identity.name, &role).to_string())
    }

    /// `None` for a part that has not changed hands.
    pub(crate) fn of(part: &Resource) -> Option<Self> {
        match part {
            Resource::Address(address) => address.labels.get(HOLDER_LABEL).cloned().map(Self),
            Resource::ForwardingRule(rule) => rule.labels.get(HOLDER_LABEL).cloned().map(Self),
            _ => Self::in_description(part.description()),
        }
    }

    pub(crate) fn in_description(description: &str) -> Option<Self> {
        // Few have one, and parsing them all would slow an audit.
        description.contains("lbaddr/held-by").then(|| Record::parse(description).held_by)?
    }

    /// `None` if it is nobody.
    pub(crate) fn name(&self) -> Option<ResourceName> {
        holder_name(&self.0)
    }

    /// The value, for a listing of the descriptions that mention it.
    pub(crate) fn as_name(&self) -> Option<ResourceName> {
        self.0.parse().ok()
    }

    pub(crate) fn as_label(&self) -> (String, String) {
        (HOLDER_LABEL.into(), self.0.clone())
    }
}

/// Completes "it …".
impl fmt::Display for HeldBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "has been taken over by load balancer {name}"),
            None => f.write_str("has been abandoned"),
        }
    }
}

/// A part in a record. With its id, a later resource of the same name is not taken for it. A description has little
/// room, so it is an array: kind, name, id, and the zone, or the project of a global resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AdoptedPart(Kind, ResourceName, String, String);

impl AdoptedPart {
    pub(crate) fn of(part: &Resource) -> Self {
        let link = part.link();
        let place = match link.scope() {
            Scope::Global => link.project().to_string(),
            Scope::Zone(zone) => zone.to_string(),
            Scope::Region(_) => String::new(),
        };
        Self(
            link.kind().clone(),
            link.name().clone(),
            part.id().map(|id| id.0.to_string()).unwrap_or_default(),
            place,
        )
    }

    pub(crate) fn name(&self) -> &ResourceName {
        &self.1
    }

    /// The id that the part had when it was adopted.
    pub(crate) fn id(&self) -> Option<ResourceId> {
        self.2.parse().ok().map(ResourceId)
    }

    pub(crate) fn link(&self, region: &Region) -> Option<Link> {
        let Self(kind, name, _, place) = self;
        let (project, scope): (ProjectId, _) = match kind {
            _ if place.is_empty() => return Some(region.link(kind.clone(), name)),
            Kind::EndpointGroup => (region.project().clone(), Scope::Zone(place.parse().ok()?)),
            _ => (place.parse().ok()?, Scope::Global),
        };
        Some(Link::new(project, scope, kind.clone(), name.clone()))
    }
}

/// Prints as `forwarding rule web`.
impl fmt::Display for AdoptedPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.noun(), self.1)
    }
}
