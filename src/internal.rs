//! What the command line needs beyond the documented API. It may change in any release.

pub use crate::{
    compute::resources::wire::parse_cidr,
    convert::{Import, Imported, Skipped, Terraform},
    ilb::model::{AdoptedPart, Intent, Removal, Request},
    ilb::spec::{Defaults, Expansion},
};

#[cfg(feature = "controller")]
pub use crate::controller::internal::*;
