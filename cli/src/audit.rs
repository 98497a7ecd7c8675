//! `audit`.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use clap::Args;
use futures::future::join_all;
use lbaddr::{
    audit::{Auditor, Entry, Expected, Finding, Group, QuotaScope, Report},
    compute::{Kind, Link, Region},
};
use serde::Serialize;

use crate::{
    expected::ExpectedArgs,
    failure::{Failure, Outcome, pending_if},
    inspector::{owner_and_service, shortened},
    options::Options,
    output,
};

const BAR_WIDTH: u64 = 20;

#[derive(Args)]
#[command(
    after_help = "With a file or a kubeconfig it also reports that owner's load balancers that are not in it."
)]
pub(crate) struct Audit {
    #[command(flatten)]
    expected: ExpectedArgs,

    /// Exit with 3 if a finding calls for action
    #[arg(long)]
    exit_code: bool,
}

/// The first region, whose fields are at the top, and any others.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    first: &'a Report,
    others: &'a [Report],
}

impl Audit {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let (cloud, client) = (&options.cloud, options.cloud.client()?);
        let regions = self.expected.read(options).await?.regions;
        let pools = self.expected.cluster_pools().await?;
        let audit = |(region, expected): (Region, Option<Expected>)| {
            // A suggested apply must put the entries that name no place where this command put them.
            let project = cloud.project().unwrap_or_else(|_| region.project().clone());
            let default = Region::new(project, cloud.region_name().unwrap_or_else(|_| region.name().clone()));
            let mut auditor = Auditor::new(client.clone(), region.clone()).files_default_to(default);
            auditor = cloud.endpoint.iter().cloned().fold(auditor, Auditor::commands_endpoint);
            auditor = expected.into_iter().fold(auditor, Auditor::expected);
            auditor = pools.iter().cloned().fold(auditor, Auditor::pool);
            async move { auditor.run().await.map_err(|error| Failure::from(error).about(region)) }
        };
        let (mut reports, mut failures) = (Vec::new(), Vec::new());
        for audited in join_all(regions.into_iter().map(audit)).await {
            match audited {
                Ok(report) => reports.push(report),
                Err(failure) => failures.push(failure),
            }
        }
        if let Some((first, others)) = reports.split_first() {
            let (has_headings, rest) = (!others.is_empty(), others.iter());
            let text = || {
                titled(first, has_headings)
                    .chain(rest.flat_map(|other| [String::new()].into_iter().chain(titled(other, true))))
            };
            output::result(options, &Document { first, others }, text)?;
        }
        warn_of(&Vec::from_iter(BTreeSet::from_iter(
            reports.iter().flat_map(|report| report.denied.clone()),
        )));
        let failed = failures.iter().map(Failure::report).reduce(|first, _| first);
        Ok(failed.unwrap_or(pending_if(self.exit_code && reports.iter().any(Report::needs_action))))
    }
}

fn titled(report: &Report, has_heading: bool) -> impl Iterator<Item = String> {
    let heading = if has_heading {
        vec![format!("== {}/{}", report.project, report.region), String::new()]
    } else {
        Vec::new()
    };
    heading.into_iter().chain(lines(report))
}

pub(crate) fn warn_of(denied: &[String]) {
    denied.iter().for_each(|read| output::note(format_args!("warning: {read}")));
}

fn lines(report: &Report) -> impl Iterator<Item = String> {
    let (faults, idle): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().partition(|finding| finding.needs_action);
    let header = ["OWNER", "SERVICE", "IP", "RESOURCE", "AGE", "USED BY", "DESCRIPTION"];
    let name = |subnet: &Link| match (subnet.project(), subnet.name()) {
        (project, name) if *project == report.project => name.to_string(),
        (project, name) => format!("{project}/{name}"),
    };
    let subnets = report
        .subnets
        .iter()
        .map(|usage| [name(&usage.subnet), usage.range.to_string(), bar(usage.used, Some(usage.limit))]);
    let pools = report.pools.iter().map(|usage| match &usage.subnet {
        Some(subnet) => [usage.pool.to_string(), name(subnet), bar(usage.used, Some(usage.limit))],
        None => [usage.pool.to_string(), "-".into(), "it is inside no subnet that was read".into()],
    });
    let quotas = report.quotas.iter().map(|quota| {
        let scope = if quota.scope == QuotaScope::Project { " (project)" } else { "" };
        [format!("{}{scope}", quota.metric), bar(quota.used, quota.limit)]
    });
    let (project, region) = (&report.project, &report.region);
    let summary = format!("{project}/{region}: {} to mend, {} idle", faults.len(), idle.len());
    let sections = [
        output::table(header, report.groups.iter().flat_map(rows)),
        output::table(["SUBNET", "RANGE", "USED"], subnets),
        output::table(["POOL", "SUBNET", "USED"], pools),
        output::table(["QUOTA", "USED"], quotas),
        findings("IDLE, PERHAPS ON PURPOSE", &idle),
        findings("TO MEND", &faults),
    ];
    let filled = sections.into_iter().filter(|section| section.len() > 1);
    filled.flat_map(|section| section.into_iter().chain([String::new()])).chain([summary])
}

