//! `uninstall`.

use std::{path::PathBuf, process::ExitCode};

use clap::{ArgGroup, Args};
use lbaddr::internal::{Departure, Uninstall};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    migrate::installation,
    options::Options,
    output::{self, counted, spaced},
    question::{can_ask, confirm},
};

#[derive(Args)]
#[command(
    group(ArgGroup::new("balancers").required(true)),
    after_help = "Stop the controller first. The project, the region and the owner are those on its Lease; if that has \
                  gone, pass --project and --region."
)]
pub(crate) struct UninstallArgs {
    /// Delete the load balancers, and release the IPs that are not retained
    #[arg(long, group = "balancers")]
    delete_balancers: bool,

    /// Leave the load balancers serving; their backends no longer follow the Nodes
    #[arg(long, group = "balancers")]
    keep_balancers: bool,

    /// The cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,

    /// Do what is listed without asking
    #[arg(short, long)]
    yes: bool,

    /// Check everything, say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    services: &'a [Departure],
    uninstalled: bool,
}

impl UninstallArgs {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let installation = installation(&self.kubeconfig, options, false).await?;
        let uninstall = Uninstall::check(&installation, self.delete_balancers).await?;
        let plan = uninstall.plan();
        if plan.is_empty() || self.dry_run || !errors(plan).is_empty() || !(self.yes || can_ask()) {
            output::result(options, &Document { services: plan, uninstalled: plan.is_empty() }, || {
                table(plan)
            })?;
        } else {
            table(plan).into_iter().for_each(output::note);
        }
        fail_for_errors(plan, "nothing was changed")?;
        if plan.is_empty() || self.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        let deleted = counted(plan.iter().filter(|each| each.deletes).count(), "load balancer");
        let question = match self.delete_balancers {
            true => format!("Delete {deleted}, which ends their traffic? [y/N]"),
            false => format!("Let go of {}? [y/N]", counted(plan.len(), "Service")),
        };
        confirm(self.yes, question).await?;

        let done = uninstall.run().await?;
        let (failed, uninstalled) = (errors(&done).len(), errors(&done).is_empty());
        let summary = || [format!("let go of {}", counted(done.len() - failed, "Service"))];
        output::result(options, &Document { services: &done, uninstalled }, summary)?;
        fail_for_errors(&done, "some Services keep their finalizer").map(|()| ExitCode::SUCCESS)
    }
}

fn errors(departures: &[Departure]) -> Vec<String> {
    departures.iter().filter_map(|each| Some(format!("{}: {}", each.service, each.error.as_ref()?))).collect()
}

fn fail_for_errors(departures: &[Departure], message: &str) -> Result<(), Failure> {
    let errors = errors(departures);
    if errors.is_empty() {
        return Ok(());
    }
    Err(errors.iter().fold(Failure::failed(message).hint("mend these, then run again:"), Failure::line))
}

fn table(plan: &[Departure]) -> Vec<String> {
    if plan.is_empty() {
        return vec!["no Service is lbaddr's".into()];
    }
    let cells = |each: &Departure| {
        let fate = match (&each.error, each.deletes) {
            (Some(_), _) => "refused".into(),
            (None, false) => "stays".into(),
            (None, true) if each.releases.is_empty() => "is deleted".into(),
            (None, true) => format!("is deleted, and releases {}", spaced(&each.releases)),
        };
        [each.service.clone(), if each.ips.is_empty() { "-".into() } else { spaced(&each.ips) }, fate]
    };
    output::table(["SERVICE", "IP", "LOAD BALANCER"], plan.iter().map(cells))
}
