//! Narrows a listing, and spells that in the API's filter languages.

use std::{collections::BTreeSet, fmt::Display, net::IpAddr};

use super::{Kind, ResourceName};

/// Past this length a filter is left out, so that the URL stays short.
const MAX_EXPRESSION_LEN: usize = 2000;

/// Asks a listing for only some resources, such as those with certain names or IPs.
///
/// It only saves work. A service may ignore it and return more, so callers check what they get.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    names: BTreeSet<ResourceName>,
    prefixes: BTreeSet<ResourceName>,
    ips: BTreeSet<IpAddr>,
    /// Regular expressions, of which a description must contain one.
    described: BTreeSet<String>,
    /// A regular expression that a description must not contain.
    not_described: Option<String>,
}

impl Filter {
    /// Every resource. Adding a name, prefix or IP narrows it to those.
    pub fn all() -> Self {
        Self::default()
    }

    /// Adds the resources with these names.
    #[must_use]
    pub fn names(mut self, names: impl IntoIterator<Item = ResourceName>) -> Self {
        self.names.extend(names);
        self
    }

    /// Adds the resources whose name starts with `prefix`.
    #[must_use]
    pub fn prefix(mut self, prefix: ResourceName) -> Self {
        self.prefixes.insert(prefix);
        self
    }

    /// Adds the addresses or forwarding rules with these IPs.
    #[must_use]
    pub fn ips(mut self, ips: impl IntoIterator<Item = IpAddr>) -> Self {
        self.ips.extend(ips);
        self
    }

    /// Only the resources whose marker has one of `names` as a value. With no name, every resource.
    pub(crate) fn mentioning(names: impl IntoIterator<Item = ResourceName>) -> Self {
        Self { described: names.into_iter().map(quoted).collect(), ..Self::default() }
    }

    /// Only the resources whose marker has `key`, which must be its own regular expression.
    pub(crate) fn with_marker_key(key: &'static str) -> Self {
        Self { described: [quoted(key)].into(), ..Self::default() }
    }

    /// Only the health checks that record another cluster than `ours`, which must be its own regular expression.
    pub(crate) fn held_by_another_cluster(ours: &str) -> Self {
        const KEY: &str = "lbaddr/cluster";
        Self {
            not_described: Some(format!("{}:.{}", quoted(KEY), quoted(ours))),
            ..Self::with_marker_key(KEY)
        }
    }

    /// Whether a listing with this filter may have `resource`. It errs towards yes, as a service may.
    #[cfg(feature = "controller")]
    pub(crate) fn accepts(&self, resource: &super::Resource) -> bool {
        if self.described.is_empty() {
            let is_by_name = !self.names.is_empty() && self.prefixes.is_empty() && self.ips.is_empty();
            return !is_by_name || self.names.contains(resource.link().name());
        }
        resource.description().split('"').any(|value| self.described.contains(&quoted(value)))
    }

    /// The `filter` parameter for a listing of `kind`, or `None` to list everything.
    pub fn expression(&self, kind: &Kind) -> Option<String> {
        let ip_field = if *kind == Kind::ForwardingRule { "IPAddress" } else { "address" };
        let expression = if !self.described.is_empty() {
            let any = containing(&Vec::from_iter(self.described.iter().cloned()).join("|"));
            match &self.not_described {
                Some(none) => format!("(description eq {any}) (description ne {})", containing(none)),
                None => format!("description eq {any}"),
            }
        } else if self.ips.is_empty() {
            let prefixes = self.prefixes.iter().map(|prefix| format!("{prefix}.*"));
            any_pattern("name", self.names.iter().map(ToString::to_string).chain(prefixes))?
        } else if self.names.is_empty() && self.prefixes.is_empty() {
            // An IPv6 address has many spellings, so all of them are asked for.
            let pattern =
                |ip: &IpAddr| if ip.is_ipv4() { ip.to_string().replace('.', r"\.") } else { ".*:.*".into() };
            any_pattern(ip_field, self.ips.iter().map(pattern))?
        } else if self.prefixes.is_empty() && self.ips.iter().all(IpAddr::is_ipv4) {
            // Only the language without patterns can say "this field or that one".
            let names = self.names.iter().map(|name| format!("(name = \"{name}\")"));
            let ips = self.ips.iter().map(|ip| format!("({ip_field} = \"{ip}\")"));
            names.chain(ips).collect::<Vec<_>>().join(" OR ")
        } else {
            return None;
        };
        (expression.len() <= MAX_EXPRESSION_LEN).then_some(expression)
    }
}

/// A pattern for a JSON string.
fn quoted(text: impl Display) -> String {
    format!(r#"\"{text}\""#)
}

/// Spelled as gcloud spells it, which is the only spelling that is known to work.
fn containing(pattern: &str) -> String {
    format!(r#"".*({pattern}).*""#)
}

fn any_pattern(field: &str, patterns: impl Iterator<Item = String>) -> Option<String> {
    let patterns: Vec<String> = patterns.collect();
    (!patterns.is_empty()).then(|| format!("{field} eq \"{}\"", patterns.join("|")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_filter_is_spelled_in_one_language() {
        let name = |text: &str| text.parse::<ResourceName>().unwrap();
        let v4 = ["10.0.0.5".parse().unwrap()];
        let v6 = ["fd20::".parse().unwrap()];
        let many = (0..1000).map(|index| name(&format!("vm-{index}")));
        for (filter, expected) in [
            (Filter::all(), None),
            (Filter::all().names([name("a"), name("b")]).prefix(name("c")), Some(r#"name eq "a|b|c.*""#)),
            (Filter::all().ips(v4), Some(r#"address eq "10\.0\.0\.5""#)),
            (Filter::all().ips(v6), Some(r#"address eq ".*:.*""#)),
            (Filter::all().names([name("a")]).ips(v4), Some(r#"(name = "a") OR (address = "10.0.0.5")"#)),
            (Filter::all().names([name("a")]).ips(v6), None),
            (Filter::mentioning([name("a"), name("b")]), Some(r#"description eq ".*(\"a\"|\"b\").*""#)),
            (
                Filter::held_by_another_cluster("c"),
                Some(
                    r#"(description eq ".*(\"lbaddr/cluster\").*") (description ne ".*(\"lbaddr/cluster\":.\"c\").*")"#,
                ),
            ),
            (Filter::all().names(many), None),
        ] {
            assert_eq!(filter.expression(&Kind::Address).as_deref(), expected);
        }
    }
}
