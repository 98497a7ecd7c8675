//! Hands out the IPs or ports of a range, each to one holder, by Kubernetes' rules and in its format.
//!
//! [`Allocator`] works in memory. [`StoredAllocator`] keeps the range in a [`Store`](crate::store::Store), which
//! many processes can share; an [`Operation`] ties its values to a write of the caller's, and
//! [`repair`](StoredAllocator::repair) takes back those that leaked. A [`Snapshot`] is the state of either.
//!
//! ```
//! use lbaddr::range::{Allocator, Error};
//!
//! let ports = Allocator::new("30000-32767".parse()?);
//! ports.allocate(30080)?;
//! assert_eq!(ports.allocate(30080), Err(Error::AlreadyAllocated(30080.into())));
//!
//! let any = ports.allocate_next()?;
//! assert!(ports.has(any));
//! assert_eq!((ports.used(), ports.free()), (2, 2766));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocator;
mod batch;
mod bitmap;
mod codec;
mod error;
mod holding;
mod name;
mod operation;
mod record;
mod repair;
mod set;
mod snapshot;
mod spec;
mod stored;
mod value;

#[cfg(feature = "cluster")]
pub(crate) use self::set::Resize;
pub use self::{
    allocator::Allocator,
    error::{Error, ParseError, Result},
    holding::Holding,
    name::RangeName,
    operation::Operation,
    repair::RepairReport,
    snapshot::Snapshot,
    spec::Range,
    stored::StoredAllocator,
    value::Value,
};
