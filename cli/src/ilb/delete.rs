//! `ilb delete`.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{
    address::{Owner, ServiceName},
    compute::{Region, ResourceName},
    ilb::{Deleted, Id, Retention, Spec},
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
    /// How many load balancers to delete at once
    #[arg(long, default_value = "32", value_name = "N")]
    concurrency: NonZeroUsize,
}

type Targets = BTreeMap<Region, Vec<(Id, Retention)>>;

impl DeleteArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let (owner, targets, naming) = self.targets(options).await?;
        let provisioners = Provisioners::new(options, owner)?;
        let (mut deleted, mut failures) = (Vec::new(), Failures::default());
        for (region, balancers) in &targets {
            let progress = Progress::new(&naming, region);
            let provisioner = provisioners.of(region).concurrency(self.concurrency.get());
            let results = progress.watch(provisioner).build().delete_all(balancers).await;
            progress.finish();
            let subjects = balancers.iter().map(|(id, _)| naming.subject(region, id.name()));
            deleted.extend(failures.sort_out(subjects, results));
        }
        output::result(options, &deleted, || deleted.iter().map(line))?;
        Ok(failures.status().unwrap_or(ExitCode::SUCCESS))
    }

    async fn targets(&self, options: &Options) -> Result<(Owner, Targets, Naming), Failure> {
        if let Some(name) = &self.name {
            let region = options.cloud.region()?;
            let target = (id(name.clone(), self.service.clone()), self.retention(false));
            return Ok((
                options.cloud.owner()?,
                Targets::from([(region.clone(), vec![target])]),
                Naming::new([&region], false),
            ));
        }
        let Fleet { owner, regions, naming, .. } = Fleet::read(&self.file, &options.cloud).await?;
        let target = |spec: &Spec| (spec.id().clone(), self.retention(spec.retains_address()));
        let targets = regions.into_iter().map(|(region, specs)| (region, specs.iter().map(target).collect()));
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
