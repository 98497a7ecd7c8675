//! Reads the keys of one load balancer, and goes on after a mistake.

use super::{
    Defaults, MAX_MISTAKES, Settings,
    keys::{Draft, KEYS, Key, REQUIRED, is_within},
    scalar::{folded, quoted},
    tree::{Content, Node},
};
use crate::{
    FileError,
    compute::ResourceName,
    ilb::spec::{Spec, SpecBuilder},
};

/// An unset variable in a template leaves an empty list, and to the cloud that means everyone.
const NO_SOURCES: &str =
    "the list is empty; name who is admitted, or write `sourceRanges: [0.0.0.0/0]` for everyone";

const SOURCE_KEYS: [&str; 3] = ["sourceRanges", "sourceTags", "sourceServiceAccounts"];

/// The keys of one map, as far as they could be read.
pub(super) struct Entry<'a> {
    line: u64,
    draft: Draft,
    /// The keys that are there and not null, each with its own line and its value.
    pub given: Vec<(&'static Key, u64, &'a Node)>,
    /// The keys that have a mistake already. What follows from it is not reported as another.
    faulty: Vec<&'static str>,
    pub mistakes: Vec<FileError>,
    /// A key that is there to name sources, and its line.
    source_key: Option<(&'static str, u64)>,
}

impl<'a> Entry<'a> {
    pub(super) fn read(node: &'a Node) -> Self {
        let (given, faulty, mistakes) = Default::default();
        let mut entry =
            Self { line: node.line, draft: Draft::default(), given, faulty, mistakes, source_key: None };
        match &node.content {
            Content::Map(pairs) => entry.read_section("", pairs),
            _ => {
                entry.faulty.extend(REQUIRED);
                entry.mistakes.push(node.mistake("expected `key: value`, such as `name: orders`"));
            }
        }
        entry
    }

    fn read_section(&mut self, section: &'static str, pairs: &'a [(Node, Node)]) {
        for (name, value) in pairs {
            if self.mistakes.len() > MAX_MISTAKES {
                return;
            }
            let text = name.text().unwrap_or_default();
            let key = Key::under(section).find(|key| key.name() == text);
            if let Some(key) = key.filter(|key| SOURCE_KEYS.contains(&key.path)) {
                self.source_key.get_or_insert((key.path, name.line));
            }
            match key {
                Some(key)
                    if value.is_blank()
                        && let Some(advice) = key.advice_if_blank() =>
                {
                    self.blame(key.path, name.line, &format!("it is empty; {advice}"));
                }
                Some(_) if matches!(value.content, Content::Null) => {}
                Some(key) if self.line_of(key.path).is_some() => {
                    self.blame(key.path, name.line, "it is given twice")
                }
                Some(key) => self.read_key(key, name.line, value),
                None => self.refuse_unknown(section, name.line, text),
            }
        }
    }

    fn read_key(&mut self, key: &'static Key, line: u64, value: &'a Node) {
        self.given.push((key, line, value));
        match (key.field, &value.content) {
            (_, Content::List(items)) if items.is_empty() && key.path == "sourceRanges" => {
                self.blame(key.path, value.line, NO_SOURCES);
            }
            (Some(field), _) => {
                let mut causes = Vec::new();
                field(&mut self.draft).read(value, &mut |line, cause| {
                    if causes.len() <= MAX_MISTAKES {
                        causes.push((line, cause));
                    }
                });
                causes.into_iter().for_each(|(line, cause)| self.blame(key.path, line, &cause));
            }
            (None, Content::Map(pairs)) => self.read_section(key.path, pairs),
            (None, _) if value.is_blank() => {}
            (None, Content::Text(_) | Content::Plain { .. }) if let Some(inner) = key.shorthand() => {
                self.read_key(inner, line, value);
            }
            (None, _) => {
                let cause = format!("expected `key: value`, with the keys {}", names_under(key.path));
                self.blame(key.path, value.line, &cause);
            }
        }
    }

    fn refuse_unknown(&mut self, section: &'static str, line: u64, name: &str) {
        let meant = nearest(section, name);
        self.faulty.extend(meant.map(|key| key.path));
        let advice = match meant {
            Some(key) if is_under(key, section) => format!("did you mean `{}`?", key.name()),
            Some(key) => format!(
                "did you mean `{}`?",
                key.path.replace('.', ": {") + &"}".repeat(key.path.matches('.').count())
            ),
            None => format!("the keys are {}", names_under(section)),
        };
        let place = if section.is_empty() { String::new() } else { format!("{section}: ") };
        self.mistakes
            .push(FileError::new(Some(line), format!("{place}unknown key {}; {advice}", quoted(name))));
    }

