//! Gives Google Cloud internal load balancers an IP address, and never loses it, leaks it, or deletes someone
//! else's.
//!
//! | To | Start at | Feature |
//! |---|---|---|
//! | Keep an IP around a forwarding rule that you create | [`AddressManager`] | |
//! | Have whole load balancers made | [`ilb::Provisioner`] | `balancers` |
//! | Talk to Google | [`compute::Client`] | `client`; `google-auth` for its credentials |
//! | Find and remove leftovers | [`audit`] | `balancers` |
//! | Find what has an IP, and why it does not answer | [`diagnosis`] | `balancers` |
//! | Serve Kubernetes Services | `controller` | `controller` |
//! | Allocate cluster IPs and ports | [`range`], [`store`] | `ranges`; `sqlite`, `etcd` |
//! | Store Services, as an API server does | `cluster` | `cluster` |
//!
//! The default features are `balancers`, `google-auth` and `ranges`. Everything runs on tokio. The crate
//! `lbaddr-fakes` has a fake cloud for your tests, which the examples here use in place of a client.

// A build of only some features leaves shared helpers unused. The full build still finds dead code.
#![cfg_attr(
    not(all(feature = "client", feature = "cluster", feature = "controller")),
    allow(dead_code, unreachable_pub, unused_imports)
)]

#[macro_use]
mod open_enum;

pub mod address;
#[cfg(feature = "balancers")]
pub mod audit;
mod cause;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod compute;
#[cfg(feature = "controller")]
pub mod controller;
mod converge;
#[cfg(feature = "balancers")]
mod convert;
#[cfg(feature = "balancers")]
pub mod diagnosis;
#[cfg(any(feature = "balancers", feature = "ranges"))]
mod document;
#[cfg(feature = "balancers")]
pub mod ilb;
#[cfg(feature = "balancers")]
#[doc(hidden)]
pub mod internal;
mod naming;
#[cfg(feature = "ranges")]
pub mod range;
#[cfg(feature = "balancers")]
mod saved_plan;
#[cfg(feature = "balancers")]
mod scratch;
#[cfg(feature = "ranges")]
pub mod store;
mod text;

pub use address::AddressManager;
/// For implementing this crate's traits.
pub use async_trait::async_trait;
#[cfg(any(feature = "balancers", feature = "ranges"))]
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
#[doc = include_str!("../docs/fake-cloud.md")]
struct ExamplesInTheManual;
