//! Ctrl-C, SIGTERM and the deadline during an apply.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Stdio},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use lbaddr::compute::{ForwardingRule, Kind};
use lbaddr_fakes::{Fault, Verb};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    repository::{Repository, entry},
    support::lbaddr,
};

/// Applies `count` balancers, and then gives each another port in its file, which takes a new rule.
fn with_port_edits(count: usize) -> Repository {
    let repository = Repository::new();
    let file: String = (0..count).map(|index| entry(&format!("lb-{index}"), "---")).collect();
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
    for signal in [Signal::INT, Signal::TERM] {
        let repository = with_port_edits(40);
        repository.served.cloud.set_operation_delay(Duration::from_millis(200));
        let process = signal_at(&repository, Verb::Delete, 5, signal);
        let apply = start_apply(&repository, &["--rate-limit", "100"]);
        process.set(Pid::from_child(&apply)).unwrap();
        let ended = apply.wait_with_output().unwrap();

        let stderr = String::from_utf8(ended.stderr).unwrap();
        assert_eq!((ended.status.code(), stderr.matches("error: ").count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains("error: interrupted"), "{stderr}");
        let ports = port_counts(&repository);
        assert!(ports.len() == 40 && ports.contains(&1) && ports.contains(&2), "{ports:?}");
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
