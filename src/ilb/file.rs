//! The load balancer file. Every scalar is read as text with its line, so that quoting it changes nothing
//! and an error can point at it.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Display},
    str::FromStr,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_saphyr::Spanned;

use super::{Backends, Error, Spec, SpecBuilder, ports::parse_number, spec::check_label};
use crate::{
    FileError,
    compute::{IpFamily, ResourceName, parse_cidr, parse_ip},
    document,
};

impl Spec {
    /// Reads a load balancer file: YAML or JSON, with one load balancer, a list, or several YAML documents.
    ///
    /// # Errors
    /// With the line and the cause, if anything in the file is wrong or it has no load balancer.
    pub fn parse(file: &[u8]) -> Result<Vec<Self>, FileError> {
        let mut lines = HashMap::new();
        let mut specs = Vec::new();
        for document in document::parse_all::<Spanned<Entries>>(file)? {
            let stray =
                || FileError::new(Some(line_of(&document)), "expected `key: value`, such as `name: orders`");
            let entries = document.value.0.as_ref().ok_or_else(stray)?;
            for entry in entries {
                let spec = entry.to_spec()?;
                let line = line_of(&entry.name);
                if let Some(first) = lines.insert(spec.id.name().clone(), line) {
                    let cause =
                        format!("load balancer {} is already defined on line {first}", spec.id.name());
                    return Err(FileError::new(Some(line), cause));
                }
                specs.push(spec);
            }
        }
        if specs.is_empty() {
            return Err(FileError::new(None, "the file has no load balancer"));
        }
        Ok(specs)
    }
}

