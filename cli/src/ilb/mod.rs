//! The `ilb` commands.

mod abandon;
mod apply;
mod batch;
mod delete;
mod export;
mod import;
mod interruption;
mod list;
mod plan;
mod provisioner;
mod prune;
mod saved_plan;
mod status;
mod status_of_files;
mod validate;

use clap::Subcommand;

pub(crate) use self::plan::text::step_lines;
use crate::{failure::Outcome, options::Options, places::PlaceArgs};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Report every mistake in load balancer files, without credentials or requests
    Validate(validate::ValidateArgs),
    /// Print the JSON Schema of a load balancer file, for editors
    Schema,
    /// Show what `apply` would write
    Plan(plan::PlanArgs),
    /// Make the cloud match a file, and print each load balancer's IPs
    Apply(apply::ApplyArgs),
    /// List the project's load balancers, whoever made them
    List(PlaceArgs),
    /// Follow connections through a load balancer, and say where they stop
    Status(status::StatusArgs),
    /// Delete whatever is left of a load balancer, or of each one in a file
    Delete(delete::DeleteArgs),
    /// Print entries that describe live load balancers, whoever made them, and adopt them when applied
    Import(import::ImportArgs),
    /// Give up a load balancer, and delete nothing
    Abandon(abandon::AbandonArgs),
    /// Print a load balancer as Terraform resources with import blocks
    Export(export::ExportArgs),
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        match self {
            Self::Validate(command) => command.run(options).await,
            Self::Schema => validate::schema(),
            Self::Plan(command) => command.run(options).await,
            Self::Apply(command) => command.run(options).await,
            Self::List(places) => list::run(&places, options).await,
            Self::Status(command) => command.run(options).await,
            Self::Delete(command) => command.run(options).await,
            Self::Import(command) => command.run(options).await,
            Self::Abandon(command) => command.run(options).await,
            Self::Export(command) => command.run(options).await,
        }
    }
}
