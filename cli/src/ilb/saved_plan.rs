//! Reads and writes the file of `plan --out` and `apply --plan`.

use std::{fs, path::Path};

use lbaddr::internal::{SavedPlan, SavedPlanError};

use crate::{
    cloud::CloudOptions,
    failure::Failure,
    input::{in_background, read_at_most, shown},
    output,
};

pub(super) async fn read(path: &Path, cloud: &CloudOptions) -> Result<SavedPlan, Failure> {
    let plan = parse(path).await?;
    match cloud.named_owner()? {
        Some(named) if named != plan.owner => {
            let cause = format!("the plan {} is for owner {:?}, not {named:?}", shown(path), plan.owner);
            Err(Failure::usage(cause).hint("check that it is the right file, and --owner or LBADDR_OWNER"))
        }
        _ => Ok(plan),
    }
}

async fn parse(path: &Path) -> Result<SavedPlan, Failure> {
    let source = path.to_owned();
    let bytes = in_background(move || read_at_most(&source, SavedPlan::MAX_BYTES)).await;
    let bytes = bytes.map_err(|error| Failure::usage(format!("cannot read {}: {error}", shown(path))))?;
    SavedPlan::from_bytes(&bytes).map_err(|error| {
        Failure::usage(format!("the plan {} {error}", shown(path))).hint(match error {
            SavedPlanError::OtherVersion(_) => "apply it with the lbaddr that made it, or plan again",
            SavedPlanError::NotAPlan => "load balancer files go with -f",
            _ => "make it again with `lbaddr ilb plan --out`",
        })
    })
}

pub(super) fn write(path: &Path, plan: &SavedPlan) -> Result<(), Failure> {
    let bytes = plan.to_bytes().map_err(|error| Failure::failed(format!("the plan {error}")))?;
    fs::write(path, bytes)
        .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))?;
    output::note(format_args!(
        "the plan is saved; `lbaddr ilb apply --plan {}` carries it out",
        path.display()
    ));
    Ok(())
}

/// Should the new plan fail, an earlier one must not be applied in its place.
pub(super) async fn remove_earlier(path: &Path) -> Result<(), Failure> {
    if path == "-" {
        return Err(Failure::usage("--out takes a file, since the plan itself goes to standard output"));
    }
    if path.is_file() && parse(path).await.is_ok() {
        fs::remove_file(path)
            .map_err(|error| Failure::failed(format!("cannot replace {}: {error}", path.display())))?;
    }
    Ok(())
}
