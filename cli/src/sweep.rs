//! `sweep`.

use std::{process::ExitCode, time::Duration};

use clap::{ArgGroup, Args};
use lbaddr::audit::{self, Item, Selection, Sweeper};

use crate::{
    audit::{age, warn_of},
    expected::ExpectedArgs,
    failure::{Failure, Outcome},
    options::{Format, Options},
    output,
    question::{agrees, can_ask},
};

#[derive(Args)]
#[command(group(ArgGroup::new("selection").required(true).args(["all", "file", "kubeconfig"])))]
#[command(
    after_help = "It needs --owner, as a flag. With a file or a kubeconfig it takes that owner's load balancers \
                        that are not in it."
)]
pub(crate) struct Sweep {
    /// Take everything of the owner, bare holds included
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    expected: ExpectedArgs,

    /// Spare a load balancer or hold that has a part younger than this
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    min_age: Duration,

    /// Delete retained addresses too
    #[arg(long)]
    include_retained: bool,

    /// Delete without asking
    #[arg(short, long)]
    yes: bool,

    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sweep {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let sweeper = self.sweeper(options)?;
        let mut selection = self.selection(options).await?;
        let plan = sweeper.plan(&selection).await?;
        warn_of(&plan.denied);
        let count = plan.planned().count();
        if count == 0 || self.dry_run || !(self.yes || can_ask()) {
            output::result(options, &plan, || listing(&plan))?;
            if count == 0 || self.dry_run {
                return Ok(ExitCode::SUCCESS);
            }
            let failure = Failure::failed("nothing was deleted, because there is no terminal to ask on");
            return Err(failure.hint("pass --yes to delete what is listed, or --dry-run only to list it"));
        }
        if !self.yes {
            listing(&plan).for_each(output::note);
            let (owner, region) = (&plan.owner, options.cloud.region()?);
            if !agrees(format!("Delete {count} of the resources of owner {owner:?} in {region}? [y/N]")).await
            {
                return Err(Failure::failed("nothing was deleted"));
            }
            // A Service or an entry may have come back while the question was open.
            if self.expected.can_be_read_again() {
                selection = self.selection(options).await?;
            }
        }

        // Each line is printed as it happens, so that an interrupted sweep still says what it deleted.
        let is_text = options.output == Format::Text;
        let sweeper = sweeper.on_progress(move |item| {
            if !is_text || output::lines([line(item)]).is_err() {
                output::note(line(item));
            }
        });
        let swept = sweeper.run(&selection, &plan).await?;
        output::result(options, &swept, || [summary(&swept)])?;
        match swept.failed().next().map(|item| (&item.resource, &item.outcome)) {
            Some((resource, audit::Outcome::Failed { error, .. })) => {
                let failed = swept.failed().count();
                let subject =
                    format!("{failed} of {count} deletes failed; the first was {}", resource.describe());
                Err(Failure::from(error.clone()).about(subject))
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    fn sweeper(&self, options: &Options) -> Result<Sweeper, Failure> {
        let owner = options.cloud.owner.clone().ok_or_else(|| {
            Failure::usage("sweep needs --owner, and does not take it from LBADDR_OWNER")
                .hint("`lbaddr audit` shows each resource's owner")
        })?;
        let sweeper = Sweeper::new(options.cloud.client()?, options.cloud.region()?, owner)?;
        Ok(sweeper.min_age(self.min_age).include_retained(self.include_retained))
    }

    async fn selection(&self, options: &Options) -> Result<Selection, Failure> {
        match self.expected.read(options).await? {
            Some(expected) => Ok(Selection::Except(expected)),
            None if self.all => Ok(Selection::All),
            None => Err(Failure::usage("sweep needs --all, --file or --kubeconfig")),
        }
    }
}

fn listing(plan: &audit::Sweep) -> impl Iterator<Item = String> {
    plan.resources.iter().map(line).chain([summary(plan)])
}

fn line(item: &Item) -> String {
    let ip = item.ip.map(|ip| format!("{ip}, ")).unwrap_or_default();
    let subject = format!("{}: {} ({ip}age {})", item.service, item.resource.describe(), age(item.age));
    match &item.outcome {
        audit::Outcome::Planned => format!("would delete  {subject}"),
        audit::Outcome::Deleted => format!("deleted       {subject}"),
        audit::Outcome::Spared { detail, .. } => format!("spared        {subject}: {detail}"),
        audit::Outcome::Failed { error, .. } => format!("FAILED        {subject}: {error}"),
        _ => subject,
    }
}

fn summary(sweep: &audit::Sweep) -> String {
    let (planned, failed) = (sweep.planned().count(), sweep.failed().count());
    let deleted = sweep.resources.iter().filter(|item| item.outcome == audit::Outcome::Deleted).count();
    let spared = sweep.resources.len() - planned - failed - deleted;
    let counts = [(planned, "to delete"), (deleted, "deleted"), (spared, "spared"), (failed, "failed")];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    let counts = if counts.is_empty() { "nothing to sweep".into() } else { counts.join(", ") };
    format!("owner {}: {counts}", sweep.owner)
}
