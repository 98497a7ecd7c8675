//! `ilb validate` and `ilb schema`, which check files without the cloud.

use std::{collections::HashMap, path::PathBuf, process::ExitCode};

use clap::Args;
use lbaddr::{
    compute::{ProjectId, ResourceName},
    ilb::SpecFile,
};
use serde_json::json;

use crate::{
    failure::Outcome,
    fleet::{Entry, FILE_HELP, Mistake, Reading, is_handover},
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
        let mut reading = Reading::of(&self.file, &options.cloud, options.cloud.named_owner()?).await?;
        reading.refuse_empty(&self.file);
        reading.mistakes.extend(repeated_ips(&reading.entries));
        let Reading { files, entries, mistakes } = &reading;
        let document = json!({"files": files, "balancers": entries.len(), "mistakes": mistakes});
        output::result(options, &document, || {
            let (balancers, files) = (counted(entries.len(), "load balancer"), counted(*files, "file"));
            mistakes.is_empty().then(|| format!("{balancers} in {files}, and no mistake"))
        })?;
        reading.check().map(|()| ExitCode::SUCCESS)
    }
}

/// Plan and apply leave this to the cloud, since only it knows whether the IP is a reservation that both may use.
fn repeated_ips(entries: &[Entry]) -> Vec<Mistake> {
    let (mut firsts, mut mistakes) = (HashMap::new(), Vec::new());
    for entry in entries {
        let subnet = subnet_of(entry);
        for ip in entry.spec.ips() {
            let first: &Entry = firsts.entry((subnet.clone(), ip)).or_insert(entry);
            if !std::ptr::eq(first, entry) && !is_handover(&first.spec, &entry.spec) {
                let name = first.spec.id().name();
                mistakes.push(entry.mistake(format!(
                    "ip: {name} has {ip} already, at {first}; to share an IP, name its reservation in `address`"
                )));
            }
        }
    }
    mistakes
}

/// Two networks may both have an IP, so it is the same one only in the same subnet.
fn subnet_of(Entry { spec, project, region, .. }: &Entry) -> String {
    let named = spec.subnet().map_or("default".into(), ToString::to_string);
    let (project, region) =
        (project.as_ref().map_or("", ProjectId::as_str), region.as_ref().map_or("", ResourceName::as_str));
    if named.starts_with("projects/") {
        named
    } else if named.starts_with("regions/") {
        format!("projects/{project}/{named}")
    } else {
        format!("projects/{project}/regions/{region}/subnetworks/{named}")
    }
}

pub(super) fn schema() -> Outcome {
    output::json(&SpecFile::schema()).map(|()| ExitCode::SUCCESS)
}
