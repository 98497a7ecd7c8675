//! Turns resources into Terraform blocks. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::{Map, Value, json};

use super::{
    hcl::{Block, Expression},
    provider::{Field, Fields, resource_type},
};
use crate::{
    address::Marker,
    compute::{Link, Resource, ResourceName, Scope},
    ilb::observe::is_unset,
    text::listed,
};

/// The VMs of an endpoint group, each with its IP there.
pub(super) type Members = Vec<(ResourceName, IpAddr)>;

pub(super) struct Module<'a> {
    parts: &'a [Resource],
    pub blocks: Vec<Block>,
    pub notes: Vec<String>,
}

impl<'a> Module<'a> {
    pub(super) fn new(parts: &'a [Resource], members: &BTreeMap<Link, Members>) -> Self {
        let mut module = Self { parts, blocks: Vec::new(), notes: Vec::new() };
        for part in parts {
            module.add_resource(part);
            if let Some(members) = members.get(part.link()).filter(|members| !members.is_empty()) {
                module.add_members(part.link(), members);
            }
        }
        module
    }

    fn add_resource(&mut self, part: &Resource) {
        let link = part.link();
        let Some(resource_type) = resource_type(link) else {
            return self.notes.push(format!("{} is left out", link.describe()));
        };
        let mut block = self.begin(resource_type.name, link);
        block.set("name", Expression::text(link.name().as_str()));
        set_place(&mut block, link);

        // Most descriptions cannot change, and Terraform must never put back a marker that was taken off.
        let is_marked = Marker::parse_lbaddrs(part.description()).is_some();
        if !is_marked && !part.description().is_empty() {
            block.set("description", Expression::text(part.description()));
        }
        let mut fields = fields_of(part);
        if let Some(Value::Object(labels)) = fields.remove("labels") {
            self.note_labels(link, &labels);
        }
        self.fill(&mut block, link, fields, resource_type.fields);

        // The API spells an IPv6 address in its own way, and a difference would replace the resource.
        let ipv6 = match part {
            Resource::Address(address) => address.ip.filter(IpAddr::is_ipv6).map(|_| "address"),
            Resource::ForwardingRule(rule) => rule.ip.filter(IpAddr::is_ipv6).map(|_| "ip_address"),
            _ => None,
        };
        let mut ignored = if is_marked { vec!["description"] } else { Vec::new() };
        ignored.extend(ipv6);
        if !ignored.is_empty() {
            let mut lifecycle = Block::new("lifecycle");
            lifecycle.set("ignore_changes", Expression::list(ignored.into_iter().map(Expression::bare)));
            block.add(lifecycle);
        }
        self.blocks.push(block);
    }

    fn add_members(&mut self, group: &Link, members: &Members) {
        let mut block = self.begin("google_compute_network_endpoints", group);
        let name = format!("google_compute_network_endpoint_group.{}.name", local_name(group));
        block.set("network_endpoint_group", Expression::bare(name));
        set_place(&mut block, group);
        for (vm, ip) in members {
            let mut endpoint = Block::new("network_endpoints");
            endpoint
                .set("instance", Expression::text(vm.as_str()))
                .set("ip_address", Expression::text(&ip.to_string()));
            block.add(endpoint);
        }
        self.blocks.push(block);
    }

    /// Adds the `import` block, and returns the resource's own.
    fn begin(&mut self, resource_type: &str, link: &Link) -> Block {
        let (name, mut import) = (local_name(link), Block::new("import"));
        import.set("to", Expression::bare(format_args!("{resource_type}.{name}")));
        import.set("id", Expression::text(&link.to_string()));
        self.blocks.push(import);
        Block::new(format!("resource \"{resource_type}\" \"{name}\""))
    }

    fn fill(&mut self, block: &mut Block, link: &Link, mut fields: Map<String, Value>, known: Fields) {
        for field in known {
            let (Field::Same(key) | Field::Renamed(key, _) | Field::Block(key, ..) | Field::Implied(key)) =
                field;
            match (field, fields.remove(*key)) {
                (Field::Implied(_), _) | (_, None | Some(Value::Null)) => {}
                (_, Some(Value::Array(items))) if items.is_empty() => {}
                (Field::Same(_), Some(value)) => {
                    _ = block.set(&snake_case(key), self.expression(key, &value))
                }
                (Field::Renamed(_, name), Some(value)) => _ = block.set(name, self.expression(key, &value)),
                (Field::Block(_, name, known), Some(value)) => {
                    let objects = if let Value::Array(objects) = value { objects } else { vec![value] };
                    for fields in objects.iter().filter_map(Value::as_object) {
                        let mut inner = Block::new(*name);
                        self.fill(&mut inner, link, fields.clone(), known);
                        block.add(inner);
                    }
                }
            }
        }
        fields.retain(|_, value| !is_unset(value));
        if !fields.is_empty() {
            let unknown = listed(fields.iter().map(|(field, value)| format!("{field} {value}")));
            self.notes.push(format!("{} also has {unknown}, which is left out", link.describe()));
        }
    }

