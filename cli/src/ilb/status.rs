//! `ilb status`.

use std::net::IpAddr;

use clap::Args;
use lbaddr::{
    address::ServiceName,
    audit::Origin,
    compute::parse_ip,
    diagnosis::{Check, Diagnosis, Inspector, Path, Question, State, Summary, Target},
    ilb::{Port, VmHealth},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome, pending_if},
    inspector::inspector,
    options::Options,
    output::{self, spaced},
};

#[derive(Args)]
#[command(
    after_help = "An IP or a Service is looked for in every region, or only in the one that --region names."
)]
pub(crate) struct StatusArgs {
    /// The load balancer: its name, one of its IPs, or its Service
    #[arg(value_name = "NAME|IP|NS/NAME")]
    target: Target,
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
    #[arg(long, value_name = "NS/NAME")]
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
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let found = self.diagnose(options).await?;
        let Some((first, others)) = found.split_first() else { return Err(self.not_found(options).await?) };
        output::result(options, &Document { first, others }, || {
            found.iter().map(lines).collect::<Vec<_>>().join(&String::new())
        })?;
        let is_wrong = self.exit_code && first.cause.is_some();
        if !is_wrong && found.iter().any(|diagnosis| !diagnosis.health_known) {
            let failure = Failure::failed("cannot read the health of every backend");
            return Err(failure.hint("what was not seen is listed above, with the cause"));
        }
        Ok(pending_if(is_wrong))
    }

    async fn diagnose(&self, options: &Options) -> Result<Vec<Diagnosis>, Failure> {
        let question = self.from.into_iter().fold(Question::new(self.target.clone()), Question::client);
        let question = self.port.into_iter().fold(question, Question::port);
        let question = self.service.iter().cloned().fold(question, Question::service);
        let Target::Name(name) = &self.target else {
            let question = options.cloud.owner.iter().cloned().fold(question, Question::owner);
            return Ok(inspector(options)?.status(&question).await?);
        };
        // A name is one owner's in one region, as for every other command.
        let question = options.cloud.named_owner()?.into_iter().fold(question, Question::owner);
        let region = options.cloud.region()?.name().clone();
        let mut found = inspector(options)?.region(region).status(&question).await?;
        let (us, own_service) = (options.cloud.given_owner()?, self.service.clone().unwrap_or(name.into()));
        let is_ours = |Diagnosis { summary, .. }: &Diagnosis| {
            summary.balancer.name == *name
                && matches!(&summary.origin, Origin::Lbaddr { owner, service, .. } if Some(owner) == us.as_ref() && *service == own_service)
        };
        if found.iter().any(is_ours) {
            found.retain(is_ours);
        }
        Ok(found)
    }

    async fn not_found(&self, options: &Options) -> Result<Failure, Failure> {
        let (target, project) = (&self.target, options.cloud.project()?);
        let (owner, region) = match target {
            Target::Name(_) => (options.cloud.named_owner()?, Some(options.cloud.region()?.name().clone())),
            _ => (options.cloud.owner.clone(), options.cloud.region.clone()),
        };
        let subject = owner.map_or("there is".into(), |owner| format!("owner {owner:?} has"));
        let place = region.map_or(format!("project {project}"), |region| format!("{project}/{region}"));
        let joint = match target {
            Target::Ip(_) => "on ",
            Target::Service(_) => "for ",
            _ => "",
        };
        let failure = Failure::failed(format!("{subject} no load balancer {joint}{target} in {place}"));

        // Only the hint depends on this, so its failure is not reported.
        let everywhere = Inspector::new(options.cloud.client()?, project).list().await.unwrap_or_default();
        let elsewhere = everywhere.iter().find(|summary| target.matches(summary));
        Ok(failure.hint(match (elsewhere.and_then(|one| Some((one, one.balancer.ips.first()?))), target) {
            (Some((Summary { origin, region, .. }, ip)), _) => {
                format!("there is one in {region} ({origin}): lbaddr ilb status {ip}")
            }
            (None, Target::Ip(ip)) => format!("`lbaddr who {ip}` shows what else has the IP"),
            (None, _) => "`lbaddr ilb list` shows every load balancer".into(),
        }))
    }
}

fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = overview(diagnosis);
    for path in &diagnosis.paths {
        lines.extend([String::new(), heading(path)]);
        lines.extend(path.hops.iter().flat_map(|check| hop_lines(check, diagnosis.cause.as_ref())));
    }
    lines.extend([String::new(), "not seen:".into()]);
    lines.extend(diagnosis.unseen.iter().map(|what| format!("  {what}")));
    lines.push(String::new());
    let is_unsure =
        diagnosis.paths.iter().flat_map(|path| &path.hops).any(|check| check.state == State::Unknown);
    match &diagnosis.cause {
        Some(cause) => {
            let effect = if cause.stops_traffic { "traffic stops" } else { "something is wrong" };
            lines.push(format!("{effect} at the hop `{}`: {}", cause.hop, cause.detail));
            lines.extend(remedy(cause).map(|line| format!("  {line}")));
        }
        None if is_unsure => {
            lines.push("nothing is wrong in what could be checked; some hops are unknown".into())
        }
        None => lines.push("nothing is wrong in what was seen".into()),
    }
    lines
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
