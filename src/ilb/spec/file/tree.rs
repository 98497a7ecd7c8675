//! A file as a tree of text. Every scalar keeps its spelling and its line, so that quoting it changes nothing
//! and an error can point at it. Any shape is taken here, so that one mistake does not hide the next.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use crate::{FileError, document};

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: u64,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Text(String),
    /// What YAML takes for a number or a boolean. `007` and `no` may well be meant as text.
    Plain {
        spelling: String,
        source: Range<usize>,
        integer: Option<u64>,
    },
    Null,
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The documents of a file, without the empty ones.
pub(super) fn parse(file: &[u8]) -> Result<Vec<Node>, FileError> {
    let (source, mut documents) = document::parse_with_source::<Node>(file)?;
    documents.iter_mut().for_each(|document| document.restore_spelling(&source));
    Ok(documents)
}

/// About the fewest bytes in which these can be written without aliases.
pub(super) fn size(nodes: &[Node]) -> usize {
    nodes.iter().map(Node::size).sum()
}

impl Node {
    /// A document is one entry, or a list of them.
    pub(super) fn into_entries(self) -> Vec<Self> {
        match self.content {
            Content::List(entries) => entries,
            _ => vec![self],
        }
    }

    fn size(&self) -> usize {
        1 + match &self.content {
            Content::Text(text) | Content::Plain { spelling: text, .. } => text.len(),
            Content::Null => 0,
            Content::List(items) => size(items),
            Content::Map(pairs) => pairs.iter().map(|(key, value)| key.size() + value.size()).sum(),
        }
    }

    /// The text of a scalar, without the blanks around it. Null is empty.
    pub(super) fn text(&self) -> Result<&str, String> {
        self.exact_text().map(str::trim)
    }

    pub(super) fn exact_text(&self) -> Result<&str, String> {
        match &self.content {
            Content::Text(text) | Content::Plain { spelling: text, .. } => Ok(text),
            Content::Null => Ok(""),
            Content::List(_) => Err("expected one value, not a list".into()),
            Content::Map(_) => Err("expected a value, not `key: value`".into()),
        }
    }

    /// Whether it is null or empty text, which for most keys is the same as leaving them out.
    pub(super) fn is_blank(&self) -> bool {
        self.text() == Ok("")
    }

    pub(super) fn mistake(&self, cause: impl ToString) -> FileError {
        FileError::new(Some(self.line), cause)
    }

    /// Every scalar is text, as it was spelled, but for an integer in a notation that only YAML has.
    pub(super) fn to_json(&self) -> serde_json::Value {
        match &self.content {
            Content::Plain { spelling, integer: Some(integer), .. } if spelling.parse::<u64>().is_err() => {
                (*integer).into()
            }
            Content::Text(text) | Content::Plain { spelling: text, .. } => text.as_str().into(),
            Content::Null => serde_json::Value::Null,
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(pairs) => {
                pairs.iter().map(|(key, value)| (key.text().unwrap_or_default(), value.to_json())).collect()
            }
        }
    }

    fn restore_spelling(&mut self, file: &str) {
        match &mut self.content {
            Content::Plain { spelling, source, .. } => {
                // Quotes are left when a tag made a number of a quoted value.
                let written = file.get(source.clone()).unwrap_or_default().trim_matches(['"', '\'']).trim();
                written.clone_into(spelling);
            }
            Content::List(items) => items.iter_mut().for_each(|item| item.restore_spelling(file)),
            Content::Map(pairs) => {
                for (key, value) in pairs {
                    key.restore_spelling(file);
                    value.restore_spelling(file);
                }
            }
            Content::Text(_) | Content::Null => {}
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: mut content, referenced, defined } =
            Spanned::<Content>::deserialize(deserializer)?;
        if let Content::Plain { source, .. } = &mut content {
            let start = defined.span().byte_offset().unwrap_or_default() as usize;
            *source = start..start + defined.span().byte_len().unwrap_or_default() as usize;
        }
        Ok(Self { line: referenced.line(), content })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

fn plain<E>(integer: Option<u64>) -> Result<Content, E> {
    Ok(Content::Plain { spelling: String::new(), source: 0..0, integer })
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Content, E> {
        Ok(Content::Text(text.into()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Content, E> {
        plain(None)
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Content, E> {
        plain(Some(integer))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Content, E> {
        plain(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Content, E> {
        plain(None)
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Content::Map)
    }
}
