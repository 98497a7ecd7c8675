//! `ilb plan`, `apply`, `status` and `delete`.

use std::{
    fmt::Display,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Subcommand;
use lbaddr::{
    address::ServiceName,
    compute::ResourceName,
    ilb::{
        Action, Balancer, Deleted, Error, Id, Plan, Provisioner, ProvisionerBuilder, Retention, Spec, Step,
        VmHealth,
    },
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome, pending_if},
    input::parse_file,
    options::Options,
    output,
    progress::Progress,
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what `apply` would write
    Plan {
        /// The load balancer file, or - for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// Exit with 3 if there is anything to write
        #[arg(long)]
        exit_code: bool,
    },
    /// Make the cloud match a file, and print each load balancer's IPs
    Apply {
        /// The load balancer file, or - for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// Allow a load balancer to give up an IP
        #[arg(long)]
        replace: bool,
        /// How many load balancers to write at once
        #[arg(long, default_value = "32", value_name = "N")]
        concurrency: NonZeroUsize,
    },
    /// Show a load balancer's IPs, ports and the health of its backends
    Status {
        /// The load balancer
        name: ResourceName,
        /// The service that it was made for [default: NAME]
        #[arg(long, value_name = "NS/NAME")]
        service: Option<ServiceName>,
    },
    /// Delete whatever is left of a load balancer, or of each one in a file
    Delete {
        /// The load balancer
        #[arg(required_unless_present = "file", conflicts_with = "file")]
        name: Option<ResourceName>,
        /// The load balancer file, or - for standard input
        #[arg(short, long)]
        file: Option<PathBuf>,
        /// The service that it was made for [default: NAME]
        #[arg(long, value_name = "NS/NAME", conflicts_with = "file")]
        service: Option<ServiceName>,
        /// Delete its address even if that is retained
        #[arg(long)]
        include_retained: bool,
        /// How many load balancers to delete at once
        #[arg(long, default_value = "32", value_name = "N")]
        concurrency: NonZeroUsize,
    },
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        match self {
            Self::Plan { file, exit_code } => plan(options, &file, exit_code).await,
            Self::Apply { file, replace, concurrency } => apply(options, &file, replace, concurrency).await,
            Self::Status { name, service } => status(options, &id(name, service)).await,
            Self::Delete { name, file, service, include_retained, concurrency } => {
                let retention = |keep| match (include_retained, keep) {
                    (true, _) => Retention::Delete,
                    (false, true) => Retention::Keep,
                    (false, false) => Retention::ByLabel,
                };
                let mut balancers = Vec::from_iter(name.map(|name| (id(name, service), retention(false))));
                if let Some(file) = file {
                    let specs = parse_file(&file, Spec::parse).await?;
                    balancers.extend(
                        specs.iter().map(|spec| (spec.id().clone(), retention(spec.retains_address()))),
                    );
                }
                delete(options, &balancers, concurrency).await
            }
        }
    }
}

fn id(name: ResourceName, service: Option<ServiceName>) -> Id {
    service.map_or_else(|| name.clone().into(), |service| Id::new(name.clone(), service))
}

fn provisioner(options: &Options) -> Result<ProvisionerBuilder, Failure> {
    Ok(Provisioner::builder(options.cloud.client()?, options.cloud.region()?).owner(options.cloud.owner()?))
}

fn with_progress(
    options: &Options,
    concurrency: NonZeroUsize,
) -> Result<(ProvisionerBuilder, Progress), Failure> {
    let (provisioner, progress) = (provisioner(options)?, Progress::new());
    let shown = progress.clone();
    Ok((provisioner.concurrency(concurrency.get()).on_progress(move |event| shown.report(event)), progress))
}

