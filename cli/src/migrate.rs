//! `migrate`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Args;
use lbaddr::{
    ilb,
    internal::{Leftover, Migration, MigrationError, MigrationPlan, MigrationStage},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    ilb::step_lines,
    kubeconfig,
    options::Options,
    output::{self, spaced},
    question::{agrees, can_ask},
    stop::Stop,
};

const GAP: &str = "for three calls in a row to the API server, the Service has no IP in its status, and kube-proxy \
                   takes no new connection for it";

#[derive(Args)]
#[command(
    after_help = "lbaddr's controller must be running; the project, the region and the owner are its own. New \
                        connections fail for three calls to the API server. If the command is cut off, run it again."
)]
pub(crate) struct Migrate {
    /// The Service
    #[arg(value_name = "NS/NAME", value_parser = namespace_and_name)]
    service: (String, String),

    /// The cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,

    /// For how long after the adoption to undo late writes of Google's controller
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    watch: Duration,

    /// Hand it over without asking
    #[arg(short, long)]
    yes: bool,

    /// Check everything, say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    plan: &'a MigrationPlan,
    migrated: bool,
    left: &'a [Leftover],
}

fn namespace_and_name(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME, like default/web")?;
    Ok((namespace.into(), name.into()))
}

impl Migrate {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        if self.watch >= options.timeout && !self.dry_run {
            return Err(Failure::usage("--watch must be shorter than --timeout"));
        }
        let mut stop = Stop::catch(options.timeout)?;
        let migration = stop.cut_off(self.check(options)).await?;
        let plan = migration.plan();
        plan.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        let is_done = plan.stage == MigrationStage::Done;
        if is_done || self.dry_run || !(self.yes || can_ask()) {
            output::result(options, &Document { plan, migrated: is_done, left: &[] }, || listing(plan))?;
            if is_done || self.dry_run {
                return Ok(ExitCode::SUCCESS);
            }
            let failure = Failure::failed("nothing was changed, because there is no terminal to ask on");
            return Err(failure.hint("pass --yes to do what is listed, or --dry-run only to list it"));
        }
        listing(plan).into_iter().for_each(output::note);
        let question = async { Ok(agrees(format!("Hand {} over to lbaddr? [y/N]", plan.service)).await) };
        if !self.yes && !stop.cut_off(question).await? {
            return Err(Failure::failed("nothing was changed"));
        }

        let mut cause = String::new();
        let left = match migration.run(self.watch, async { cause = stop.asked().await }).await {
            Err(error @ MigrationError::Stopped) => return Err(Failure::from(error).about(cause)),
            left => left.map_err(|error| Failure::from(error).about(&plan.service))?,
        };
        // The record is all that tells a later run what is left, so it goes only once that has been shown.
        output::result(options, &Document { plan, migrated: true, left: &left }, || summary(plan, &left))?;
        stop.cut_off(async { Ok(migration.finish().await?) }).await?;
        output::note(
            "In its manifest, set loadBalancerClass: lbaddr/internal and take out the load-balancer-type annotation.",
        );
        Ok(ExitCode::SUCCESS)
    }

    async fn check(&self, options: &Options) -> Result<Migration, Failure> {
        let (cluster, (namespace, name)) = (kubeconfig::client(Some(&self.kubeconfig)).await?, &self.service);
        let migration = Migration::check(cluster, options.cloud.client()?, namespace, name).await;
        let migration =
            migration.map_err(|error| Failure::from(error).about(format_args!("{namespace}/{name}")))?;
        let (plan, flags) = (migration.plan(), &options.cloud);
        for (what, named, controllers) in [
            ("project", flags.project.as_ref().map(|named| named.as_str()), plan.project.as_str()),
            ("region", flags.region.as_ref().map(|named| named.as_str()), plan.region.as_str()),
            ("owner", flags.owner.as_ref().map(|named| named.as_str()), plan.owner.as_str()),
        ] {
            if let Some(named) = named.filter(|named| *named != controllers) {
                let failure =
                    Failure::failed(format!("the controller's {what} is {controllers:?}, not {named:?}"));
                return Err(failure.hint(format!("check the kubeconfig's current context, and --{what}")));
            }
        }
        Ok(migration)
    }
}

fn listing(plan: &MigrationPlan) -> Vec<String> {
    let (service, ips) = (&plan.service, spaced(&plan.ips));
    match plan.stage {
        MigrationStage::NotStarted => {
            let heading =
                format!("{service}: keeps {ips}, as load balancer {} of owner {:?}", plan.name, plan.owner);
            let steps = plan.steps.iter().flat_map(step_lines).map(|line| format!("  {line}"));
            [heading].into_iter().chain(steps).chain([format!("{service}: {GAP}")]).collect()
        }
        MigrationStage::Interrupted => {
            vec![format!(
                "{service}: an earlier run stopped, and it takes no new connection until {ips} is back in its status"
            )]
        }
        MigrationStage::Done => vec![format!("{service}: it is lbaddr's already")],
        _ => vec![format!(
            "{service}: an earlier run handed it over on {ips}; the adoption has yet to be confirmed"
        )],
    }
}

fn summary(plan: &MigrationPlan, left: &[Leftover]) -> Vec<String> {
    let line = |part: &Leftover| match part.shared {
        true => format!("left, and shared by Google's other load balancers: {}", part.resource),
        false => format!("left, and can be deleted: {}", part.resource),
    };
    let heading = format!(
        "{}: lbaddr serves it on {}, as load balancer {}",
        plan.service,
        spaced(&plan.ips),
        plan.name
    );
    [heading].into_iter().chain(left.iter().map(line)).collect()
}

impl From<MigrationError> for Failure {
    fn from(error: MigrationError) -> Self {
        use ilb::Error::{Missing, NotOurs, Unusable, WouldInterrupt};
        let failure = Self::failed(&error);
        match error {
            MigrationError::Refused { next_step, .. } => failure.hint(next_step),
            MigrationError::Interrupted { .. } => failure.hint("run the command again now"),
            MigrationError::Stopped => {
                failure.hint("run the command again to finish; `kubectl describe` shows the Service")
            }
            MigrationError::Cluster(error) => error.into(),
            // The usual hints speak of a file.
            MigrationError::Cloud(WouldInterrupt { .. }) => {
                failure.hint("a key goes in the Service's annotation lbaddr/settings; then run again")
            }
            MigrationError::Cloud(Missing { .. } | NotOurs { .. } | Unusable { .. }) => {
                failure.hint("docs/migrating.md says what can be handed over")
            }
            MigrationError::Cloud(error) => error.into(),
        }
    }
}
