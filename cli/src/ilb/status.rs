//! `ilb status`.

use std::process::ExitCode;

use clap::Args;
use lbaddr::{
    address::ServiceName,
    compute::ResourceName,
    ilb::{Balancer, VmHealth},
};
use serde::Serialize;

use super::provisioner::{id, provisioner};
use crate::{
    failure::{Failure, Outcome},
    options::Options,
    output::{self, spaced},
};

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// The load balancer
    name: ResourceName,
    /// The service that it was made for [default: NAME]
    #[arg(long, value_name = "NS/NAME")]
    service: Option<ServiceName>,
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    balancer: Balancer,
    backends: Vec<VmHealth>,
}

impl StatusArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let id = &id(self.name, self.service);
        let provisioner = provisioner(options)?.build();
        let (balancer, backends) = futures::try_join!(provisioner.get(id), provisioner.health(id))?;
        let Some(balancer) = balancer else {
            let (owner, region) = (options.cloud.owner()?, options.cloud.region()?);
            let failure =
                Failure::failed(format!("owner {owner:?} has no load balancer {} in {region}", id.name()));
            return Err(failure.hint("`lbaddr list` shows each address's owner and service"));
        };
        let status = Status { balancer, backends };
        output::result(options, &status, || status_lines(&status))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn status_lines(Status { balancer, backends }: &Status) -> Vec<String> {
    let retained = if balancer.retained { " (retained)" } else { "" };
    let mut lines = vec![format!("{}: {}{retained}", balancer.name, spaced(&balancer.ips))];
    if balancer.addresses.len() < balancer.ips.len() {
        lines.push("an IP has no reservation; apply again to protect it".into());
    }
    if balancer.frontends.is_empty() {
        lines.push("it has no forwarding rule, so it serves nothing".into());
    }
    lines.extend(balancer.frontends.iter().map(|rule| {
        let ports = if rule.ports.is_empty() { "all ports".into() } else { spaced(&rule.ports) };
        let reach = if rule.global_access { ", from any region" } else { "" };
        format!("  {} {ports} on {}{reach}", rule.protocol, rule.ip)
    }));
    let healthy = backends.iter().filter(|vm| vm.healthy).count();
    lines.push(format!("backends: {healthy} of {} healthy", backends.len()));
    let state = |vm: &VmHealth| if vm.healthy { "healthy" } else { "UNHEALTHY" };
    lines.extend(backends.iter().map(|vm| format!("  {}: {}", vm.instance.describe(), state(vm))));
    lines
}
