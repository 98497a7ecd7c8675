//! Stays alive for as long as a child process does, and passes on requests to stop.

use std::{
    io,
    process::{ExitCode, ExitStatus},
};

use tokio::process::Child;

pub(crate) use self::platform::Signals;
use crate::failure::Failure;

impl Signals {
    pub(crate) fn catch() -> Result<Self, Failure> {
        Self::install().map_err(|error| Failure::failed(format!("cannot catch signals: {error}")))
    }

    /// Waits for the child, which may need us while it winds down, and returns its status as a shell would.
    pub(crate) async fn supervise(&mut self, mut child: Child) -> io::Result<ExitCode> {
        loop {
            tokio::select! {
                status = child.wait() => return status.map(exit_code),
                signal = self.next() => platform::pass_on(signal, &child),
            }
        }
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    let code =
        status.code().or(std::os::unix::process::ExitStatusExt::signal(&status).map(|signal| 128 + signal));
    #[cfg(not(unix))]
    let code = status.code();
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

#[cfg(unix)]
mod platform {
    use std::{fs::File, io};

    use rustix::process::{Pid, Signal, getpgrp, kill_process};
    use tokio::{
        process::Child,
        signal::unix::{self, SignalKind},
    };

    /// The signals that ask a process to stop.
    pub(crate) struct Signals {
        interrupt: unix::Signal,
        terminate: unix::Signal,
        hangup: Option<unix::Signal>,
    }

    impl Signals {
        pub(super) fn install() -> io::Result<Self> {
            Ok(Self {
                interrupt: unix::signal(SignalKind::interrupt())?,
                terminate: unix::signal(SignalKind::terminate())?,
                hangup: if ignores_hangup() { None } else { Some(unix::signal(SignalKind::hangup())?) },
            })
        }

        pub(crate) async fn next(&mut self) -> Signal {
            tokio::select! {
                _ = self.interrupt.recv() => Signal::INT,
                _ = self.terminate.recv() => Signal::TERM,
                Some(()) = async { self.hangup.as_mut()?.recv().await } => Signal::HUP,
            }
        }

        /// A terminal that closes can send SIGHUP twice, and nobody means that as "at once".
        pub(crate) async fn next_deliberate(&mut self) {
            while self.next().await == Signal::HUP {}
        }
    }

    /// Whether `nohup` started this process. Only Linux tells that to safe code.
    fn ignores_hangup() -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let mask = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask & 1 << (Signal::HUP.as_raw() - 1) != 0)
    }

    /// A terminal sends Ctrl-C to the child as well, and many programs take a second one as "abort".
    pub(super) fn pass_on(signal: Signal, child: &Child) {
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(pid) = pid.filter(|_| signal != Signal::INT || !is_in_foreground()) {
            // It can only fail because the child has just ended.
            kill_process(pid, signal).ok();
        }
    }

    fn is_in_foreground() -> bool {
        File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
    }
}

#[cfg(windows)]
mod platform {
    use tokio::{process::Child, signal::windows};

    pub(crate) struct Signals(windows::CtrlC);

    impl Signals {
        pub(super) fn install() -> std::io::Result<Self> {
            windows::ctrl_c().map(Self)
        }

        pub(crate) async fn next(&mut self) {
            self.0.recv().await;
        }

        pub(crate) async fn next_deliberate(&mut self) {
            self.next().await;
        }
    }

    /// The console sends Ctrl-C to the child as well.
    pub(super) fn pass_on((): (), _: &Child) {}
}
