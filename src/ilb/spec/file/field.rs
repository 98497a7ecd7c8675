//! What a key can hold: one value, a list of them, or labels.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    scalar::Scalar,
    tree::{Content, Node},
};
use crate::{
    compute::Labels,
    ilb::spec::{
        check::check_label,
        ports::Forwarding,
        settings::{LogFields, Payload},
    },
};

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

/// A value that has its default when its key is left out.
macro_rules! with_default {
    ($($type:ty),*) => {$(
        impl Field for $type {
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
    )*};
}

with_default!(bool, Forwarding);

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

impl Field for Option<Payload> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        match node.exact_text() {
            Ok(_) if node.is_blank() => {}
            Ok(text) => *self = Some(Payload(text.into())),
            Err(cause) => report(node.line, cause),
        }
    }

    fn write(&self) -> Value {
        self.as_ref().map(|payload| payload.0.as_str()).into()
    }

    fn schema(&self) -> Value {
        <String as Scalar>::schema()
    }
}

/// `all`, or a list.
impl Field for Option<LogFields> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        let mut fields = BTreeSet::<String>::new();
        fields.read(node, report);
        if !node.is_blank() {
            let is_all = fields.len() == 1 && fields.iter().all(|field| field.eq_ignore_ascii_case("all"));
            *self = Some(if is_all { LogFields::All } else { LogFields::Listed(fields) });
        }
    }

    fn write(&self) -> Value {
        match self {
            None => Value::Null,
            Some(LogFields::All) => "all".into(),
            Some(LogFields::Listed(fields)) => fields.write(),
        }
    }

    fn schema(&self) -> Value {
        BTreeSet::<String>::new().schema()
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
