//! What a self-test found.

use std::{cell::RefCell, collections::BTreeMap, fmt::Display, time::Duration};

use lbaddr::compute::{Kind, Link};
use lbaddr_fakes::Assumption;
use serde::Serialize;

use super::{checks::Found, cleanup::Left, permissions::Access, scratch::RunId};
use crate::{output, streams};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Mode {
    ReadOnly,
    Full,
    CleanUp,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verdict {
    AsAssumed,
    Differs,
    /// The cloud did not differ this time, but it may do so only now and then.
    NotSeen,
    /// No harmless call can settle it here.
    NotProbed,
    /// An error was in the way.
    CouldNotTell,
}

impl Verdict {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::AsAssumed => "as assumed",
            Self::Differs => "DIFFERS",
            Self::NotSeen => "not seen",
            Self::NotProbed => "not probed",
            Self::CouldNotTell => "COULD NOT TELL",
        }
    }
}

/// A verdict, and what the cloud did.
#[derive(Clone, Serialize)]
pub(super) struct Finding {
    pub verdict: Verdict,
    pub observed: String,
}

impl Finding {
    pub(super) fn new(verdict: Verdict, observed: impl Display) -> Self {
        Self { verdict, observed: observed.to_string() }
    }

    pub(super) fn of(is_as_assumed: bool, observed: impl Display) -> Self {
        Self::new(if is_as_assumed { Verdict::AsAssumed } else { Verdict::Differs }, observed)
    }

    /// For what shows only now and then, so that its absence proves nothing.
    pub(super) fn of_sighting(was_seen: bool, observed: impl Display) -> Self {
        Self::new(if was_seen { Verdict::Differs } else { Verdict::NotSeen }, observed)
    }

    pub(super) fn not_probed(why: impl Display) -> Self {
        Self::new(Verdict::NotProbed, why)
    }

    pub(super) fn unknown(error: impl Display) -> Self {
        Self::new(Verdict::CouldNotTell, error)
    }
}

#[derive(Serialize)]
pub(super) struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
}

impl Check {
    pub(super) fn passed(name: &'static str, detail: impl Display) -> Self {
        Self { name, passed: true, detail: detail.to_string() }
    }

