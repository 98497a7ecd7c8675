//! The `fields` parameter, which trims a reply.

use std::collections::BTreeMap;

use serde_json::Value;

const MAX_DEPTH: usize = 32;

/// A selection such as `items(name,address),nextPageToken` or `items/*/warning`.
#[derive(Default)]
pub(super) struct Fields {
    is_whole: bool,
    below: BTreeMap<String, Self>,
}

impl Fields {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut fields = Self::default();
        fields.read_list(text, 0)?.is_empty().then_some(fields)
    }

    /// Reads selections with commas between them, and returns what follows.
    fn read_list<'a>(&mut self, text: &'a str, depth: usize) -> Option<&'a str> {
        let mut rest = self.read_one(text, depth)?;
        while let Some(more) = rest.strip_prefix(',') {
            rest = self.read_one(more, depth)?;
        }
        Some(rest)
    }

    fn read_one<'a>(&mut self, text: &'a str, depth: usize) -> Option<&'a str> {
        let (name, rest) = text.split_at(text.find([',', '/', '.', '(', ')']).unwrap_or(text.len()));
        if name.trim().is_empty() || depth > MAX_DEPTH {
            return None;
        }
        let field = self.below.entry(name.trim().into()).or_default();
        if let Some(path) = rest.strip_prefix(['/', '.']) {
            field.read_one(path, depth + 1)
        } else if let Some(list) = rest.strip_prefix('(') {
            field.read_list(list, depth + 1)?.strip_prefix(')')
        } else {
            field.is_whole = true;
            Some(rest)
        }
    }

    pub(super) fn trim(&self, value: &mut Value) {
        keep(&[self], value);
    }
}

/// Drops what none of `selections` asks for, and says whether the value itself stays.
fn keep(selections: &[&Fields], value: &mut Value) -> bool {
    match value {
        _ if selections.iter().any(|selection| selection.is_whole) => {}
        Value::Array(items) => items.retain_mut(|item| keep(selections, item)),
        Value::Object(fields) => fields.retain(|name, field| {
            let asked =
                selections.iter().flat_map(|selection| [selection.below.get(name), selection.below.get("*")]);
            let asked: Vec<&Fields> = asked.flatten().collect();
            !asked.is_empty() && keep(&asked, field)
        }),
        _ => return false,
    }
    true
}
