//! What the command line needs beyond the documented API. It may change in any release.

pub use crate::{
    audit::prune::candidates::Candidate,
    compute::resources::wire::parse_cidr,
    convert::{Import, Imported, Skipped, Terraform, TerraformState, removed_blocks},
    ilb::model::{Amendment, Intent, Removal, Request},
    ilb::plan::{Approvals, approve_deletes},
    ilb::spec::{Defaults, Expansion},
    saved_plan::{SavedPlan, SavedPlanError},
    scratch::PartNames,
};

#[cfg(feature = "client")]
pub use crate::compute::raw::{Observer, OnReply, RawReply, RawRequest, operation_error};

#[cfg(feature = "controller")]
pub use crate::controller::internal::*;
