//! `ilb apply`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{audit::Pruner, ilb::Applied};
use serde::Serialize;

use super::{
    batch::{About, Failures},
    interruption::InterruptionArgs,
    provisioner::Provisioners,
    prune::{self, PruneArgs, Removed},
};
use crate::{
    failure::{Failure, Outcome},
    fleet::{FILE_HELP, Fleet},
    options::Options,
    output::{self, spaced},
    progress::Progress,
    stop::{self, Stop},
};

#[derive(Args)]
pub(crate) struct ApplyArgs {
    #[arg(short, long, required = true, help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// Allow a load balancer to give up an IP, and --prune to delete
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    interruption: InterruptionArgs,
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
        let mut stop = Stop::catch(options.timeout)?;
        let fleet = stop.cut_off(Fleet::read(&self.file, &options.cloud)).await?;
        let provisioners = Provisioners::new(options, fleet.owner.clone())?;
        let pruner = self.prune.pruner(options, provisioners.client.clone(), &fleet)?;
        let mut run = Run { fleet: &fleet, stop, done: Vec::new(), failures: Failures::default() };
        let mut ended = run.apply(&self, &provisioners).await;
        if let (Ok(()), Some(pruner)) = (&ended, pruner) {
            ended = run.prune(pruner, self.replace).await;
        }
        let Run { done, mut failures, .. } = run;
        stop::exit_at_next_signal();
        output::result(options, &done, || done.iter().map(line))?;
        ended.unwrap_or_else(|failure| failures.report(&failure));
        Ok(failures.status().unwrap_or(ExitCode::SUCCESS))
    }
}

/// What was done is kept here, so that it is printed however the run ends.
struct Run<'a> {
    fleet: &'a Fleet,
    stop: Stop,
    done: Vec<Done>,
    failures: Failures,
}

impl Run<'_> {
    async fn apply(&mut self, args: &ApplyArgs, provisioners: &Provisioners) -> Result<(), Failure> {
        let Fleet { regions, naming, .. } = self.fleet;
        for (region, specs) in regions {
            let progress = Progress::new(naming, region);
            let provisioner = progress
                .watch(args.interruption.configure(provisioners.of(region)))
                .replace(args.replace)
                .concurrency(args.concurrency.get())
                .shutdown(self.stop.shutdown())
                .build();
            let results = self.stop.wind_down(provisioner.ensure_all(specs)).await;
            progress.finish();
            let subjects = specs.iter().map(|spec| naming.subject(region, spec.id().name()));
            self.done.extend(self.failures.sort_out(subjects, results?).into_iter().map(Done::Applied));
        }
        self.stop.check()
    }

    async fn prune(&mut self, pruner: Pruner, replace: bool) -> Result<(), Failure> {
        // What failed may be the successor of what would go.
        if self.failures.status().is_some() {
            output::note("nothing was pruned, because not all of the input was applied");
            return Ok(());
        }
        let removed =
            self.stop.cut_off(prune::run(pruner, replace, &self.fleet.naming, &mut self.failures)).await?;
        self.done.extend(removed.into_iter().map(Done::Pruned));
        Ok(())
    }
}

fn line(done: &Done) -> String {
    match done {
        Done::Applied(About { subject, result }) => format!("{subject} {}", spaced(&result.ips)),
        Done::Pruned(About { subject, result }) => format!("{subject}: {}", result.summary()),
    }
}
