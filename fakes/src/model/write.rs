//! Checks a write, and applies it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use jiff::Timestamp;
use lbaddr::compute::{Kind, Link, Resource, ResourceId, Scope, Update};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Body, Document, Phase, Record, World,
    context::Context,
    kinds::{self, group, instance, labels},
    pool::Pool,
    record::fingerprint,
    timestamp, url,
};
use crate::{
    Change, Origin, Quirk, Verb,
    error::{ApiError, Result},
};

const MAX_DESCRIPTION_LEN: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Insert,
    Patch,
    Put,
    SetLabels,
    Attach,
    Detach,
    AddInstances,
    RemoveInstances,
    SetTags,
    Delete,
}

impl Action {
    /// The action that is POSTed to `method`, below a resource's URL.
    pub(crate) fn of_method(method: &str) -> Option<Self> {
        [
            Self::SetLabels,
            Self::Attach,
            Self::Detach,
            Self::AddInstances,
            Self::RemoveInstances,
            Self::SetTags,
        ]
        .into_iter()
        .find(|action| action.name() == method)
    }

    /// The API's name for the method, which is also the type of its Operation.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Patch => "patch",
            Self::Put => "update",
            Self::SetLabels => "setLabels",
            Self::Attach => "attachNetworkEndpoints",
            Self::Detach => "detachNetworkEndpoints",
            Self::AddInstances => "addInstances",
            Self::RemoveInstances => "removeInstances",
            Self::SetTags => "setTags",
            Self::Delete => "delete",
        }
    }

    pub(crate) fn verb(self) -> Verb {
        match self {
            Self::Insert => Verb::Insert,
            Self::Patch | Self::Put => Verb::Update,
            Self::SetLabels => Verb::SetLabels,
            Self::Attach | Self::AddInstances => Verb::Attach,
            Self::Detach | Self::RemoveInstances => Verb::Detach,
            Self::SetTags => Verb::SetTags,
            Self::Delete => Verb::Delete,
        }
    }
}

/// A write as it would cross the wire, however it came.
#[derive(Clone)]
pub(crate) struct Write {
    pub link: Link,
    /// The id that stood in place of the name.
    pub id: Option<ResourceId>,
    pub action: Action,
    pub body: Document,
    pub origin: Origin,
}

impl Write {
    pub(crate) fn new(link: &Link, action: Action, body: &impl Serialize, origin: Origin) -> Self {
        let body =
            if let Ok(Value::Object(body)) = serde_json::to_value(body) { body } else { Document::new() };
        Self { link: link.clone(), id: None, action, body, origin }
    }

    pub(crate) fn insert(resource: &Resource, origin: Origin) -> Self {
        Self::new(resource.link(), Action::Insert, resource, origin)
    }

    pub(crate) fn update(link: &Link, update: &Update, origin: Origin) -> Self {
        let in_place = if update.is_replacement() { Action::Put } else { Action::Patch };
        Self::new(
            link,
            update.custom_method().and_then(Action::of_method).unwrap_or(in_place),
            update,
            origin,
        )
    }

    pub(crate) fn delete(link: &Link, origin: Origin) -> Self {
        Self::new(link, Action::Delete, &(), origin)
    }
}

/// A write that was not refused.
pub(crate) struct Checked {
    /// What it would store, or `None` to delete.
    record: Option<Record>,
    picked: Vec<(Pool, IpAddr)>,
    late_error: Option<ApiError>,
    /// When its Operation ends, if that is after it has taken effect.
    pub drains_until: Option<Instant>,
}

