//! Signals, the deadline and blocked output during an apply.

use std::{
    io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    process::{Child, Command, Stdio},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use lbaddr::compute::{ForwardingRule, Kind};
use lbaddr_fakes::{Fault, Verb};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::{Pid, Signal, kill_process},
};

use crate::{
    repository::{Repository, entry},
    support::{LBADDR, lbaddr},
};

/// Applies `count` balancers, and then gives each another port in its file, which takes a new rule.
fn with_port_edits(count: usize) -> Repository {
    let repository = Repository::new();
    let file: String =
        (0..count).map(|index| entry(&format!("lb-{index}"), "forwarding: exact\n---")).collect();
    repository.write("lb.yaml", &file);
    repository.lbaddr("ilb apply -f lb.yaml").ok();
    repository.write("lb.yaml", file.replace("[80]", "[80, 443]"));
    repository
}

fn start_apply(repository: &Repository, arguments: &[&str]) -> Child {
    let mut command = repository.served.aim(lbaddr());
    command.args(["ilb", "apply", "-f"]).arg(repository.path("lb.yaml")).args(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Sends `signal` when the cloud gets the `nth` call with this verb on a rule, to the process that is put in.
fn signal_at(repository: &Repository, verb: Verb, nth: usize, signal: Signal) -> Arc<OnceLock<Pid>> {
    let (process, calls) = (Arc::new(OnceLock::new()), AtomicUsize::new(0));
    let target = process.clone();
    repository.served.cloud.before_call(move |_, call| {
        if call.is(verb, Kind::ForwardingRule) && calls.fetch_add(1, Ordering::SeqCst) + 1 == nth {
            kill_process(*target.wait(), signal).unwrap();
        }
    });
    process
}

fn port_counts(repository: &Repository) -> Vec<usize> {
    repository.served.cloud.settle();
    repository.served.cloud.all::<ForwardingRule>().iter().map(|rule| rule.ports.len()).collect()
}

#[test]
fn the_first_signal_starts_nothing_new_and_leaves_no_rule_deleted() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let repository = with_port_edits(24);
        repository.served.cloud.set_operation_delay(Duration::from_millis(200));
        let process = signal_at(&repository, Verb::Delete, 5, signal);
        // Four wait for their turn, so some are untouched however late the cloud sees the fifth delete.
        let apply = start_apply(&repository, &["--rate-limit", "100", "--concurrency", "20"]);
        process.set(Pid::from_child(&apply)).unwrap();
        let ended = apply.wait_with_output().unwrap();

        let stderr = String::from_utf8(ended.stderr).unwrap();
        assert_eq!((ended.status.code(), stderr.matches("error: ").count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains("error: interrupted"), "{stderr}");
        let ports = port_counts(&repository);
        assert!(ports.len() == 24 && ports.contains(&1) && ports.contains(&2), "{ports:?}");
    }
}

#[test]
fn a_second_signal_ends_at_once_and_names_the_rule_that_is_down() {
    let repository = with_port_edits(1);
    repository.served.cloud.fail_when(|call| call.is(Verb::Insert, Kind::ForwardingRule), Fault::Hang);
    let process = signal_at(&repository, Verb::Insert, 1, Signal::INT);
    let mut apply = start_apply(&repository, &[]);
    process.set(Pid::from_child(&apply)).unwrap();

    let mut stderr = BufReader::new(apply.stderr.take().unwrap());
    assert!(stderr.by_ref().lines().any(|line| line.unwrap().contains("putting back 1 forwarding rule")));
    kill_process(Pid::from_child(&apply), Signal::INT).unwrap();
    let rest = std::io::read_to_string(stderr).unwrap();
    assert_eq!(apply.wait().unwrap().code(), Some(1));
    assert!(rest.contains("may be down") && rest.contains("us-central1/forwardingRules/lb-0"), "{rest}");
}

#[test]
fn the_deadline_leaves_no_rule_deleted() {
    let repository = with_port_edits(1);
    // Once the delete has begun, it outlasts the deadline.
    repository.served.cloud.set_operation_delay(Duration::from_secs(3));
    repository.lbaddr("ilb apply -f lb.yaml --timeout 3s").fails(1, &["not done within --timeout 3s"]);
    assert_eq!(port_counts(&repository).len(), 1);
}

#[test]
fn the_deadline_ends_a_write_that_hangs_while_no_rule_is_missing() {
    let repository = Repository::new();
    repository.write("lb.yaml", entry("orders", ""));
    repository.served.cloud.fail_when(|call| call.is_write(), Fault::Hang);
    let ran = repository.lbaddr("ilb apply -f lb.yaml --timeout 1s");
    ran.fails(1, &["not done within --timeout 1s"]);
    assert_eq!(ran.stderr.matches("error: ").count(), 1, "{ran:#?}");
}

#[test]
fn a_second_hangup_leaves_no_rule_deleted() {
    let repository = with_port_edits(1);
    repository.served.cloud.set_operation_delay(Duration::from_millis(200));
    let processes = [Verb::Delete, Verb::Insert].map(|verb| signal_at(&repository, verb, 1, Signal::HUP));
    let apply = start_apply(&repository, &[]);
    processes.iter().for_each(|process| process.set(Pid::from_child(&apply)).unwrap());
    let stderr = String::from_utf8(apply.wait_with_output().unwrap().stderr).unwrap();
    assert!(stderr.contains("error: interrupted") && !stderr.contains("may be down"), "{stderr}");
    assert_eq!(port_counts(&repository), [2]);
}

#[cfg(target_os = "linux")]
#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let repository = with_port_edits(1);
    let process = signal_at(&repository, Verb::Delete, 1, Signal::HUP);
    let (like, mut nohup) = (repository.served.aim(lbaddr()), Command::new("nohup"));
    nohup.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
    nohup.args([LBADDR, "ilb", "apply", "-f"]).arg(repository.path("lb.yaml"));
    let apply = nohup.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.set(Pid::from_child(&apply)).unwrap();
    let ended = apply.wait_with_output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
}