type Text = Spanned<String>;
type List = Spanned<Items>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    name: Text,
    subnet: Option<Text>,
    ip: Option<List>,
    address: Option<List>,
    ip_families: Option<List>,
    ports: List,
    backends: Spanned<BackendsEntry>,
    health_check: Option<Spanned<HealthCheckEntry>>,
    source_ranges: Option<List>,
    target_tags: Option<List>,
    global_access: Option<Text>,
    session_affinity: Option<Text>,
    retain_address: Option<Text>,
    manage_firewall: Option<Text>,
    labels: Option<Spanned<BTreeMap<String, Spanned<Option<String>>>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackendsEntry {
    instances: Option<List>,
    groups: Option<List>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HealthCheckEntry {
    port: Option<Text>,
    path: Option<Text>,
}

impl Entry {
    fn to_spec(&self) -> Result<Spec, FileError> {
        let name: ResourceName = read("name", line_of(&self.name), &self.name.value, str::parse)?;
        let ports = items("ports", Some(&self.ports), str::parse)?;
        let mut spec = Spec::builder(name, ports, self.backends()?);

        spec = set(spec, value("subnet", &self.subnet, str::parse)?, SpecBuilder::subnet);
        spec = set(spec, items("ip", self.ip.as_ref(), parse_ip)?, SpecBuilder::ip);
        spec = set(spec, items("address", self.address.as_ref(), str::parse)?, SpecBuilder::address);
        spec = set(spec, items("ipFamilies", self.ip_families.as_ref(), family)?, SpecBuilder::family);
        if let Some(Spanned { value: check, .. }) = &self.health_check {
            let port =
                |text: &str| parse_number(text).ok_or(format!("{text:?} is not a port from 1 to 65535"));
            spec = set(spec, value("healthCheck.port", &check.port, port)?, SpecBuilder::health_check_port);
            let path = value("healthCheck.path", &check.path, String::from_str)?;
            spec = set(spec, path, SpecBuilder::health_check_path);
        }
        spec = set(
            spec,
            items("sourceRanges", self.source_ranges.as_ref(), parse_cidr)?,
            SpecBuilder::source_range,
        );
        spec =
            set(spec, items("targetTags", self.target_tags.as_ref(), str::parse)?, SpecBuilder::target_tag);
        spec = set(spec, value("globalAccess", &self.global_access, flag)?, SpecBuilder::global_access);
        let sticky = value("sessionAffinity", &self.session_affinity, is_client_ip)?;
        spec = set(spec, sticky, SpecBuilder::client_ip_affinity);
        spec = set(spec, value("retainAddress", &self.retain_address, flag)?, SpecBuilder::retain_address);
        spec = set(spec, value("manageFirewall", &self.manage_firewall, flag)?, SpecBuilder::manage_firewall);
        for (key, text) in self.labels.iter().flat_map(|labels| &labels.value) {
            let (key, value) = (key.trim(), text.value.as_deref().unwrap_or_default().trim());
            check_label(key, value).map_err(|error| FileError::new(Some(line_of(text)), error))?;
            spec = spec.label(key, value);
        }
        spec.build().map_err(|error| FileError::new(Some(self.line_at_fault(&error)), error))
    }

    fn backends(&self) -> Result<Backends, FileError> {
        let BackendsEntry { instances, groups } = &self.backends.value;
        let vms = items("backends.instances", instances.as_ref(), str::parse)?;
        let named = items("backends.groups", groups.as_ref(), str::parse)?;
        let wrong = |cause| Err(FileError::new(Some(line_of(&self.backends)), cause));
        match (vms.is_empty(), named.is_empty()) {
            (false, false) => wrong("backends: give `instances` or `groups`, not both"),
            _ if instances.is_none() && groups.is_none() => wrong("backends: give `instances` or `groups`"),
            (_, true) => Ok(Backends::instances(vms)),
            (true, false) => Ok(Backends::groups(named)),
        }
    }

    fn line_at_fault(&self, error: &Error) -> u64 {
        let field = if let Error::Invalid { field, .. } = error { field } else { "name" };
        let line = match field {
            "ports" => Some(line_of(&self.ports)),
            "backends" => Some(line_of(&self.backends)),
            "ip" => self.ip.as_ref().map(line_of),
            "address" => self.address.as_ref().map(line_of),
            "healthCheck" => self.health_check.as_ref().map(line_of).or(Some(line_of(&self.ports))),
            "sourceRanges" => self.source_ranges.as_ref().map(line_of),
            "targetTags" => self.target_tags.as_ref().map(line_of),
            "labels" => self.labels.as_ref().map(line_of),
            _ => None,
        };
        line.unwrap_or(line_of(&self.name))
    }
}

fn line_of<T>(spanned: &Spanned<T>) -> u64 {
    spanned.referenced.line()
}

fn set<T>(
    spec: SpecBuilder,
    values: impl IntoIterator<Item = T>,
    setter: fn(SpecBuilder, T) -> SpecBuilder,
) -> SpecBuilder {
    values.into_iter().fold(spec, setter)
}

fn read<T, E: Display>(
    field: &str,
    line: u64,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<T, FileError> {
    parse(text.trim()).map_err(|error| FileError::new(Some(line), format!("{field}: {error}")))
}

/// An optional scalar. An empty one is as good as none.
fn value<T, E: Display>(
    field: &str,
    text: &Option<Text>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, FileError> {
    let text = text.as_ref().filter(|text| !text.value.trim().is_empty());
    text.map(|text| read(field, line_of(text), &text.value, parse)).transpose()
}

fn items<T, E: Display>(
    field: &str,
    list: Option<&List>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, FileError> {
    match list.map(|list| (line_of(list), &list.value)) {
        None => Ok(Vec::new()),
        Some((_, Items::One(text))) if text.trim().is_empty() => Ok(Vec::new()),
        Some((line, Items::One(text))) => Ok(vec![read(field, line, text, parse)?]),
        // An empty item is an error: in `sourceRanges`, dropping it could admit everyone.
        Some((_, Items::Many(texts))) => texts
            .iter()
            .map(|text| read(field, line_of(text), text.value.as_deref().unwrap_or_default(), &parse))
            .collect(),
    }
}

fn one_of<T: Copy>(text: &str, expected: &str, spellings: &[(&str, T)]) -> Result<T, String> {
    let found = spellings.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(text));
    let shown = || text.chars().take(80).collect::<String>();
    found.map(|(_, value)| *value).ok_or_else(|| format!("expected {expected}, not {:?}", shown()))
}

fn flag(text: &str) -> Result<bool, String> {
    let spellings =
        [("true", true), ("yes", true), ("on", true), ("false", false), ("no", false), ("off", false)];
    one_of(text, "true or false", &spellings)
}

fn family(text: &str) -> Result<IpFamily, String> {
    one_of(text, "IPv4 or IPv6", &[("IPv4", IpFamily::V4), ("IPv6", IpFamily::V6)])
}

fn is_client_ip(text: &str) -> Result<bool, String> {
    one_of(text, "None or ClientIP", &[("None", false), ("ClientIP", true), ("CLIENT_IP", true)])
}

/// A list, or one value where a list is expected.
enum Items {
    One(String),
    Many(Vec<Spanned<Option<String>>>),
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ItemsVisitor;

        impl<'de> Visitor<'de> for ItemsVisitor {
            type Value = Items;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value or a list of values")
            }

            fn visit_str<E>(self, text: &str) -> Result<Items, E> {
                Ok(Items::One(text.into()))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Items, E> {
                Ok(Items::One(number.to_string()))
            }

            fn visit_unit<E>(self) -> Result<Items, E> {
                Ok(Items::Many(Vec::new()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Items, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Items::Many)
            }
        }
        deserializer.deserialize_any(ItemsVisitor)
    }
}

/// One document: a load balancer, or a list of them. `None` is stray text, which the parser would not locate.
struct Entries(Option<Vec<Entry>>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor;

        impl<'de> Visitor<'de> for EntriesVisitor {
            type Value = Option<Vec<Entry>>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a load balancer, with `name`, `ports` and `backends`")
            }

            fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
                Ok(None)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Entry::deserialize(MapAccessDeserializer::new(map)).map(|entry| Some(vec![entry]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Some)
            }
        }
        deserializer.deserialize_any(EntriesVisitor).map(Self)
    }
}
