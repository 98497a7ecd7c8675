//! Holds one IP under one name, and knows whose every address is.
//!
//! Start at [`AddressManager`].

mod batch;
mod error;
mod hold;
mod identity;
mod manager;
mod marker;
mod plan;
mod reader;
mod release;
mod reserve;
mod wanted;

pub use batch::hold_all;
pub use error::{Error, Holder, Mismatch};
pub use manager::{AddressManager, AddressManagerBuilder};
pub use marker::{Marker, MarkerKind, Owner, ServiceName};
pub use plan::{Change, Held, HoldPlan, Ownership};

pub(crate) use error::listed;
pub(crate) use identity::{Identity, Standing, derived_name, name_stem, short_hash};
pub(crate) use marker::Memory;
pub(crate) use reserve::{Patience, delete, is_unsettled, reserve};
pub(crate) use wanted::{Source, Target, Wanted, check_users};
