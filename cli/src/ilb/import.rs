//! `ilb import`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{ArgGroup, Args};
use lbaddr::{
    compute::ResourceName,
    ilb::Spec,
    internal::{Import, Imported, Skipped, TerraformState, removed_blocks},
};
use serde_json::json;

use crate::{
    failure::{Failure, Outcome},
    input::{read_file, shown},
    options::Options,
    output,
};

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
#[command(after_help = "It only reads. Applying the entries takes the load balancers over in place.")]
pub(crate) struct ImportArgs {
    /// A forwarding rule of each load balancer
    #[arg(group = "which", value_name = "RULE")]
    rules: Vec<ResourceName>,
    /// Every load balancer of the region that lbaddr does not manage yet
    #[arg(long, group = "which")]
    all: bool,
    /// Print, in place of the entries, the blocks by which Terraform lets go of what they take over
    #[arg(long)]
    removed_blocks: bool,
    /// What `terraform state pull` prints, or - for standard input. It tells each resource's address
    #[arg(long, value_name = "FILE", requires = "removed_blocks")]
    state: Option<PathBuf>,
}

impl ImportArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let (client, region) = (options.cloud.client()?, options.cloud.region()?);
        let state = match &self.state {
            Some(path) => Some(read_state(path).await?),
            None => None,
        };
        let Import { entries, skipped, taken, .. } = if self.all {
            Import::all(&*client, &region).await?
        } else {
            Import::rules(&*client, &region, self.rules).await?
        };
        if self.removed_blocks {
            let hcl = removed_blocks(&taken, state.as_ref()).join("\n");
            output::result(options, &json!({"terraform": hcl}), || hcl.lines())?;
            if hcl.is_empty() && !taken.is_empty() {
                output::note("the state has nothing that these entries take over");
            }
        } else {
            let specs: Vec<&Spec> = entries.iter().map(|entry| &entry.spec).collect();
            // Each begins with `---`, so that the output can be appended to a file.
            let yaml: String = specs.iter().map(|spec| format!("---\n{}", spec.to_yaml())).collect();
            output::result(options, &specs, || yaml.lines())?;
        }

        for Imported { spec, notes, .. } in &entries {
            notes.iter().for_each(|note| output::note(format_args!("warning: {}: {note}", spec.id().name())));
        }
        let mut status = ExitCode::SUCCESS;
        for Skipped { rule, reason, .. } in &skipped {
            if self.all {
                output::note(format_args!("skipped forwarding rule {rule}: {reason}"));
            } else {
                let failure = Failure::failed(format!("cannot import forwarding rule {rule}: {reason}"));
                status =
                    failure.hint("`lbaddr ilb list` shows every load balancer, and whose it is").report();
            }
        }
        if self.all && entries.is_empty() {
            output::note(format_args!("{region} has no load balancer to import"));
        }
        Ok(status)
    }
}

async fn read_state(path: &Path) -> Result<TerraformState, Failure> {
    serde_json::from_slice(&read_file(path).await?).map_err(|error| {
        Failure::usage(format!("{} is not a Terraform state: {error}", shown(path)))
            .hint("give it what `terraform state pull` prints")
    })
}
