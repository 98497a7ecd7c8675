//! A plan as lines of text.

use lbaddr::{
    audit::Pruned,
    ilb::{Action, Drift, Plan, Step},
};

use super::proposal::{Proposal, Style, carries_traffic, totals};
use crate::{
    ilb::{batch::About, prune::spared},
    output::{counted, spaced},
};

const INTERRUPTS: &str = "  [interrupts traffic]";

/// Failures are left out, since they go to stderr.
pub(super) fn page(proposals: &[About<Proposal>], style: Style) -> Vec<String> {
    let mut lines = Vec::new();
    for About { subject, result } in proposals {
        let is_unchanged =
            matches!(result, Proposal::Change(plan) if plan.is_empty() && !plan.has_harmful_drift());
        if let Some(summary) = summary(result, style)
            && (style.is_verbose || !is_unchanged)
        {
            lines.push(format!("{subject}: {summary}"));
            lines.extend(steps(result, style).into_iter().map(|line| format!("  {line}")));
        }
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.push(format!("Load balancers: {}", totals(proposals)));
    lines
}

pub(super) fn summary(proposal: &Proposal, style: Style) -> Option<String> {
    let mut summary = match proposal {
        Proposal::Change(plan) if plan.is_empty() && plan.has_harmful_drift() => {
            "has drifted, and an apply would not mend that".into()
        }
        Proposal::Change(plan) if plan.is_empty() && plan.ips.is_empty() => "nothing to do".into(),
        Proposal::Change(plan) if plan.is_empty() => format!("up to date on {}", spaced(&plan.ips)),
        Proposal::Change(plan) => match shown_steps(plan, style).len() {
            0 => "only lbaddr's own records change".into(),
            count => counted(count, "step"),
        },
        Proposal::Prune(pruned) if proposal.writes() => {
            format!("to be pruned in {}", counted(pruned.planned().count(), "step"))
        }
        Proposal::Prune(_) => "not in the input, but none of it can be pruned".into(),
        Proposal::Failed(_) => return None,
    };
    if matches!(proposal, Proposal::Change(plan) if plan.unknown_ips() > 0) {
        summary += "; its IP is known after apply";
    }
    let gives_up = proposal.gives_up();
    if !gives_up.is_empty() {
        summary += &format!("; gives up {}{}", spaced(gives_up), style.needs("--replace"));
    }
    if proposal.cuts().iter().any(|cut| cut.needs_consent) {
        summary += &format!("; cuts traffic that is still wanted{}", style.needs("--allow-interruption"));
    }
    Some(summary)
}

pub(super) fn steps(proposal: &Proposal, style: Style) -> Vec<String> {
    match proposal {
        Proposal::Change(plan) => {
            let drift = plan.drift.iter().filter(|drift| style.is_verbose || drift.harm.is_some());
            shown_steps(plan, style).iter().flat_map(step_lines).chain(drift.flat_map(drift_lines)).collect()
        }
        Proposal::Prune(pruned) => prune_lines(pruned),
        Proposal::Failed(_) => Vec::new(),
    }
}

fn shown_steps(plan: &Plan, style: Style) -> Vec<Step> {
    let mut steps = plan.steps.clone();
    if !style.is_verbose {
        steps.retain(|step| !step.is_bookkeeping());
        steps.iter_mut().for_each(|step| step.changes.retain(|change| !change.is_bookkeeping()));
    }
    steps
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

fn drift_lines(drift: &Drift) -> Vec<String> {
    let sign = if drift.harm.is_some() { '!' } else { '=' };
    let mut lines = vec![format!("{sign} {} keeps what was set outside lbaddr", drift.resource.describe())];
    lines.extend(drift.changes.iter().map(|change| format!("    {change}")));
    lines.extend(drift.harm.iter().map(|harm| format!("    harm: {harm}")));
    lines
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