/// A pipe that takes no more until its reader reads.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_no_write_and_no_result() {
    let repository = with_port_edits(3);
    let (_unread, stderr) = full_pipe();
    let mut command = repository.served.aim(lbaddr());
    let ended =
        command.args(["ilb", "apply", "-vv", "-f"]).arg(repository.path("lb.yaml")).stderr(stderr).output();
    let ended = ended.unwrap();
    assert_eq!((ended.status.code(), ended.stdout.lines().count()), (Some(0), 3));
    assert_eq!(port_counts(&repository), [2; 3]);
}

#[test]
fn a_stdout_that_nobody_reads_holds_up_no_delete_and_loses_no_line() {
    let repository = Repository::new();
    repository.lbaddr_with_input("ilb apply -f - --owner team", &entry("orders", "")).ok();
    let (deleted, deletes) = std::sync::mpsc::channel();
    repository.served.cloud.after_change(move |_, change| _ = deleted.send(change.link().kind().clone()));
    let (unread, stdout) = full_pipe();
    let mut command = repository.served.aim(lbaddr());
    command.args(["sweep", "--owner=team", "--all", "--min-age=0s", "--yes"]).stdout(stdout);
    let mut sweep = command.spawn().unwrap();
    drop(command);

    // It goes last.
    while deletes.recv_timeout(Duration::from_secs(120)).unwrap() != Kind::HealthCheck {}
    let printed = std::io::read_to_string(unread).unwrap();
    assert!(sweep.wait().unwrap().success());
    assert!(
        printed.contains("forwarding rule orders") && printed.ends_with(" deleted\n"),
        "{}",
        printed.trim()
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let ended = lbaddr().args(["ilb", "schema"]).stdout(full).output().unwrap();
    let stderr = String::from_utf8(ended.stderr).unwrap();
    assert_eq!((ended.status.code(), stderr.matches("cannot write the result").count()), (Some(1), 1));
}
