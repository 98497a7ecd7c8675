//! A fake cloud on loopback, for tests that run other processes against it.

use std::process::Command;

use lbaddr_fakes::{Emulator, FakeCloud};
use tokio::runtime::Runtime;

use crate::support::{Ran, lbaddr, run_with_input};

/// It serves from a thread of its own, so a test may block on a command.
pub(crate) struct ServedCloud {
    pub cloud: FakeCloud,
    pub emulator: Emulator,
    _runtime: Runtime,
}

impl ServedCloud {
    pub(crate) fn start() -> Self {
        Self::serving(FakeCloud::new())
    }

    /// The same cloud behind a new server. Requests that the old one has not served yet are lost.
    pub(crate) fn restarted(self) -> Self {
        let cloud = self.cloud.clone();
        drop(self);
        Self::serving(cloud)
    }

    fn serving(cloud: FakeCloud) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let emulator = runtime.block_on(cloud.serve_on_free_port()).unwrap();
        Self { cloud, emulator, _runtime: runtime }
    }

    /// Points a command at this cloud, and gives it an owner, as `lbaddr emulator` does.
    pub(crate) fn aim(&self, mut command: Command) -> Command {
        command.envs(self.emulator.env()).env("LBADDR_OWNER", "default");
        command
    }

    /// Runs the binary against this cloud, with arguments that are split at blanks.
    pub(crate) fn lbaddr(&self, arguments: &str) -> Ran {
        self.lbaddr_with_input(arguments, "")
    }

    pub(crate) fn lbaddr_with_input(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        run_with_input(self.aim(lbaddr()).args(arguments.split_whitespace()), input.as_ref())
    }
}
