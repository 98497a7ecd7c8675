//! Which labels of an address or a forwarding rule lbaddr has set. It removes no others.
//!
//! Their keys are noted in labels beside them, so that one request writes both and no failure can part them.

use std::collections::BTreeSet;

use crate::{compute::Labels, naming::short_hash};

const OWN_PREFIX: &str = "lbaddr-";
const NOTE_PREFIX: &str = "lbaddr-set-";
/// A note spells each key as a hash, since a value has only 63 characters.
const HASH_BYTES: usize = 2;
const KEYS_IN_A_NOTE: usize = 15;

fn is_label_note(key: &str) -> bool {
    key.starts_with(NOTE_PREFIX)
}

/// `labels`, with the notes of those that are a user's.
pub(crate) fn with_notes(labels: &Labels) -> Labels {
    let users = labels.keys().filter(|key| !key.starts_with(OWN_PREFIX));
    let hashes = Vec::from_iter(users.map(|key| short_hash(key, HASH_BYTES)));
    let mut noted = labels.clone();
    for (index, hashes) in hashes.chunks(KEYS_IN_A_NOTE).enumerate() {
        noted.insert(format!("{NOTE_PREFIX}{}", index + 1), hashes.concat());
    }
    noted
}

/// Those of `found` that someone else has set, and that `wanted` does not name.
pub(crate) fn others_labels(found: &Labels, wanted: &Labels) -> Labels {
    let notes = found.iter().filter(|(key, _)| is_label_note(key));
    let mut dropped: BTreeSet<&[u8]> =
        notes.flat_map(|(_, note)| note.as_bytes().chunks(2 * HASH_BYTES)).collect();
    for key in wanted.keys() {
        dropped.remove(short_hash(key, HASH_BYTES).as_bytes());
    }
    let mut others = found.clone();
    others.retain(|key, _| !key.starts_with(OWN_PREFIX) && !wanted.contains_key(key));
    others.retain(|key, _| !dropped.contains(short_hash(key, HASH_BYTES).as_bytes()));
    others
}

/// A change to some labels. The rest stay as they are by the time that it is sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LabelEdit {
    pub set: Labels,
    pub remove: BTreeSet<String>,
}

impl LabelEdit {
    pub(crate) fn setting(labels: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { set: labels.into_iter().collect(), remove: BTreeSet::new() }
    }

    pub(crate) fn removing<'k>(keys: impl IntoIterator<Item = &'k str>) -> Self {
        Self { set: Labels::new(), remove: keys.into_iter().map(String::from).collect() }
    }

    /// Leaves `wanted` as the only labels of ours.
    pub(crate) fn between(found: &Labels, wanted: &Labels) -> Self {
        let (set, others) = (with_notes(wanted), others_labels(found, wanted));
        let remove = found.keys().filter(|key| !set.contains_key(*key) && !others.contains_key(*key));
        Self { remove: remove.cloned().collect(), set }
    }

    pub(crate) fn applied_to(&self, found: &Labels) -> Labels {
        let mut labels = found.clone();
        labels.retain(|key, _| !self.remove.contains(key));
        labels.extend(self.set.clone());
        labels
    }

    /// Those of `labels` that it sets or removes, less the notes.
    pub(crate) fn concerned(&self, labels: &Labels) -> Labels {
        let mut labels = labels.clone();
        labels.retain(|key, _| {
            !is_label_note(key) && (self.set.contains_key(key) || self.remove.contains(key))
        });
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_was_set_is_removed_however_many_there_are() {
        let ours = Labels::from_iter((0..56).map(|number| (format!("key-{number}"), "x".into())));
        let others = Labels::from([("cost-center".into(), "7".into())]);
        let labelled = LabelEdit::between(&others, &ours).applied_to(&others);
        assert_eq!(labelled.len(), 56 + 4 + 1);
        assert!(labelled.values().all(|value| value.len() <= 63));
        assert_eq!(LabelEdit::between(&labelled, &Labels::new()).applied_to(&labelled), others);
    }
}
