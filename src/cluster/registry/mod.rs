//! Stores the objects of one kind, as an API server does.

mod call;
mod metadata;
mod reservation;
mod strategy;
mod write;

use std::{fmt, sync::Arc, time::Duration};

use self::call::Call;
pub(super) use self::reservation::{Reservation, ValueAllocator};
pub use self::strategy::{HookError, Object, Strategy};
use super::{Error, ErrorKind, ObjectName, Result, syntax};
use crate::{
    range::Value,
    store::{Contention, Entry, Store, Version},
};

const NAME_ATTEMPTS: usize = 8;

/// What a write did, or in a dry run would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effect {
    /// The object is new.
    Created,
    /// The object has changed.
    Updated,
    /// The object was already as asked, so nothing was written.
    Unchanged,
    /// The object is marked as deleted, and stays until its finalizers are removed.
    Terminating,
    /// The object is gone: it was deleted, or an update removed its last finalizer.
    Deleted,
}

/// The reply to a write.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Written<T> {
    /// The object as it now is, or last was.
    pub object: T,
    /// What happened to it.
    pub effect: Effect,
    /// Values that it gave up but that may not have been freed. Repair frees them.
    pub leaked: Vec<Value>,
}

/// The objects of one kind in a store, as JSON under `/lbaddr/objects/`.
///
/// An object's resource version is the store's version of its key. A call that takes over a second is logged as
/// a warning, with the time of each step.
///
/// ```
/// use std::sync::Arc;
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use lbaddr::{cluster::{ErrorKind, Registry, Strategy}, store::MemoryStore};
///
/// struct Plain;
/// impl Strategy<ConfigMap> for Plain {}
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> lbaddr::cluster::Result<()> {
/// let maps = Registry::new(Arc::new(MemoryStore::new()), Plain);
/// let mut map = maps.create_named(&"shop/settings".parse()?, ConfigMap::default()).await?.object;
///
/// map.immutable = Some(true);
/// maps.update(map.clone()).await?;
/// assert_eq!(maps.update(map).await.unwrap_err().kind(), ErrorKind::Conflict);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Registry<T> {
    store: Arc<dyn Store>,
    strategy: Arc<dyn Strategy<T>>,
    allocator: Option<Arc<dyn ValueAllocator<T>>>,
    prefix: String,
    pub(super) is_dry_run: bool,
}

/// An object as it was read.
struct Stored<T> {
    key: String,
    object: T,
    version: Version,
    ttl: Option<Duration>,
}

impl<T: Object> Registry<T> {
    /// A registry that follows `strategy`.
    pub fn new(store: Arc<dyn Store>, strategy: impl Strategy<T>) -> Self {
        let resource = format!("{}.{}", T::plural(&()), T::group(&()));
        let prefix = format!("/lbaddr/objects/{}/", resource.trim_end_matches('.'));
        Self { store, strategy: Arc::new(strategy), allocator: None, prefix, is_dry_run: false }
    }

