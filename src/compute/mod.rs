//! Compute Engine: its resources, the traits through which we reach them, and a REST client.

#[cfg(any(feature = "balancers", feature = "client"))]
mod base_url;
#[cfg(feature = "client")]
mod client;
mod error;
mod filter;
mod incarnation;
pub(crate) mod ingress;
mod link;
mod listing;
mod merge_patch;
#[cfg(test)]
pub(crate) mod mock;
mod name;
mod priority;
mod priority_queue;
pub(crate) mod resources;
mod service;
mod update;

#[cfg(any(feature = "balancers", feature = "client"))]
pub use base_url::BaseUrl;
#[cfg(feature = "google-auth")]
pub use client::ApplicationDefault;
#[cfg(feature = "client")]
pub(crate) use client::raw;
#[cfg(feature = "client")]
pub use client::{Client, ClientBuilder, RateLimit, Token, TokenSource};
pub(crate) use error::if_found;
pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
pub(crate) use incarnation::Incarnation;
pub(crate) use link::PartialLink;
pub use link::{Kind, Link, Scope, SubnetRef};
pub use listing::{Listing, Unreadable};
pub use name::{ParseError, ProjectId, Region, ResourceName};
pub(crate) use name::{checked_text, serde_as_text};
pub(crate) use priority::{Priority, SharedPriority};
pub(crate) use priority_queue::PriorityQueue;
pub use resources::*;
pub(crate) use service::Typed;
pub use service::{AddressService, ComputeService, LabelWrite, RunningOperations};
pub use update::Update;
