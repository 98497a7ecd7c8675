//! `lbaddr emulator`.
#![cfg(unix)]

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{LBADDR, lbaddr, run};

/// An emulator that has printed `lines` lines. It is killed if a test fails before it ends.
struct Running {
    child: Child,
    lines: Vec<String>,
}

impl Running {
    fn start(arguments: &[&str], lines: usize) -> Self {
        let mut command = lbaddr();
        command
            .arg("emulator")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().take(lines).flatten().collect();
        Self { child, lines }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn status(mut self) -> Option<i32> {
        // Held open, because waiting would close it and so end a command that reads it.
        let _stdin = self.child.stdin.take();
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn read_subnet(address: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET /compute/v1/projects/demo/regions/us-central1/subnetworks/default HTTP/1.0\r\n\r\n")
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn without_a_command_it_prints_exports_and_serves_until_it_is_stopped() {
    for signal in [Signal::INT, Signal::TERM] {
        let emulator = Running::start(&[], 12);
        let exports =
            emulator.lines.iter().map(|line| line.strip_prefix("export ").unwrap().split_once('=').unwrap());
        let variables: HashMap<_, _> =
            exports.map(|(name, value)| (name, value.trim_matches('\''))).collect();
        let address = variables["GCE_METADATA_HOST"];
        assert_eq!(
            variables["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"],
            format!("http://{address}/compute/v1/")
        );
        assert_eq!(
            (variables["GOOGLE_PROJECT"], variables["CLOUDSDK_COMPUTE_REGION"]),
            ("demo", "us-central1")
        );
        assert!(read_subnet(address).contains("10.128.0.0/20"));
        emulator.signal(signal);
        assert_eq!(emulator.status(), Some(0));
    }
}

#[test]
fn a_command_gets_the_variables_and_this_binary_and_gives_its_status() {
    let script = "echo $CLOUDSDK_CORE_PROJECT; command -v lbaddr; exit 7";
    let ran = run(lbaddr().args(["emulator", "--", "sh", "-c", script]));
    let binary = std::fs::canonicalize(LBADDR).unwrap();
    assert_eq!(
        (ran.status, ran.stdout, ran.stderr),
        (Some(7), format!("demo\n{}\n", binary.display()), "".into())
    );
    assert!(run(lbaddr().args(["emulator", "--", "lbaddr", "--version"])).ok().starts_with("lbaddr "));
}

#[test]
fn a_quirk_changes_the_cloud() {
    let emulator = Running::start(
        &["--quirk", "EmptyItems,BetaLinks", "--", "sh", "-c", "echo $GCE_METADATA_HOST; exec cat"],
        1,
    );
    assert!(read_subnet(&emulator.lines[0]).contains("/compute/beta/"));
    emulator.signal(Signal::TERM);
    emulator.status();
}

#[test]
fn sigterm_reaches_the_command_and_its_death_shows_in_the_status() {
    let emulator = Running::start(&["--", "sh", "-c", "echo started; exec cat"], 1);
    emulator.signal(Signal::TERM);
    assert_eq!(emulator.status(), Some(128 + 15));
}

#[test]
fn it_keeps_serving_while_the_command_winds_down() {
    let script = "trap 'stop=1' TERM; echo $GCE_METADATA_HOST; \
                  while [ -z $stop ] && kill -0 $PPID; do sleep 0.05; done; echo stopping; read _; exit 5";
    let mut emulator = Running::start(&["--", "sh", "-c", script], 1);
    emulator.signal(Signal::TERM);
    let next = BufReader::new(emulator.child.stdout.as_mut().unwrap()).lines().next();
    assert_eq!(next.unwrap().unwrap(), "stopping");
    assert!(read_subnet(&emulator.lines[0]).contains("200 OK"));
    drop(emulator.child.stdin.take());
    assert_eq!(emulator.status(), Some(5));
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let emulator = |arguments: &[&str]| run(lbaddr().arg("emulator").args(arguments));
    emulator(&["--listen", "0.0.0.0:0", "--", "true"]).fails(2, &["0.0.0.0:0", "only on loopback"]);
    emulator(&["--listen", "somewhere"]).fails(2, &["somewhere", "127.0.0.1:8080"]);
    emulator(&["--operation-delay", "soon"]).fails(2, &["soon"]);
    emulator(&["--quirk", "Odd"]).fails(2, &["Odd", "LaggingListings"]);
    emulator(&["--", "no-such-program"]).fails(2, &["cannot run \"no-such-program\""]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    emulator(&["--listen", &port]).fails(1, &["cannot listen on 127.0.0.1", &port]);
}