impl World {
    /// The keys in which the labels of a `setLabels` differ from those that the resource has.
    pub(crate) fn changed_labels(&self, link: &Link, action: Action, body: &Document) -> Vec<String> {
        let Some(record) = self.store.get(link).filter(|_| action == Action::SetLabels) else {
            return Vec::new();
        };
        let (old, new) = (&record.document["labels"], body.get("labels").unwrap_or(&Value::Null));
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|labels| labels.keys());
        let keys: BTreeSet<&String> = keys.filter(|key| old.get(key) != new.get(key)).collect();
        keys.into_iter().cloned().collect()
    }

    /// The id of the resource that `write` is for.
    pub(crate) fn target_id(&mut self, write: &Write) -> ResourceId {
        if let Some(record) = self.store.get(&write.link) {
            return record.id;
        }
        let id = self.next_id();
        if write.action == Action::Insert {
            self.links_by_id.insert(id, write.link.clone());
        }
        id
    }

    /// Runs every check, and changes nothing.
    pub(crate) fn check(&self, write: &Write, id: ResourceId, phase: Phase) -> Result<Checked> {
        let Write { link, action, origin, .. } = write;
        if !kinds::offers(link, *action) {
            return Err(ApiError::invalid(format!("'{link}' has no method '{}'.", action.name())));
        }
        self.check_id(link, write.id)?;
        let current = (*action != Action::Insert).then(|| self.get(link)).transpose()?.map(Arc::as_ref);
        if phase != Phase::Apply {
            match current {
                None if self.store.get(link).is_some() => return Err(ApiError::already_exists(link)),
                Some(current)
                    if *action == Action::SetLabels
                        && current.is_finished
                        && self.quirks.has(Quirk::LabelWhileBusy) => {}
                _ if self.busy.contains_key(link) => return Err(ApiError::not_ready(link)),
                _ => {}
            }
        }
        let mut context = Context {
            world: self,
            link,
            origin: *origin,
            phase,
            current,
            references: Vec::new(),
            ips: Vec::new(),
            picked: Vec::new(),
            late_error: None,
            drains_until: None,
        };
        let body = || Body::new(write.body.clone());
        let record = match (action, current) {
            (Action::Delete, Some(current)) => check_delete(&mut context, current).map(|()| None)?,
            (Action::SetLabels, Some(current)) => Some(labels::set(current, &body())?),
            (Action::Attach, Some(current)) => Some(group::attach(&context, current, &body())?),
            (Action::Detach, Some(current)) => Some(group::detach(&mut context, current, &body())?),
            (Action::AddInstances, Some(current)) => Some(group::add_instances(&context, current, &body())?),
            (Action::RemoveInstances, Some(current)) => {
                Some(group::remove_instances(&mut context, current, &body())?)
            }
            (Action::SetTags, Some(current)) => Some(instance::set_tags(current, body())?),
            (_, Some(current)) => Some(check_update(&mut context, current, write)?),
            (_, None) => Some(check_insert(&mut context, body(), id)?),
        };
        Ok(Checked {
            record,
            picked: context.picked,
            late_error: context.late_error,
            drains_until: context.drains_until,
        })
    }

    /// Marks the target of an accepted write as busy, and shows it if it is new.
    pub(crate) fn begin(&mut self, write: &Write, checked: Checked) {
        self.busy.insert(write.link.clone(), write.action.verb());
        if let Some(record) = checked.record.filter(|record| !record.is_finished) {
            self.store.put(record);
        }
    }

    /// Undoes [`Self::begin`].
    pub(crate) fn end(&mut self, write: &Write) {
        self.busy.remove(&write.link);
        if write.action == Action::Insert {
            self.store.take(&write.link);
        }
    }

    pub(crate) fn apply(&mut self, write: &Write, checked: Checked) -> Result<Change> {
        checked.late_error.map_or(Ok(()), Err)?;
        let link = &write.link;
        let before = self.store.get(link).cloned();
        self.last_picked.extend(checked.picked);
        match checked.record {
            Some(record) => self.store.put(record),
            None => {
                self.store.take(link);
                self.leave_groups(link);
                if let Some(deleted) = &before
                    && self.keeps_no_history
                {
                    self.links_by_id.remove(&deleted.id);
                }
            }
        }
        before.as_ref().inspect(|before| self.note_departures(before, self.drain_time(link)));
        let find_latest = |world: &Self| {
            world.store.get(link).or(before.as_ref()).cloned().ok_or_else(|| ApiError::not_found(link))
        };
        for (space, ip) in &find_latest(self)?.ips {
            self.refresh_users(space, *ip);
        }
        let latest = find_latest(self)?;
        if self.takes_consumer_rules {
            self.follow_consumer_rule(&latest, write.action);
        }
        Ok(Change { verb: write.action.verb(), origin: write.origin, at: Instant::now(), before, latest })
    }
}

fn check_insert(context: &mut Context, mut body: Body, id: ResourceId) -> Result<Record> {
    labels::on_insert(context, &mut body)?;
    let created =
        context.world.store.get(context.link).map(|shown| shown.text("creationTimestamp").to_owned());
    body.set("creationTimestamp", created.unwrap_or_else(|| timestamp(Timestamp::now())));
    let record = complete(context, body, id)?;
    if let Err(error) = context.world.check_room_for(&record.resource) {
        context.refuse_unless_late(Quirk::QuotaInOperation, error)?;
    }
    Ok(record)
}

