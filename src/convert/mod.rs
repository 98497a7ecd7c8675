//! Live load balancers in other forms: as specs that adopt them, and as Terraform resources.

mod export;
mod import;

pub use export::{Terraform, TerraformState, removed_blocks};
pub use import::{Import, Imported, Skipped};
