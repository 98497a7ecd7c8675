//! `lbaddr emulator`: serves the fake cloud, for one command or until it is stopped.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use lbaddr_fakes::{Emulator, FakeCloud, Quirk, sample};

use crate::{
    child::Signals,
    cloud::OWNER_VARIABLE,
    failure::{Failure, Outcome},
    options::Options,
    output,
};

#[derive(Args)]
pub(crate) struct EmulatorArgs {
    /// A loopback IP and port, or only a port [default: a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    listen: Option<SocketAddr>,

    /// How long each write takes
    #[arg(long, default_value = "200ms", value_name = "DURATION", value_parser = humantime::parse_duration)]
    operation_delay: Duration,

    /// Let a VM that leaves a group take its whole draining timeout
    #[arg(long)]
    real_draining: bool,

    /// Behave the other way where the real cloud may do either, such as LaggingListings (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_quirk)]
    quirk: Vec<Quirk>,

    /// Run this against the emulator, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    match text.parse().or_else(|_| port.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))) {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => {
            Err("the emulator asks for no credentials, so it listens only on loopback, such as 127.0.0.1")
        }
        Err(_) => Err("write it like 127.0.0.1:8080, [::1]:8080 or 8080"),
    }
}

fn parse_quirk(name: &str) -> Result<Quirk, String> {
    name.trim().parse::<Quirk>().map_err(|error| error.message().to_owned())
}

pub(crate) async fn run(args: EmulatorArgs, options: &Options) -> Outcome {
    // Before anything is printed or started, so that a signal in answer to that is not fatal.
    let mut signals = Signals::catch()?;
    let cloud = FakeCloud::new();
    cloud.add(sample::nat_subnet("nat", "10.200.0.0/24"))?;
    cloud.set_consumer_rules(true);
    cloud.set_operation_delay(args.operation_delay);
    cloud.set_recording(false);
    cloud.set_real_draining(args.real_draining);
    args.quirk.iter().for_each(|quirk| cloud.set_quirk(*quirk, true));
    let address = args.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let emulator = cloud.serve(address).await.map_err(|error| {
        Failure::failed(format!("cannot listen on {address}: {error}"))
            .hint("leave out --listen to get a free port")
    })?;

    let Some((program, arguments)) = args.command.split_first() else {
        announce(&emulator, options)?;
        signals.next().await;
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = tokio::process::Command::new(program);
    command
        .args(arguments)
        .envs(variables(&emulator, options)?)
        .envs(path_with_own_folder().map(|path| ("PATH", path)));
    let child =
        command.spawn().map_err(|error| Failure::usage(format!("cannot run {program:?}: {error}")))?;
    signals
        .supervise(child)
        .await
        .map_err(|error| Failure::failed(format!("lost track of {program:?}: {error}")))
}

/// What points a client at the emulator, and an owner, so that a first command needs none.
fn variables(emulator: &Emulator, options: &Options) -> Result<Vec<(&'static str, String)>, Failure> {
    let mut variables = emulator.env();
    variables.push((OWNER_VARIABLE, options.cloud.given_owner()?.unwrap_or_default().to_string()));
    Ok(variables)
}

fn announce(emulator: &Emulator, options: &Options) -> Result<(), Failure> {
    let variables = variables(emulator, options)?;
    let exports =
        || variables.iter().map(|(name, value)| format!("export {name}='{}'", value.replace('\'', r"'\''")));
    output::result(options, &BTreeMap::from_iter(variables.clone()), exports)?;
    output::note(format_args!(
        "Serving a fake Compute Engine at {}. Press Ctrl-C to stop.",
        emulator.endpoint()
    ));
    Ok(())
}

/// Lets the command call this very `lbaddr`, even from a build folder.
fn path_with_own_folder() -> Option<OsString> {
    let own_folder = env::current_exe().ok()?.parent()?.to_owned();
    let inherited = env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or("/usr/bin:/bin".into());
    env::join_paths([own_folder].into_iter().chain(env::split_paths(&inherited))).ok()
}
