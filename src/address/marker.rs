//! The description that says whose a resource is. It is written by the insert, so it is never missing.

use serde::{Deserialize, Serialize};

use crate::compute::{ParseError, ProjectId, Region, ResourceName, checked_text};

/// The label that says which load balancer has a forwarding rule or an address, whatever its marker says.
pub(crate) const HOLDER_LABEL: &str = "lbaddr-holder";
/// Its value on what has been abandoned.
pub(crate) const NO_HOLDER: &str = "none";

/// The load balancer's name in a value of that label, which ends in two hashes.
pub(crate) fn holder_name(value: &str) -> Option<ResourceName> {
    value.rsplitn(3, '-').nth(2)?.parse().ok()
}

checked_text! {
    /// One installation: a cluster, a team or a pipeline. Owners never change each other's resources.
    ///
    /// It is any text of 1 to 128 bytes with no control character and no blank at either end.
    Owner, check_owner
}

checked_text! {
    /// What an address or a load balancer is for; in Kubernetes, `NAMESPACE/NAME`.
    ///
    /// It is any text of 1 to 320 bytes with no control character and no blank at either end.
    ServiceName, check_service
}

/// The owner `default`, which everyone who names no owner shares.
impl Default for Owner {
    fn default() -> Self {
        Self("default".into())
    }
}

impl From<&ResourceName> for ServiceName {
    fn from(name: &ResourceName) -> Self {
        Self(name.as_str().into())
    }
}

fn check_owner(text: &str) -> Result<(), ParseError> {
    check_text("owner", text, 128)
}

fn check_service(text: &str) -> Result<(), ParseError> {
    check_text("service name", text, 320)
}

fn check_text(what: &'static str, text: &str, limit: usize) -> Result<(), ParseError> {
    if text.is_empty() || text.len() > limit {
        Err(ParseError::new(what, text, format!("it must have 1 to {limit} bytes")))
    } else if text.trim() != text || text.contains(char::is_control) {
        Err(ParseError::new(what, text, "it may have no control character, and no blank at either end"))
    } else {
        Ok(())
    }
}

open_enum! {
    /// What a marked resource was made for.
    MarkerKind {
        /// A bare reservation.
        Hold = "hold",
        /// A part of a load balancer.
        Ilb = "ilb",
    }
}

/// A resource's description, as lbaddr or one of Kubernetes' own controllers wrote it.
///
/// ```
/// use lbaddr::address::Marker;
///
/// let marker = Marker::parse(r#"{"kubernetes.io/service-name":"shop/cart","lbaddr/owner":"prod-1"}"#).unwrap();
/// assert_eq!((marker.service(), marker.owner()), (Some("shop/cart"), Some("prod-1")));
/// assert_eq!(Marker::parse("for the DNS servers"), None);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marker {
    // Service and owner stay plain text: whatever a stranger wrote there, the resource is theirs.
    #[serde(rename = "kubernetes.io/service-name", skip_serializing_if = "Option::is_none")]
    service: Option<String>,
    #[serde(rename = "networking.gke.io/service-name", skip_serializing_if = "Option::is_none")]
    gke_service: Option<String>,
    #[serde(rename = "lbaddr/owner", skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(rename = "lbaddr/kind", skip_serializing_if = "Option::is_none")]
    kind: Option<MarkerKind>,
    #[serde(rename = "lbaddr/balancer", skip_serializing_if = "Option::is_none")]
    balancer: Option<ResourceName>,
    #[serde(rename = "lbaddr/project", skip_serializing_if = "Option::is_none")]
    project: Option<ProjectId>,
    #[serde(rename = "lbaddr/region", skip_serializing_if = "Option::is_none")]
    region: Option<ResourceName>,
    /// On the address that keeps a hold's new IP while the old one goes.
    #[serde(rename = "lbaddr/second-name-of", skip_serializing_if = "Option::is_none")]
    pub(crate) second_name_of: Option<ResourceName>,
}

