//! A plan as a comment for a pull request. What a reviewer must not miss comes first.

use std::fmt::Display;

use lbaddr::ilb::Cut;

use super::{
    proposal::{PRUNED, Proposal, carries_traffic},
    text,
};
use crate::{failure::Failure, ilb::batch::About, output::spaced};

pub(super) fn page(proposals: &[About<Proposal>], prune_failure: Option<&Failure>) -> Vec<String> {
    let bullets = |of: fn(&Proposal) -> Vec<String>| -> Vec<String> {
        let each = proposals.iter().flat_map(|About { subject, result }| {
            of(result).into_iter().map(move |text| format!("- **{subject}**: {text}"))
        });
        each.collect()
    };
    let mut errors = bullets(errors);
    errors.extend(prune_failure.map(|failure| format!("- {}", explained(failure))));
    let sections = [
        ("Traffic that is cut, though it is still wanted", bullets(side_effects)),
        ("Traffic that is cut, as asked", bullets(asked_cuts)),
        ("IPs that are given up", bullets(lost_ips)),
        ("Could not be planned", errors),
        ("Warnings", bullets(warnings)),
        ("Steps", proposals.iter().flat_map(details).collect()),
    ];
    let mut page = vec![format!("## Load balancers: {}", tally(proposals))];
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        page.extend([String::new(), format!("### {heading}"), String::new()]);
        page.extend(lines);
    }
    page
}

fn tally(proposals: &[About<Proposal>]) -> String {
    let state = |proposal: &Proposal| match (proposal, proposal.writes()) {
        (Proposal::Change(_), true) => "to change",
        (Proposal::Change(_), false) => "up to date",
        (Proposal::Prune(_), true) => "to prune",
        (Proposal::Prune(_), false) => "spared",
        (Proposal::Failed(_), _) => "failed",
    };
    let counts =
        ["to change", "to prune", "failed", "spared", "up to date"].into_iter().filter_map(|wanted| {
            let count = proposals.iter().filter(|one| state(&one.result) == wanted).count();
            (count > 0).then(|| format!("{count} {wanted}"))
        });
    counts.collect::<Vec<_>>().join(", ")
}

fn side_effects(proposal: &Proposal) -> Vec<String> {
    let line = |cut: &Cut| match cut.needs_consent {
        true => format!("{}, so apply needs `--allow-interruption`", code(cut)),
        false => code(cut),
    };
    proposal.cuts().into_iter().filter(|cut| cut.still_wanted).map(line).collect()
}

fn asked_cuts(proposal: &Proposal) -> Vec<String> {
    match proposal {
        Proposal::Prune(pruned) if pruned.planned().any(carries_traffic) => vec![PRUNED.into()],
        _ => proposal.cuts().into_iter().filter(|cut| !cut.still_wanted).map(code).collect(),
    }
}

fn lost_ips(proposal: &Proposal) -> Vec<String> {
    let ips = proposal.gives_up();
    let line = format!("{}, so apply needs `--replace`", code(spaced(&ips)));
    Vec::from_iter((!ips.is_empty()).then_some(line))
}

fn errors(proposal: &Proposal) -> Vec<String> {
    let Proposal::Failed(error) = proposal else { return Vec::new() };
    vec![explained(&error.clone().into())]
}

fn warnings(proposal: &Proposal) -> Vec<String> {
    let Proposal::Change(plan) = proposal else { return Vec::new() };
    plan.warnings.iter().map(code).collect()
}

fn explained(failure: &Failure) -> String {
    let hint = failure.next_step().map(|hint| format!("; hint: {}", code(hint)));
    code(failure.message()) + &hint.unwrap_or_default()
}

fn details(About { subject, result }: &About<Proposal>) -> Vec<String> {
    let steps = text::steps(result);
    if steps.is_empty() {
        return Vec::new();
    }
    let fence = backticks_around(&steps.join(" "), 3);
    let summary = text::summary(result).unwrap_or_default();
    let opening =
        [format!("<details><summary>{subject}: {summary}</summary>"), String::new(), format!("{fence}diff")];
    opening.into_iter().chain(steps).chain([fence, String::new(), "</details>".into()]).collect()
}

/// In a code span, other people's text cannot become a link, an image or a mention.
fn code(text: impl Display) -> String {
    let text = text.to_string();
    let marks = backticks_around(&text, 1);
    let gap = if marks.len() > 1 { " " } else { "" };
    format!("{marks}{gap}{text}{gap}{marks}")
}

/// More backticks in a row than the text has.
fn backticks_around(text: &str, at_least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_code_span() {
        assert_eq!(code("![x](y) @all"), "`![x](y) @all`");
        assert_eq!(code("`a`` <b>"), "``` `a`` <b> ```");
    }
}
