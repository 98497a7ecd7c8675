//! `lbaddr selftest`: tries lbaddr, and what it assumes, on the user's own project.

mod checks;
mod cleanup;
mod heartbeat;
mod journal;
mod life;
mod nat;
mod permissions;
mod probes;
mod recording;
mod replay;
mod report;
mod scratch;
mod session;
mod site;
mod text;
mod wire;

use std::{num::NonZeroU16, path::PathBuf};

use clap::Args;
use lbaddr::{compute::SubnetRef, ilb::Vm};

use crate::{failure::Outcome, options::Options};

#[derive(Args)]
#[command(
    after_help = "Without --yes it only reads. The default --timeout is 1h, or 2h with --wait-an-hour, and cleaning \
                        up comes after it.\n\
                        Exit status: 0 nothing that matters differs, 3 the cloud differs in a way that matters, \
                        1 it could not tell."
)]
pub(crate) struct Selftest {
    /// The subnet to test in: a name, or for Shared VPC projects/HOST/regions/REGION/subnetworks/NAME
    #[arg(long, default_value = "default")]
    subnet: SubnetRef,

    /// Create scratch load balancers, probe the cloud, and delete them. This costs a little money
    #[arg(short, long)]
    yes: bool,

    /// Leave out the life cycle, and only probe what lbaddr assumes
    #[arg(long, requires = "yes")]
    probes_only: bool,

    /// Also check health and draining on this VM of the subnet. No client is sent to it
    #[arg(long, value_name = "ZONE/NAME")]
    backend: Option<Vm>,

    /// The TCP port on which that VM answers health checks
    #[arg(long, value_name = "PORT", default_value = "80", requires = "backend")]
    backend_port: NonZeroU16,

    /// Also try publishing, through this Private Service Connect subnet that nothing uses. Some probes need a /29,
    /// or a second subnet (repeatable)
    #[arg(long, value_name = "SUBNET")]
    nat_subnet: Vec<SubnetRef>,

    /// Also wait an hour, to see whether the cloud remembers a request for that long
    #[arg(long, requires = "yes")]
    wait_an_hour: bool,

    /// Also make two short-lived routes to 203.0.113.254 that apply to every VM of the network
    #[arg(long, requires = "yes")]
    untagged_routes: bool,

    /// Write the traffic to FILE, with no token, and with projects and IPs replaced
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Only delete what killed self-tests have left in the region
    #[arg(long, conflicts_with_all = ["yes", "backend", "nat_subnet"])]
    clean_up: bool,

    /// Only play a recording against the fake cloud, and list where they differ
    #[arg(long, value_name = "FILE", conflicts_with_all = ["subnet", "yes", "backend", "nat_subnet", "record", "clean_up"])]
    replay: Option<PathBuf>,
}

impl Selftest {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        match &self.replay {
            Some(file) => {
                crate::bounded_with(options, "nothing was written", replay::run(file, options)).await
            }
            None => session::run(&self, options).await,
        }
    }
}
