//! A lock's state, as two labels of an address or a forwarding rule. No I/O.

use std::fmt;

use jiff::Timestamp;

use crate::compute::{Address, Labels, Link, ProjectId, Resource, ResourceId, ResourceName};

/// `COUNTER` while it is free, and else `COUNTER-HOLDERS-TERM-REQUEST-SINCE-OWNER`.
const STATE_LABEL: &str = "lbaddr-lock";
/// The name of the load balancer or hold that has it.
const NAME_LABEL: &str = "lbaddr-lock-by";
const MAX_LABELS: usize = 64;
const MAX_VALUE_LEN: usize = 63;

pub(crate) fn is_lock_label(key: &str) -> bool {
    key == STATE_LABEL || key == NAME_LABEL
}

/// The default is that of a resource that has never been locked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lease {
    /// Every write raises it. The API's fingerprint is only a hash of the labels, and would come back without it.
    pub counter: u32,
    pub tenure: Option<Box<Tenure>>,
}

/// Who has a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tenure {
    /// How many runs share it, all with the same request. With none, the last one has left writes unfinished.
    pub holders: u16,
    /// Tells this tenure from the next, also of the same request.
    pub term: String,
    /// A hash of what its runs were asked to do.
    pub request: String,
    /// By the holder's clock, so it is only shown.
    pub since: Option<Timestamp>,
    /// As far as a label can spell it.
    pub owner: String,
    pub name: Option<ResourceName>,
}

impl Lease {
    /// Takes the lock's labels out of `labels`. A value that cannot be read counts as held, and so expires.
    pub(crate) fn take_from(labels: &mut Labels) -> Option<Self> {
        let name = labels.remove(NAME_LABEL).and_then(|name| name.parse().ok());
        let state = labels.remove(STATE_LABEL)?;
        if let Ok(counter) = state.parse() {
            return Some(Self { counter, tenure: None });
        }
        let mut fields = state.splitn(6, '-');
        let mut next = || fields.next().unwrap_or_default();
        let counter = next().parse().unwrap_or(0);
        let tenure = Tenure {
            holders: next().parse().unwrap_or(1),
            term: next().into(),
            request: next().into(),
            since: next().parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()),
            owner: next().into(),
            name,
        };
        Some(Self { counter, tenure: Some(Box::new(tenure)) })
    }

    pub(super) fn renewed(&self) -> Self {
        Self { counter: self.counter.wrapping_add(1), ..self.clone() }
    }

    pub(super) fn labels(&self) -> Labels {
        let Some(tenure) = &self.tenure else {
            return Labels::from([(STATE_LABEL.into(), self.counter.to_string())]);
        };
        let Tenure { holders, term, request, since, owner, name } = &**tenure;
        let since = since.map_or(0, |since| since.as_second().max(0));
        let state = format!("{}-{holders}-{term}-{request}-{since}-{owner}", self.counter);
        let mut labels = Labels::from([(STATE_LABEL.into(), state.chars().take(MAX_VALUE_LEN).collect())]);
        labels.extend(name.as_ref().map(|name| (NAME_LABEL.into(), name.to_string())));
        labels
    }
}

impl fmt::Display for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a run")?;
        if let Some(name) = &self.name {
            write!(f, " for {name}")?;
        }
        if !self.owner.is_empty() {
            write!(f, " of owner {:?}", self.owner)?;
        }
        self.since.iter().try_for_each(|since| write!(f, ", since {since}"))
    }
}

/// An address or a forwarding rule that carries a lock, as it was last seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Anchor {
    pub link: Link,
    pub id: Option<ResourceId>,
    pub lease: Lease,
    /// The project of its network.
    pub host: Option<ProjectId>,
    /// Whether its lease was the same before all else was read, so that no other run has written since.
    pub is_quiet: bool,
    pub(super) other_labels: Labels,
    pub(super) fingerprint: Option<String>,
}

impl Anchor {
    /// `None` for a kind that has no labels. `lease` is for a resource whose lock's labels were taken out.
    pub(crate) fn of(resource: &Resource, lease: Option<&Lease>) -> Option<Self> {
        let (labels, fingerprint, subnet) = match resource {
            Resource::Address(address) => (&address.labels, &address.label_fingerprint, &address.subnetwork),
            Resource::ForwardingRule(rule) => (&rule.labels, &rule.label_fingerprint, &rule.subnetwork),
            _ => return None,
        };
        let mut other_labels = labels.clone();
        Some(Self {
            link: resource.link().clone(),
            id: resource.id(),
            lease: Lease::take_from(&mut other_labels).or(lease.cloned()).unwrap_or_default(),
            host: subnet.as_ref().map(|subnet| subnet.project().clone()),
            is_quiet: false,
            other_labels,
            fingerprint: fingerprint.clone(),
        })
    }

    pub(crate) fn of_address(address: &Address) -> Option<Self> {
        Self::of(&address.clone().into(), None)
    }

    pub(super) fn has_room(&self) -> bool {
        self.other_labels.len() + 2 <= MAX_LABELS
    }
}

/// What a label's value can have of `text`.
pub(super) fn spelled_for_a_label(text: &str) -> String {
    let spell = |character: char| {
        if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '-' }
    };
    text.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_stored_in_this_form() {
        let stored = [(STATE_LABEL, "7-1-0a1b2c-12345678-1700000000-team-a"), (NAME_LABEL, "orders")];
        let stored = Labels::from(stored.map(|(key, value)| (key.into(), value.into())));
        let lease = Lease::take_from(&mut stored.clone()).unwrap();
        let tenure = lease.tenure.as_ref().unwrap();
        assert_eq!((lease.counter, tenure.holders, tenure.request.as_str()), (7, 1, "12345678"));
        assert_eq!(tenure.to_string(), r#"a run for orders of owner "team-a", since 2023-11-14T22:13:20Z"#);
        assert_eq!(lease.labels(), stored);
    }

    #[test]
    fn a_value_that_cannot_be_read_counts_as_held() {
        for (value, is_held) in [("12", false), ("", true), ("later_format", true), ("1-x--y", true)] {
            let lease = Lease::take_from(&mut Labels::from([(STATE_LABEL.into(), value.into())])).unwrap();
            assert_eq!(lease.tenure.is_some_and(|tenure| tenure.holders > 0), is_held, "{value}");
        }
    }

    #[test]
    fn the_longest_lease_fits_a_label() {
        let tenure = Tenure {
            holders: u16::MAX,
            term: "a".repeat(6),
            request: "b".repeat(8),
            since: Some(Timestamp::MAX),
            owner: spelled_for_a_label(&"É Team".repeat(20)),
            name: None,
        };
        let mut labels = Lease { counter: u32::MAX, tenure: Some(Box::new(tenure.clone())) }.labels();
        assert!(labels.values().all(|value| value.len() <= MAX_VALUE_LEN && value.is_ascii()));
        assert_eq!(Lease::take_from(&mut labels).unwrap().tenure.unwrap().request, tenure.request);
    }
}
