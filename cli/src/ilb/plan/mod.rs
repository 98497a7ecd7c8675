//! `ilb plan`.

mod json;
mod markdown;
mod proposal;
pub(super) mod text;

use std::path::PathBuf;

use clap::Args;

use self::proposal::Proposal;
use super::{
    batch::{About, Failures},
    interruption::InterruptionArgs,
    provisioner::Provisioners,
    prune::{self, PruneArgs},
};
use crate::{
    failure::{Outcome, pending_if},
    fleet::{FILE_HELP, Fleet},
    options::{Format, Options},
    output,
};

#[derive(Args)]
pub(crate) struct PlanArgs {
    #[arg(short, long, required = true, help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// Exit with 3 if there is anything to write
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    interruption: InterruptionArgs,
    #[command(flatten)]
    prune: PruneArgs,
}

impl PlanArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let fleet = Fleet::read(&self.file, &options.cloud).await?;
        let provisioners = Provisioners::new(options, fleet.owner.clone())?;
        let pruner = self.prune.pruner(options, provisioners.client.clone(), &fleet)?;
        let mut failures = Failures::default();
        let mut proposals = self.plan(&fleet, &provisioners, &mut failures).await;
        let mut prune_failure = None;
        if let Some(pruner) = pruner {
            match prune::plan(&pruner).await {
                Ok(plan) => proposals.extend(plan.balancers.into_iter().map(|pruned| About {
                    subject: fleet.naming.subject(&pruned.region, &pruned.name),
                    result: Proposal::Prune(pruned),
                })),
                Err(failure) => failures.report(prune_failure.insert(failure)),
            }
        }
        match options.output {
            Format::Text => output::lines(proposals.iter().flat_map(text::lines)),
            Format::Json => output::json(&proposals.iter().map(json::element).collect::<Vec<_>>()),
            Format::Markdown => output::lines(markdown::page(&proposals, prune_failure.as_ref())),
        }?;
        let writes = proposals.iter().any(|proposal| proposal.result.writes());
        Ok(failures.status().unwrap_or(pending_if(self.exit_code && writes)))
    }

    async fn plan(
        &self,
        fleet: &Fleet,
        provisioners: &Provisioners,
        failures: &mut Failures,
    ) -> Vec<About<Proposal>> {
        let Some(any_region) = fleet.regions.keys().next() else { return Vec::new() };
        let provisioner = self.interruption.configure(provisioners.of(any_region)).build();
        let requests: Vec<_> = (fleet.regions.iter())
            .flat_map(|(region, specs)| {
                specs.iter().map(|spec| provisioner.request_for(spec).in_region(region.clone()))
            })
            .collect();
        let mut plans = provisioner.plan_requests(&requests).await.into_iter();
        let mut proposals = Vec::new();
        for (region, specs) in &fleet.regions {
            for (spec, planned) in specs.iter().zip(&mut plans) {
                let subject = fleet.naming.subject(region, spec.id().name());
                let result = match planned {
                    Ok(mut plan) => {
                        if self.interruption.allow_interruption {
                            let cuts = plan.steps.iter_mut().flat_map(|step| &mut step.cuts);
                            cuts.for_each(|cut| cut.needs_consent = false);
                        }
                        plan.warnings
                            .iter()
                            .for_each(|warning| output::note(format_args!("warning: {subject}: {warning}")));
                        Proposal::Change(plan)
                    }
                    Err(error) => {
                        failures.report_error(&subject, &error);
                        Proposal::Failed(error)
                    }
                };
                proposals.push(About { result, subject });
            }
        }
        proposals
    }
}
