//! The manual's tables are the binary's.

use std::collections::{BTreeMap, BTreeSet};

use lbaddr_fakes::Assumption;
use serde_json::json;

use super::rows;
use crate::{cloud::ServedCloud, support::page};

/// The rows of the first table after `heading`, without its header.
fn table(path: &str, heading: &str) -> Vec<String> {
    let page = page(path);
    let (_, rest) =
        page.split_once(&format!("\n{heading}\n")).unwrap_or_else(|| panic!("{path} has no {heading}"));
    let lines =
        rest.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    lines.skip(2).map(String::from).collect()
}

fn in_backticks(cell: &str) -> Vec<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

#[test]
fn the_manual_lists_the_permissions_that_are_tested() {
    let mut of_command: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut listed = Vec::new();
    for row in table("docs/iam.md", "## By command") {
        let cells: Vec<&str> = row.split('|').collect();
        let mut needs = BTreeSet::new();
        for item in in_backticks(cells[2]) {
            let Some((collections, verbs)) = item.split_once('.') else {
                needs.extend(of_command[item].clone());
                continue;
            };
            for collection in collections.trim_matches(['{', '}']).split(',') {
                needs.extend(
                    verbs
                        .trim_matches(['{', '}'])
                        .split(',')
                        .map(|verb| format!("compute.{collection}.{verb}")),
                );
            }
        }
        let commands = in_backticks(cells[1]);
        listed.push(json!({ "commands": commands, "needs": needs, "missing": [] }));
        of_command.insert(commands[0].into(), needs);
    }
    assert_eq!(rows(&ServedCloud::start().lbaddr("selftest -o json").json(), "permissions"), listed);
}

#[test]
fn the_manual_lists_every_assumption() {
    let row = |assumption: &Assumption| {
        let at_stake = assumption.at_stake().map(|stake| format!(" (**{stake}**)")).unwrap_or_default();
        format!("|`{assumption}`|{}{at_stake}|", assumption.text())
    };
    let (quirks, guesses) =
        Assumption::ALL.iter().partition::<Vec<_>, _>(|each| matches!(each, Assumption::Quirk(_)));
    for (heading, assumptions) in [("### Quirks", quirks), ("### Guesses", guesses)] {
        let expected = Vec::from_iter(assumptions.into_iter().map(row));
        assert!(
            table("docs/selftest.md", heading) == expected,
            "{heading} should have:\n{}",
            expected.join("\n")
        );
    }
}
