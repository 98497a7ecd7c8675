//! Some of a file's keys, to lay over a spec that is built in code.

use super::{
    entry::Entry,
    keys::{Draft, Key, is_within},
    scalar::Scalar,
    tree::{self, Content, Node},
};
use crate::{FileError, compute::Spillover, ilb::spec::SpecBuilder};

/// Some keys of a load balancer file, such as a cluster's defaults, for [`SpecBuilder::settings`].
///
/// ```
/// use lbaddr::{compute::ResourceName, ilb::{Backends, Port, Settings, Spec}};
///
/// let defaults = Settings::parse(b"{globalAccess: true, healthCheck: {port: 81}}")?;
/// let own = Settings::parse_without(b"globalAccess: false", &["backends", "targetTags"])?;
/// let builder = Spec::builder("web".parse::<ResourceName>()?, [Port::tcp(80)], Backends::instances([]));
///
/// let layered = builder.clone().settings(&defaults).settings(&own).build()?;
/// assert_eq!(layered, builder.health_check_port(81).build()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub(super) values: Vec<(&'static Key, Node)>,
}

impl Settings {
    /// Reads YAML or JSON with any of a file's keys but `name`. Empty text sets nothing.
    ///
    /// # Errors
    /// The first mistake. Whether the values fit together shows in [`SpecBuilder::build`].
    pub fn parse(text: &[u8]) -> Result<Self, FileError> {
        Self::parse_without(text, &[])
    }

    /// Like [`parse`](Self::parse), but the keys `refused`, and those under them, are mistakes. A key under
    /// another is spelled like `healthCheck.port`.
    ///
    /// # Errors
    /// The first mistake.
    pub fn parse_without(text: &[u8], refused: &[&str]) -> Result<Self, FileError> {
        only_map(text)?.map_or(Ok(Self::default()), |node| Self::read(&node, refused))
    }

    /// The same, but the top-level keys `apart` are not read as a file's. Their text is returned in their order.
    #[doc(hidden)]
    pub fn parse_apart<const N: usize>(
        text: &[u8],
        refused: &[&str],
        apart: [&str; N],
    ) -> Result<(Self, [Option<String>; N]), FileError> {
        let mut values = [const { None }; N];
        let Some(mut node) = only_map(text)? else { return Ok((Self::default(), values)) };
        if let Content::Map(pairs) = &mut node.content {
            for (key, slot) in apart.into_iter().zip(&mut values) {
                for (name, value) in pairs.extract_if(.., |(name, _)| name.text() == Ok(key)) {
                    let text = value.text().map_err(|cause| name.mistake(format!("{key}: {cause}")))?;
                    if !text.is_empty() && slot.replace(text.to_owned()).is_some() {
                        return Err(name.mistake(format!("{key}: it is given twice")));
                    }
                }
            }
        }
        Ok((Self::read(&node, refused)?, values))
    }

    /// What [`parse`](Self::parse) reads as the same settings.
    #[doc(hidden)]
    pub fn to_json(&self) -> serde_json::Value {
        let mut document = serde_json::json!({});
        for (key, value) in &self.values {
            *key.path.split('.').fold(&mut document, |section, name| &mut section[name]) = value.to_json();
        }
        document
    }

    fn read(node: &Node, refused: &[&str]) -> Result<Self, FileError> {
        let mut entry = Entry::read(node);
        entry.check_backends(false);
        entry.check_sources(entry.sets_sources());
        let mut values = Vec::new();
        for (key, line, value) in entry.given.clone().into_iter().filter(|(.., value)| !value.is_blank()) {
            if key.path == "name" || refused.iter().any(|refused| is_within(key.path, refused)) {
                entry.blame(key.path, line, "this key cannot be set here");
            } else if key.field.is_some() {
                values.push((key, value.clone()));
            }
        }
        entry.mistakes.into_iter().min_by_key(FileError::line).map_or(Ok(Self { values }), Err)
    }

    /// Whether it sets `key`, such as `healthCheck.port`, or a key under it.
    pub fn sets(&self, key: &str) -> bool {
        self.values.iter().any(|(set, _)| is_within(set.path, key))
    }

    fn value<T: Scalar>(&self, key: &str) -> Option<T> {
        let (_, node) = self.values.iter().find(|(set, _)| set.path == key)?;
        node.text().and_then(T::parse).ok()
    }

    /// All but `keys`, and those under them.
    #[doc(hidden)]
    pub fn without(&self, keys: &[&str]) -> Self {
        let kept = self.values.iter().filter(|(set, _)| !keys.iter().any(|key| is_within(set.path, key)));
        Self { values: kept.cloned().collect() }
    }

    #[doc(hidden)]
    pub fn only(&self, key: &str) -> Self {
        Self { values: self.values.iter().filter(|(set, _)| is_within(set.path, key)).cloned().collect() }
    }
}

/// `None` for empty text.
fn only_map(text: &[u8]) -> Result<Option<Node>, FileError> {
    let mut documents = tree::parse(text)?;
    match documents.as_slice() {
        [] | [Node { content: Content::Map(_), .. }] => Ok(documents.pop()),
        [node] => Err(node.mistake("expected `key: value`, such as `globalAccess: true`")),
        [_, second, ..] => Err(second.mistake("expected one document, not several")),
    }
}

impl SpecBuilder {
    /// Sets each key that `settings` has, over what was set before. A list replaces a list, and labels add up.
    ///
    /// A probe's protocol drops the earlier keys that it cannot have, and so does a mode of zonal affinity.
    pub fn settings(mut self, settings: &Settings) -> Self {
        let (probe, balancing) = (&mut self.spec.probe, &mut self.spec.balancing);
        if let Some(protocol) = settings.value("healthCheck.protocol") {
            probe.switch_to(protocol);
        }
        if settings
            .value::<Spillover>("zonalAffinity.mode")
            .is_some_and(|mode| mode != Spillover::SpillCrossZone)
        {
            balancing.spillover_ratio = None;
        }
        let mut draft = Draft::over(self);
        for (key, value) in &settings.values {
            if let Some(field) = key.field {
                field(&mut draft).read(value, &mut |_, _| debug_assert!(false, "it was read once before"));
            }
        }
        draft.into_builder()
    }
}
