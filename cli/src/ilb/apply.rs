//! `ilb apply`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::ilb::Spec;

use super::{batch::sort_out, provisioner::with_progress};
use crate::{
    failure::Outcome,
    input::parse_file,
    options::Options,
    output::{self, spaced},
};

#[derive(Args)]
pub(crate) struct ApplyArgs {
    /// The load balancer file, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Allow a load balancer to give up an IP
    #[arg(long)]
    replace: bool,
    /// How many load balancers to write at once
    #[arg(long, default_value = "32", value_name = "N")]
    concurrency: NonZeroUsize,
}

impl ApplyArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let specs = parse_file(&self.file, Spec::parse).await?;
        let (provisioner, progress) = with_progress(options, self.concurrency)?;
        let results = provisioner.replace(self.replace).build().ensure_all(&specs).await;
        progress.finish();
        let (applied, failed) = sort_out(specs.iter().map(Spec::id), results);
        output::result(options, &applied, || {
            applied.iter().map(|one| format!("{} {}", one.name, spaced(&one.ips)))
        })?;
        Ok(failed.unwrap_or(ExitCode::SUCCESS))
    }
}
