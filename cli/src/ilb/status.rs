//! `ilb status`.

use std::net::IpAddr;

use clap::Args;
use lbaddr::{
    address::{Owner, ServiceName},
    audit::Origin,
    compute::{ConnectedEndpoint, ProjectId, parse_ip},
    diagnosis::{
        Attachment, Check, Diagnosis, IncomingRoute, Inspector, NatSubnet, Path, Question, State, Summary,
        Target,
    },
    ilb::{Port, VmHealth},
};
use serde::Serialize;

use super::status_of_files;
use crate::{
    failure::{Failure, Outcome, pending_if},
    inspector::{WithPort, inspector, inspector_of},
    options::Options,
    output::{self, spaced},
    places::{PlaceArgs, Places},
};

#[derive(Args)]
#[command(
    after_help = "An IP or a Service is looked for in every region, or only in the one that --region names."
)]
pub(crate) struct StatusArgs {
    /// The load balancer: its name, one of its IPs, or its Service [default: each one of the files]
    #[arg(value_name = "NAME|IP[:PORT]|NS/NAME", required_unless_present = "file")]
    #[arg(value_parser = |text: &str| WithPort::<Target>::parse(text, str::parse))]
    target: Option<WithPort<Target>>,
    #[command(flatten)]
    places: PlaceArgs,
    /// Follow the connections of this client
    #[arg(long, value_name = "IP", value_parser = parse_ip)]
    from: Option<IpAddr>,
    /// Follow the connections to this port, such as 443 or 53/udp [default: each of its ports]
    #[arg(long, value_name = "P")]
    port: Option<Port>,
    /// Exit with 3 if something is wrong
    #[arg(long)]
    exit_code: bool,
    /// The service that it was made for
    #[arg(long, value_name = "NS/NAME", requires = "target")]
    service: Option<ServiceName>,
}

/// One load balancer, whose fields are at the top, and any others that the target names too.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    first: &'a Diagnosis,
    others: &'a [Diagnosis],
}

impl StatusArgs {
    pub(super) async fn run(mut self, options: &Options) -> Outcome {
        if let Some(port) = self.target.as_ref().and_then(|target| target.port)
            && self.port.replace(port).is_some_and(|flag| flag != port)
        {
            return Err(Failure::usage("the IP has a port, and --port names another"));
        }
        let Some(WithPort { subject: target, .. }) = &self.target else {
            if self.places.has_projects() {
                return Err(Failure::usage("--projects needs a load balancer to look for"));
            }
            let question = |target| self.question(target);
            return status_of_files::run(&self.places.file, question, self.exit_code, options).await;
        };
        let places = self.places.read(&options.cloud).await?;
        let found = self.diagnose(target, &places, options).await?;
        let Some((first, others)) = found.split_first() else {
            return Err(not_found(target, &places, options).await?);
        };
        output::result(options, &Document { first, others }, || {
            found.iter().map(lines).collect::<Vec<_>>().join(&String::new())
        })?;
        outcome(&found, self.exit_code)
    }

    fn question(&self, target: Target) -> Question {
        let question = self.from.into_iter().fold(Question::new(target), Question::client);
        let question = self.port.into_iter().fold(question, Question::port);
        self.service.iter().cloned().fold(question, Question::service)
    }

    /// Those in which something is wrong come first.
    async fn diagnose(
        &self,
        target: &Target,
        places: &Places,
        options: &Options,
    ) -> Result<Vec<Diagnosis>, Failure> {
        let question =
            asked_owner(target, options)?.into_iter().fold(self.question(target.clone()), Question::owner);
        let mut found = Vec::new();
        for (_, inspector) in inspectors(target, places, options)? {
            found.extend(inspector.status(&question).await?);
        }
        found.sort_by_key(|diagnosis| diagnosis.cause.is_none());
        if let Target::Name(name) = target {
            let own_service = self.service.clone().unwrap_or(name.into());
            let is_ours = |Diagnosis { summary, .. }: &Diagnosis| {
                summary.balancer.name == *name
                    && matches!(&summary.origin, Origin::Lbaddr { owner, service, .. } if places.owners.contains(owner) && *service == own_service)
            };
            if found.iter().any(is_ours) {
                found.retain(is_ours);
            }
        }
        Ok(found)
    }
}

