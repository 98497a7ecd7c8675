//! `sweep`.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use clap::{ArgGroup, Args};
use futures::future::{join_all, try_join_all};
use lbaddr::{
    address::Owner,
    audit::{self, Item, Selection, Sweeper},
    compute::{Region, Scope},
    internal::approve_deletes,
};

use crate::{
    audit::{age, warn_of},
    expected::{Coverage, ExpectedArgs},
    failure::{Failure, Outcome},
    options::{Format, Options},
    output,
    question::{agrees, can_ask},
};

#[derive(Args)]
#[command(group(ArgGroup::new("selection").required(true).args(["all", "file", "kubeconfig"])))]
#[command(
    after_help = "It needs --owner as a flag, or the files' key `owner`. With a file or a kubeconfig it takes that owner's load balancers \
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

    /// Delete at most this many load balancers [default with --file and --yes: 3, or as many as the files have]
    #[arg(long, value_name = "N")]
    max_deletes: Option<usize>,

    /// Delete without asking
    #[arg(short, long)]
    yes: bool,

    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sweep {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let mut coverage = self.expected.read(options).await?;
        let (owner, client) = (owner(options, &coverage)?, options.cloud.client()?);
        let regions = Vec::from_iter(coverage.regions.iter().map(|(region, _)| region.clone()));
        let (is_text, shows_places) = (options.output == Format::Text, regions.len() > 1);
        let mut sweepers = Vec::new();
        for region in &regions {
            let sweeper = Sweeper::new(client.clone(), region.clone(), owner.clone())?;
            // Each line is printed as it happens, so that an interrupted sweep still says what it deleted.
            let sweeper = sweeper.on_progress(move |item| {
                if !is_text || output::lines([line(item, shows_places)]).is_err() {
                    output::note(line(item, shows_places));
                }
            });
            sweepers.push(sweeper.min_age(self.min_age).include_retained(self.include_retained));
        }
        let mut selections = self.selections(&coverage)?;
        let plans =
            try_join_all(sweepers.iter().zip(&selections).map(|(one, selection)| one.plan(selection)))
                .await?;
        let Some(plan) = merged(plans.iter().cloned()) else { return Ok(ExitCode::SUCCESS) };
        warn_of(&plan.denied);

        let count = plan.planned().count();
        let listing = || plan.resources.iter().map(|item| line(item, shows_places)).chain([summary(&plan)]);
        if count == 0 || self.dry_run || !(self.yes || can_ask()) {
            output::result(options, &plan, listing)?;
            if count == 0 || self.dry_run {
                if let Err(refusal) = self.check_bulk(&plans, &coverage, true) {
                    output::note(format_args!("warning: --yes would be refused: {}", refusal.message()));
                }
                return Ok(ExitCode::SUCCESS);
            }
            let failure = Failure::failed("nothing was deleted, because there is no terminal to ask on");
            return Err(failure.hint("pass --yes to delete what is listed, or --dry-run only to list it"));
        }
        self.check_bulk(&plans, &coverage, self.yes)
            .map_err(|refusal| refusal.about("nothing was deleted"))?;
        if !self.yes {
            listing().for_each(output::note);
            let places = Vec::from_iter(regions.iter().map(Region::to_string)).join(", ");
            if !agrees(format!("Delete {count} of the resources of owner {owner:?} in {places}? [y/N]")).await
            {
                return Err(Failure::failed("nothing was deleted"));
            }
            // A Service or an entry may have come back while the question was open.
            if self.expected.can_be_read_again() {
                coverage = self.expected.read(options).await?;
                if !coverage.regions.iter().map(|(region, _)| region).eq(&regions) {
                    return Err(Failure::failed(
                        "nothing was deleted, because the files now name other regions",
                    ));
                }
                selections = self.selections(&coverage)?;
            }
        }

        let runs = sweepers
            .iter()
            .zip(&selections)
            .zip(&plans)
            .map(|((one, selection), plan)| one.run(selection, plan));
        let results = join_all(runs).await;
        let swept = merged(results.iter().flatten().cloned());
        if let Some(swept) = &swept {
            output::result(options, swept, || [summary(swept)])?;
        }
        for (region, result) in regions.iter().zip(results) {
            result.map_err(|error| Failure::from(error).about(region))?;
        }
        swept.map_or(Ok(ExitCode::SUCCESS), |swept| outcome(&swept, count))
    }

    fn selections(&self, coverage: &Coverage) -> Result<Vec<Selection>, Failure> {
        let selection = |expected: &Option<audit::Expected>| match expected {
            Some(expected) => Ok(Selection::Except(expected.clone())),
            None if self.all => Ok(Selection::All),
            None => Err(Failure::usage("sweep needs --all, --file or --kubeconfig")),
        };
        coverage.regions.iter().map(|(_, expected)| selection(expected)).collect()
    }

    /// Whoever answers the question has seen the list. With --yes, a wrong path would delete all that it misses.
    fn check_bulk(
        &self,
        plans: &[audit::Sweep],
        coverage: &Coverage,
        is_unasked: bool,
    ) -> Result<(), Failure> {
        let kept = match &coverage.fleet {
            Some(fleet) if is_unasked => fleet.regions.values().map(Vec::len).sum(),
            _ => usize::MAX,
        };
        let services =
            |plan: &audit::Sweep| BTreeSet::from_iter(plan.planned().map(|item| &item.service)).len();
        let deleted = plans.iter().map(services).sum();
        Ok(approve_deletes(deleted, kept, self.max_deletes)?)
    }
}

fn owner(options: &Options, coverage: &Coverage) -> Result<Owner, Failure> {
    let of_files = coverage.fleet.as_ref().filter(|fleet| fleet.is_owner_written).map(|fleet| &fleet.owner);
    options.cloud.owner.as_ref().or(of_files).cloned().ok_or_else(|| {
        Failure::usage("sweep needs --owner or `owner` in the files, and does not take it from LBADDR_OWNER")
            .hint("`lbaddr audit` shows each resource's owner")
    })
}

fn merged(sweeps: impl Iterator<Item = audit::Sweep>) -> Option<audit::Sweep> {
    sweeps.reduce(|mut all, mut next| {
        all.resources.append(&mut next.resources);
        next.denied.retain(|read| !all.denied.contains(read));
        all.denied.append(&mut next.denied);
        all
    })
}

fn outcome(swept: &audit::Sweep, planned: usize) -> Outcome {
    match swept.failed().next().map(|item| (&item.resource, &item.outcome)) {
        Some((resource, audit::Outcome::Failed { error, .. })) => {
            let failed = swept.failed().count();
            let subject =
                format!("{failed} of {planned} deletes failed; the first was {}", resource.describe());
            Err(Failure::from(error.clone()).about(subject))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn line(item: &Item, shows_place: bool) -> String {
    let link = &item.resource;
    let place = match link.scope() {
        _ if !shows_place => String::new(),
        Scope::Region(region) => format!(" in {}/{region}", link.project()),
        Scope::Zone(_) | Scope::Global => format!(" in {}", link.project()),
    };
    let ip = item.ip.map(|ip| format!("{ip}, ")).unwrap_or_default();
    let subject = format!("{}: {}{place} ({ip}age {})", item.service, link.describe(), age(item.age));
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
