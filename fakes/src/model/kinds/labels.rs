//! The labels of addresses and forwarding rules.

use serde_json::Value;

use super::offers;
use crate::{
    Origin, Quirk,
    error::{ApiError, Result},
    model::{Action, Body, Record, context::Context, record::fingerprint},
};

const MAX_LABELS: usize = 64;
const MAX_LEN: usize = 63;

pub(in crate::model) fn on_insert(context: &Context, body: &mut Body) -> Result<()> {
    if offers(context.link, Action::SetLabels) {
        let keeps = context.origin == Origin::Direct || context.has(Quirk::KeepLabelsOnInsert);
        let sent = read(body)?;
        let labels = if keeps { sent } else { Value::Null };
        body.set("labelFingerprint", fingerprint(&labels));
        body.set("labels", labels);
    }
    Ok(())
}

pub(in crate::model) fn set(current: &Record, body: &Body) -> Result<Record> {
    let labels = read(body)?;
    if body.get("labelFingerprint") != current.text("labelFingerprint") {
        return Err(ApiError::condition_not_met(
            "Labels fingerprint either invalid or resource labels have changed",
        ));
    }
    Ok(current.with_fields([("labelFingerprint", fingerprint(&labels).into()), ("labels", labels)]))
}

/// The labels, or null if there are none.
fn read(body: &Body) -> Result<Value> {
    let labels = match body.get("labels") {
        Value::Null => return Ok(Value::Null),
        Value::Object(labels) if labels.is_empty() => return Ok(Value::Null),
        labels => labels.as_object().ok_or_else(|| body.invalid("labels", "Must be an object."))?,
    };
    body.ensure(labels.len() <= MAX_LABELS, "labels", "There can be at most 64 labels.")?;
    let is_valid = |(key, value): (&String, &Value)| {
        key.starts_with(is_letter) && is_label_text(key) && value.as_str().is_some_and(is_label_text)
    };
    let rule =
        "Keys and values have at most 63 lowercase letters, digits, '_' and '-'; keys start with a letter.";
    body.ensure(labels.iter().all(is_valid), "labels", rule)?;
    Ok(labels.clone().into())
}

fn is_letter(character: char) -> bool {
    character.is_alphabetic() && !character.is_uppercase()
}

fn is_label_text(text: &str) -> bool {
    text.chars().count() <= MAX_LEN
        && text.chars().all(|c| is_letter(c) || c.is_numeric() || c == '_' || c == '-')
}