    fn expression(&self, field: &str, value: &Value) -> Expression {
        match value {
            Value::Array(items) => Expression::list(items.iter().map(|item| self.expression(field, item))),
            Value::String(text) => self.reference(field, text).unwrap_or_else(|| Expression::text(text)),
            Value::Bool(_) | Value::Number(_) => Expression::bare(value),
            _ => Expression::text(&value.to_string()),
        }
    }

    /// A reference to another block tells Terraform in which order to make and delete them.
    fn reference(&self, field: &str, text: &str) -> Option<Expression> {
        let (part, attribute) = match field {
            "IPAddress" => {
                let ip = Some(crate::compute::parse_ip(text).ok()?);
                let has_it =
                    |part: &&Resource| matches!(part, Resource::Address(address) if address.ip == ip);
                (self.parts.iter().find(has_it)?, "address")
            }
            "backendService" | "healthChecks" | "group" | "targetService" | "nextHopIlb" => {
                let link: Link = text.parse().ok()?;
                (self.parts.iter().find(|part| *part.link() == link)?, "self_link")
            }
            _ => return None,
        };
        let (resource_type, name) = (resource_type(part.link())?.name, local_name(part.link()));
        Some(Expression::bare(format_args!("{resource_type}.{name}.{attribute}")))
    }

    /// The provider leaves alone the labels that it is not told of, and would plan a write for any that it is.
    fn note_labels(&mut self, link: &Link, labels: &Map<String, Value>) {
        let is_users = |key: &str| !key.starts_with("goog-") && !key.starts_with("lbaddr-");
        let users: Vec<_> = labels
            .iter()
            .filter(|(key, _)| is_users(key))
            .map(|(key, value)| format!("{key} = {value}"))
            .collect();
        if !users.is_empty() {
            let (part, labels) = (link.describe(), users.join(", "));
            self.notes.push(format!(
                "{part} keeps its labels; to manage them, add `labels = {{ {labels} }}` after the import"
            ));
        }
    }
}

/// The API's fields, with those spelled out that the provider requires, or whose default there is not the API's.
fn fields_of(part: &Resource) -> Map<String, Value> {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(part) else { return Map::new() };
    fields.retain(|field, _| !["name", "description", "connectionDraining"].contains(&field.as_str()));
    match part {
        Resource::BackendService(service) => {
            let draining = service.connection_draining.draining_timeout_sec;
            fields.insert("connectionDrainingTimeoutSec".into(), draining.into());
            let backends = fields.get_mut("backends").and_then(Value::as_array_mut);
            for backend in backends.into_iter().flatten().filter_map(Value::as_object_mut) {
                backend.entry("balancingMode").or_insert(json!("CONNECTION"));
            }
        }
        Resource::ServiceAttachment(attachment) => {
            fields.insert("targetService".into(), json!(attachment.target()));
            fields.insert("enableProxyProtocol".into(), attachment.enable_proxy_protocol.into());
            fields.insert("reconcileConnections".into(), attachment.reconcile_connections.into());
            let accepted = fields.get_mut("consumerAcceptLists").and_then(Value::as_array_mut);
            for entry in accepted.into_iter().flatten().filter_map(Value::as_object_mut) {
                entry.entry("connectionLimit").or_insert(json!(0));
            }
        }
        // The provider takes the block itself as the switch.
        Resource::Firewall(_) if fields.get("logConfig").is_some_and(|config| config["enable"] != true) => {
            fields.remove("logConfig");
        }
        _ => {}
    }
    fields
}

fn set_place(block: &mut Block, link: &Link) {
    block.set("project", Expression::text(link.project().as_str()));
    match link.scope() {
        Scope::Global => block,
        Scope::Region(region) => block.set("region", Expression::text(region.as_str())),
        Scope::Zone(zone) => block.set("zone", Expression::text(zone.as_str())),
    };
}

/// Endpoint groups have one name in every zone.
pub(super) fn local_name(link: &Link) -> String {
    let zone = if let Scope::Zone(zone) = link.scope() { format!("_{zone}") } else { String::new() };
    format!("{}{zone}", link.name()).replace('-', "_")
}

fn snake_case(field: &str) -> String {
    let word = |letter: char| {
        if letter.is_ascii_uppercase() { format!("_{}", letter.to_ascii_lowercase()) } else { letter.into() }
    };
    field.chars().map(word).collect()
}
