//! Where an object lives.

use std::{fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Error, Result, error::Problems, syntax};

pub(super) const DEFAULT_NAMESPACE: &str = "default";

/// An object's namespace and name, written `NAMESPACE/NAME`.
///
/// A name alone is in `default`. For a kind that has no namespaces, the namespace is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    namespace: String,
    name: String,
}

impl ObjectName {
    /// A name. It is checked when it is used.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        let namespace = Some(namespace.into()).filter(|namespace| !namespace.is_empty());
        Self { namespace: namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.into()), name: name.into() }
    }

    /// The name that an object's metadata gives it.
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name within it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes sure that it is safe as part of a key or a URL.
    pub(super) fn check(&self) -> Result<()> {
        let mut problems = Problems::default();
        problems.check("metadata.name", syntax::path_segment(&self.name));
        problems.check("metadata.namespace", syntax::dns_label(&self.namespace));
        problems.into_result()
    }

    pub(super) fn to_metadata(&self) -> ObjectMeta {
        ObjectMeta {
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            ..ObjectMeta::default()
        }
    }
}

impl FromStr for ObjectName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (namespace, name) = text.split_once('/').unwrap_or((DEFAULT_NAMESPACE, text));
        // Not `new`: an empty namespace before a slash is more likely an unset variable than a wish for the default.
        let name = Self { namespace: namespace.into(), name: name.into() };
        name.check().map(|()| name)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
