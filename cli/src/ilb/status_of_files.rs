//! `ilb status -f`, with a line for each entry.

use std::{collections::HashSet, path::PathBuf, process::ExitCode};

use futures::future::try_join_all;
use lbaddr::{
    compute::Region,
    diagnosis::{Diagnosis, Question, Target},
    ilb::Spec,
};

use super::status::{outcome, verdict};
use crate::{
    failure::{Failure, Outcome, pending_if},
    fleet::{Fleet, Naming},
    inspector::inspector_of,
    options::Options,
    output::{self, spaced},
};

pub(super) async fn run(
    paths: &[PathBuf],
    question: impl Fn(Target) -> Question,
    exit_code: bool,
    options: &Options,
) -> Outcome {
    let Fleet { owner, regions, naming, .. } = &Fleet::read(paths, &options.cloud).await?;
    let diagnose = async |(region, specs): (&Region, &Vec<Spec>)| {
        let mut names = specs.iter().map(|spec| spec.id().name().clone());
        let Some(first) = names.next() else { return Ok(Vec::new()) };
        let question = question(Target::Name(first)).or_named(names).owner(owner.clone());
        Ok::<_, Failure>(inspector_of(options, region)?.status(&question).await?)
    };
    let by_region = try_join_all(regions.iter().map(diagnose)).await?;

    let mut missing = Vec::new();
    for ((region, specs), found) in regions.iter().zip(&by_region) {
        let found: HashSet<_> = found.iter().map(|one| &one.summary.balancer.name).collect();
        let names = specs.iter().map(|spec| spec.id().name()).filter(|name| !found.contains(name));
        missing.extend(names.map(|name| naming.label(region, name)));
    }
    let found = by_region.concat();
    let rows = found.iter().map(|diagnosis| row(diagnosis, naming));
    output::result(options, &found, || output::table(["NAME", "IP", "HEALTHY", "STATE"], rows))?;
    if missing.is_empty() {
        return outcome(&found, exit_code);
    }
    let failure = Failure::failed(format!("owner {owner:?} has no load balancer {}", missing.join(", ")));
    failure.hint("`lbaddr ilb plan` shows what an apply would make").report();
    Ok(if exit_code { pending_if(true) } else { ExitCode::FAILURE })
}

fn row(diagnosis: &Diagnosis, naming: &Naming) -> [String; 4] {
    let Diagnosis { summary, backends, .. } = diagnosis;
    let region = Region::new(summary.project.clone(), summary.region.clone());
    let healthy = backends.iter().filter(|vm| vm.healthy).count();
    [
        naming.label(&region, &summary.balancer.name),
        spaced(&summary.balancer.ips),
        format!("{healthy} of {}", backends.len()),
        verdict(diagnosis),
    ]
}
