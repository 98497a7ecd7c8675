//! What a field must look like, from its first character to its last.

use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Most patterns are a few plain texts. Those need no compiling, and can be looked up in an index.
#[derive(Clone, Debug)]
pub(super) enum Pattern {
    AnyOf(Vec<Plain>),
    Regex(Regex),
}

/// A text, perhaps with anything before or after it.
#[derive(Clone, Debug)]
pub(super) struct Plain {
    text: String,
    open_start: bool,
    open_end: bool,
}

impl Plain {
    fn between(wildcard: &str, pattern: &str, read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let after_start = pattern.strip_prefix(wildcard);
        let rest = after_start.unwrap_or(pattern);
        let before_end = rest.strip_suffix(wildcard);
        let text = read(before_end.unwrap_or(rest))?;
        Some(Self { text, open_start: after_start.is_some(), open_end: before_end.is_some() })
    }

    fn matches(&self, text: &str) -> bool {
        match (self.open_start, self.open_end) {
            (false, false) => text == self.text,
            (false, true) => text.starts_with(&self.text),
            (true, false) => text.ends_with(&self.text),
            (true, true) => text.contains(&self.text),
        }
    }
}

impl Pattern {
    /// The value of `=`, where `*` at either end stands for anything.
    pub(super) fn wildcard(value: &str) -> Self {
        Self::AnyOf(Plain::between("*", value, |text| Some(text.into())).into_iter().collect())
    }

    /// The value of `eq`.
    pub(super) fn regex(pattern: &str) -> Result<Self, &'static str> {
        if let Some(plain) = pattern.split('|').map(|choice| Plain::between(".*", choice, literal)).collect()
        {
            return Ok(Self::AnyOf(plain));
        }
        // gcloud's spelling of "has any of these".
        if let Some(choices) = pattern.strip_prefix(".*(").and_then(|rest| rest.strip_suffix(").*")) {
            let anywhere = |choice| Some(Plain { text: literal(choice)?, open_start: true, open_end: true });
            if let Some(plain) = choices.split('|').map(anywhere).collect() {
                return Ok(Self::AnyOf(plain));
            }
        }
        let compile = |pattern: &str| {
            let built =
                RegexBuilder::new(pattern).dot_matches_new_line(true).size_limit(MAX_COMPILED_BYTES).build();
            built.map_err(|_| "a regular expression is malformed or too large")
        };
        // On its own first, or `a)(b` would pass by closing the group around it.
        compile(pattern)?;
        compile(&format!("^(?:{pattern})$")).map(Self::Regex)
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        match self {
            Self::AnyOf(choices) => choices.iter().any(|choice| choice.matches(text)),
            Self::Regex(regex) => regex.is_match(text),
        }
    }

    /// The texts that every match starts with one of, and for each whether nothing may follow.
    pub(super) fn starts(&self) -> Option<Vec<(&str, bool)>> {
        let Self::AnyOf(choices) = self else { return None };
        choices
            .iter()
            .map(|choice| (!choice.open_start).then_some((&*choice.text, !choice.open_end)))
            .collect()
    }
}

/// The one text that a regular expression matches, if it is that plain.
fn literal(pattern: &str) -> Option<String> {
    let pattern = pattern.replace(r#"\""#, "\"");
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_:/\"".contains(character);
    pattern.split(r"\.").all(|part| part.chars().all(is_plain)).then(|| pattern.replace(r"\.", "."))
}