/// Reports the failures, and returns the successes with the exit status, if there was a failure.
fn sort_out<'a, T>(
    ids: impl IntoIterator<Item = &'a Id>,
    results: Vec<Result<T, Error>>,
) -> (Vec<T>, Option<ExitCode>) {
    let (mut successes, mut status, mut last) = (Vec::new(), None, None);
    for (id, result) in ids.into_iter().zip(results) {
        match result {
            Ok(success) => successes.push(success),
            // A listing that fails, fails them all in the same words.
            Err(error @ Error::Cloud { .. }) if last.as_ref() == Some(&error) => {}
            Err(error) => {
                last = Some(error.clone());
                let reported = Failure::from(error).about(id.name()).report();
                status = Some(if status.is_none_or(|status| status == reported) {
                    reported
                } else {
                    ExitCode::FAILURE
                });
            }
        }
    }
    (successes, status)
}

fn spaced(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

async fn plan(options: &Options, file: &Path, exit_code: bool) -> Outcome {
    let specs = parse_file(file, Spec::parse).await?;
    let results = provisioner(options)?.build().plan_all(&specs).await;
    let (plans, failed) = sort_out(specs.iter().map(Spec::id), results);
    output::result(options, &plans, || plans.iter().flat_map(plan_lines))?;
    Ok(failed.unwrap_or(pending_if(exit_code && !plans.iter().all(Plan::is_empty))))
}

fn plan_lines(plan: &Plan) -> Vec<String> {
    let mut heading = match plan.steps.len() {
        0 => format!("{}: up to date on {}", plan.name, spaced(&plan.ips)),
        1 => format!("{}: 1 step", plan.name),
        steps => format!("{}: {steps} steps", plan.name),
    };
    if !plan.gives_up.is_empty() {
        heading += &format!("; gives up {}, so apply needs --replace", spaced(&plan.gives_up));
    }
    [heading].into_iter().chain(plan.steps.iter().flat_map(step_lines)).collect()
}

fn step_lines(step: &Step) -> Vec<String> {
    let sign = match step.action {
        Action::Create => '+',
        Action::Delete => '-',
        _ => '~',
    };
    let interrupts = if step.interrupts_traffic { "  [interrupts traffic]" } else { "" };
    let moves = if step.changes_ip { "  [changes the IP]" } else { "" };
    let changes = step.changes.iter().map(|change| format!("      {change}"));
    [format!("  {sign} {step}{interrupts}{moves}")].into_iter().chain(changes).collect()
}

async fn apply(options: &Options, file: &Path, replace: bool, concurrency: NonZeroUsize) -> Outcome {
    let specs = parse_file(file, Spec::parse).await?;
    let (provisioner, progress) = with_progress(options, concurrency)?;
    let results = provisioner.replace(replace).build().ensure_all(&specs).await;
    progress.finish();
    let (applied, failed) = sort_out(specs.iter().map(Spec::id), results);
    output::result(options, &applied, || {
        applied.iter().map(|one| format!("{} {}", one.name, spaced(&one.ips)))
    })?;
    Ok(failed.unwrap_or(ExitCode::SUCCESS))
}

async fn delete(options: &Options, balancers: &[(Id, Retention)], concurrency: NonZeroUsize) -> Outcome {
    let (provisioner, progress) = with_progress(options, concurrency)?;
    let results = provisioner.build().delete_all(balancers).await;
    progress.finish();
    let (deleted, failed) = sort_out(balancers.iter().map(|(id, _)| id), results);
    let line = |Deleted { name, retained, changed, .. }: &Deleted| {
        let outcome = if *changed { "deleted" } else { "nothing to delete" };
        let kept = (!retained.is_empty()).then(|| format!("; {} is retained", spaced(retained)));
        format!("{name}: {outcome}{}", kept.unwrap_or_default())
    };
    output::result(options, &deleted, || deleted.iter().map(line))?;
    Ok(failed.unwrap_or(ExitCode::SUCCESS))
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    balancer: Balancer,
    backends: Vec<VmHealth>,
}

async fn status(options: &Options, id: &Id) -> Outcome {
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
