//! What `who`, `ilb list` and `ilb status` share.

use std::net::Ipv4Addr;

use lbaddr::{
    audit::Origin,
    compute::{ParseError, ProjectId, Region},
    diagnosis::Inspector,
    ilb::Port,
};

use crate::{failure::Failure, options::Options};

/// An alert does not name a region, so only the flag narrows the search, and gcloud's default does not.
pub(crate) fn inspector(options: &Options, project: ProjectId) -> Result<Inspector, Failure> {
    let inspector = Inspector::new(options.cloud.client()?, project);
    let inspector = options.cloud.region.iter().cloned().fold(inspector, Inspector::region);
    Ok(options.cloud.endpoint.iter().cloned().fold(inspector, Inspector::commands_endpoint))
}

pub(crate) fn inspector_of(options: &Options, region: &Region) -> Result<Inspector, Failure> {
    Ok(inspector(options, region.project().clone())?.region(region.name().clone()))
}

/// The cells OWNER and SERVICE of a table.
pub(crate) fn owner_and_service(origin: &Origin) -> (String, String) {
    let owner = match origin {
        Origin::Lbaddr { owner, .. } => owner.as_str(),
        Origin::Kubernetes { .. } => "(Kubernetes)",
        _ => "(user)",
    };
    (owner.into(), shortened(origin.service().unwrap_or("-")))
}

/// Other people's text, cut to fit a cell.
pub(crate) fn shortened(text: &str) -> String {
    const WIDTH: usize = 60;
    match text.char_indices().nth(WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// An argument that may be an IP with a port, as an alert spells it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WithPort<T> {
    pub subject: T,
    pub port: Option<Port>,
}

impl<T> WithPort<T> {
    /// Takes the port off `10.0.0.5:80`, `10.0.0.5:53/udp` or `[fd20::]:80`, and gives the rest to `parse`.
    pub(crate) fn parse(text: &str, parse: fn(&str) -> Result<T, ParseError>) -> Result<Self, ParseError> {
        let split = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once("]:"),
            None => text.split_once(':').filter(|(ip, _)| ip.parse::<Ipv4Addr>().is_ok()),
        };
        match split {
            Some((ip, port)) => Ok(Self { subject: parse(ip)?, port: Some(port.parse()?) }),
            None => Ok(Self { subject: parse(text)?, port: None }),
        }
    }
}
