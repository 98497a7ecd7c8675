//! What the command line needs beyond the documented API. It may change in any release.

pub use crate::{
    convert::{Import, Imported, Skipped, Terraform},
    ilb::model::{AdoptedPart, Intent, Removal, Request},
};
