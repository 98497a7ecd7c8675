//! A report as people read it, and the exit status that goes with it.

use std::process::ExitCode;

use super::{
    report::{Mode, Probed, Report, Verdict},
    site::Target,
};
use crate::{
    failure::{Failure, Outcome, pending_if},
    output::{self, counted, table},
};

pub(super) fn lines(report: &Report) -> Vec<String> {
    let checks = report.checks.iter().map(|check| {
        [check.name.into(), if check.passed { "ok" } else { "FAILED" }.into(), check.detail.clone()]
    });
    let sections = [
        table(["CHECK", "RESULT", "DETAIL"], checks),
        missing_permissions(report),
        what_a_run_creates(report),
        life_cycle(report),
        assumptions(report),
        conclusion(report),
    ];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join(&String::new())
}

fn missing_permissions(report: &Report) -> Vec<String> {
    let lacking = Vec::from_iter(report.permissions.iter().filter(|row| !row.missing.is_empty()));
    if lacking.is_empty() {
        return Vec::new();
    }
    table(
        ["COMMAND", "LACKS"],
        lacking.iter().map(|row| [row.commands.join(", "), output::spaced(&row.missing)]),
    )
}

fn what_a_run_creates(report: &Report) -> Vec<String> {
    if report.mode != Mode::ReadOnly || report.creates.is_empty() {
        return Vec::new();
    }
    let rows = report.creates.iter().map(|planned| [planned.kind.noun().into(), planned.at_most.to_string()]);
    let mut lines = table(["WITH --yes IT CREATES", "AT MOST"], rows);
    lines.push(
        "It admits no client, and deletes them all. Forwarding rules cost a little money meanwhile.".into(),
    );
    lines
}

fn life_cycle(report: &Report) -> Vec<String> {
    if report.life_cycle.is_empty() {
        return Vec::new();
    }
    let rows = report.life_cycle.iter().map(|step| {
        let (name, finding) = (format!("{}: {}", step.story, step.step), &step.finding);
        [name, finding.verdict.words().into(), format!("{}s", step.seconds), finding.observed.clone()]
    });
    table(["LIFE CYCLE", "RESULT", "TOOK", "WHAT THE CLOUD DID"], rows)
}

fn assumptions(report: &Report) -> Vec<String> {
    if report.assumptions.is_empty() {
        return Vec::new();
    }
    let row = |probed: &Probed| {
        let (at_stake, finding) = (probed.at_stake.unwrap_or("nothing").replace('`', ""), &probed.finding);
        [probed.name.clone(), finding.verdict.words().into(), at_stake, finding.observed.clone()]
    };
    table(["ASSUMPTION", "RESULT", "AT STAKE", "WHAT THE CLOUD DID"], report.assumptions.iter().map(row))
}

fn conclusion(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for probed in report.assumptions.iter().filter(|probed| probed.finding.verdict == Verdict::Differs) {
        let effect =
            probed.at_stake.map_or("lbaddr works either way".into(), |stake| format!("{stake} rests on it"));
        lines.push(format!("{}: \"{}\" is not so here; {effect}.", probed.name, probed.assumed));
    }
    for clean_up in report.clean_ups.iter().filter(|clean_up| clean_up.error.is_none()) {
        lines.push(format!("Nothing of {} is left.", clean_up.run));
    }
    let is_open = |probed: &&Probed| matches!(probed.finding.verdict, Verdict::NotSeen | Verdict::NotProbed);
    match (report.verdict, report.mode) {
        (Verdict::Differs, _) => {
            lines.push(format!(
                "The cloud differs in a way that matters: {}.",
                report.serious_differences().join(", ")
            ));
        }
        (Verdict::AsAssumed, Mode::Full) => {
            let open = counted(report.assumptions.iter().filter(is_open).count(), "assumption");
            lines.push(format!("Nothing that matters differs. This run could not settle {open}."));
        }
        (Verdict::AsAssumed, Mode::ReadOnly) => {
            lines.push("Nothing was written. Pass --yes for a full run.".into())
        }
        _ => {}
    }
    lines
}

/// What is left is named on stderr as it is, since the JSON report hides the project.
pub(super) fn outcome(report: &Report, target: &Target) -> Outcome {
    let (project, region) = (target.region.project(), target.region.name());
    for clean_up in &report.clean_ups {
        let Some(error) = &clean_up.error else { continue };
        let failure = Failure::failed(format!("{} was not cleaned up: {error}", clean_up.run)).hint(format!(
            "run `lbaddr selftest --clean-up --project {project} --region {region} --subnet {}`",
            target.subnet
        ));
        clean_up.left.iter().fold(failure, Failure::line).report();
    }
    match (report.verdict, report.first_obstacle()) {
        (Verdict::Differs, _) => Ok(pending_if(true)),
        (_, Some(obstacle)) => Err(Failure::failed(format!("the self-test could not tell: {obstacle}"))),
        _ => Ok(ExitCode::SUCCESS),
    }
}
