//! On the user's address, a new load balancer has no lock before its first forwarding rule. Another request may take a
//! turn on that rule before its maker has checked its work, and the maker must not then undo that turn.

use std::collections::BTreeMap;

use super::{Anchor, Lock};
use crate::compute::{Link, ResourceId};

#[derive(Clone, Debug)]
pub(crate) struct FirstRule {
    link: Link,
    id: Option<ResourceId>,
    /// Of its lease, as its maker last left it.
    counter: u32,
    has_had_another_turn: bool,
}

impl FirstRule {
    pub(crate) fn new(link: Link, id: Option<ResourceId>) -> Self {
        Self { link, id, counter: 0, has_had_another_turn: false }
    }
}

impl Lock<'_> {
    pub(crate) fn first_rule(&self) -> Option<FirstRule> {
        self.state().first_rule.clone()
    }

    /// Only the first call counts.
    pub(crate) fn watch(&self, rule: FirstRule) {
        self.state().first_rule.get_or_insert(rule);
    }

    /// The first rule, if another request has locked it or deleted it. `found` is the balancer's parts now.
    pub(crate) fn overtaken_on(&self, found: &BTreeMap<Link, Option<ResourceId>>) -> Option<Link> {
        let rule = self.first_rule()?;
        let is_there = found.get(&rule.link).is_some_and(|id| rule.id.is_none() || rule.id == *id);
        (rule.has_had_another_turn || !is_there).then_some(rule.link)
    }

    /// This run is about to begin a tenure of `anchor`.
    pub(super) fn note_earlier_turns(&self, anchor: &Anchor) {
        let is_anothers = self.is_anothers(anchor);
        if let Some(rule) = self.state().first_rule.as_mut().filter(|rule| rule.link == anchor.link) {
            rule.has_had_another_turn |= is_anothers || rule.counter != anchor.lease.counter;
        }
    }

    pub(super) fn note_leaving(&self, link: &Link, counter: u32) {
        if let Some(rule) = self.state().first_rule.as_mut().filter(|rule| rule.link == *link) {
            rule.counter = counter;
        }
    }
}
