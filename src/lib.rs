//! Gives Google Cloud internal load balancers an IP address and keeps it.

pub mod compute;
mod document;
pub mod range;
pub mod store;

pub use document::{FileError, MAX_FILE_BYTES};