pub(super) fn outcome(found: &[Diagnosis], exit_code: bool) -> Outcome {
    let is_wrong = exit_code && found.iter().any(|diagnosis| diagnosis.cause.is_some());
    if !is_wrong && found.iter().any(|diagnosis| !diagnosis.health_known) {
        let failure = Failure::failed("cannot read the health of every backend");
        return Err(failure.hint("the status of that load balancer lists what was not seen, with the cause"));
    }
    Ok(pending_if(is_wrong))
}

/// A name is one owner's, as for every other command. An IP or a Service is anyone's, unless the flag says whose.
fn asked_owner(target: &Target, options: &Options) -> Result<Option<Owner>, Failure> {
    if matches!(target, Target::Name(_)) {
        options.cloud.named_owner()
    } else {
        Ok(options.cloud.owner.clone())
    }
}

/// One for each place to look in, with that place's name.
fn inspectors(
    target: &Target,
    places: &Places,
    options: &Options,
) -> Result<Vec<(String, Inspector)>, Failure> {
    if matches!(target, Target::Name(_)) {
        let regions = places.regions(&options.cloud)?;
        return regions
            .iter()
            .map(|region| Ok((region.to_string(), inspector_of(options, region)?)))
            .collect();
    }
    let named = |project: ProjectId| {
        let place = options
            .cloud
            .region
            .as_ref()
            .map_or(format!("project {project}"), |region| format!("{project}/{region}"));
        Ok((place, inspector(options, project)?))
    };
    places.projects(&options.cloud)?.into_iter().map(named).collect()
}

async fn not_found(target: &Target, places: &Places, options: &Options) -> Result<Failure, Failure> {
    let subject =
        asked_owner(target, options)?.map_or("there is".into(), |owner| format!("owner {owner:?} has"));
    let searched =
        Vec::from_iter(inspectors(target, places, options)?.into_iter().map(|(place, _)| place)).join(", ");
    let joint = match target {
        Target::Ip(_) => "on ",
        Target::Service(_) => "for ",
        _ => "",
    };
    let failure = Failure::failed(format!("{subject} no load balancer {joint}{target} in {searched}"));

    // Only the hint depends on this, so its failure is not reported.
    let everywhere = match options.cloud.project() {
        Ok(project) => Inspector::new(options.cloud.client()?, project).list().await.unwrap_or_default(),
        Err(_) => Vec::new(),
    };
    let elsewhere = everywhere.iter().find(|summary| target.matches(summary));
    Ok(failure.hint(match (elsewhere.and_then(|one| Some((one, one.balancer.ips.first()?))), target) {
        (Some((Summary { origin, region, .. }, ip)), _) => {
            format!("there is one in {region} ({origin}): lbaddr ilb status {ip}")
        }
        (None, Target::Ip(ip)) => format!("`lbaddr who {ip}` shows what else has the IP"),
        (None, _) => "`lbaddr ilb list` shows every load balancer".into(),
    }))
}

fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = overview(diagnosis);
    let paths = diagnosis.paths.iter().map(|path| (vec![heading(path)], &path.hops));
    let attachments = diagnosis.attachments.iter().map(|one| (attachment_lines(one), &one.checks));
    let routes = diagnosis.routes.iter().map(|route| (vec![route_heading(route)], &route.checks));
    let lost = (!diagnosis.lost.is_empty()).then(|| (vec!["missing:".into()], &diagnosis.lost));
    for (heading, checks) in paths.chain(attachments).chain(routes).chain(lost) {
        lines.push(String::new());
        lines.extend(heading);
        lines.extend(checks.iter().flat_map(|check| hop_lines(check, diagnosis.cause.as_ref())));
    }
    lines.extend([String::new(), "not seen:".into()]);
    lines.extend(diagnosis.unseen.iter().map(|what| format!("  {what}")));
    lines.push(String::new());
    lines.push(verdict(diagnosis));
    lines.extend(diagnosis.cause.iter().flat_map(remedy).map(|line| format!("  {line}")));
    lines
}

