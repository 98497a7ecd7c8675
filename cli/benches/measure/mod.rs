//! Times the real binary, and reads its peak memory. That needs Linux.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

pub(crate) const LBADDR: &str = env!("CARGO_BIN_EXE_lbaddr");

pub(crate) struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

/// The most memory that a running process has had resident.
pub(crate) fn peak_megabytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Runs a command, which must succeed. Its peak is last read at most a millisecond before it ends.
pub(crate) fn cost(command: &mut Command) -> Cost {
    let log = tempfile::NamedTempFile::new().unwrap();
    let started = Instant::now();
    let mut child = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
    let mut megabytes = None;
    loop {
        megabytes = peak_megabytes(child.id()).or(megabytes);
        if let Some(status) = child.try_wait().unwrap() {
            let seconds = started.elapsed().as_secs_f64();
            assert!(status.success(), "{command:?}: {}", fs::read_to_string(log).unwrap());
            return Cost { seconds, megabytes: megabytes.expect("no /proc to read memory from") };
        }
        thread::sleep(Duration::from_millis(1));
    }
}