/// A row for each IP. A group that has none shows what it has.
fn rows(Group { origin, resources, .. }: &Group) -> impl Iterator<Item = [String; 7]> {
    let with_referrers: Vec<&Entry> = resources
        .iter()
        .filter(|entry| *entry.resource.kind() == Kind::ForwardingRule && !entry.used_by.is_empty())
        .collect();
    let is_address = |entry: &Entry| *entry.resource.kind() == Kind::Address;
    let reserved: HashSet<_> =
        resources.iter().filter(|entry| is_address(entry)).map(|entry| entry.ip).collect();
    let has_ips = resources.iter().any(|entry| entry.ip.is_some());
    let is_shown = move |entry: &&Entry| {
        is_address(entry) || !has_ips || (entry.ip.is_some() && !reserved.contains(&entry.ip))
    };
    resources.iter().filter(is_shown).map(move |entry| {
        let (owner, service) = owner_and_service(origin);
        let ip = entry.ip.map(|ip| ip.to_string()).unwrap_or_default();
        let description = entry.description.as_deref().map(shortened).unwrap_or_default();
        let used_by = Vec::from_iter(users(entry, &with_referrers)).join(", ");
        [owner, service, ip, entry.resource.describe(), age(entry.age), used_by, description]
            .map(|cell| if cell.is_empty() { "-".into() } else { cell })
    })
}

/// An address stands for the rules on its IP, so their routes and service attachments are shown with it.
fn users<'a>(entry: &'a Entry, rules: &[&'a Entry]) -> impl Iterator<Item = &'a str> {
    let of_rules = rules.iter().filter(|rule| rule.ip == entry.ip).flat_map(|rule| &rule.used_by);
    let mut seen = HashSet::new();
    entry.used_by.iter().chain(of_rules).map(String::as_str).filter(move |user| seen.insert(*user))
}

fn findings(heading: &str, findings: &[&Finding]) -> Vec<String> {
    let mut lines = vec![heading.to_owned()];
    let mut origin = None;
    for finding in findings {
        if origin.replace(&finding.origin) != Some(&finding.origin) {
            lines.push(finding.origin.to_string());
        }
        lines.push(format!("  {} (age {})", finding.detail, age(finding.age)));
        let alternative = finding.alternative.iter().map(|other| (&other.advice, &other.command));
        for (advice, command) in [(&finding.advice, &finding.command)].into_iter().chain(alternative) {
            lines.push(format!("    {advice}{}", if command.is_some() { ":" } else { "" }));
            lines.extend(command.iter().map(|command| format!("    {command}")));
        }
    }
    lines
}

/// In its largest unit, as in `3d`.
pub(crate) fn age(age: Option<Duration>) -> String {
    let Some(seconds) = age.map(|age| age.as_secs()) else { return "unknown".into() };
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// The bar is empty only if nothing is used, and full only if nothing is left.
fn bar(used: u64, limit: Option<u64>) -> String {
    let Some(limit) = limit else { return format!("{used}, with no limit") };
    let share = |whole: u64| used.saturating_mul(whole).checked_div(limit).unwrap_or(whole);
    let filled = share(BAR_WIDTH).clamp(u64::from(used > 0), BAR_WIDTH);
    let cells: String = (0..BAR_WIDTH).map(|cell| if cell < filled { '#' } else { '.' }).collect();
    format!("[{cells}] {:>3}%  {used} of {limit}", share(100))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_empty_or_full_only_at_the_ends() {
        for (used, limit, expected) in [
            (0, Some(252), "[....................]   0%  0 of 252"),
            (1, Some(252), "[#...................]   0%  1 of 252"),
            (251, Some(252), "[###################.]  99%  251 of 252"),
            (9, Some(8), "[####################] 112%  9 of 8"),
            (0, Some(0), "[####################] 100%  0 of 0"),
            (7, None, "7, with no limit"),
        ] {
            assert_eq!(bar(used, limit), expected);
        }
    }
}
