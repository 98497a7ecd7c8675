//! Moves one Service, and shows each step.

use std::{process::ExitCode, sync::Arc};

use lbaddr::internal::{Installation, Leftover, MigrationPlan, MigrationStage};
use serde::Serialize;

use super::{Migrate, text};
use crate::{
    failure::Outcome,
    options::Options,
    output,
    question::{can_ask, confirm},
    stop::Stop,
};

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    plan: &'a MigrationPlan,
    migrated: bool,
    left: &'a [Leftover],
}

pub(super) async fn run(
    args: &Migrate,
    service: &str,
    installation: &Arc<Installation>,
    options: &Options,
    mut stop: Stop,
) -> Outcome {
    let checked =
        stop.cut_off(args.check(installation, service)).await.map_err(|failure| failure.about(service))?;
    let (plan, direction) = (checked.plan(), args.direction());
    plan.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    let is_done = plan.stage == MigrationStage::Done;
    if is_done || args.dry_run || !(args.yes || can_ask()) {
        output::result(options, &Document { plan, migrated: is_done, left: &[] }, || {
            text::listing(plan, direction)
        })?;
    } else {
        text::listing(plan, direction).into_iter().for_each(output::note);
    }
    if is_done || args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    stop.cut_off(confirm(args.yes, text::question(service, direction))).await?;

    let left = checked.run(args.watch, &mut stop).await.map_err(|failure| failure.about(service))?;
    output::result(options, &Document { plan, migrated: true, left: &left }, || {
        text::summary(plan, &left, direction)
    })?;
    stop.cut_off(checked.finish()).await?;
    Ok(ExitCode::SUCCESS)
}
