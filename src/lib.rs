//! Gives Google Cloud internal load balancers an IP address and keeps it.

#[macro_use]
mod open_enum;

pub mod address;
pub mod audit;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod compute;
#[cfg(feature = "controller")]
pub mod controller;
mod document;
pub mod ilb;
pub mod range;
pub mod store;

pub use address::AddressManager;
pub use document::{FileError, MAX_FILE_BYTES};
