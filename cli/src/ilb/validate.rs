//! `ilb validate` and `ilb schema`, which check files without the cloud.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::ilb::SpecFile;
use serde_json::json;

use crate::{
    failure::Outcome,
    fleet::{FILE_HELP, Reading},
    options::Options,
    output::{self, counted},
};

#[derive(Args)]
pub(crate) struct ValidateArgs {
    #[arg(short, long, required = true, help = FILE_HELP)]
    file: Vec<PathBuf>,
}

impl ValidateArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let reading =
            Reading::of(&self.file, options.cloud.project().ok(), options.cloud.region_name().ok()).await?;
        let Reading { files, specs, mistakes } = &reading;
        let document = json!({"files": files, "balancers": specs.len(), "mistakes": mistakes});
        output::result(options, &document, || {
            let (balancers, files) = (counted(specs.len(), "load balancer"), counted(*files, "file"));
            mistakes.is_empty().then(|| format!("{balancers} in {files}, and no mistake"))
        })?;
        reading.check().map(|()| ExitCode::SUCCESS)
    }
}

pub(super) fn schema() -> Outcome {
    output::json(&SpecFile::schema()).map(|()| ExitCode::SUCCESS)
}
