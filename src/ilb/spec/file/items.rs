//! The lists whose items have keys of their own: accepted consumers, and routes.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    field::{Field, Report},
    scalar::{Scalar, quoted},
    tree::{Content, Node},
};
use crate::{
    compute::{Consumer, ConsumerKind},
    ilb::spec::settings::{Accept, DEFAULT_CONNECTION_LIMIT, DEFAULT_ROUTE_PRIORITY, StaticRoute},
};

const EVERYONE: &str = "everyone";

/// A list, or one item where a list is expected.
fn items(node: &Node) -> &[Node] {
    match &node.content {
        Content::List(items) => items,
        _ if node.is_blank() => &[],
        _ => std::slice::from_ref(node),
    }
}

fn list_of(item: &Value) -> Value {
    json!({"anyOf": [{"type": "array", "items": item}, item]})
}

/// Reads each key of an item into its field. One that is left empty is a mistake: a route with no tags is everyone's.
fn read_keys(pairs: &[(Node, Node)], fields: &mut [(&str, &mut dyn Field)], report: Report<'_>) {
    let names = Vec::from_iter(fields.iter().map(|(name, _)| *name)).join(", ");
    let mut seen = BTreeSet::new();
    for (key, value) in pairs {
        let name = key.text().unwrap_or_default();
        match fields.iter_mut().find(|(known, _)| *known == name) {
            None => report(key.line, format!("unknown key {}; the keys are {names}", quoted(name))),
            Some(_) if !seen.insert(name) => report(key.line, format!("`{name}` is given twice")),
            Some(_) if items(value).is_empty() => {
                report(key.line, format!("`{name}` is empty; give a value, or take it out"))
            }
            Some((_, field)) => {
                field.read(value, &mut |line, cause| report(line, format!("{name}: {cause}")))
            }
        }
    }
}

/// Whether an item has `key`, be its value right or wrong.
fn has_key(pairs: &[(Node, Node)], key: &str) -> bool {
    pairs.iter().any(|(name, _)| name.text() == Ok(key))
}

impl Field for Accept {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        *self = Self { is_given: true, ..Self::default() };
        for item in items(node) {
            if item.text().is_ok_and(|text| text.eq_ignore_ascii_case(EVERYONE)) {
                self.everyone = true;
            } else if let Some((consumer, limit)) = read_consumer(item, report)
                && self.consumers.insert(consumer.clone(), limit).is_some_and(|earlier| earlier != limit)
            {
                report(item.line, format!("{consumer} is given twice, with different limits"));
            }
        }
    }

    fn write(&self) -> Value {
        let item = |(consumer, limit): (&Consumer, &u32)| {
            let key = if consumer.kind() == ConsumerKind::Network { "network" } else { "project" };
            if *limit == DEFAULT_CONNECTION_LIMIT && consumer.to_string() != EVERYONE {
                return Scalar::write(consumer);
            }
            json!({key: consumer.to_string(), "limit": limit})
        };
        match self {
            Self { is_given: false, .. } => Value::Null,
            Self { everyone: true, .. } => EVERYONE.into(),
            Self { consumers, .. } => consumers.iter().map(item).collect(),
        }
    }

    fn schema(&self) -> Value {
        let consumer = <Consumer as Scalar>::schema();
        let properties =
            json!({"project": consumer, "network": consumer, "limit": <u32 as Scalar>::schema()});
        list_of(
            &json!({"anyOf": [consumer, {"type": "object", "properties": properties, "additionalProperties": false}]}),
        )
    }
}

fn read_consumer(item: &Node, report: Report<'_>) -> Option<(Consumer, u32)> {
    let Content::Map(pairs) = &item.content else {
        let consumer = item.text().and_then(Consumer::parse).map_err(|cause| report(item.line, cause));
        return Some((consumer.ok()?, DEFAULT_CONNECTION_LIMIT));
    };
    let (mut project, mut network, mut limit) = (None::<Consumer>, None::<Consumer>, None::<u32>);
    read_keys(
        pairs,
        &mut [("project", &mut project), ("network", &mut network), ("limit", &mut limit)],
        report,
    );
    if has_key(pairs, "project") == has_key(pairs, "network") {
        report(item.line, "give either `project` or `network`".into());
    } else if network.as_ref().is_some_and(|network| network.kind() != ConsumerKind::Network) {
        report(item.line, "network: write projects/PROJECT/global/networks/NAME".into());
    }
    Some((project.or(network)?, limit.unwrap_or(DEFAULT_CONNECTION_LIMIT)))
}

impl Field for BTreeSet<StaticRoute> {
    fn read(&mut self, node: &Node, report: Report<'_>) {
        *self = items(node).iter().filter_map(|item| read_route(item, report)).collect();
    }

    fn write(&self) -> Value {
        let item = |route: &StaticRoute| {
            let mut item = json!({"to": route.to});
            if route.priority != DEFAULT_ROUTE_PRIORITY {
                item["priority"] = route.priority.into();
            }
            if !route.tags.is_empty() {
                item["tags"] = route.tags.write();
            }
            item
        };
        self.iter().map(item).collect()
    }

    fn schema(&self) -> Value {
        let tags = StaticRoute::to(IpNet::default()).tags.schema();
        let properties =
            json!({"to": <IpNet as Scalar>::schema(), "priority": <u32 as Scalar>::schema(), "tags": tags});
        list_of(
            &json!({"type": "object", "properties": properties, "required": ["to"], "additionalProperties": false}),
        )
    }
}

fn read_route(item: &Node, report: Report<'_>) -> Option<StaticRoute> {
    let pairs = if let Content::Map(pairs) = &item.content { &pairs[..] } else { &[] };
    let (mut to, mut priority, mut tags) = (None::<IpNet>, None::<u32>, BTreeSet::new());
    read_keys(pairs, &mut [("to", &mut to), ("priority", &mut priority), ("tags", &mut tags)], report);
    if !has_key(pairs, "to") {
        report(item.line, "each route needs `to`, as in `{to: 0.0.0.0/0}`".into());
    }
    let priority = priority.map_or(Ok(DEFAULT_ROUTE_PRIORITY), u16::try_from);
    let priority =
        priority.map_err(|_| report(item.line, "priority: it must be from 0 to 65535".into())).ok()?;
    Some(StaticRoute { to: to?, priority, tags })
}
