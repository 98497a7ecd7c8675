//! `migrate`.

mod many;
mod one;
mod text;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::{ArgGroup, Args};
use lbaddr::{
    ilb,
    internal::{Direction, Handback, Installation, Leftover, Migration, MigrationError, MigrationPlan},
};

use crate::{
    failure::{Failure, Outcome},
    kubeconfig,
    options::Options,
    stop::Stop,
};

#[derive(Args)]
#[command(
    group(ArgGroup::new("services").required(true)),
    after_help = "lbaddr's controller must be running, except with --back; the project, the region and the owner are its \
                  own. New connections fail for three calls to the API server. --timeout is for each Service. If the \
                  command is cut off, run it again."
)]
pub(crate) struct Migrate {
    /// The Service
    #[arg(value_name = "NS/NAME", value_parser = namespace_and_name, group = "services")]
    service: Option<String>,

    /// Every internal Service of the cluster
    #[arg(long, group = "services")]
    all: bool,

    /// Every internal Service of this namespace; may be repeated
    #[arg(long, value_name = "NS", group = "services")]
    namespace: Vec<String>,

    /// A Service to leave where it is; may be repeated
    #[arg(long, value_name = "NS/NAME", value_parser = namespace_and_name, conflicts_with = "service")]
    except: Vec<String>,

    /// How many Services are moved at once
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    at_once: u8,

    /// Go the other way: from lbaddr's controller to Google's
    #[arg(long)]
    back: bool,

    /// With --back, delete even a load balancer that Google's controller made; it is down until that has built another
    #[arg(long, requires = "back")]
    rebuild: bool,

    /// The cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,

    /// For how long after the adoption to undo late writes of Google's controller
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    watch: Duration,

    /// Do what is listed without asking
    #[arg(short, long)]
    yes: bool,

    /// Check everything, say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn namespace_and_name(text: &str) -> Result<String, &'static str> {
    if text.contains('/') { Ok(text.into()) } else { Err("write NAMESPACE/NAME, like default/web") }
}

/// One Service that has been checked.
enum Move {
    In(Box<Migration>),
    Back(Box<Handback>),
}

impl Migrate {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        if self.watch >= options.timeout && !self.dry_run && !self.back {
            return Err(Failure::usage("--watch must be shorter than --timeout"));
        }
        let mut stop = Stop::catch(options.timeout)?;
        let installation = stop.cut_off(installation(&self.kubeconfig, options, !self.back)).await?;
        match &self.service {
            Some(service) => one::run(&self, service, &installation, options, stop).await,
            None => many::run(&self, &installation, options, stop).await,
        }
    }

    fn direction(&self) -> Direction {
        if self.back { Direction::ToGoogle } else { Direction::ToLbaddr }
    }

    async fn check(&self, installation: &Arc<Installation>, service: &str) -> Result<Move, Failure> {
        Ok(match self.direction() {
            Direction::ToLbaddr => Move::In(Migration::check(installation, service).await?.into()),
            Direction::ToGoogle => {
                Move::Back(Handback::check(installation, service, self.rebuild).await?.into())
            }
        })
    }
}

impl Move {
    fn plan(&self) -> &MigrationPlan {
        match self {
            Self::In(migration) => migration.plan(),
            Self::Back(handback) => handback.plan(),
        }
    }

    /// Returns the old parts that are left.
    async fn run(&self, watch: Duration, stop: &mut Stop) -> Result<Vec<Leftover>, Failure> {
        let mut cause = String::new();
        let asked = async { cause = stop.asked().await };
        let left = match self {
            Self::In(migration) => migration.run(watch, asked).await,
            Self::Back(handback) => handback.run(asked).await.map(|()| Vec::new()),
        };
        left.map_err(|error| match (&error, self) {
            (MigrationError::Stopped, Self::In(_)) => Failure::from(error).about(cause),
            (MigrationError::Stopped, Self::Back(_)) => Failure::from(error).about(cause).hint(
                "it may be down, so run the command again to finish; `kubectl describe` shows what Google's controller says",
            ),
            _ => error.into(),
        })
    }

    /// The record is all that tells a later run what is left, so it goes only once that has been shown.
    async fn finish(&self) -> Result<(), Failure> {
        match self {
            Self::In(migration) => Ok(migration.finish().await?),
            Self::Back(handback) => Ok(handback.finish().await?),
        }
    }
}

/// The cluster's controller. Unless it `must_run`, the flags stand in for a Lease that has gone.
pub(crate) async fn installation(
    kubeconfig: &Path,
    options: &Options,
    must_run: bool,
) -> Result<Arc<Installation>, Failure> {
    let (cluster, flags) = (kubeconfig::client(Some(kubeconfig)).await?, &options.cloud);
    let fallback = match flags.region() {
        Ok(region) if !must_run => Some((region, flags.named_owner()?)),
        _ => None,
    };
    let found = match Installation::find(cluster, flags.client()?, fallback).await {
        Err(error @ MigrationError::NoInstallation) if must_run => {
            return Err(Failure::failed(error)
                .hint("run this release of `lbaddr controller` in the cluster, on every replica"));
        }
        found => found?,
    };
    for (what, named, controllers) in [
        ("project", flags.project.as_ref().map(|named| named.as_str()), found.region().project().as_str()),
        ("region", flags.region.as_ref().map(|named| named.as_str()), found.region().name().as_str()),
        ("owner", flags.owner.as_ref().map(|named| named.as_str()), found.owner().as_str()),
    ] {
        if let Some(named) = named.filter(|named| *named != controllers) {
            let failure =
                Failure::failed(format!("the controller's {what} is {controllers:?}, not {named:?}"));
            return Err(failure.hint(format!("check the kubeconfig's current context, and --{what}")));
        }
    }
    Ok(found)
}

impl From<MigrationError> for Failure {
    fn from(error: MigrationError) -> Self {
        use ilb::Error::{Missing, NotOurs, Protected, Unusable, WouldInterrupt};
        let failure = Self::failed(&error);
        match error {
            MigrationError::Refused { next_step, .. } => failure.hint(next_step),
            MigrationError::Interrupted { .. } => failure.hint("run the command again now"),
            MigrationError::NoInstallation => failure.hint("pass the --project and --region that it had"),
            MigrationError::Stopped => {
                failure.hint("run the command again to finish; `kubectl describe` shows the Service")
            }
            MigrationError::Cluster(error) => error.into(),
            // The usual hints speak of a file.
            MigrationError::Cloud(WouldInterrupt { .. } | Protected { .. }) => {
                failure.hint("a key goes in the Service's annotation lbaddr/settings; then run again")
            }
            MigrationError::Cloud(Missing { .. } | NotOurs { .. } | Unusable { .. }) => {
                failure.hint("docs/migrating.md says what can be handed over")
            }
            MigrationError::Cloud(error) => error.into(),
        }
    }
}
