//! `--prune`, for `ilb plan` and `ilb apply`.

use std::{net::IpAddr, sync::Arc};

use clap::Args;
use lbaddr::{
    audit::{self, Item, Prune, Pruned, Pruner, Reason},
    compute::{Client, ProjectId},
};
use serde::Serialize;

use super::batch::{About, Failures};
use crate::{
    audit::warn_of,
    failure::Failure,
    fleet::{Fleet, Naming},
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
}

impl PruneArgs {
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
        let wanted = (fleet.regions.iter())
            .flat_map(|(region, specs)| specs.iter().map(|spec| (region.clone(), spec.clone())));
        let projects = self.projects.iter().cloned().chain(options.cloud.named_project()?);
        Ok(Some(Pruner::new(client, fleet.owner.clone(), wanted)?.projects(projects)))
    }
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
fn failure(error: &audit::Error) -> Failure {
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

/// Prunes, or without `replace` refuses to. It returns the load balancers of which no delete failed.
pub(super) async fn run(
    pruner: Pruner,
    replace: bool,
    naming: &Naming,
    failures: &mut Failures,
) -> Result<Vec<About<Removed>>, Failure> {
    let plan = plan(&pruner).await?;
    if !replace && !plan.is_empty() {
        return Err(refusal(&plan, naming));
    }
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
    let pruned = pruner.run(&plan).await.map_err(|error| failure(&error))?;
    let removed = |Pruned { region, name, resources, .. }| {
        let subject = naming.subject(&region, &name);
        for item in &resources {
            if let audit::Outcome::Failed { error, .. } = &item.outcome {
                let step = format!("{subject}: cannot delete {}", item.resource.describe());
                failures.report(&Failure::from(error.clone()).about(step));
                return None;
            }
        }
        let changed = resources.iter().any(|item| item.outcome == audit::Outcome::Deleted);
        Some(About {
            result: Removed { name: name.to_string(), ips: [], changed, pruned: true, resources },
            subject,
        })
    };
    Ok(pruned.balancers.into_iter().filter_map(removed).collect())
}

fn refusal(plan: &Prune, naming: &Naming) -> Failure {
    let going: Vec<&Pruned> = plan.balancers.iter().filter(|one| one.planned().next().is_some()).collect();
    let failure = Failure::failed(format!(
        "nothing was pruned; it would delete {}",
        counted(going.len(), "load balancer")
    ));
    let lines = going
        .iter()
        .map(|one| format!("{} {}", naming.label(&one.region, &one.name), spaced(one.gives_up())));
    lines.fold(
        failure.hint("put back those that are wanted, give a renamed one `movedFrom`, or pass --replace to delete these:"),
        Failure::line,
    )
}
