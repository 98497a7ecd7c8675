//! Live load balancers in other forms: as specs that adopt them, and as Terraform resources.

mod export;
mod import;

pub use export::Terraform;
pub use import::{Import, Imported, Skipped};
