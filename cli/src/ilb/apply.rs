//! `ilb apply`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{
    ilb::{Applied, Error, ProvisionerBuilder},
    internal::{Approvals, SavedPlan},
};
use serde::Serialize;

use super::{
    batch::{About, Failures},
    interruption::InterruptionArgs,
    provisioner::{Provisioners, requests},
    prune::{PruneArgs, Pruning, Removed},
    saved_plan,
};
use crate::{
    failure::{Failure, Outcome},
    fleet::{FILE_HELP, Fleet},
    options::Options,
    output::{self, spaced},
    stop::{self, Stop},
};

#[derive(Args)]
pub(crate) struct ApplyArgs {
    #[arg(short, long, required_unless_present = "plan", help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// Do what `plan --out` saved in this file, and nothing else
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["file", "replace", "allow_interruption", "prune", "projects", "max_deletes"])]
    plan: Option<PathBuf>,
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

/// What to apply, and on whose word.
struct Job {
    fleet: Fleet,
    provisioners: Provisioners,
    /// Those of a saved plan.
    approvals: Option<Approvals>,
    pruning: Option<Pruning>,
}

impl ApplyArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let mut stop = Stop::catch(options.timeout)?.allowing_for_drains(options.is_timeout_default);
        let job = stop.cut_off(self.job(options)).await?;
        let mut run = Run { stop, done: Vec::new(), failures: Failures::default() };
        let ended = run.carry_out(job, |builder| self.configure(builder, options)).await;
        let Run { done, mut failures, .. } = run;
        stop::exit_at_next_signal();
        output::result(options, &done, || done.iter().map(line))?;
        ended.unwrap_or_else(|failure| failures.report(&failure));
        Ok(failures.status().unwrap_or(ExitCode::SUCCESS))
    }

    async fn job(&self, options: &Options) -> Result<Job, Failure> {
        if let Some(path) = &self.plan {
            let SavedPlan { owner, specs, approvals, prunes } =
                saved_plan::read(path, &options.cloud).await?;
            let (provisioners, fleet) =
                (Provisioners::new(options, owner.clone())?, Fleet::new(owner, true, specs));
            let pruning = Pruning::as_saved(provisioners.client.clone(), &fleet, prunes)?;
            return Ok(Job { fleet, provisioners, approvals: Some(approvals), pruning });
        }
        let fleet = self.prune.read_fleet(&self.file, options).await?;
        let provisioners = Provisioners::new(options, fleet.owner.clone())?;
        let pruning = match self.prune.pruner(options, provisioners.client.clone(), &fleet)? {
            Some(pruner) => Pruning::start(pruner, self.replace, &fleet.naming).await?,
            None => None,
        };
        Ok(Job { fleet, provisioners, approvals: None, pruning })
    }

    fn configure(&self, builder: ProvisionerBuilder, options: &Options) -> ProvisionerBuilder {
        let builder = builder.replace(self.replace || self.plan.is_some());
        self.interruption.configure(builder).concurrency(self.concurrency.get()).timeout(options.timeout)
    }
}

/// What was done is kept here, so that it is printed however the run ends.
struct Run {
    stop: Stop,
    done: Vec<Done>,
    failures: Failures,
}

impl Run {
    async fn carry_out(
        &mut self,
        Job { fleet, provisioners, approvals, pruning }: Job,
        configure: impl Fn(ProvisionerBuilder) -> ProvisionerBuilder,
    ) -> Result<(), Failure> {
        let Some(any_region) = fleet.regions.keys().next() else { return Ok(()) };
        let builder =
            approvals.iter().cloned().fold(provisioners.of(any_region), ProvisionerBuilder::as_approved);
        let progress = self.stop.progress();
        let provisioner =
            progress.watch(configure(builder), &fleet.naming).shutdown(self.stop.shutdown()).build();
        let results = self.stop.wind_down(provisioner.run_all(&requests(&provisioner, &fleet))).await;
        progress.finish();
        let results = results?;

        // An entry that failed may be meant to replace a load balancer that would be pruned. One that only drifted
        // from a saved plan replaces nothing, unless that plan was to create something for it.
        let may_prune =
            fleet.specs().zip(&results).all(|((region, spec), result)| match (result, &approvals) {
                (Ok(_), _) => true,
                (Err(Error::PlanChanged { .. }), Some(saved)) => {
                    !saved.creates_anything(region, spec.id().name())
                }
                (Err(_), _) => false,
            });
        self.done.extend(self.failures.sort_out(fleet.subjects(), results).into_iter().map(Done::Applied));
        self.stop.check()?;
        match pruning {
            Some(pruning) if may_prune => {
                let removed = self.stop.cut_off(pruning.finish(&fleet.naming, &mut self.failures)).await?;
                self.done.extend(removed.into_iter().map(Done::Pruned));
            }
            Some(_) => output::note("nothing was pruned, because not all of the input was applied"),
            None => {}
        }
        Ok(())
    }
}

fn line(done: &Done) -> String {
    match done {
        Done::Applied(About { subject, result }) => format!("{subject} {}", spaced(&result.ips)),
        Done::Pruned(About { subject, result }) => format!("{subject}: {}", result.summary()),
    }
}
