//! The `lbaddr` command: it parses arguments, calls the library and prints.

mod address;
mod addresses;
mod audit;
mod child;
mod cloud;
mod controller;
mod emulator;
mod environment;
mod expected;
mod failure;
mod fleet;
mod gcloud_config;
mod hints;
mod ilb;
mod input;
mod inspector;
mod kubeconfig;
mod migrate;
mod options;
mod output;
mod places;
mod progress;
mod question;
mod range;
mod selftest;
mod service;
mod stop;
mod store;
mod streams;
mod sweep;
mod terminal;
mod uninstall;
mod who;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};

use crate::{
    failure::{Failure, Outcome},
    options::{Format, Options},
};

/// Gives Google Cloud internal load balancers an IP address and keeps it.
#[derive(Parser)]
#[command(name = "lbaddr", version, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 done, 1 failed or refused, 2 bad usage or input, 3 pending (with --exit-code)."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Reserve an IP under a name, or keep the one that it has, and print it
    Hold(address::Hold),
    /// Delete the reservation that `hold` made
    Release(address::Release),
    /// List the region's addresses, and whose they are
    List(places::PlaceArgs),
    /// Create, change and delete whole internal load balancers
    #[command(subcommand)]
    Ilb(ilb::Command),
    /// Show what has an IP, and whose that is
    Who(who::Who),
    /// Show whose every address is, what is wrong, and how full subnets are
    Audit(audit::Audit),
    /// Delete what one owner left behind
    Sweep(sweep::Sweep),
    /// Allocate IPs and ports from ranges that several processes share
    #[command(subcommand)]
    Range(range::Command),
    /// Give Kubernetes Services their cluster IPs and node ports, without a cluster
    #[command(subcommand)]
    Service(service::Command),
    /// Give a Kubernetes cluster's Services internal load balancers, until interrupted
    Controller(controller::ControllerArgs),
    /// Hand live Services from Google's controller to lbaddr's or back, with their IPs
    Migrate(migrate::Migrate),
    /// Take a stopped controller's finalizers off, and delete its load balancers or leave them serving
    Uninstall(uninstall::UninstallArgs),
    /// Check that lbaddr works in your project, and that the cloud behaves as lbaddr assumes
    Selftest(selftest::Selftest),
    /// Serve a fake Compute Engine on loopback, for COMMAND or until interrupted
    Emulator(emulator::EmulatorArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.options.is_timeout_default = matches.value_source("timeout") == Some(ValueSource::DefaultValue);
    let status = run(cli.command, &cli.options).await.unwrap_or_else(|failure| failure.report());
    stop::exit_at_next_signal();
    let status = output::finish().map_or_else(|failure| failure.report(), |()| status);
    streams::finish_stderr();
    status
}

async fn run(command: Command, options: &Options) -> Outcome {
    let is_daemon = matches!(command, Command::Controller(_));
    output::start_logging(options, if is_daemon { tracing::Level::INFO } else { tracing::Level::WARN });
    if options.output == Format::Markdown && !matches!(command, Command::Ilb(ilb::Command::Plan(_))) {
        return Err(Failure::usage("only `ilb plan` prints markdown").hint("use -o text or -o json"));
    }
    match command {
        Command::Hold(command) => bounded(options, command.run(options)).await,
        Command::Release(command) => bounded(options, command.run(options)).await,
        Command::List(places) => bounded(options, addresses::list(&places, options)).await,
        // It must not be dropped between a rule's delete and its insert, so it watches for a stop itself.
        Command::Ilb(command @ ilb::Command::Apply(_)) => command.run(options).await,
        Command::Ilb(command) => bounded(options, command.run(options)).await,
        Command::Who(command) => bounded_with(options, "nothing was written", command.run(options)).await,
        Command::Audit(command) => bounded_with(options, "nothing was written", command.run(options)).await,
        Command::Sweep(command) => bounded(options, command.run(options)).await,
        Command::Range(command) => bounded_with(options, command.if_cut_off(), command.run(options)).await,
        Command::Service(command) => bounded(options, command.run(options)).await,
        Command::Controller(args) => controller::run(args, options).await,
        // It must not be dropped while the Service has no IP, so it too watches for a stop itself.
        Command::Migrate(command) => command.run(options).await,
        Command::Uninstall(command) => bounded(options, command.run(options)).await,
        // It must clean up after a stop.
        Command::Selftest(command) => command.run(options).await,
        Command::Emulator(args) => emulator::run(args, options).await,
        Command::Completions { shell } => bounded(options, async { completions(shell) }).await,
    }
}

/// Runs a command until it ends, its deadline passes or the user interrupts it.
async fn bounded(options: &Options, command: impl Future<Output = Outcome>) -> Outcome {
    bounded_with(options, stop::RUN_AGAIN, command).await
}

/// The same, with its own advice for a command that is not safe to run twice.
async fn bounded_with(options: &Options, next: &str, command: impl Future<Output = Outcome>) -> Outcome {
    tokio::select! {
        outcome = command => outcome,
        () = tokio::time::sleep(options.timeout) => {
            Err(Failure::failed(format!("{}; {next}", stop::timed_out(options.timeout))))
        }
        Ok(()) = tokio::signal::ctrl_c() => Err(Failure::failed(format!("interrupted; {next}"))),
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "lbaddr", &mut script);
    output::write(&script)?;
    Ok(ExitCode::SUCCESS)
}
