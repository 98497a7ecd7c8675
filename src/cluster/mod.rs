//! The parts of a Kubernetes-compatible control plane that give a Service its cluster IP and node ports.
//!
//! Start with [`Services`]. It is built on [`Registry`], which stores any kind of object. [`MasterService`] and
//! [`MasterCountReconciler`] announce the control plane's own replicas.
//!
//! The types are those of `k8s-openapi`, so a program must enable one of that crate's version features.
//!
//! ```
//! use std::sync::Arc;
//! use lbaddr::{cluster::{Manifests, ServiceRanges, Services}, store::MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ranges = ServiceRanges::new(&["10.96.0.0/16".parse()?], "30000-32767".parse()?)?;
//! let services = Services::new(Arc::new(MemoryStore::new()), ranges);
//! services.initialize().await?;
//!
//! let file = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80}]}}";
//! let manifest = Manifests::parse(file.as_bytes())?.services.remove(0);
//! let spec = services.create(manifest).await?.object.spec.unwrap();
//! assert!(spec.cluster_ip.unwrap().starts_with("10.96."));
//! assert!(spec.ports.unwrap()[0].node_port >= Some(30000));
//! # Ok(()) }
//! ```

mod endpoints;
mod error;
mod manifest;
mod master;
mod name;
mod registry;
mod service;
mod syntax;

pub use self::{
    endpoints::{EndpointsApi, MasterCountReconciler},
    error::{Error, ErrorKind, FieldError, Result},
    manifest::{Manifests, Skipped},
    master::MasterService,
    name::ObjectName,
    registry::{Effect, HookError, Object, Registry, Strategy, Written},
    service::{ServiceRanges, Services},
};

/// An optional list, as a list.
fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// To Kubernetes, an empty or zero field is an absent one. One spelling lets objects be compared.
fn tidy<T: Default + PartialEq>(field: &mut Option<T>) {
    field.take_if(|value| *value == T::default());
}
