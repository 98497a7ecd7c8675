//! `ilb apply`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::ilb::Applied;
use serde::Serialize;

use super::{
    batch::{About, Failures},
    provisioner::Provisioners,
    prune::{self, PruneArgs, Removed},
};
use crate::{
    failure::Outcome,
    fleet::{FILE_HELP, Fleet},
    options::Options,
    output::{self, spaced},
    progress::Progress,
};

#[derive(Args)]
pub(crate) struct ApplyArgs {
    #[arg(short, long, required = true, help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// Allow a load balancer to give up an IP, and --prune to delete
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    prune: PruneArgs,
    /// How many load balancers to write at once
    #[arg(long, default_value = "32", value_name = "N")]
    concurrency: NonZeroUsize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Done {
    Applied(About<Applied>),
    Pruned(About<Removed>),
}

impl ApplyArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let fleet = Fleet::read(&self.file, &options.cloud).await?;
        let provisioners = Provisioners::new(options)?;
        let pruner = self.prune.pruner(options, provisioners.client.clone(), &fleet)?;
        let (mut done, mut failures) = (Vec::new(), Failures::default());
        for (region, specs) in &fleet.regions {
            let progress = Progress::new(&fleet.naming, region);
            let provisioner =
                provisioners.of(region).replace(self.replace).concurrency(self.concurrency.get());
            let results = progress.watch(provisioner).build().ensure_all(specs).await;
            progress.finish();
            let subjects = specs.iter().map(|spec| fleet.naming.subject(region, spec.id().name()));
            done.extend(failures.sort_out(subjects, results).into_iter().map(Done::Applied));
        }
        match pruner {
            // What failed may be the successor of what would go.
            Some(_) if failures.status().is_some() => {
                output::note("nothing was pruned, because not all of the input was applied");
            }
            Some(pruner) => match prune::run(pruner, self.replace, &fleet.naming, &mut failures).await {
                Ok(removed) => done.extend(removed.into_iter().map(Done::Pruned)),
                Err(failure) => failures.report(&failure),
            },
            None => {}
        }
        output::result(options, &done, || done.iter().map(line))?;
        Ok(failures.status().unwrap_or(ExitCode::SUCCESS))
    }
}

fn line(done: &Done) -> String {
    match done {
        Done::Applied(About { subject, result }) => format!("{subject} {}", spaced(&result.ips)),
        Done::Pruned(About { subject, result }) => format!("{subject}: {}", result.summary()),
    }
}
