//! Shares urgency fairly between namespaces. No I/O.

use std::collections::{HashMap, VecDeque};

use crate::controller::service::Key;

/// The Services of each namespace that someone waits for, in order. Only the first of a line is urgent, so a burst in
/// one namespace holds up no other. New Services have a line apart, so that they hold up no edit either.
#[derive(Default)]
pub(crate) struct Turns {
    lines: HashMap<(String, bool), VecDeque<Key>>,
    /// Whether each stands in the line of the new.
    is_new: HashMap<Key, bool>,
}

impl Turns {
    pub(crate) fn new_services(&self) -> usize {
        self.lines.iter().filter(|((_, is_new), _)| *is_new).map(|(_, line)| line.len()).sum()
    }

    /// Returns whether it is the first.
    pub(crate) fn join(&mut self, key: &Key, is_new: bool) -> bool {
        let is_in_line = self.is_new.contains_key(key);
        let is_new = *self.is_new.entry(key.clone()).or_insert(is_new);
        let line = self.lines.entry((key.namespace.clone(), is_new)).or_default();
        if !is_in_line {
            line.push_back(key.clone());
        }
        line.front() == Some(key)
    }

    /// Returns the one that is first now.
    pub(crate) fn leave(&mut self, key: &Key) -> Option<Key> {
        let name = (key.namespace.clone(), self.is_new.remove(key)?);
        let line = self.lines.get_mut(&name)?;
        line.remove(line.iter().position(|waiting| waiting == key)?);
        let first = line.front().cloned();
        if first.is_none() {
            self.lines.remove(&name);
        }
        first
    }
}
