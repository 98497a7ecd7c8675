//! References to resources. The API spells one link in many ways, so links are parsed before they are compared.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ParseError, ProjectId, Region, ResourceName};

open_enum! {
    /// A kind of resource. Its text is the collection's name in URLs.
    Kind {
        /// A reserved IP.
        Address = "addresses",
        /// A load balancer's front end.
        ForwardingRule = "forwardingRules",
        /// A load balancer's set of backends.
        BackendService = "backendServices",
        /// A probe of backends.
        HealthCheck = "healthChecks",
        /// A VPC firewall rule.
        Firewall = "firewalls",
        /// A network endpoint group.
        EndpointGroup = "networkEndpointGroups",
        /// A group of VMs.
        InstanceGroup = "instanceGroups",
        /// A VM.
        Instance = "instances",
        /// A VPC.
        Network = "networks",
        /// A subnet of a VPC.
        Subnetwork = "subnetworks",
        /// A static route of a VPC.
        Route = "routes",
        /// A load balancer published through Private Service Connect.
        ServiceAttachment = "serviceAttachments",
    }
}

impl Kind {
    /// What people call one resource of this kind.
    pub fn noun(&self) -> &str {
        match self {
            Self::Address => "address",
            Self::ForwardingRule => "forwarding rule",
            Self::BackendService => "backend service",
            Self::HealthCheck => "health check",
            Self::Firewall => "firewall rule",
            Self::EndpointGroup => "endpoint group",
            Self::InstanceGroup => "instance group",
            Self::Instance => "VM",
            Self::Network => "network",
            Self::Subnetwork => "subnet",
            Self::Route => "route",
            Self::ServiceAttachment => "service attachment",
            Self::Other(collection) => collection,
        }
    }
}

/// Where in a project a resource lives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// The whole project.
    Global,
    /// A region.
    Region(ResourceName),
    /// A zone.
    Zone(ResourceName),
}

/// Prints the scope's part of a URL, such as `regions/us-central1`.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global => f.write_str("global"),
            Self::Region(name) => write!(f, "regions/{name}"),
            Self::Zone(name) => write!(f, "zones/{name}"),
        }
    }
}

/// The full identity of a resource.
///
/// It parses from a URL on any host and API version, or from a path that starts at `projects/`. It
/// prints as that path, and serializes as a URL on Google's host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link(Arc<Parts>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Parts {
    project: ProjectId,
    scope: Scope,
    kind: Kind,
    name: ResourceName,
}

/// Few links differ only in their place, and an audit hashes millions.
impl std::hash::Hash for Parts {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Link {
    /// A link from its parts. [`Region::link`] is shorter for regional resources.
    pub fn new(project: ProjectId, scope: Scope, kind: Kind, name: ResourceName) -> Self {
        Self(Arc::new(Parts { project, scope, kind, name }))
    }

    /// The resource's project.
    pub fn project(&self) -> &ProjectId {
        &self.0.project
    }

    /// The resource's region or zone, if it has one.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// The resource's kind.
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// The resource's name.
    pub fn name(&self) -> &ResourceName {
        &self.0.name
    }

    /// The resource as a sentence names it, such as `address orders` or `VM us-central1-a/vm-1`.
    pub fn describe(&self) -> String {
        match &self.0.scope {
            Scope::Zone(zone) => format!("{} {zone}/{}", self.0.kind.noun(), self.0.name),
            _ => format!("{} {}", self.0.kind.noun(), self.0.name),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/{}/{}/{}", self.0.project, self.0.scope, self.0.kind, self.0.name)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Link {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match PartialLink::parse(text) {
            Some(PartialLink { project: Some(project), scope, kind, name }) => {
                Ok(Self::new(project, scope, kind, name))
            }
            _ => Err(ParseError::new("resource link", text, "write projects/PROJECT/SCOPE/COLLECTION/NAME")),
        }
    }
}

impl Serialize for Link {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("https://www.googleapis.com/compute/v1/{self}"))
    }
}

