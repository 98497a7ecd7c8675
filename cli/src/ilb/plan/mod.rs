//! `ilb plan`.

mod json;
mod markdown;
mod proposal;
pub(super) mod text;

use std::path::PathBuf;

use clap::Args;
use lbaddr::{
    audit::Pruner,
    internal::{Approvals, Candidate, SavedPlan},
};

use self::proposal::{Proposal, Style};
use super::{
    batch::{About, Failures},
    interruption::InterruptionArgs,
    provisioner::{Provisioners, requests},
    prune::{self, PruneArgs},
    saved_plan,
};
use crate::{
    failure::{Failure, Outcome, pending_if},
    fleet::{FILE_HELP, Fleet},
    options::{Format, Options},
    output,
};

#[derive(Args)]
pub(crate) struct PlanArgs {
    #[arg(short, long, required = true, help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// Save the plan with its input, for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 3 if there is anything to write, or a hand edit stops traffic or admits more
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    interruption: InterruptionArgs,
    #[command(flatten)]
    prune: PruneArgs,
}

/// What is known of the prune as a whole.
#[derive(Default)]
struct OfPrune {
    candidates: Vec<Candidate>,
    failure: Option<Failure>,
    /// Says that it deletes more than it keeps.
    in_bulk: Option<Failure>,
}

impl PlanArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        if let Some(path) = &self.out {
            saved_plan::remove_earlier(path).await?;
        }
        let fleet = self.prune.read_fleet(&self.file, options).await?;
        let provisioners = Provisioners::new(options, fleet.owner.clone())?;
        let pruner = self.prune.pruner(options, provisioners.client.clone(), &fleet)?;
        let mut failures = Failures::default();
        let mut proposals = self.plan(&fleet, &provisioners, &mut failures).await;
        let of_prune = match pruner {
            Some(pruner) => self.plan_prune(&pruner, &fleet, &mut proposals).await,
            None => OfPrune::default(),
        };
        of_prune.failure.iter().for_each(|failure| failures.report(failure));

        let style = Style { is_verbose: options.verbose > 0, is_saved: self.out.is_some() };
        match options.output {
            Format::Text => output::lines(text::page(&proposals, style)),
            Format::Json => output::json(&proposals.iter().map(json::element).collect::<Vec<_>>()),
            Format::Markdown => output::lines(markdown::page(&proposals, &of_prune, style)),
        }?;
        match (&self.out, failures.status()) {
            (Some(path), None) => saved_plan::write(path, &saved(fleet, &proposals, of_prune.candidates))?,
            (Some(_), Some(_)) => output::note("the plan is not saved, because not all of it could be made"),
            (None, _) => {}
        }
        let differs = proposals.iter().any(|one| one.result.writes() || one.result.has_harmful_drift());
        Ok(failures.status().unwrap_or(pending_if(self.exit_code && differs)))
    }

    async fn plan(
        &self,
        fleet: &Fleet,
        provisioners: &Provisioners,
        failures: &mut Failures,
    ) -> Vec<About<Proposal>> {
        let Some(any_region) = fleet.regions.keys().next() else { return Vec::new() };
        let provisioner = self.interruption.configure(provisioners.of(any_region)).build();
        let plans = provisioner.plan_requests(&requests(&provisioner, fleet)).await;
        let mut proposals = Vec::new();
        for (subject, planned) in fleet.subjects().zip(plans) {
            let result = match planned {
                Ok(mut plan) => {
                    if self.interruption.allow_interruption {
                        let cuts = plan.steps.iter_mut().flat_map(|step| &mut step.cuts);
                        cuts.for_each(|cut| cut.needs_consent = false);
                    }
                    plan.warnings
                        .iter()
                        .for_each(|warning| output::note(format_args!("warning: {subject}: {warning}")));
                    Proposal::Change(Box::new(plan))
                }
                Err(error) => {
                    failures.report_error(&subject, &error);
                    Proposal::Failed(error)
                }
            };
            proposals.push(About { result, subject });
        }
        proposals
    }

    async fn plan_prune(
        &self,
        pruner: &Pruner,
        fleet: &Fleet,
        proposals: &mut Vec<About<Proposal>>,
    ) -> OfPrune {
        let plan = match prune::plan(pruner).await {
            Ok(plan) => plan,
            Err(failure) => return OfPrune { failure: Some(failure), ..OfPrune::default() },
        };
        let mut of_prune = OfPrune { candidates: plan.candidates(), ..OfPrune::default() };
        match pruner.approve(&plan).map_err(|error| prune::failure(&error)) {
            Ok(()) => {}
            Err(refusal) if self.prune.max_deletes.is_some() => of_prune.failure = Some(refusal),
            Err(_) => {
                let count = plan.balancers.iter().filter(|one| one.planned().next().is_some()).count();
                let needs = Style { is_verbose: false, is_saved: self.out.is_some() }
                    .needs(&format!("--max-deletes {count}"));
                let warning =
                    format!("--prune deletes {count} load balancers, which is more than it keeps{needs}");
                output::note(format_args!("warning: {warning}"));
                of_prune.in_bulk =
                    Some(Failure::failed(warning).hint("check that -f names all of the owner's files"));
            }
        }
        proposals.extend(plan.balancers.into_iter().map(|pruned| About {
            subject: fleet.naming.subject(&pruned.region, &pruned.name),
            result: Proposal::Prune(pruned),
        }));
        of_prune
    }
}

fn saved(fleet: Fleet, proposals: &[About<Proposal>], prunes: Vec<Candidate>) -> SavedPlan {
    let mut approvals = Approvals::default();
    for proposal in proposals {
        if let Proposal::Change(plan) = &proposal.result {
            approvals.add(plan);
        }
    }
    SavedPlan { owner: fleet.owner, specs: fleet.regions, approvals, prunes }
}
