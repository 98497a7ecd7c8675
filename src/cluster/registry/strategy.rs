//! What differs from one kind of object to the next.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};

use crate::cluster::{FieldError, syntax};

/// What a [`Registry`](super::Registry) can store: any type of `k8s-openapi`, or a custom resource of `kube`.
pub trait Object:
    kube::Resource<DynamicType = ()> + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<T> Object for T where
    T: kube::Resource<DynamicType = ()>
        + Clone
        + PartialEq
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Why an after-hook failed.
pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// The rules for one kind of object. Every method has a default.
///
/// A write runs, in order: prepare, validate, [`ttl`](Self::ttl), the write itself, the after-hook, and
/// [`decorate`](Self::decorate). The first three run again each time that the write loses a race. An update that
/// creates its object runs the methods for create.
#[async_trait]
#[expect(unused_variables, reason = "the names document the methods")]
pub trait Strategy<T: Object>: Send + Sync + 'static {
    /// Whether objects live in namespaces. They do by default.
    fn is_namespaced(&self) -> bool {
        true
    }

    /// Whether updating a missing object creates it. By default it is not found.
    fn allows_create_on_update(&self) -> bool {
        false
    }

    /// Whether an update without a resource version overwrites. By default it is invalid.
    fn allows_unconditional_update(&self) -> bool {
        false
    }

    /// Checks a name, and says what is wrong with it. By default it must be a DNS subdomain.
    fn validate_name(&self, name: &str) -> Result<(), String> {
        syntax::dns_subdomain(name)
    }

    /// Fills in defaults, and clears what a creator may not set. The name must stay as it is.
    fn prepare_for_create(&self, object: &mut T) {}

    /// Fills in defaults, and carries over what an update may not change. The name must stay as it is.
    fn prepare_for_update(&self, object: &mut T, old: &T) {}

    /// Checks an object, new or updated. The registry checks its metadata.
    fn validate(&self, object: &T) -> Vec<FieldError> {
        Vec::new()
    }

    /// Checks what an update changes.
    fn validate_update(&self, object: &T, old: &T) -> Vec<FieldError> {
        Vec::new()
    }

    /// How long the object lives, given what is left of its TTL. `None` or zero means for good.
    fn ttl(&self, object: &T, remaining: Option<Duration>) -> Option<Duration> {
        remaining
    }

    /// Runs once an object is created. An error reaches the caller, but the object stays.
    async fn after_create(&self, object: &T) -> Result<(), HookError> {
        Ok(())
    }

    /// Runs once an update is written. An error reaches the caller, but the update stays.
    async fn after_update(&self, object: &T) -> Result<(), HookError> {
        Ok(())
    }

    /// Changes an object on its way to the caller. What is stored stays as it is.
    fn decorate(&self, reply: &mut T) {}
}
