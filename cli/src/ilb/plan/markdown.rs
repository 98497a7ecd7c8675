//! A plan as a comment for a pull request. What a reviewer must not miss comes first.

use std::fmt::Display;

use lbaddr::ilb::Cut;

use super::{
    OfPrune,
    proposal::{PRUNED, Proposal, Style, carries_traffic, totals},
    text,
};
use crate::{failure::Failure, ilb::batch::About, output::spaced, terminal::harmless};

/// What a comment on GitHub holds. No character is shorter than a byte, so bytes are counted.
const MAX_BYTES: usize = 65_536;
/// Enough for each section's heading, and for its note of what was left out.
const RESERVED_BYTES: usize = 2048;

/// Lines that are shown together or not at all, such as a bullet.
type Item = Vec<String>;

pub(super) fn page(proposals: &[About<Proposal>], of_prune: &OfPrune, style: Style) -> Vec<String> {
    let bullets = |of: &dyn Fn(&Proposal) -> Vec<String>| -> Vec<Item> {
        let each = proposals.iter().flat_map(|About { subject, result }| {
            of(result).into_iter().map(move |text| vec![format!("- **{subject}**: {text}")])
        });
        each.collect()
    };
    let bullet = |failure: &Failure| vec![format!("- {}", explained(failure))];
    let errors = of_prune.failure.iter().map(bullet).chain(bullets(&errors)).collect();
    let sections = [
        ("Many load balancers are deleted", of_prune.in_bulk.iter().map(bullet).collect()),
        ("Traffic that is cut, though it is still wanted", bullets(&|one| side_effects(one, style))),
        ("Traffic that is cut, as asked", bullets(&asked_cuts)),
        ("IPs that are given up", bullets(&|one| lost_ips(one, style))),
        ("Could not be planned", errors),
        ("Warnings", bullets(&warnings)),
        ("Steps", proposals.iter().filter_map(|one| details(one, style)).collect()),
    ];
    let mut page = vec![format!("## Load balancers: {}", totals(proposals))];
    page.extend(fitted(sections.into_iter().filter(|(_, items)| !items.is_empty()).collect()));
    page
}

/// Earlier sections get more of the room, but none of them gets all.
fn fitted(sections: Vec<(&str, Vec<Item>)>) -> Vec<String> {
    let size = |item: &Item| item.iter().map(|line| harmless(line).len() + 1).sum::<usize>();
    let mut wanted_later: usize = sections.iter().flat_map(|(_, items)| items).map(size).sum();
    let (mut lines, mut room) = (Vec::new(), MAX_BYTES - RESERVED_BYTES);
    for (heading, items) in sections {
        lines.extend([String::new(), format!("### {heading}"), String::new()]);
        wanted_later -= items.iter().map(size).sum::<usize>();
        let (kept_for_later, total) = (wanted_later.min(room / 2), items.len());
        let mut left_out = 0;
        for item in items {
            if size(&item) + kept_for_later <= room {
                room -= size(&item);
                lines.extend(item);
            } else {
                left_out += 1;
            }
        }
        if left_out > 0 {
            let note = format!(
                "**{left_out} of {total} are left out** to fit a comment. The plan as text has them all."
            );
            lines.extend([String::new(), note]);
        }
    }
    lines
}

fn side_effects(proposal: &Proposal, style: Style) -> Vec<String> {
    let line = |cut: &Cut| match cut.needs_consent {
        true => code(cut) + &style.needs("`--allow-interruption`"),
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

fn lost_ips(proposal: &Proposal, style: Style) -> Vec<String> {
    let ips = proposal.gives_up();
    if ips.is_empty() { Vec::new() } else { vec![code(spaced(&ips)) + &style.needs("`--replace`")] }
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

fn details(About { subject, result }: &About<Proposal>, style: Style) -> Option<Item> {
    let steps = text::steps(result, style);
    if steps.is_empty() {
        return None;
    }
    let fence = backticks_around(&steps.join(" "), 3);
    let summary = text::summary(result, style)?;
    let opening =
        [format!("<details><summary>{subject}: {summary}</summary>"), String::new(), format!("{fence}diff")];
    Some(opening.into_iter().chain(steps).chain([fence, String::new(), "</details>".into()]).collect())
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
    fn every_section_keeps_some_items_and_counts_the_rest() {
        let items = |count: usize, length: usize| vec![vec!["\u{7}".repeat(length)]; count];
        let sections = vec![
            ("A", items(5000, 20)),
            ("B", items(1, 70_000)),
            ("C", items(2, 20)),
            ("D", items(5000, 20)),
        ];
        let page = String::from_iter(fitted(sections).iter().map(|line| harmless(line) + "\n"));
        assert!((60_000..MAX_BYTES).contains(&page.len()), "{}", page.len());
        for (section, total) in page.split("### ").skip(1).zip([5000, 1, 2, 5000]) {
            let shown = section.lines().filter(|line| line.starts_with('\\')).count();
            assert_eq!(shown > 0, total > 1);
            assert_eq!(
                section.contains(&format!("**{} of {total} are left out**", total - shown)),
                total != 2
            );
        }
    }

    #[test]
    fn text_cannot_leave_its_code_span() {
        assert_eq!(code("![x](y) @all"), "`![x](y) @all`");
        assert_eq!(code("`a`` <b>"), "``` `a`` <b> ```");
    }
}
