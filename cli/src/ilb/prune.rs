//! `--prune`, for `ilb plan` and `ilb apply`.

use std::{collections::HashMap, net::IpAddr, path::PathBuf, sync::Arc};

use clap::Args;
use lbaddr::{
    audit::{self, Item, Prune, Pruned, Pruner, Reason},
    compute::{Client, ProjectId},
    internal::Candidate,
};
use serde::Serialize;

use super::batch::{About, Failures};
use crate::{
    audit::warn_of,
    failure::Failure,
    fleet::{Fleet, Naming, Reading},
    options::Options,
    output::{self, counted, spaced},
};

#[derive(Args)]
pub(super) struct PruneArgs {
    /// Also delete the owner's file-made load balancers that the input does not have; needs --owner or the key `owner`
    #[arg(long)]
    prune: bool,
    /// More projects to prune, besides --project and those that the input names
    #[arg(long, requires = "prune", value_delimiter = ',', value_name = "A,B")]
    projects: Vec<ProjectId>,
    /// Prune at most this many load balancers [default: 3, or as many as the input has]
    #[arg(long, requires = "prune", value_name = "N")]
    pub max_deletes: Option<usize>,
}

impl PruneArgs {
    /// An input with no load balancer prunes nothing, so its error says how the last one goes.
    pub(super) async fn read_fleet(&self, paths: &[PathBuf], options: &Options) -> Result<Fleet, Failure> {
        let mut reading = Reading::of(paths, &options.cloud, options.cloud.named_owner()?).await?;
        let is_empty = reading.is_empty();
        reading.refuse_empty(paths);
        Fleet::of(reading, &options.cloud).map_err(|failure| match self.prune && is_empty {
            true => failure.hint(
                "a prune never takes the last load balancer; `lbaddr ilb list` shows it, and \
                 `lbaddr ilb delete NAME --owner OWNER --region REGION` deletes it",
            ),
            false => failure,
        })
    }

    /// The pruner, if one is asked for. It sends nothing.
    pub(super) fn pruner(
        &self,
        options: &Options,
        client: Arc<Client>,
        fleet: &Fleet,
    ) -> Result<Option<Pruner>, Failure> {
        if !self.prune {
            return Ok(None);
        }
        if !fleet.is_owner_written {
            let cause =
                "--prune needs --owner as a flag or `owner` in the files, and an owner other than `default`";
            return Err(Failure::usage(cause).hint("`lbaddr audit` shows each resource's owner"));
        }
        let projects = self.projects.iter().cloned().chain(options.cloud.named_project()?);
        let pruner = keeping(fleet, client)?.projects(projects);
        Ok(Some(self.max_deletes.into_iter().fold(pruner, Pruner::max_deletes)))
    }
}

fn keeping(fleet: &Fleet, client: Arc<Client>) -> Result<Pruner, Failure> {
    let wanted = fleet.specs().map(|(region, spec)| (region.clone(), spec.clone()));
    Ok(Pruner::new(client, fleet.owner.clone(), wanted)?)
}

/// Plans a prune, and warns of what it could not see.
pub(super) async fn plan(pruner: &Pruner) -> Result<Prune, Failure> {
    let plan = pruner.plan().await.map_err(|error| failure(&error))?;
    warn_of(&plan.denied);
    for project in &plan.unsearched {
        output::note(format_args!(
            "warning: this owner also has load balancers in project {project}, which was not searched; \
             --projects {project} prunes there too"
        ));
    }
    Ok(plan)
}

/// An apply may have come before, so this cannot say that nothing was changed.
pub(super) fn failure(error: &audit::Error) -> Failure {
    match error {
        audit::Error::Cloud { step, cause, .. } => {
            Failure::from(cause.clone()).about(format_args!("cannot {step}"))
        }
        _ => Failure::from(error.clone()),
    }
    .about("--prune")
}

/// A load balancer that `apply` pruned, with the fields of one that it applied.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Removed {
    name: String,
    ips: [IpAddr; 0],
    changed: bool,
    parts: [(); 0],
    dns_names: [(); 0],
    pruned: bool,
    resources: Vec<Item>,
}

impl Removed {
    pub(super) fn summary(&self) -> String {
        let spared = self.resources.iter().filter_map(|item| match &item.outcome {
            audit::Outcome::Spared { reason: Reason::Retained, .. } => {
                Some(format!("; {} is retained", spaced(item.ip)))
            }
            _ => spared(item).map(|spared| format!("; {spared}")),
        });
        format!("{}{}", if self.changed { "pruned" } else { "not pruned" }, spared.collect::<String>())
    }
}

/// Why a part stays, if it does.
pub(super) fn spared(item: &Item) -> Option<String> {
    let audit::Outcome::Spared { detail, .. } = &item.outcome else { return None };
    Some(format!("{} stays: {detail}", item.resource.describe()))
}

