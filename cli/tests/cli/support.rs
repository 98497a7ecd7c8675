//! Starts the binary with an environment that leads nowhere but loopback.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use lbaddr_fakes::{Call, FakeCloud};

pub(crate) const LBADDR: &str = env!("CARGO_BIN_EXE_lbaddr");

/// The binary, with none of the developer's credentials or settings.
pub(crate) fn lbaddr() -> Command {
    let mut command = Command::new(LBADDR);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("home"));
    // Nothing listens on port 1, so a test that forgets its server fails instead of calling Google.
    command.env("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "http://127.0.0.1:1/compute/v1/");
    command.envs(
        ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"].map(|name| (name, "127.0.0.1:1")),
    );
    command
}

/// The folder with the README, the manual and the examples. `scripts/compat` names the last release's.
pub(crate) fn pages() -> PathBuf {
    std::env::var_os("LBADDR_PAGES")
        .map_or(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(".."), PathBuf::from)
}

pub(crate) fn page(path: &str) -> String {
    std::fs::read_to_string(pages().join(path)).unwrap().replace('\r', "")
}

/// Finds another program on `PATH`, or fails the test.
pub(crate) fn program(name: &str) -> PathBuf {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not on PATH; run this test through scripts/interop"))
}

/// What a finished command printed.
#[derive(Debug)]
pub(crate) struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub(crate) fn run(command: &mut Command) -> Ran {
    run_with_input(command, b"")
}

pub(crate) fn run_with_input(command: &mut Command, input: &[u8]) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // A command may refuse its input before it has read all of it.
        scope.spawn(move || stdin.write_all(input).is_ok());
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ran {
    /// Asserts success, and returns stdout without its last newline.
    #[track_caller]
    pub(crate) fn ok(&self) -> &str {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout.trim_end()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    /// Asserts the exit status, and that stderr has each of `words`.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in {self:#?}");
        }
    }
}

/// Whether a call writes anything but a lock.
pub(crate) fn is_step(call: &Call) -> bool {
    let is_lock = |key: &String| key.starts_with("lbaddr-lock");
    call.is_write() && (call.changed_labels.is_empty() || !call.changed_labels.iter().all(is_lock))
}

pub(crate) fn steps(cloud: &FakeCloud) -> Vec<Call> {
    cloud.calls().into_iter().filter(is_step).collect()
}
