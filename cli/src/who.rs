//! `who`.

use std::{net::IpAddr, process::ExitCode};

use clap::Args;
use lbaddr::{
    compute::{Link, ProjectId, Scope, parse_ip},
    diagnosis::{IpHolder, IpReport},
};

use crate::{
    audit::warn_of,
    failure::{Failure, Outcome},
    inspector::{WithPort, inspector, owner_and_service, shortened},
    options::Options,
    output,
};

#[derive(Args)]
#[command(after_help = "It looks in every region, or only in the one that --region names.")]
pub(crate) struct Who {
    /// The IP. With a port, only the forwarding rule that takes it is shown
    #[arg(value_name = "IP[:PORT]", value_parser = |text: &str| WithPort::parse(text, parse_ip))]
    ip: WithPort<IpAddr>,

    /// Look in these projects too, such as the others of a Shared VPC
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    projects: Vec<ProjectId>,
}

impl Who {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let report = inspector(options, options.cloud.project()?)?.who(self.ip.subject, &self.projects).await;
        let report = self.ip.port.into_iter().fold(report, IpReport::for_port);
        warn_of(&report.unseen);
        output::result(options, &report, || lines(&report))?;
        if report.holders.is_empty() && !report.unseen.is_empty() {
            let failure = Failure::failed(format!("cannot tell whether anything has {}", report.ip));
            return Err(failure.hint("mend what the warnings say; --region leaves out regions that are down"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn lines(report: &IpReport) -> Vec<String> {
    let IpReport { ip, holders, failures, subnets, searched, unseen, .. } = report;
    if !holders.is_empty() {
        let header = ["RESOURCE", "IN", "SUBNET", "OWNER", "SERVICE", "BALANCER", "USED BY", "DESCRIPTION"];
        let failures = failures.iter().map(|failure| format!("FAILED: {failure}"));
        return output::table(header, holders.iter().map(row)).into_iter().chain(failures).collect();
    }
    let nothing = if unseen.is_empty() { "nothing" } else { "nothing that could be read" };
    let in_range =
        |subnet: &Link| format!("it is in the range of {} in {}", subnet.describe(), place(subnet));
    let heading = format!("{nothing} in {} has {ip}", searched.join(", "));
    let unread = "not seen: alias IPs, such as pods', and other projects (--projects)".into();
    [heading].into_iter().chain(subnets.iter().map(in_range)).chain([unread]).collect()
}

fn row(IpHolder { entry, origin, subnet, .. }: &IpHolder) -> [String; 8] {
    let (link, (owner, service)) = (&entry.resource, owner_and_service(origin));
    [
        format!("{} {}", link.kind().noun(), link.name()),
        place(link),
        subnet.as_ref().map(|subnet| subnet.name().to_string()).unwrap_or_default(),
        owner,
        service,
        entry.balancer.as_ref().map(ToString::to_string).unwrap_or_default(),
        entry.used_by.join(", "),
        entry.description.as_deref().map(shortened).unwrap_or_default(),
    ]
    .map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

fn place(link: &Link) -> String {
    match link.scope() {
        Scope::Region(name) | Scope::Zone(name) => format!("{}/{name}", link.project()),
        Scope::Global => link.project().to_string(),
    }
}