    pub(super) fn blame(&mut self, path: &'static str, line: u64, cause: &str) {
        self.faulty.push(path);
        self.mistakes.push(FileError::new(Some(line), format!("{path}: {cause}")));
    }

    fn line_of(&self, path: &str) -> Option<u64> {
        self.value_of(path).map(|value| value.line)
    }

    fn value_of(&self, path: &str) -> Option<&'a Node> {
        self.given.iter().find(|(key, ..)| key.path == path).map(|(.., value)| *value)
    }

    fn is_faulty(&self, path: &str) -> bool {
        self.faulty.iter().any(|faulty| is_within(faulty, path) || is_within(path, faulty))
    }

    pub(super) fn check_backends(&mut self, required: bool) {
        let mistakes = [
            ("backends", self.draft.primary.mistake(required)),
            ("backends.failover", self.draft.failover.mistake(false)),
        ];
        for (path, cause) in mistakes {
            if let Some((line, cause)) = self.line_of(path).zip(cause)
                && !self.is_faulty(path)
            {
                self.blame(path, line, cause);
            }
        }
    }

    /// A key of sources that is left empty does not ask for everyone.
    pub(super) fn check_sources(&mut self, has_sources: bool) {
        if let Some((path, line)) = self.source_key
            && !has_sources
            && !SOURCE_KEYS.iter().any(|path| self.is_faulty(path))
        {
            self.blame(path, line, NO_SOURCES);
        }
    }

    /// Whether a key of sources has a value. `[]` counts, since it takes away those of an earlier layer.
    pub(super) fn sets_sources(&self) -> bool {
        SOURCE_KEYS.iter().any(|path| self.value_of(path).is_some_and(|value| !value.is_blank()))
    }

    /// The line of its name.
    pub(super) fn line(&self) -> u64 {
        self.line_of("name").unwrap_or(self.line)
    }

    /// The name, unless a mistake leaves open which load balancer is meant.
    pub(super) fn name(&self) -> Option<ResourceName> {
        if self.is_faulty("project") || self.is_faulty("region") { None } else { self.draft.name().cloned() }
    }

    fn over(&mut self, defaults: &Defaults) -> SpecBuilder {
        if defaults.is_empty() {
            return std::mem::take(&mut self.draft).into_builder();
        }
        let own = self.given.iter().filter(|(key, _, value)| !value.is_blank() && !self.is_faulty(key.path));
        let values = own.map(|(key, _, value)| (*key, (*value).clone())).collect();
        defaults.builder.clone().settings(&Settings { values })
    }

    /// The spec as far as it could be read, and every mistake.
    pub(super) fn finish(mut self, defaults: &Defaults) -> (Spec, Vec<FileError>) {
        for path in REQUIRED {
            if self.value_of(path).is_none_or(Node::is_blank) && !self.is_faulty(path) {
                self.blame(path, self.line_of(path).unwrap_or(self.line), "this key is required");
            }
        }
        self.check_backends(true);
        let (spec, mistakes) = self.over(defaults).check();
        self.check_sources(spec.has_sources());
        for mistake in mistakes {
            if !mistake.keys.iter().any(|path| self.is_faulty(path)) {
                let line = mistake.keys.iter().find_map(|path| self.line_of(path)).unwrap_or(self.line());
                self.mistakes.push(FileError::new(Some(line), mistake.into_error()));
            }
        }
        (spec, self.mistakes)
    }
}

fn is_under(key: &Key, section: &str) -> bool {
    Key::under(section).any(|sibling| sibling.path == key.path)
}

fn names_under(section: &str) -> String {
    Key::under(section).map(Key::name).collect::<Vec<_>>().join(", ")
}

/// The key that was probably meant: a near miss in `section`, or that very key in another place.
fn nearest(section: &str, name: &str) -> Option<&'static Key> {
    let name = folded(Some(name).filter(|name| name.len() <= 64)?);
    let distance = |key: &Key| strsim::osa_distance(&name, &folded(key.name()));
    let is_near = |key: &&Key| distance(key) <= name.len().max(key.name().len()).div_ceil(4);
    let is_elsewhere =
        |key: &&Key| distance(key) == 0 || folded(&key.path.replace('.', "")) == name.replace('.', "");
    Key::under(section)
        .filter(is_near)
        .min_by_key(|key| distance(key))
        .or_else(|| KEYS.iter().find(is_elsewhere))
}
