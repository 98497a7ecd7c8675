//! `ilb delete`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{
    address::ServiceName,
    compute::ResourceName,
    ilb::{Deleted, Id, Retention, Spec},
};

use super::{
    batch::sort_out,
    provisioner::{id, with_progress},
};
use crate::{
    failure::Outcome,
    input::parse_file,
    options::Options,
    output::{self, spaced},
};

#[derive(Args)]
pub(crate) struct DeleteArgs {
    /// The load balancer
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    name: Option<ResourceName>,
    /// The load balancer file, or - for standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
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

impl DeleteArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let Self { name, file, service, include_retained, concurrency } = self;
        let retention = |keep| match (include_retained, keep) {
            (true, _) => Retention::Delete,
            (false, true) => Retention::Keep,
            (false, false) => Retention::ByLabel,
        };
        let mut balancers = Vec::from_iter(name.map(|name| (id(name, service), retention(false))));
        if let Some(file) = file {
            let specs = parse_file(&file, Spec::parse).await?;
            balancers.extend(specs.iter().map(|spec| (spec.id().clone(), retention(spec.retains_address()))));
        }
        delete(options, &balancers, concurrency).await
    }
}

async fn delete(options: &Options, balancers: &[(Id, Retention)], concurrency: NonZeroUsize) -> Outcome {
    let (provisioner, progress) = with_progress(options, concurrency)?;
    let results = provisioner.build().delete_all(balancers).await;
    progress.finish();
    let (deleted, failed) = sort_out(balancers.iter().map(|(id, _)| id), results);
    let line = |Deleted { name, retained, changed, .. }: &Deleted| {
        let outcome = if *changed { "deleted" } else { "nothing to delete" };
        let kept = (!retained.is_empty()).then(|| format!("; {} is retained", spaced(retained)));
        format!("{name}: {outcome}{}", kept.unwrap_or_default())
    };
    output::result(options, &deleted, || deleted.iter().map(line))?;
    Ok(failed.unwrap_or(ExitCode::SUCCESS))
}