    pub(super) fn failed(name: &'static str, detail: impl Display) -> Self {
        Self { passed: false, ..Self::passed(name, detail) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Planned {
    pub kind: Kind,
    pub at_most: u32,
}

/// One step in the life of a scratch load balancer.
#[derive(Serialize)]
pub(super) struct Step {
    pub story: &'static str,
    pub step: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
    pub seconds: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Probed {
    pub name: String,
    pub assumed: &'static str,
    pub at_stake: Option<&'static str>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub(super) struct CleanUp {
    pub run: RunId,
    pub left: Vec<Link>,
    pub error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    version: &'static str,
    pub run: RunId,
    pub mode: Mode,
    /// `AsAssumed`, `Differs` or `CouldNotTell`. A difference counts only if something is at stake.
    pub verdict: Verdict,
    /// Why the run ended early.
    pub stopped: Option<String>,
    pub checks: Vec<Check>,
    pub permissions: Vec<Access>,
    pub creates: Vec<Planned>,
    pub life_cycle: Vec<Step>,
    pub assumptions: Vec<Probed>,
    pub clean_ups: Vec<CleanUp>,
}

impl Report {
    pub(super) fn new(run: RunId, mode: Mode) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            run,
            mode,
            verdict: Verdict::CouldNotTell,
            stopped: None,
            checks: Vec::new(),
            permissions: Vec::new(),
            creates: Vec::new(),
            life_cycle: Vec::new(),
            assumptions: Vec::new(),
            clean_ups: Vec::new(),
        }
    }

    /// The steps and assumptions in which the cloud differs, and something is at stake.
    pub(super) fn serious_differences(&self) -> Vec<String> {
        let steps = self.life_cycle.iter().filter(|step| step.finding.verdict == Verdict::Differs);
        let differs =
            |probed: &&Probed| probed.finding.verdict == Verdict::Differs && probed.at_stake.is_some();
        let steps = steps.map(|step| format!("{}: {}", step.story, step.step));
        steps.chain(self.assumptions.iter().filter(differs).map(|probed| probed.name.clone())).collect()
    }

    /// The first thing that kept the run from a clear answer.
    pub(super) fn first_obstacle(&self) -> Option<String> {
        let checks =
            self.checks.iter().filter(|check| !check.passed).map(|check| (check.name, &check.detail));
        let steps = self.life_cycle.iter().map(|step| (step.step, &step.finding));
        let probes = self.assumptions.iter().map(|probed| (probed.name.as_str(), &probed.finding));
        let unknown = steps.chain(probes).filter(|(_, finding)| finding.verdict == Verdict::CouldNotTell);
        let left =
            self.clean_ups.iter().filter_map(|clean_up| Some(("cleaning up", clean_up.error.as_ref()?)));
        let mut obstacles =
            checks.chain(unknown.map(|(name, finding)| (name, &finding.observed))).chain(left);
        self.stopped.clone().or_else(|| obstacles.next().map(|(name, why)| format!("{name}: {why}")))
    }
}

/// Collects findings as they come, and shows progress.
pub(super) struct Log(RefCell<Entries>);

struct Entries {
    report: Report,
    /// `None` until the run begins to write.
    findings: Option<BTreeMap<Assumption, Finding>>,
    expected_steps: usize,
}

impl Log {
    pub(super) fn new(report: Report) -> Self {
        Self(RefCell::new(Entries { report, findings: None, expected_steps: 0 }))
    }

    pub(super) fn check(&self, check: Check) {
        self.0.borrow_mut().report.checks.push(check);
    }

    /// Logs a check, and returns what it found if it passed.
    pub(super) fn checked<T>(&self, name: &'static str, found: Found<T>) -> Option<T> {
        match found {
            Ok((value, detail)) => {
                self.check(Check::passed(name, detail));
                Some(value)
            }
            Err(failure) => {
                let hint = failure.next_step().map(|hint| format!("; {hint}")).unwrap_or_default();
                self.check(Check::failed(name, format!("{}{hint}", failure.message())));
                None
            }
        }
    }

    pub(super) fn access(&self, access: Vec<Access>) {
        self.0.borrow_mut().report.permissions = access;
    }

    pub(super) fn plan(&self, creates: Vec<Planned>) {
        self.0.borrow_mut().report.creates = creates;
    }

    /// From now on, an assumption with no finding counts as one that the run could not tell.
    pub(super) fn begin(&self) {
        self.0.borrow_mut().findings = Some(BTreeMap::new());
    }

    pub(super) fn expect_steps(&self, count: usize) {
        self.0.borrow_mut().expected_steps += count;
    }

    pub(super) fn step(&self, story: &'static str, step: &'static str, finding: Finding, took: Duration) {
        output::note(format_args!("{story}: {step}: {}", finding.verdict.words()));
        self.0.borrow_mut().report.life_cycle.push(Step { story, step, finding, seconds: took.as_secs() });
        self.show_bar();
    }

    /// The first finding stands.
    pub(super) fn settle(&self, assumption: impl Into<Assumption>, finding: Finding) {
        self.0.borrow_mut().findings.get_or_insert_default().entry(assumption.into()).or_insert(finding);
        self.show_bar();
    }

    pub(super) fn cleaned(&self, run: RunId, left: Left) {
        self.0.borrow_mut().report.clean_ups.push(CleanUp { run, left: left.resources, error: left.error });
    }

    pub(super) fn stop(&self, cause: String) {
        self.0.borrow_mut().report.stopped.get_or_insert(cause);
    }

    pub(super) fn was_interrupted(&self) -> bool {
        self.0.borrow().report.stopped.as_deref() == Some(INTERRUPTED)
    }

    fn show_bar(&self) {
        let entries = self.0.borrow();
        let done = entries.report.life_cycle.len() + entries.findings.as_ref().map_or(0, BTreeMap::len);
        streams::show_bar(done as u64, (entries.expected_steps + Assumption::ALL.len()) as u64);
    }

    pub(super) fn into_report(self) -> Report {
        let Entries { mut report, findings, .. } = self.0.into_inner();
        if let Some(mut findings) = findings {
            for assumption in Assumption::ALL {
                let finding =
                    findings.remove(assumption).unwrap_or(Finding::unknown("the run ended before it"));
                let (assumed, at_stake) = (assumption.text(), assumption.at_stake());
                report.assumptions.push(Probed { name: assumption.to_string(), assumed, at_stake, finding });
            }
        }
        // Stories run side by side.
        report.life_cycle.sort_by_key(|step| step.story);
        report.verdict = if !report.serious_differences().is_empty() {
            Verdict::Differs
        } else if report.first_obstacle().is_some() {
            Verdict::CouldNotTell
        } else {
            Verdict::AsAssumed
        };
        report
    }
}

pub(super) const INTERRUPTED: &str = "interrupted";