impl<'de> Deserialize<'de> for Link {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A link that may leave out its project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartialLink {
    pub project: Option<ProjectId>,
    pub scope: Scope,
    pub kind: Kind,
    pub name: ResourceName,
}

impl PartialLink {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_url = ["https://", "http://", "//"].iter().any(|start| text.starts_with(start));
        let path = if is_url { &text[text.find("/projects/")?..] } else { text };
        let segments: Vec<&str> = path.trim_start_matches('/').splitn(8, '/').collect();
        let (project, rest) = match segments.as_slice() {
            ["projects", project, rest @ ..] => (Some(project.parse().ok()?), rest),
            rest => (None, rest),
        };
        let (scope, kind, name) = match rest {
            ["global", kind, name] => (Scope::Global, kind, name),
            ["regions", region, kind, name] => (Scope::Region(region.parse().ok()?), kind, name),
            ["zones", zone, kind, name] => (Scope::Zone(zone.parse().ok()?), kind, name),
            _ => return None,
        };
        if kind.is_empty() || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return None;
        }
        Some(Self { project, scope, kind: Kind::from(*kind), name: name.parse().ok()? })
    }
}

/// A subnet as a person gives it: a name, a partial URL or a full URL.
///
/// For Shared VPC, name the host project: `projects/HOST/regions/REGION/subnetworks/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubnetRef {
    project: Option<ProjectId>,
    region: Option<ResourceName>,
    name: ResourceName,
}

impl SubnetRef {
    /// The subnet's link, taking from `region` whatever was left out.
    ///
    /// # Errors
    /// If the subnet is in another region.
    pub fn resolve(&self, region: &Region) -> Result<Link, ParseError> {
        if let Some(other) = self.region.as_ref().filter(|other| *other != region.name()) {
            let rule = format!("it is in region {other}, not {}", region.name());
            return Err(ParseError::new("subnet", &self.to_string(), rule));
        }
        let project = self.project.as_ref().unwrap_or(region.project());
        Ok(Region::new(project.clone(), region.name().clone()).link(Kind::Subnetwork, &self.name))
    }
}

impl From<ResourceName> for SubnetRef {
    fn from(name: ResourceName) -> Self {
        Self { project: None, region: None, name }
    }
}

impl FromStr for SubnetRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match (PartialLink::parse(text), text.parse::<ResourceName>()) {
            (
                Some(PartialLink { project, scope: Scope::Region(region), kind: Kind::Subnetwork, name }),
                _,
            ) => Ok(Self { project, region: Some(region), name }),
            (_, Ok(name)) => Ok(name.into()),
            _ => Err(ParseError::new(
                "subnet",
                text,
                "write a name in lowercase, [projects/PROJECT/]regions/REGION/subnetworks/NAME, or its URL",
            )),
        }
    }
}

impl fmt::Display for SubnetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(project) = &self.project {
            write!(f, "projects/{project}/")?;
        }
        if let Some(region) = &self.region {
            write!(f, "regions/{region}/subnetworks/")?;
        }
        write!(f, "{}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: &str = "projects/demo/regions/us-central1/subnetworks/prod";

    #[test]
    fn every_spelling_of_a_link_is_equal() {
        for start in [
            "",
            "/",
            "https://www.googleapis.com/compute/v1/",
            "https://compute.googleapis.com/compute/beta/",
            "http://127.0.0.1:8080/compute/v1/",
            "//compute.googleapis.com/",
        ] {
            assert_eq!(format!("{start}{PATH}").parse::<Link>().unwrap().to_string(), PATH);
        }
    }

    #[test]
    fn a_link_cannot_carry_anything_else_into_a_url() {
        for bad in [
            &format!("{PATH}/extra"),
            &format!("{PATH}?x=1"),
            "projects/demo/regions/../subnetworks/prod",
            "projects/demo/global/../prod",
            "regions/us-central1/subnetworks/prod",
            "https://example.com",
        ] {
            assert!(bad.parse::<Link>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_subnet_takes_what_it_lacks_from_the_region() {
        let region: Region = "demo/us-central1".parse().unwrap();
        let resolve = |text: &str| text.parse::<SubnetRef>()?.resolve(&region).map(|link| link.to_string());
        for text in ["prod", "regions/us-central1/subnetworks/prod", PATH] {
            assert_eq!(resolve(text).unwrap(), PATH);
        }
        let shared = "projects/host/regions/us-central1/subnetworks/prod";
        assert_eq!(resolve(shared).unwrap(), shared);
        assert!(
            resolve("regions/europe-west1/subnetworks/prod")
                .unwrap_err()
                .to_string()
                .contains("europe-west1")
        );
        assert!(resolve("projects/demo/global/networks/prod").is_err());
    }
}
