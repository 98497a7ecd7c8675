//! This binary on what each release stored and printed, which is in `cli/tests/releases`.
//!
//! The tests named `record_release…` write those files. Only `scripts/record-release` runs them.

mod cloud;
mod interface;
mod interrupted;
pub(crate) mod resources;
mod stores;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cloud::ServedCloud,
    support::{Ran, lbaddr, run, run_with_input},
};

pub(crate) const FIRST: Release = Release("0.1.0");
pub(crate) const LAST: Release = Release("0.1.1");
pub(crate) const RELEASES: [Release; 2] = [FIRST, LAST];

/// A version, and its folder of files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Release(&'static str);

impl Release {
    /// That of [`Binary::Released`].
    pub(crate) fn being_recorded() -> Self {
        let ran = run(Binary::Released.command(lbaddr()).arg("--version"));
        let known = RELEASES.into_iter().find(|release| ran.ok().ends_with(release.0));
        known.expect("add the version to RELEASES")
    }

    fn path(self, file: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases").join(self.0).join(file)
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_else(|error| panic!("{self:?} {file}: {error}"))
    }

    /// Reads a file that has one JSON value on each line, and at least one.
    pub(crate) fn load<T: DeserializeOwned>(self, file: &str) -> Vec<T> {
        let items = Vec::from_iter(self.read(file).lines().map(|line| serde_json::from_str(line).unwrap()));
        assert!(!items.is_empty(), "{self:?} {file} is empty");
        items
    }

    pub(crate) fn save(self, file: &str, items: impl IntoIterator<Item: Serialize>) {
        let lines = items.into_iter().map(|item| serde_json::to_string(&item).unwrap() + "\n");
        fs::write(self.path(file), lines.collect::<String>()).unwrap();
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Binary {
    /// Only while a release is recorded.
    Released,
    Current,
}

impl Binary {
    /// This binary, with the arguments and the whole environment of `like`.
    pub(crate) fn command(self, like: Command) -> Command {
        let Self::Released = self else { return like };
        let path = std::env::var_os("LBADDR_RELEASED").expect("run this through scripts/record-release");
        let mut command = Command::new(path);
        command.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.args(like.get_args());
        command
    }

    fn run_like(self, like: Command, arguments: &str, input: &str) -> Ran {
        run_with_input(self.command(like).args(arguments.split_whitespace()), input.as_bytes())
    }

    fn on_cloud(self, served: &ServedCloud, arguments: &str, input: &str) -> Ran {
        let mut like = served.aim(lbaddr());
        like.env("LBADDR_OWNER", "team");
        self.run_like(like, arguments, input)
    }

    fn on_store(self, store: &str, arguments: &str, input: &str) -> Ran {
        let mut like = lbaddr();
        like.args(["--store", store]);
        self.run_like(like, arguments, input)
    }
}