impl Marker {
    /// Reads a description. Keys that it does not know are ignored; `None` means that it is no marker.
    pub fn parse(description: &str) -> Option<Self> {
        // serde would also take an array, field by field.
        if !description.trim_start().starts_with('{') {
            return None;
        }
        let marker: Self = serde_json::from_str(description).ok()?;
        (marker.service().is_some() || marker.owner.is_some()).then_some(marker)
    }

    /// Reads one that lbaddr wrote, for any owner. Those of Kubernetes name no owner.
    pub(crate) fn parse_lbaddrs(description: &str) -> Option<Self> {
        Self::parse(description).filter(|marker| marker.owner.is_some())
    }

    /// The service that the resource is for.
    pub fn service(&self) -> Option<&str> {
        self.service.as_deref().or(self.gke_service.as_deref())
    }

    /// The installation that made it. Kubernetes' own controllers name none.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    /// What it was made for.
    pub fn kind(&self) -> Option<&MarkerKind> {
        self.kind.as_ref()
    }

    /// The load balancer that it is a part of, if that is in `region`.
    pub fn balancer_in(&self, region: &Region) -> Option<&ResourceName> {
        let here =
            self.project.as_ref() == Some(region.project()) && self.region.as_ref() == Some(region.name());
        if here && self.kind == Some(MarkerKind::Ilb) { self.balancer.as_ref() } else { None }
    }

    /// The region of the load balancer that it is a part of.
    pub(crate) fn place(&self) -> Option<Region> {
        Some(Region::new(self.project.clone()?, self.region.clone()?))
    }

    pub(crate) fn hold(owner: &Owner, service: &ServiceName) -> Self {
        Self {
            service: Some(service.to_string()),
            owner: Some(owner.to_string()),
            kind: Some(MarkerKind::Hold),
            ..Self::default()
        }
    }

    pub(crate) fn part(
        owner: &Owner,
        service: &ServiceName,
        region: &Region,
        balancer: &ResourceName,
    ) -> Self {
        Self {
            kind: Some(MarkerKind::Ilb),
            balancer: Some(balancer.clone()),
            project: Some(region.project().clone()),
            region: Some(region.name().clone()),
            ..Self::hold(owner, service)
        }
    }

    pub(crate) fn description(&self) -> String {
        serde_json::to_string(self).expect("text and flags under fixed keys always serialize")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_text_stays_text() {
        let service: ServiceName = r#"a","lbaddr/owner":"b\ é"#.parse().unwrap();
        let marker = Marker::parse(&Marker::hold(&Owner::default(), &service).description()).unwrap();
        assert_eq!((marker.service(), marker.owner()), (Some(service.as_str()), Some("default")));
    }

    #[test]
    fn unknown_keys_are_ignored_and_both_spellings_of_the_service_count() {
        for key in ["kubernetes.io/service-name", "networking.gke.io/service-name"] {
            let marker = Marker::parse(&format!(r#" {{"new": [1, {{}}], "{key}": "shop/cart"}}"#)).unwrap();
            assert_eq!((marker.service(), marker.owner()), (Some("shop/cart"), None));
        }
    }

    #[test]
    fn other_descriptions_are_no_marker() {
        for description in [
            "",
            "prose",
            "{}",
            r#"["shop/cart"]"#,
            r#"{"team": "dns"}"#,
            r#"{"kubernetes.io/service-name": "a", "lbaddr/owner": 7}"#,
            r#"{"kubernetes.io/service-name": "a"} and prose"#,
        ] {
            assert_eq!(Marker::parse(description), None, "{description}");
        }
    }

    #[test]
    fn an_owner_that_would_not_read_back_the_same_is_refused() {
        for text in ["", " prod", "prod\r", "a\u{1b}b", &"x".repeat(129)] {
            assert!(text.parse::<Owner>().is_err(), "{text:?}");
        }
    }
}