    pub(super) fn with_allocator(self, allocator: Arc<dyn ValueAllocator<T>>) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// The same registry, except that writes are only checked and answered. No after-hook runs.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { is_dry_run: true, ..self.clone() }
    }

    /// Reads one object.
    pub async fn get(&self, name: &ObjectName) -> Result<T> {
        let mut call = self.call("get", name);
        let stored = self.read(name, &mut call).await.and_then(|stored| stored.ok_or_else(not_found));
        call.finish(stored.map(|stored| self.decorated(stored.object)))
    }

    /// Reads the objects of one namespace, or of all, as they were at one instant.
    pub async fn list(&self, namespace: Option<&str>) -> Result<Vec<T>> {
        let mut call = Call::start("list", T::plural(&()).into());
        let objects = async {
            let mut prefix = self.prefix.clone();
            if let Some(namespace) = namespace.filter(|_| self.strategy.is_namespaced()) {
                syntax::dns_label(namespace)
                    .map_err(|cause| Error::invalid_field("metadata.namespace", cause))?;
                prefix += &format!("{namespace}/");
            }
            call.step("read");
            let entries = self.store.list(&prefix).await?;
            call.step("decode");
            entries.into_iter().map(|entry| Ok(self.decorated(self.decode(entry)?.object))).collect()
        }
        .await;
        call.finish(objects)
    }

    /// Stores a new object. One with a `generateName` and no name gets a random suffix that is free.
    pub async fn create(&self, mut object: T) -> Result<Written<T>> {
        self.normalize(&mut object);
        let prefix = object.meta().generate_name.clone().filter(|_| object.meta().name.is_none());
        let mut name = ObjectName::of(object.meta());
        if let Some(prefix) = &prefix {
            name = ObjectName::new(name.namespace(), format!("{prefix}*"));
        }
        let mut call = self.call("create", &name);
        let created = async {
            if metadata::version(object.meta())?.is_some() {
                return Err(Error::invalid_field(
                    "metadata.resourceVersion",
                    "must not be set on a new object",
                ));
            }
            for _ in 0..if prefix.is_some() { NAME_ATTEMPTS } else { 1 } {
                if let Some(prefix) = &prefix {
                    object.meta_mut().name = Some(metadata::generate_name(prefix));
                }
                if let Some(created) = self.insert(object.clone(), &mut call).await? {
                    return Ok(created);
                }
            }
            Err(Error::new(ErrorKind::AlreadyExists, "already exists"))
        }
        .await;
        call.finish_write(created)
    }

    /// Stores a new object under `name`. Its own metadata must agree, or be blank.
    pub async fn create_named(&self, name: &ObjectName, mut object: T) -> Result<Written<T>> {
        let meta = object.meta_mut();
        for (field, given, wanted) in
            [("name", &mut meta.name, name.name()), ("namespace", &mut meta.namespace, name.namespace())]
        {
            if let Some(given) =
                given.replace(wanted.into()).filter(|given| !given.is_empty() && given != wanted)
            {
                let error = Error::invalid_field(
                    format!("metadata.{field}"),
                    format!("is {given:?}, not {wanted:?}"),
                );
                return self.call("create", name).finish(Err(error));
            }
        }
        self.create(object).await
    }

    /// Replaces an object. It is a conflict if the given resource version or UID is not the stored one.
    pub async fn update(&self, mut object: T) -> Result<Written<T>> {
        self.normalize(&mut object);
        let name = ObjectName::of(object.meta());
        let (mut call, mut contention) = (self.call("update", &name), Contention::default());
        let updated = async {
            loop {
                let written = match self.read(&name, &mut call).await? {
                    Some(stored) => self.replace(stored, object.clone(), &mut call).await?,
                    None if !self.strategy.allows_create_on_update() => return Err(not_found()),
                    None if object.meta().uid.is_some() => return Err(conflict()),
                    None => self.insert(object.clone(), &mut call).await?,
                };
                match written {
                    Some(written) => return Ok(written),
                    None => pause(&mut contention, &mut call).await?,
                }
            }
        }
        .await;
        call.finish_write(updated)
    }

    /// Deletes an object, or marks it as terminating if it has finalizers.
    pub async fn delete(&self, name: &ObjectName) -> Result<Written<T>> {
        self.delete_if(name, |_| true).await
    }

    /// Deletes an object as long as `is_expected` says so of the stored one; otherwise it is a conflict.
    pub async fn delete_if(&self, name: &ObjectName, is_expected: impl Fn(&T) -> bool) -> Result<Written<T>> {
        let (mut call, mut contention) = (self.call("delete", name), Contention::default());
        let deleted = async {
            loop {
                let stored = self.read(name, &mut call).await?.ok_or_else(not_found)?;
                if !is_expected(&stored.object) {
                    return Err(conflict());
                }
                match self.remove(stored, &mut call).await? {
                    Some(written) => return Ok(written),
                    None => pause(&mut contention, &mut call).await?,
                }
            }
        }
        .await;
        call.finish_write(deleted)
    }

    fn path(&self, name: &ObjectName) -> String {
        if self.strategy.is_namespaced() { name.to_string() } else { name.name().into() }
    }

    fn call(&self, verb: &'static str, name: &ObjectName) -> Call {
        Call::start(verb, format!("{} {}", T::kind(&()), self.path(name)))
    }

    fn key(&self, name: &ObjectName) -> Result<String> {
        name.check().map(|()| format!("{}{}", self.prefix, self.path(name)))
    }

    fn normalize(&self, object: &mut T) {
        let meta = object.meta_mut();
        metadata::normalize(meta);
        meta.namespace = self.strategy.is_namespaced().then(|| ObjectName::of(meta).namespace().into());
    }

    async fn read(&self, name: &ObjectName, call: &mut Call) -> Result<Option<Stored<T>>> {
        call.step("read");
        self.store.get(&self.key(name)?).await?.map(|entry| self.decode(entry)).transpose()
    }

    fn decode(&self, Entry { key, value, version, ttl }: Entry) -> Result<Stored<T>> {
        let damaged =
            |cause: &dyn fmt::Display| Error::new(ErrorKind::Damaged, format!("{key} is damaged: {cause}"));
        let mut object: T =
            serde_json::from_slice(&value).map_err(|error| damaged(&error).caused_by(error))?;
        if self.key(&ObjectName::of(object.meta())).as_ref() != Ok(&key) {
            return Err(damaged(&"the object in it does not have that name"));
        }
        object.meta_mut().resource_version = Some(version.to_string());
        Ok(Stored { key, object, version, ttl })
    }

    fn decorated(&self, mut object: T) -> T {
        self.strategy.decorate(&mut object);
        object
    }
}

async fn pause(contention: &mut Contention, call: &mut Call) -> Result<()> {
    call.step("wait to retry");
    if contention.try_again().await { Ok(()) } else { Err(conflict()) }
}

fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "not found")
}

pub(super) fn conflict() -> Error {
    Error::new(ErrorKind::Conflict, "it has changed since it was read; read it again and redo the change")
}

impl<T> fmt::Debug for Registry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("prefix", &self.prefix)
            .field("is_dry_run", &self.is_dry_run)
            .finish()
    }
}
