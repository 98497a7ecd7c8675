//! Moves the Services of a cluster or of some namespaces: checks all, and then moves a few at a time.

use std::{cell::Cell, collections::BTreeSet, process::ExitCode, sync::Arc};

use futures::{StreamExt, stream};
use lbaddr::internal::{Installation, Leftover, MigrationPlan};
use serde::Serialize;

use super::{Migrate, Move, text};
use crate::{
    failure::{Failure, Outcome},
    options::{Format, Options},
    output::{self, counted, spaced},
    question::{can_ask, confirm},
    stop::Stop,
};

const CHECKS_AT_ONCE: usize = 8;

struct Row {
    service: String,
    checked: Result<Move, Failure>,
    /// `None` until it has been tried.
    moved: Option<Result<Vec<Leftover>, Failure>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    service: &'a str,
    plan: Option<&'a MigrationPlan>,
    migrated: bool,
    left: &'a [Leftover],
    #[serde(flatten)]
    failure: Option<&'a Failure>,
}

#[derive(Serialize)]
struct Document<'a> {
    services: Vec<Entry<'a>>,
}

impl Row {
    fn plan(&self) -> Option<&MigrationPlan> {
        self.checked.as_ref().ok().map(Move::plan)
    }

    fn failure(&self) -> Option<&Failure> {
        self.checked.as_ref().err().or(self.moved.as_ref().and_then(|moved| moved.as_ref().err()))
    }

    fn left(&self) -> Option<&[Leftover]> {
        self.moved.as_ref()?.as_deref().ok()
    }
}

pub(super) async fn run(
    args: &Migrate,
    installation: &Arc<Installation>,
    options: &Options,
    mut stop: Stop,
) -> Outcome {
    let mut rows = stop.cut_off(check_all(args, installation)).await?;
    let is_refused = rows.iter().any(|row| row.checked.is_err());
    for plan in rows.iter().filter_map(Row::plan) {
        plan.warnings
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {}: {warning}", plan.service)));
    }
    if rows.is_empty() || is_refused || args.dry_run || !(args.yes || can_ask()) {
        output::result(options, &document(&rows), || table(args, &rows))?;
    } else {
        table(args, &rows).into_iter().for_each(output::note);
    }
    if is_refused {
        let failure = Failure::failed(format!(
            "nothing was changed, because {} cannot be moved",
            counted(report_failures(&rows), "Service")
        ));
        return Err(failure.hint("mend each, or leave it out with --except NS/NAME"));
    }
    if rows.is_empty() || args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    stop.cut_off(confirm(args.yes, text::question(&counted(rows.len(), "Service"), args.direction())))
        .await?;

    move_all(args, options, &mut rows).await;
    if options.output == Format::Json {
        output::json(&document(&rows))?;
    }
    let (failed, untried) = (report_failures(&rows), rows.iter().filter(|row| row.moved.is_none()).count());
    if failed == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let moved = rows.len() - failed - untried;
    let failure = Failure::failed(format!("stopped: {moved} moved, {failed} failed, {untried} not begun"));
    Err(failure.hint("run the command again to go on"))
}

async fn check_all(args: &Migrate, installation: &Arc<Installation>) -> Result<Vec<Row>, Failure> {
    for namespace in &args.namespace {
        installation.check_namespace(namespace).await?;
    }
    let mut services = installation.services_to_move(args.direction()).await?;
    // With a typo in it, the Service that was to stay would move.
    if let Some(unknown) = args.except.iter().find(|except| !services.contains(except)) {
        return Err(Failure::usage(format!("--except: {unknown} is not among the Services that would move")));
    }
    let is_chosen = |service: &str| {
        args.all || args.namespace.iter().any(|chosen| service.split('/').next() == Some(chosen))
    };
    services.retain(|service| is_chosen(service) && !args.except.contains(service));
    let check = async |service: String| Row {
        checked: args.check(installation, &service).await,
        service,
        moved: None,
    };
    Ok(stream::iter(services).map(check).buffered(CHECKS_AT_ONCE).collect().await)
}

/// After a failure none is begun, and those that are under way go on to their end.
async fn move_all(args: &Migrate, options: &Options, rows: &mut [Row]) {
    let has_failed = &Cell::new(false);
    let move_row = async |row: &mut Row| {
        let (Ok(checked), false) = (&row.checked, has_failed.get()) else { return };
        let moved = move_one(args, options, checked).await;
        has_failed.set(has_failed.get() || moved.is_err());
        row.moved = Some(moved);
    };
    stream::iter(rows).for_each_concurrent(usize::from(args.at_once), move_row).await;
}

async fn move_one(args: &Migrate, options: &Options, checked: &Move) -> Result<Vec<Leftover>, Failure> {
    let mut stop = Stop::catch(options.timeout)?;
    let left = checked.run(args.watch, &mut stop).await?;
    let summary = text::summary(checked.plan(), &left, args.direction());
    match options.output {
        Format::Json => summary.into_iter().for_each(output::note),
        Format::Text | Format::Markdown => output::lines(summary)?,
    }
    stop.cut_off(checked.finish()).await.map(|()| left)
}

/// Returns how many there are.
fn report_failures(rows: &[Row]) -> usize {
    let failures =
        Vec::from_iter(rows.iter().filter_map(|row| Some(row.failure()?.clone().about(&row.service))));
    for failure in &failures {
        failure.report();
    }
    failures.len()
}

fn document(rows: &[Row]) -> Document<'_> {
    let entries = rows.iter().map(|row| Entry {
        service: &row.service,
        plan: row.plan(),
        migrated: row.left().is_some(),
        left: row.left().unwrap_or_default(),
        failure: row.failure(),
    });
    Document { services: entries.collect() }
}

fn table(args: &Migrate, rows: &[Row]) -> Vec<String> {
    if rows.is_empty() {
        return vec!["no Service is left to move".into()];
    }
    let direction = args.direction();
    let cells = |row: &Row| match row.plan() {
        Some(plan) => [row.service.clone(), spaced(&plan.ips), text::intent(plan, direction).into()],
        None => [row.service.clone(), "-".into(), "refused".into()],
    };
    let mut effects = BTreeSet::new();
    for plan in rows.iter().filter_map(Row::plan) {
        let intent = text::intent(plan, direction);
        effects.extend(
            text::side_effects(plan, direction)
                .iter()
                .map(|effect| format!("{intent}: as a side effect, {effect}")),
        );
    }
    output::table(["SERVICE", "IP", "ACTION"], rows.iter().map(cells)).into_iter().chain(effects).collect()
}
