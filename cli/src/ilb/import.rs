//! `ilb import`.

use std::process::ExitCode;

use clap::{ArgGroup, Args};
use lbaddr::{
    compute::ResourceName,
    ilb::Spec,
    internal::{Import, Imported, Skipped},
};

use crate::{
    failure::{Failure, Outcome},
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
}

impl ImportArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let (client, region) = (options.cloud.client()?, options.cloud.region()?);
        let Import { entries, skipped, .. } = match self.all {
            true => Import::all(&*client, &region).await?,
            false => Import::rules(&*client, &region, self.rules).await?,
        };
        let specs: Vec<&Spec> = entries.iter().map(|entry| &entry.spec).collect();
        // Each begins with `---`, so that the output can be appended to a file.
        let yaml: String = specs.iter().map(|spec| format!("---\n{}", spec.to_yaml())).collect();
        output::result(options, &specs, || yaml.lines())?;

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
