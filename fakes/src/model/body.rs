//! Reads a request's JSON, with the API's errors for what is wrong in it.

use std::{borrow::Cow, fmt::Display, ops::RangeInclusive, str::FromStr};

use lbaddr::compute::{Kind, Link};
use serde_json::Value;

use super::{Document, url};
use crate::error::{ApiError, Result};

/// An object of a request. Checking it also completes it, until it is what the API would return.
#[derive(Clone)]
pub(crate) struct Body {
    fields: Document,
    path: Cow<'static, str>,
}

impl Body {
    pub(crate) fn new(mut fields: Document) -> Self {
        fields.values_mut().for_each(drop_nulls);
        Self::at("resource".into(), fields)
    }

    /// The API takes null, empty text and an empty list as absent.
    fn at(path: Cow<'static, str>, mut fields: Document) -> Self {
        fields.retain(|_, value| {
            !(value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty))
        });
        Self { fields, path }
    }

    pub(super) fn into_document(self) -> Document {
        self.fields
    }

    pub(super) fn invalid(&self, field: &str, why: impl Display) -> ApiError {
        let value = match self.fields.get(field) {
            Some(Value::String(text)) => text.clone(),
            other => other.map(ToString::to_string).unwrap_or_default(),
        };
        ApiError::invalid_field(format_args!("{}.{field}", self.path), value, why)
    }

    pub(super) fn ensure(&self, holds: bool, field: &str, why: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(field, why)) }
    }

    pub(super) fn forbid(&self, field: &str, why: &str) -> Result<()> {
        self.ensure(!self.has(field), field, why)
    }

    pub(super) fn missing(&self, field: &str) -> ApiError {
        self.invalid(field, "This field must be set.")
    }

    pub(super) fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    pub(super) fn get(&self, field: &str) -> &Value {
        self.fields.get(field).unwrap_or(&Value::Null)
    }

    pub(super) fn set(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => self.remove(field),
            Value::Array(items) if items.is_empty() => self.remove(field),
            value => drop(self.fields.insert(field.into(), value)),
        }
    }

    pub(super) fn set_default(&mut self, field: &str, value: impl Into<Value>) {
        if !self.has(field) {
            self.set(field, value);
        }
    }

    pub(super) fn remove(&mut self, field: &str) {
        self.fields.remove(field);
    }

    fn typed<'a, T>(
        &'a self,
        field: &str,
        what: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || self.invalid(field, format_args!("Must be {what}."));
        self.fields.get(field).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub(super) fn text(&self, field: &str) -> Result<Option<&str>> {
        self.typed(field, "a string", Value::as_str)
    }

    pub(super) fn flag(&self, field: &str) -> Result<bool> {
        Ok(self.typed(field, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub(crate) fn parsed<T: FromStr>(&self, field: &str, what: &str) -> Result<Option<T>> {
        self.typed(field, what, |value| value.as_str()?.parse().ok())
    }

    pub(super) fn list<T>(
        &self,
        field: &str,
        what: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>> {
        let read_all = |value: &Value| value.as_array()?.iter().map(|item| read(item.as_str()?)).collect();
        Ok(self.typed(field, what, read_all)?.unwrap_or_default())
    }

    pub(super) fn choice(&self, field: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(text) = self.text(field)? else { return Ok(None) };
        let wrong = || self.invalid(field, format_args!("Must be one of {}.", choices.join(", ")));
        choices.iter().copied().find(|choice| *choice == text).map(Some).ok_or_else(wrong)
    }

    /// The first of `choices` is the default, and is filled in.
    pub(super) fn choice_or_first(&mut self, field: &str, choices: &[&'static str]) -> Result<&'static str> {
        self.set_default(field, choices[0]);
        Ok(self.choice(field, choices)?.unwrap_or(choices[0]))
    }

    pub(super) fn number(&self, field: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let wrong =
            || self.invalid(field, format_args!("Must be from {} to {}.", range.start(), range.end()));
        let read = |value: &Value| value.as_u64().filter(|number| range.contains(number)).ok_or_else(wrong);
        self.fields.get(field).map(read).transpose()
    }

    pub(super) fn number_or(&mut self, field: &str, range: RangeInclusive<u64>, default: u64) -> Result<u64> {
        self.set_default(field, default);
        Ok(self.number(field, range)?.unwrap_or(default))
    }

    /// An absent one is 0.
    pub(super) fn ratio(&self, field: &str) -> Result<f64> {
        let read = |value: &Value| value.as_f64().filter(|number| (0.0..=1.0).contains(number));
        Ok(self.typed(field, "from 0 to 1", read)?.unwrap_or(0.0))
    }

    /// Checks and completes the object in `field`, if there is one.
    pub(super) fn within(&mut self, field: &str, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if let Some(mut object) = self.object(field)? {
            check(&mut object)?;
            self.set(field, object);
        }
        Ok(())
    }

    /// Reads a full or partial URL, and respells it on Google's host.
    pub(super) fn link(&mut self, field: &str, kinds: &[Kind], from: &Link) -> Result<Option<Link>> {
        let Some(text) = self.text(field)? else { return Ok(None) };
        let link = resolve(text, kinds, from).ok_or_else(|| self.invalid(field, "The URL is malformed."))?;
        self.set(field, url(&link));
        Ok(Some(link))
    }

    pub(super) fn object(&self, field: &str) -> Result<Option<Self>> {
        let nested = |fields: &Document| Self::at(format!("{}.{field}", self.path).into(), fields.clone());
        Ok(self.typed(field, "an object", Value::as_object)?.map(nested))
    }

    pub(super) fn objects(&self, field: &str) -> Result<Vec<Self>> {
        let nested = |(index, item): (usize, &Value)| {
            Some(Self::at(format!("{}.{field}[{index}]", self.path).into(), item.as_object()?.clone()))
        };
        let read_all = |value: &Value| value.as_array()?.iter().enumerate().map(nested).collect();
        Ok(self.typed(field, "a list of objects", read_all)?.unwrap_or_default())
    }
}

impl From<Body> for Value {
    fn from(body: Body) -> Self {
        Self::Object(body.fields)
    }
}

/// For the objects that no check looks into.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A reference to one of `kinds`, which may leave out the project of the resource that it comes `from`.
pub(super) fn resolve(text: &str, kinds: &[Kind], from: &Link) -> Option<Link> {
    let link = text.parse().or_else(|_| format!("projects/{}/{text}", from.project()).parse::<Link>());
    link.ok().filter(|link| kinds.contains(link.kind()))
}

/// Like [`resolve`], but a bare name is in the same place as the resource that it comes `from`.
pub(super) fn resolve_name(text: &str, kind: Kind, from: &Link) -> Option<Link> {
    match text.parse() {
        Ok(name) => Some(Link::new(from.project().clone(), from.scope().clone(), kind, name)),
        Err(_) => resolve(text, &[kind], from),
    }
}
