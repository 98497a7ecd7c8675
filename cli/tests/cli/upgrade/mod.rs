//! This binary beside the released one. `scripts/compat` builds that, and runs these tests.

mod cloud;
mod interface;
mod stores;

use std::process::Command;

use crate::support::{Ran, lbaddr, run_with_input};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Binary {
    Released,
    Current,
}

impl Binary {
    /// This binary, with the arguments and the whole environment of `like`.
    pub(crate) fn command(self, like: Command) -> Command {
        let Self::Released = self else { return like };
        let path = std::env::var_os("LBADDR_RELEASED").expect("run this test through scripts/compat");
        let mut command = Command::new(path);
        command.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.args(like.get_args());
        command
    }

    fn run_like(self, like: Command, arguments: &str, input: &str) -> Ran {
        run_with_input(self.command(like).args(arguments.split_whitespace()), input.as_bytes())
    }

    fn on_store(self, store: &str, arguments: &str, input: &str) -> Ran {
        let mut like = lbaddr();
        like.args(["--store", store]);
        self.run_like(like, arguments, input)
    }
}
