//! Names that have been checked, and so are safe in a URL or a filter.

use std::{fmt, str::FromStr, sync::Arc};

use super::{Kind, Link, Scope};

/// Text that is not a valid value of its kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: {rule}")]
pub struct ParseError {
    what: &'static str,
    text: String,
    rule: String,
}

impl ParseError {
    pub(crate) fn new(what: &'static str, text: &str, rule: impl Into<String>) -> Self {
        const SHOWN: usize = 200;
        let mut shown: String = text.chars().take(SHOWN).collect();
        if shown.len() < text.len() {
            shown.push('…');
        }
        Self { what, text: shown, rule: rule.into() }
    }
}

/// Defines a string that can only be made by passing `$check`.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:path) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            /// The value as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::compute::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }

        $crate::compute::serde_as_text!($name);
    };
}

/// Serializes a type through `Display`, and deserializes it through `FromStr`.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use {checked_text, serde_as_text};

checked_text! {
    /// The name of a resource, region or zone: 1 to 63 lowercase letters, digits and hyphens, with a
    /// letter first and no hyphen last.
    ResourceName, check_name
}

checked_text! {
    /// A project's ID, such as `demo` or `example.com:demo`.
    ///
    /// A project's number is refused: the API answers with IDs, so its links would not match ours.
    ProjectId, check_project
}

impl ResourceName {
    pub(crate) const MAX_LEN: usize = 63;

    /// Wraps text that was put together from valid names.
    pub(crate) fn assembled(text: impl Into<Arc<str>>) -> Self {
        let name = Self(text.into());
        debug_assert_eq!(check_name(name.as_str()), Ok(()));
        name
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'
}

fn check_name(text: &str) -> Result<(), ParseError> {
    let rule = if text.is_empty() || text.len() > ResourceName::MAX_LEN {
        "it must have 1 to 63 characters"
    } else if !text.bytes().all(is_name_byte) {
        "it may have only lowercase letters, digits and hyphens"
    } else if !text.starts_with(|first: char| first.is_ascii_lowercase()) || text.ends_with('-') {
        "it must start with a letter, and end with a letter or digit"
    } else {
        return Ok(());
    };
    Err(ParseError::new("name", text, rule))
}

fn check_project(text: &str) -> Result<(), ParseError> {
    let (domain, id) = text.split_once(':').unwrap_or(("none", text));
    let domain_fits =
        (1..=128).contains(&domain.len()) && domain.bytes().all(|b| is_name_byte(b) || b == b'.');
    let rule = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        "give the project's ID, not its number"
    } else if !domain_fits || check_name(id).is_err() {
        "it must be lowercase letters, digits and hyphens, starting with a letter"
    } else {
        return Ok(());
    };
    Err(ParseError::new("project ID", text, rule))
}

/// One region of one project: the place where a load balancer lives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    project: ProjectId,
    name: ResourceName,
}

impl Region {
    /// The region `name` of `project`.
    pub fn new(project: ProjectId, name: ResourceName) -> Self {
        Self { project, name }
    }

    /// The project.
    pub fn project(&self) -> &ProjectId {
        &self.project
    }

    /// The region's name, such as `us-central1`.
    pub fn name(&self) -> &ResourceName {
        &self.name
    }

    /// A link to a regional resource here.
    pub fn link(&self, kind: Kind, name: &ResourceName) -> Link {
        Link::new(self.project.clone(), Scope::Region(self.name.clone()), kind, name.clone())
    }

    /// Whether `scope` is this region or one of its zones.
    pub fn covers(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Global => false,
            Scope::Region(name) => *name == self.name,
            Scope::Zone(zone) => {
                zone.as_str().rsplit_once('-').is_some_and(|(region, _)| region == self.name.as_str())
            }
        }
    }
}

/// Parses `PROJECT/REGION`.
impl FromStr for Region {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (project, name) =
            text.split_once('/').ok_or_else(|| ParseError::new("region", text, "write PROJECT/REGION"))?;
        Ok(Self::new(project.parse()?, name.parse()?))
    }
}

serde_as_text!(Region);

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.project, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_api_pattern() {
        for good in ["a", "a1", "a-b", &"a".repeat(63)] {
            assert_eq!(good.parse::<ResourceName>().unwrap().as_str(), good);
        }
        for bad in ["", "1a", "a-", "A", "a_b", "a/b", "..", "a b", "é", "a\n", &"a".repeat(64)] {
            assert!(bad.parse::<ResourceName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn projects_may_have_a_domain_but_not_be_a_number() {
        assert!("example.com:demo".parse::<ProjectId>().is_ok());
        assert!("123456".parse::<ProjectId>().unwrap_err().to_string().contains("not its number"));
        for bad in ["", "a/b", "..", ":demo", "a?x=1", "a:b:c"] {
            assert!(bad.parse::<ProjectId>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_region_covers_only_its_own_zones() {
        let region: Region = "demo/europe-west1".parse().unwrap();
        assert!(region.covers(&Scope::Zone("europe-west1-b".parse().unwrap())));
        assert!(!region.covers(&Scope::Zone("europe-west10-b".parse().unwrap())));
    }
}