fn check_update(context: &mut Context, current: &Record, write: &Write) -> Result<Record> {
    let sent = Body::new(write.body.clone());
    let needs_fingerprint = matches!(context.link.kind(), Kind::BackendService | Kind::ServiceAttachment)
        || sent.has("fingerprint");
    if needs_fingerprint && *sent.get("fingerprint") != current.document["fingerprint"] {
        return Err(ApiError::condition_not_met("Invalid fingerprint: the resource has changed."));
    }
    let mut fields = current.document.as_object().cloned().unwrap_or_default();
    let fixed = kinds::fixed_fields(context.link.kind());
    let mut patch = write.body.clone();
    if write.action == Action::Put {
        let kept = kinds::kept_by_put(context);
        fields.retain(|field, _| fixed.contains(&field.as_str()) || kept.contains(&field.as_str()));
        if !context.has(Quirk::NullClearsPolicies) {
            patch = Body::new(patch).into_document();
        }
    }
    merge_patch(&mut fields, &patch);
    let mut body = Body::new(fields);
    body.ensure(
        !body.has("name") || body.get("name") == current.text("name"),
        "name",
        "It cannot be changed.",
    )?;
    body.set("creationTimestamp", current.text("creationTimestamp"));
    let record = complete(context, body, current.id)?;
    match fixed.iter().find(|field| record.document[**field] != current.document[**field]) {
        Some(field) => Err(sent.invalid(field, "It cannot be changed.")),
        None => Ok(context.world.judge_endpoints(record, true)),
    }
}

fn check_delete(context: &mut Context, current: &Record) -> Result<()> {
    let world = context.world;
    let mut user = world.store.referrers(context.link).next().map(Arc::as_ref);
    if *context.link.kind() == Kind::Address && context.has(Quirk::RefuseDeleteInUse) {
        user = user
            .or_else(|| current.ips.iter().flat_map(|(space, ip)| world.holders(space, *ip).users).next());
    }
    user.map_or(Ok(()), |user| {
        context.refuse_unless_late(Quirk::InUseInOperation, ApiError::in_use(current.link(), user.link()))
    })
}

/// Applies the rules of the resource's kind, and fills in what every resource has.
fn complete(context: &mut Context, mut body: Body, id: ResourceId) -> Result<Record> {
    let link = context.link;
    let description = body.text("description")?.unwrap_or_default();
    let fits = description.chars().count() <= MAX_DESCRIPTION_LEN;
    body.ensure(fits, "description", "Must be at most 2048 characters.")?;
    kinds::check(context, &mut body)?;

    body.set("kind", format!("compute#{}", kinds::schema_name(link.kind())));
    body.set("id", id.0.to_string());
    body.set("name", link.name().as_str());
    body.set("selfLink", url(link));
    body.set_default("description", "");
    let place = || url(format_args!("projects/{}/{}", link.project(), link.scope()));
    body.set("region", matches!(link.scope(), Scope::Region(_)).then(place));
    body.set("zone", matches!(link.scope(), Scope::Zone(_)).then(place));
    if matches!(
        link.kind(),
        Kind::BackendService | Kind::ForwardingRule | Kind::Subnetwork | Kind::ServiceAttachment
    ) {
        body.set(
            "fingerprint",
            fingerprint((id, context.current.map(|current| current.text("fingerprint")))),
        );
    }

    let document = Value::from(body);
    let resource = Resource::from_reply(link.kind(), &document)
        .map_err(|error| ApiError::invalid(format!("Invalid JSON payload received. {error}")))?;
    Ok(Record {
        id,
        document,
        resource,
        is_finished: context.current.is_some() || context.phase != Phase::Accept,
        references: std::mem::take(&mut context.references),
        ips: std::mem::take(&mut context.ips),
        members: BTreeSet::new(),
        draining: BTreeMap::new(),
    })
}

/// RFC 7396: objects are merged, null removes, and anything else replaces.
fn merge_patch(target: &mut Document, patch: &Document) {
    for (field, value) in patch {
        match (target.get_mut(field), value) {
            (_, Value::Null) => drop(target.remove(field)),
            (Some(Value::Object(inner)), Value::Object(patch)) => merge_patch(inner, patch),
            _ => drop(target.insert(field.clone(), value.clone())),
        }
    }
}