/// The prune of an apply. It takes only what was unwanted before the apply began, so never what a later run has made.
pub(super) struct Pruning {
    pruner: Pruner,
    /// A search that failed stops only the prune.
    candidates: Result<Vec<Candidate>, Failure>,
    may_delete: bool,
}

impl Pruning {
    /// `None` if there is nothing to prune. Too many deletes mean a wrong input, so they stop the apply too.
    /// So does the lack of --replace: a renamed entry would be built on a new IP, and be past its `movedFrom`.
    pub(super) async fn start(
        pruner: Pruner,
        may_delete: bool,
        naming: &Naming,
    ) -> Result<Option<Self>, Failure> {
        let found = plan(&pruner).await;
        if let Ok(plan) = &found {
            pruner.approve(plan).map_err(|error| failure(&error).about("nothing was written"))?;
            if plan.balancers.is_empty() {
                return Ok(None);
            }
            if !may_delete && !plan.is_empty() {
                return Err(refusal(plan, naming, "nothing was written"));
            }
        }
        let candidates = found.map(|plan| plan.candidates().into_iter().map(Candidate::whole).collect());
        Ok(Some(Self { pruner, candidates, may_delete }))
    }

    pub(super) fn as_saved(
        client: Arc<Client>,
        fleet: &Fleet,
        candidates: Vec<Candidate>,
    ) -> Result<Option<Self>, Failure> {
        if candidates.is_empty() {
            return Ok(None);
        }
        let projects = candidates.iter().map(|one| one.project().clone());
        let pruner = keeping(fleet, client)?.projects(projects).max_deletes(candidates.len());
        Ok(Some(Self { pruner, candidates: Ok(candidates), may_delete: true }))
    }

    /// Returns the load balancers of which no delete failed.
    pub(super) async fn finish(
        self,
        naming: &Naming,
        failures: &mut Failures,
    ) -> Result<Vec<About<Removed>>, Failure> {
        let candidates = self.candidates?;
        let plan = self.pruner.plan().await.map_err(|error| failure(&error))?.within(&candidates);
        if !self.may_delete && !plan.is_empty() {
            return Err(refusal(&plan, naming, "nothing was pruned"));
        }
        run(self.pruner, &plan, naming, failures).await
    }
}

async fn run(
    pruner: Pruner,
    plan: &Prune,
    naming: &Naming,
    failures: &mut Failures,
) -> Result<Vec<About<Removed>>, Failure> {
    let labels = naming.clone();
    let pruner = pruner.on_progress(move |region, item| {
        let outcome = match item.outcome {
            audit::Outcome::Deleted => "done",
            audit::Outcome::Failed { .. } => "failed",
            _ => return,
        };
        let (balancer, part) = (labels.label(region, &item.service), item.resource.describe());
        output::note(format_args!("{balancer}: delete {part}: {outcome}"));
    });
    let pruned = pruner.run(plan).await.map_err(|error| failure(&error))?;
    let planned =
        HashMap::<_, _>::from_iter(plan.balancers.iter().map(|one| ((&one.region, &one.name), one)));
    let mut removed = Vec::new();
    for Pruned { region, name, resources, .. } in pruned.balancers {
        // A region's run also lists what has become unwanted since the plan, and leaves it.
        let Some(as_planned) = planned.get(&(&region, &name)).copied() else { continue };
        let subject = naming.subject(&region, &name);
        if let Some(failure) = as_planned.resources.iter().chain(&resources).find_map(not_done) {
            failures.report(&failure.about(subject));
            continue;
        }
        let changed = resources.iter().any(|item| item.outcome == audit::Outcome::Deleted);
        removed.push(About {
            result: Removed {
                name: name.to_string(),
                ips: [],
                changed,
                parts: [],
                dns_names: [],
                pruned: true,
                resources,
            },
            subject,
        });
    }
    Ok(removed)
}

fn not_done(item: &Item) -> Option<Failure> {
    match &item.outcome {
        audit::Outcome::Failed { error, .. } => Some(
            Failure::from(error.clone()).about(format_args!("cannot delete {}", item.resource.describe())),
        ),
        audit::Outcome::Spared { reason: Reason::Changed, detail, .. } => Some(
            Failure::failed(format!("it is not pruned, because it has changed: {detail}"))
                .hint("if it is wanted, put its entry back; if not, plan again"),
        ),
        _ => None,
    }
}

fn refusal(plan: &Prune, naming: &Naming, outcome: &str) -> Failure {
    let going: Vec<&Pruned> = plan.balancers.iter().filter(|one| one.planned().next().is_some()).collect();
    let failure =
        Failure::failed(format!("{outcome}; --prune would delete {}", counted(going.len(), "load balancer")));
    let lines = going
        .iter()
        .map(|one| format!("{} {}", naming.label(&one.region, &one.name), spaced(one.gives_up())));
    lines.fold(
        failure.hint("put back those that are wanted, give a renamed one `movedFrom`, or pass --replace to delete these:"),
        Failure::line,
    )
}
