//! Gives Google Cloud internal load balancers an IP address, and never loses it, leaks it, or deletes someone
//! else's.
//!
//! | To | Start at | Feature |
//! |---|---|---|
//! | Keep an IP around a forwarding rule that you create | [`AddressManager`] | |
//! | Have whole load balancers made | [`ilb::Provisioner`] | |
//! | Talk to Google | [`compute::Client`] | `google-auth` (default) for its credentials |
//! | Find and remove leftovers | [`audit`] | |
//! | Find what has an IP, and why it does not answer | [`diagnosis`] | |
//! | Serve Kubernetes Services | `controller` | `controller` |
//! | Allocate cluster IPs and ports | [`range`], [`store`] | `sqlite`, `etcd` |
//! | Store Services, as an API server does | `cluster` | `cluster` |
//!
//! Everything runs on tokio. The crate `lbaddr-fakes` has a fake cloud for your tests, which the examples here
//! use in place of a client.

// A build of only some features leaves shared helpers unused. The full build still finds dead code.
#![cfg_attr(not(all(feature = "cluster", feature = "controller")), allow(dead_code, unused_imports))]

#[macro_use]
mod open_enum;

pub mod address;
pub mod audit;
mod cause;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod compute;
#[cfg(feature = "controller")]
pub mod controller;
mod converge;
mod convert;
pub mod diagnosis;
mod document;
pub mod ilb;
#[doc(hidden)]
pub mod internal;
mod naming;
pub mod range;
pub mod store;
mod text;

pub use address::AddressManager;
/// For implementing this crate's traits.
pub use async_trait::async_trait;
pub use document::{FileError, MAX_FILE_BYTES};
/// For the ranges in this crate's signatures.
pub use ipnet;
/// For the times in this crate's signatures.
pub use jiff;
/// For the Kubernetes objects in this crate's signatures.
#[cfg(any(feature = "cluster", feature = "controller"))]
pub use k8s_openapi;
/// For the Kubernetes client in this crate's signatures.
#[cfg(any(feature = "cluster", feature = "controller"))]
pub use kube;
/// For the JSON values in this crate's signatures.
pub use serde_json;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/library.md")]
struct ExamplesInTheManual;
