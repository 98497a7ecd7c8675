//! `ilb delete`.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{
    address::{Owner, ServiceName},
    compute::{Region, ResourceName},
    ilb::{Deleted, Id, Retention, Spec},
    internal::{Intent, Request},
};

use super::{
    batch::{About, Failures},
    provisioner::{Provisioners, id},
};
use crate::{
    failure::{Failure, Outcome},
    fleet::{FILE_HELP, Fleet, Naming},
    options::Options,
    output::{self, spaced},
    progress::Progress,
};

#[derive(Args)]
pub(crate) struct DeleteArgs {
    /// The load balancer
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    name: Option<ResourceName>,
    #[arg(short, long, help = FILE_HELP)]
    file: Vec<PathBuf>,
    /// The service that it was made for [default: NAME]
    #[arg(long, value_name = "NS/NAME", conflicts_with = "file")]
    service: Option<ServiceName>,
    /// Delete its address even if that is retained
    #[arg(long)]
    include_retained: bool,
    /// Delete it even if its service attachment has consumers
    #[arg(long)]
    allow_interruption: bool,
    /// How many load balancers to delete at once
    #[arg(long, default_value = "32", value_name = "N")]
    concurrency: NonZeroUsize,
}

/// Each with its entry, if a file names it.
type Targets = BTreeMap<Region, Vec<(Id, Option<Spec>)>>;

impl DeleteArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let (owner, targets, naming) = self.targets(options).await?;
        let provisioners = Provisioners::new(options, owner)?;
        let Some(any_region) = targets.keys().next() else { return Ok(ExitCode::SUCCESS) };
        let (progress, mut failures) = (Progress::default(), Failures::default());
        let provisioner =
            provisioners.of(any_region).concurrency(self.concurrency.get()).timeout(options.timeout);
        let provisioner = progress.watch(provisioner, &naming).build();
        let each =
            || targets.iter().flat_map(|(region, balancers)| balancers.iter().map(move |one| (region, one)));
        let requests = Vec::from_iter(each().map(|(region, (id, entry))| {
            let retention = self.retention(entry.as_ref().is_some_and(Spec::retains_address));
            let request = provisioner.request(id, Intent::Delete(retention)).in_region(region.clone());
            let mut request = entry.iter().fold(request, Request::as_in);
            request.allows_interruption |= self.allow_interruption;
            request
        }));
        let results =
            provisioner.run_all(&requests).await.into_iter().map(|result| result.map(Deleted::from));
        progress.finish();
        let subjects = each().map(|(region, (id, _))| naming.subject(region, id.name()));
        let deleted = failures.sort_out(subjects, results.collect());
        output::result(options, &deleted, || deleted.iter().map(line))?;
        Ok(failures.status().unwrap_or(ExitCode::SUCCESS))
    }

    async fn targets(&self, options: &Options) -> Result<(Owner, Targets, Naming), Failure> {
        if let Some(name) = &self.name {
            let region = options.cloud.region()?;
            let target = (id(name.clone(), self.service.clone()), None);
            return Ok((
                options.cloud.owner()?,
                Targets::from([(region.clone(), vec![target])]),
                Naming::new([&region], false),
            ));
        }
        let Fleet { owner, regions, naming, .. } = Fleet::read(&self.file, &options.cloud).await?;
        let target = |spec: Spec| (spec.id().clone(), Some(spec));
        let targets =
            regions.into_iter().map(|(region, specs)| (region, specs.into_iter().map(target).collect()));
        Ok((owner, targets.collect(), naming))
    }

    fn retention(&self, file_retains: bool) -> Retention {
        match (self.include_retained, file_retains) {
            (true, _) => Retention::Delete,
            (false, true) => Retention::Keep,
            (false, false) => Retention::ByLabel,
        }
    }
}

fn line(About { subject, result: Deleted { retained, changed, .. } }: &About<Deleted>) -> String {
    let outcome = if *changed { "deleted" } else { "nothing to delete" };
    let kept = (!retained.is_empty()).then(|| format!("; {} is retained", spaced(retained)));
    format!("{subject}: {outcome}{}", kept.unwrap_or_default())
}
