//! Calls to the Kubernetes API server.

mod call;
mod events;
pub(super) mod logging_config;
pub(super) mod namespaces;
mod services;
pub(super) mod watch;

pub(super) use self::{
    call::call,
    events::Events,
    namespaces::{NamespacePools, namespace_pools},
    services::{ServiceApi, each_service},
    watch::Seen,
};
