//! `ilb list`.

use std::{collections::BTreeSet, process::ExitCode};

use lbaddr::{compute::IpProtocol, diagnosis::Summary, ilb::Frontend};

use crate::{
    failure::Outcome,
    inspector::{inspector, owner_and_service},
    options::Options,
    output::{self, spaced},
    places::PlaceArgs,
};

pub(super) async fn run(places: &PlaceArgs, options: &Options) -> Outcome {
    let projects = places.read(&options.cloud).await?.projects(&options.cloud)?;
    let mut balancers = Vec::new();
    for project in &projects {
        balancers.extend(inspector(options, project.clone())?.list().await?);
    }
    let row = |summary| row(summary, projects.len() > 1);
    let header = ["NAME", "REGION", "IP", "PORTS", "OWNER", "SERVICE"];
    output::result(options, &balancers, || output::table(header, balancers.iter().map(row)))?;
    Ok(ExitCode::SUCCESS)
}

fn row(Summary { balancer, origin, project, region, .. }: &Summary, shows_project: bool) -> [String; 6] {
    let (owner, service) = owner_and_service(origin);
    let (name, ips) = (balancer.name.to_string(), spaced(&balancer.ips));
    let region = if shows_project { format!("{project}/{region}") } else { region.to_string() };
    [name, region, ips, ports(&balancer.frontends), owner, service]
        .map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

/// As a file spells them.
fn ports(frontends: &[Frontend]) -> String {
    let mut ports = BTreeSet::new();
    for rule in frontends {
        let listed = rule.ports.iter().copied().map(Some).chain(rule.ports.is_empty().then_some(None));
        ports.extend(listed.map(|port| (&rule.protocol, port)));
    }
    spaced(ports.into_iter().map(|(protocol, port)| {
        let port = port.map_or("all".into(), |port| port.to_string());
        match protocol {
            IpProtocol::Tcp => port,
            IpProtocol::L3Default => format!("{port}/all"),
            other => format!("{port}/{}", other.as_str().to_lowercase()),
        }
    }))
}
