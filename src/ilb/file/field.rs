//! What a key can hold: one value, a list of them, or labels.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    scalar::Scalar,
    tree::{Content, Node},
};
use crate::{compute::Labels, ilb::check::check_label};

/// Takes a mistake: its line and its cause.
pub(super) type Report<'a> = &'a mut dyn FnMut(u64, String);

pub(super) trait Field {
    /// Takes its value from `node`, which is not null.
    fn read(&mut self, node: &Node, report: Report<'_>);

    /// Null if it is not set.
    fn write(&self) -> Value;

    fn schema(&self) -> Value;
}

fn read_scalar<T: Scalar>(node: &Node, report: Report<'_>) -> Option<T> {
    node.text().and_then(T::parse).map_err(|cause| report(node.line, cause)).ok()
}

impl<T: Scalar> Field for Option<T> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        if !node.is_blank() {
            *self = read_scalar(node, report);
        }
    }

    fn write(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::write)
    }

    fn schema(&self) -> Value {
        T::schema()
    }
}

impl Field for bool {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        let mut value = None;
        value.read(node, report);
        *self = value.unwrap_or(*self);
    }

    fn write(&self) -> Value {
        Scalar::write(self)
    }

    fn schema(&self) -> Value {
        <Self as Scalar>::schema()
    }
}

/// A list, or one value where a list is expected.
impl<T: Scalar + Ord> Field for BTreeSet<T> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        *self = match &node.content {
            // An empty item is an error: in `sourceRanges`, dropping it could admit everyone.
            Content::List(items) => items.iter().filter_map(|item| read_scalar(item, report)).collect(),
            Content::Map(_) => return report(node.line, "expected a list, not `key: value`".into()),
            // On its own, an integer counts in any of YAML's notations.
            Content::Plain { integer: Some(integer), .. } => {
                let decimal = Node { line: node.line, content: Content::Text(integer.to_string()) };
                read_scalar(&decimal, report).into_iter().collect()
            }
            _ if node.is_blank() => Self::new(),
            _ => read_scalar(node, report).into_iter().collect(),
        };
    }

    fn write(&self) -> Value {
        self.iter().map(T::write).collect()
    }

    fn schema(&self) -> Value {
        json!({"anyOf": [{"type": "array", "items": T::schema()}, T::schema()]})
    }
}

/// A list for which being empty differs from being left out.
impl<T: Scalar + Ord> Field for Option<BTreeSet<T>> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        self.get_or_insert_default().read(node, report);
    }

    fn write(&self) -> Value {
        self.as_ref().map_or(Value::Null, Field::write)
    }

    fn schema(&self) -> Value {
        BTreeSet::<T>::new().schema()
    }
}

/// Labels add to those that are there.
impl Field for Labels {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        let Content::Map(pairs) = &node.content else {
            if !node.is_blank() {
                report(node.line, "expected `key: value`, such as `team: ledger`".into());
            }
            return;
        };
        for (key, value) in pairs {
            let label = || check_label(key.text()?, value.text()?).and(Ok((key.text()?, value.text()?)));
            match label() {
                Ok((key, value)) => drop(self.insert(key.into(), value.into())),
                Err(cause) => report(key.line, cause),
            }
        }
    }

    fn write(&self) -> Value {
        json!(self)
    }

    fn schema(&self) -> Value {
        json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}})
    }
}
