//! The rules for `metadata`, which every kind shares.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use crate::{
    cluster::{
        Error, Result,
        error::Problems,
        items,
        syntax::{self, Checked},
        tidy,
    },
    store::Version,
};

/// No vowels, nor digits that look like them, so that a suffix spells no word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_GENERATED_LENGTH: usize = 63;
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const STANDARD_FINALIZERS: [&str; 3] = ["kubernetes", "orphan", "foregroundDeletion"];

pub(super) fn normalize(meta: &mut ObjectMeta) {
    for text in [&mut meta.name, &mut meta.generate_name, &mut meta.uid, &mut meta.resource_version] {
        tidy(text);
    }
    tidy(&mut meta.labels);
    tidy(&mut meta.annotations);
    tidy(&mut meta.finalizers);
    tidy(&mut meta.owner_references);
    // Server-side apply is not implemented, so its records would go stale.
    (meta.managed_fields, meta.self_link) = (None, None);
}

pub(super) fn generate_name(prefix: &str) -> String {
    let suffix =
        (0..SUFFIX_LENGTH).map(|_| char::from(SUFFIX_LETTERS[rand::random_range(0..SUFFIX_LETTERS.len())]));
    prefix.chars().take(MAX_GENERATED_LENGTH - SUFFIX_LENGTH).chain(suffix).collect()
}

/// The version that a request is conditional on.
pub(super) fn version(meta: &ObjectMeta) -> Result<Option<Version>> {
    let Some(text) = &meta.resource_version else { return Ok(None) };
    let malformed =
        |_| Error::invalid_field("metadata.resourceVersion", format!("{text:?} is not a version"));
    Ok(Some(text.parse::<u64>().map_err(malformed)?).filter(|number| *number != 0).map(Version::from))
}

/// Kubernetes keeps whole seconds.
fn now() -> Option<Time> {
    jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).ok().map(Time)
}

pub(super) fn stamp_new(meta: &mut ObjectMeta) {
    meta.uid = Some(uuid::Uuid::new_v4().to_string());
    meta.creation_timestamp = now();
    (meta.resource_version, meta.deletion_timestamp, meta.deletion_grace_period_seconds) = (None, None, None);
}

pub(super) fn stamp_terminating(meta: &mut ObjectMeta) {
    (meta.deletion_timestamp, meta.deletion_grace_period_seconds) = (now(), Some(0));
}

/// Copies what only the registry may set.
pub(super) fn carry_over(meta: &mut ObjectMeta, old: &ObjectMeta) {
    meta.uid.clone_from(&old.uid);
    meta.resource_version.clone_from(&old.resource_version);
    meta.creation_timestamp.clone_from(&old.creation_timestamp);
    (meta.generation, meta.deletion_grace_period_seconds) =
        (old.generation, old.deletion_grace_period_seconds);
    if old.deletion_timestamp.is_some() {
        meta.deletion_timestamp.clone_from(&old.deletion_timestamp);
    }
}

pub(super) fn validate(
    meta: &ObjectMeta,
    old: Option<&ObjectMeta>,
    check_name: impl Fn(&str) -> Checked,
) -> Problems {
    let mut problems = Problems::default();
    if let Some(prefix) = &meta.generate_name {
        let as_name = prefix.strip_suffix('-').map_or_else(|| prefix.clone(), |start| format!("{start}a"));
        problems.check("metadata.generateName", check_name(&as_name));
    }
    problems.check("metadata.name", check_name(meta.name.as_deref().unwrap_or_default()));
    syntax::labels(&meta.labels, "metadata.labels", &mut problems);

    let mut annotation_bytes = 0;
    for (key, value) in meta.annotations.iter().flatten() {
        problems.check("metadata.annotations", syntax::qualified_name(&key.to_ascii_lowercase()));
        annotation_bytes += key.len() + value.len();
    }
    problems.add_if(
        annotation_bytes > MAX_ANNOTATION_BYTES,
        "metadata.annotations",
        "may hold at most 256 KiB",
    );

    validate_owners(meta, &mut problems);
    for (index, finalizer) in items(&meta.finalizers).iter().enumerate() {
        problems.check("metadata.finalizers", syntax::qualified_name(finalizer));
        problems.add_if(
            !finalizer.contains('/') && !STANDARD_FINALIZERS.contains(&finalizer.as_str()),
            format_args!("metadata.finalizers[{index}]"),
            "must start with a domain, as in example.com/cleanup",
        );
    }
    if let Some(old) = old {
        let is_changed = meta.deletion_timestamp != old.deletion_timestamp;
        problems.add_if(is_changed, "metadata.deletionTimestamp", "is set only by a delete");
        let known = BTreeSet::from_iter(items(&old.finalizers));
        let is_new = |finalizer| !known.contains(finalizer);
        let adds_late = old.deletion_timestamp.is_some() && items(&meta.finalizers).iter().any(is_new);
        problems.add_if(
            adds_late,
            "metadata.finalizers",
            "none may be added while the object is being deleted",
        );
    }
    problems
}

fn validate_owners(meta: &ObjectMeta, problems: &mut Problems) {
    let owners = items(&meta.owner_references);
    for owner in owners {
        let parts = [
            ("apiVersion", &owner.api_version),
            ("kind", &owner.kind),
            ("name", &owner.name),
            ("uid", &owner.uid),
        ];
        for (part, text) in parts {
            problems.add_if(text.is_empty(), format_args!("metadata.ownerReferences.{part}"), "is required");
        }
    }
    let controllers = owners.iter().filter(|owner| owner.controller == Some(true)).count();
    problems.add_if(controllers > 1, "metadata.ownerReferences", "only one may be the controller");
}
