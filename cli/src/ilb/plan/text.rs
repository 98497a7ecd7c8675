//! A plan as lines of text.

use lbaddr::{
    audit::Pruned,
    ilb::{Action, Plan, Step},
};

use super::proposal::{Proposal, carries_traffic};
use crate::{
    ilb::{batch::About, prune::spared},
    output::{counted, spaced},
};

const INTERRUPTS: &str = "  [interrupts traffic]";

/// A failure has none, since it goes to stderr.
pub(super) fn lines(About { subject, result }: &About<Proposal>) -> Vec<String> {
    let Some(summary) = summary(result) else { return Vec::new() };
    let steps = steps(result).into_iter().map(|line| format!("  {line}"));
    [format!("{subject}: {summary}")].into_iter().chain(steps).collect()
}

pub(super) fn summary(proposal: &Proposal) -> Option<String> {
    let mut summary = match proposal {
        Proposal::Change(plan) if plan.is_empty() => format!("up to date on {}", spaced(&plan.ips)),
        Proposal::Change(plan) => counted(plan.steps.len(), "step"),
        Proposal::Prune(pruned) if proposal.writes() => {
            format!("to be pruned in {}", counted(pruned.planned().count(), "step"))
        }
        Proposal::Prune(_) => "not in the input, but none of it can be pruned".into(),
        Proposal::Failed(_) => return None,
    };
    let gives_up = proposal.gives_up();
    if !gives_up.is_empty() {
        summary += &format!("; gives up {}, so apply needs --replace", spaced(gives_up));
    }
    if proposal.cuts().iter().any(|cut| cut.needs_consent) {
        summary += "; cuts traffic that is still wanted, so apply needs --allow-interruption";
    }
    Some(summary)
}

pub(super) fn steps(proposal: &Proposal) -> Vec<String> {
    match proposal {
        Proposal::Change(plan) => change_lines(plan),
        Proposal::Prune(pruned) => prune_lines(pruned),
        Proposal::Failed(_) => Vec::new(),
    }
}

fn change_lines(plan: &Plan) -> Vec<String> {
    plan.steps.iter().flat_map(step_lines).collect()
}

pub(crate) fn step_lines(step: &Step) -> Vec<String> {
    let sign = match step.action {
        Action::Create => '+',
        Action::Delete => '-',
        _ => '~',
    };
    let interrupts = if step.interrupts_traffic { INTERRUPTS } else { "" };
    let moves = if step.changes_ip { "  [changes the IP]" } else { "" };
    let changes = step.changes.iter().map(|change| format!("    {change}"));
    let cuts = step.cuts.iter().map(|cut| {
        format!("    {}: {cut}", if cut.still_wanted { "cuts, as a side effect" } else { "cuts, as asked" })
    });
    [format!("{sign} {step}{interrupts}{moves}")].into_iter().chain(changes).chain(cuts).collect()
}

fn prune_lines(pruned: &Pruned) -> Vec<String> {
    let deletes = pruned.planned().map(|part| {
        format!(
            "- delete {}{}",
            part.resource.describe(),
            if carries_traffic(part) { INTERRUPTS } else { "" }
        )
    });
    deletes.chain(pruned.resources.iter().filter_map(spared).map(|why| format!("= {why}"))).collect()
}
