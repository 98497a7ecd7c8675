//! The `filter` parameter of listings.

mod parse;
mod pattern;

use std::{borrow::Cow, cmp::Ordering, net::Ipv4Addr, str::FromStr};

use lbaddr::compute::ResourceName;
use serde_json::Value;

use self::pattern::Pattern;
use crate::ApiError;

/// A listing's `filter`, in either of the API's two grammars, which cannot be mixed.
///
/// One has `eq` and `ne`, with a regular expression that must match the whole field. The other has `=`, `!=`,
/// `<`, `>`, `<=`, `>=` and `:`, with `AND`, `OR`, `NOT` and parentheses.
///
/// ```
/// use lbaddr_fakes::ListFilter;
///
/// let address = serde_json::json!({ "name": "orders", "address": "10.0.0.5" });
/// assert!(r"address eq 10\.0\..*".parse::<ListFilter>()?.matches(&address));
/// assert!(r#"(name = "cart") OR (address = "10.0.0.5")"#.parse::<ListFilter>()?.matches(&address));
/// assert!("(name eq cart) (name = cart)".parse::<ListFilter>().is_err());
/// # Ok::<(), lbaddr_fakes::ApiError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ListFilter(Expression);

#[derive(Clone, Debug)]
enum Expression {
    Term { field: String, test: Test },
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

#[derive(Clone, Debug)]
enum Test {
    Matches(Pattern),
    Compares {
        than: String,
        accepted: &'static [Ordering],
    },
    /// `:`, which asks for an element of a list, a key of a map, or part of a text.
    Has(String),
    IsPresent,
}

/// Something to look up in an index.
pub(crate) enum Key {
    Name { start: ResourceName, is_whole: bool },
    Ip(std::net::IpAddr),
}

impl ListFilter {
    /// Whether a listing would return this resource, given as the API spells it.
    pub fn matches(&self, resource: &Value) -> bool {
        self.0.matches(resource)
    }

    /// Keys that between them find all that can match, if there are such.
    pub(crate) fn keys(&self) -> Option<Vec<Key>> {
        self.0.keys()
    }
}

impl FromStr for ListFilter {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        let invalid =
            |why| ApiError::invalid_field("filter", text, format!("Invalid list filter expression: {why}."));
        parse::filter(text).map(Self).map_err(invalid)
    }
}

impl Expression {
    fn matches(&self, resource: &Value) -> bool {
        match self {
            Self::Term { field, test } => test.passes_at(resource, Some(field)),
            Self::Not(inner) => !inner.matches(resource),
            Self::All(parts) => parts.iter().all(|part| part.matches(resource)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(resource)),
        }
    }

    fn keys(&self) -> Option<Vec<Key>> {
        match self {
            Self::Term { field, test: Test::Matches(pattern) } => {
                let key = |(start, is_whole): (&str, bool)| match field.as_str() {
                    "name" if is_whole => Some(Key::Name { start: start.parse().ok()?, is_whole }),
                    "name" => Some(Key::Name { start: start.trim_end_matches('-').parse().ok()?, is_whole }),
                    "address" | "IPAddress" if is_whole => {
                        Some(Key::Ip(start.parse::<Ipv4Addr>().ok()?.into()))
                    }
                    _ => None,
                };
                pattern.starts()?.into_iter().map(key).collect()
            }
            Self::All(parts) => parts.iter().find_map(Self::keys),
            Self::Any(parts) => {
                let keys: Option<Vec<_>> = parts.iter().map(Self::keys).collect();
                Some(keys?.into_iter().flatten().collect())
            }
            _ => None,
        }
    }
}

impl Test {
    /// Follows a dotted path. A list passes if any of its elements does.
    fn passes_at(&self, value: &Value, path: Option<&str>) -> bool {
        match (value, path) {
            (Value::Array(items), _) => items.iter().any(|item| self.passes_at(item, path)),
            (_, Some(path)) => {
                let (field, rest) =
                    path.split_once('.').map_or((path, None), |(field, rest)| (field, Some(rest)));
                self.passes_at(&value[field], rest)
            }
            (_, None) => self.passes(value),
        }
    }

    fn passes(&self, value: &Value) -> bool {
        let text: Cow<str> = match value {
            Value::Null => "".into(),
            Value::String(text) => text.into(),
            other => other.to_string().into(),
        };
        match self {
            Self::Matches(pattern) => pattern.matches(&text),
            Self::IsPresent => !text.is_empty(),
            Self::Has(part) => {
                value.as_object().map_or_else(|| text.contains(part), |map| map.contains_key(part))
            }
            Self::Compares { than, accepted } => {
                let order = match (text.parse::<i128>(), than.parse::<i128>()) {
                    (Ok(left), Ok(right)) => left.cmp(&right),
                    _ => text.as_ref().cmp(than.as_str()),
                };
                !value.is_null() && accepted.contains(&order)
            }
        }
    }
}