pub(super) fn verdict(diagnosis: &Diagnosis) -> String {
    let is_unsure = diagnosis.checks().any(|check| check.state == State::Unknown);
    match &diagnosis.cause {
        Some(cause) => {
            let effect = if cause.stops_traffic { "traffic stops" } else { "something is wrong" };
            format!("{effect} at the hop `{}`: {}", cause.hop, cause.detail)
        }
        None if is_unsure => "nothing is wrong in what could be checked; some hops are unknown".into(),
        None => "nothing is wrong in what was seen".into(),
    }
}

fn overview(Diagnosis { summary, backends, health_known, dns_names, .. }: &Diagnosis) -> Vec<String> {
    let Summary { balancer, origin, project, region, .. } = summary;
    let retained = if balancer.retained { " (retained)" } else { "" };
    let mut lines = vec![format!("{}: {}{retained}", balancer.name, spaced(&balancer.ips))];
    lines.extend(balancer.frontends.iter().map(|rule| {
        let ports = if rule.ports.is_empty() { "all ports".into() } else { spaced(&rule.ports) };
        let reach = if rule.global_access { ", from any region" } else { "" };
        format!("  {} {ports} on {}{reach}", rule.protocol, rule.ip)
    }));
    lines.extend(dns_names.iter().map(|name| format!("  DNS name {name}")));
    lines.push(format!("in {project}/{region}; {origin}"));
    let healthy = backends.iter().filter(|vm| vm.healthy).count();
    let partial = if *health_known { "" } else { ", of those whose health could be read" };
    lines.push(format!("backends: {healthy} of {} healthy{partial}", backends.len()));
    let state = |vm: &VmHealth| if vm.healthy { "healthy" } else { "UNHEALTHY" };
    lines.extend(backends.iter().map(|vm| format!("  {}: {}", vm.instance.describe(), state(vm))));
    lines
}

fn heading(Path { ip, protocol, ports, .. }: &Path) -> String {
    let ports: String = ports.iter().map(|ports| format!(" {ports}")).collect();
    ip.map_or("any connection:".into(), |ip| format!("{protocol}{ports} to {ip}:"))
}

fn attachment_lines(attachment: &Attachment) -> Vec<String> {
    let Attachment { link, consumers, nat_ips_used: used, .. } = attachment;
    let audience = if attachment.accepts_everyone { "everyone" } else { "its accept list" };
    let subnets = attachment.nat_subnets.iter().map(|NatSubnet { subnet, range, .. }| match range {
        Some(range) => format!("{} ({range})", subnet.name()),
        None => subnet.name().to_string(),
    });
    let limit = attachment.nat_ips_limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let accepted = consumers.iter().filter(|connected| connected.is_accepted()).count();
    let mut lines = vec![
        format!("published to {audience} as {link}:"),
        format!("  NAT IPs in use: {used}{limit}, in {}", Vec::from_iter(subnets).join(", ")),
        format!("  consumers: {accepted} of {} accepted", consumers.len()),
    ];
    lines.extend(consumers.iter().map(|ConnectedEndpoint { endpoint, status, .. }| {
        let endpoint = endpoint.as_ref().map_or("an endpoint".into(), ToString::to_string);
        format!("    {endpoint}: {}", status.as_ref().map_or("unknown", |status| status.as_str()))
    }));
    lines
}

fn route_heading(IncomingRoute { link, to, priority, tags, .. }: &IncomingRoute) -> String {
    let to = to.map(|to| format!(" to {to}")).unwrap_or_default();
    let tags =
        if tags.is_empty() { String::new() } else { format!(", for VMs tagged {}", tags.join(" or ")) };
    format!("{}{to}, at priority {priority}{tags}:", link.describe())
}

/// What mends the cause is printed last, where the eye lands.
fn hop_lines(check: &Check, cause: Option<&Check>) -> Vec<String> {
    let state = match check.state {
        State::Ok => "ok",
        State::Warning => "warning",
        State::Failed => "FAILED",
        _ => "unknown",
    };
    let remedy = remedy(check).filter(|_| Some(check) != cause).map(|line| format!("{:24}{line}", ""));
    [format!("  {state:9}{:13}{}", check.hop, check.detail)].into_iter().chain(remedy).collect()
}

fn remedy(Check { advice, command, .. }: &Check) -> impl Iterator<Item = String> {
    let colon = if command.is_some() { ":" } else { "" };
    advice.iter().map(move |advice| format!("{advice}{colon}")).chain(command.clone())
}
