//! Several processes on one load balancer.

use std::{
    process::{Child, Stdio},
    time::Duration,
};

use lbaddr::compute::{EndpointGroup, Kind};
use lbaddr_fakes::Verb;

use crate::{repository::Repository, support::lbaddr};

const VMS: [&str; 3] = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"];

/// A file for each VM, all for the load balancer `orders`, which serves on the first.
fn with_a_file_for_each_vm() -> Repository {
    let repository = Repository::new();
    for (number, vm) in VMS.iter().enumerate() {
        let entry = format!("{{name: orders, ports: [80], backends: {{instances: [{vm}]}}}}");
        repository.write(&format!("{number}.yaml"), entry);
    }
    repository.lbaddr("ilb apply -f 0.yaml").ok();
    repository
}

fn start_apply(repository: &Repository, file: &str) -> Child {
    let mut command = repository.served.aim(lbaddr());
    command.args(["ilb", "apply", "-f"]).arg(repository.path(file));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Starts an apply that hangs, with the lock, at its first attach.
fn start_stuck_apply(repository: &Repository, file: &str) -> Child {
    let (cloud, (sender, attaches)) = (&repository.served.cloud, std::sync::mpsc::channel());
    let is_attach = |call: &lbaddr_fakes::Call| call.is(Verb::Attach, Kind::EndpointGroup);
    cloud.fail_once(move |call| is_attach(call) && sender.send(()).is_ok(), lbaddr_fakes::Fault::Hang);
    let apply = start_apply(repository, file);
    attaches.recv().unwrap();
    apply
}

fn members(repository: &Repository) -> Vec<String> {
    let cloud = &repository.served.cloud;
    let endpoints = cloud.all::<EndpointGroup>().into_iter().flat_map(|group| cloud.endpoints(&group.link));
    endpoints.map(|endpoint| endpoint.instance.to_string()).collect()
}

#[test]
fn three_processes_with_three_files_all_succeed_and_leave_one_of_them() {
    let repository = with_a_file_for_each_vm();
    repository.served.cloud.set_operation_delay(Duration::from_millis(100));
    for apply in ["1.yaml", "2.yaml", "0.yaml"].map(|file| start_apply(&repository, file)) {
        let ended = apply.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
    let last = VMS.iter().position(|vm| members(&repository) == [vm.split_once('/').unwrap().1]).unwrap();
    repository.lbaddr(&format!("ilb plan --exit-code -f {last}.yaml")).ok();
    repository.lbaddr("audit --exit-code").ok();
}

#[test]
fn the_second_process_names_the_first_and_a_killed_one_can_be_repeated_at_once() {
    let repository = with_a_file_for_each_vm();
    let mut first = start_stuck_apply(&repository, "1.yaml");
    let second = repository.lbaddr("ilb apply -f 2.yaml --timeout 12s");
    first.kill().unwrap();
    first.wait().unwrap();
    second.fails(1, &["waiting for address orders, which is locked by a run for orders", "since 2"]);
    assert_eq!(members(&repository), ["vm-1"]);

    let again = repository.lbaddr("ilb apply -f 1.yaml");
    assert!(again.ok().starts_with("orders") && !again.stderr.contains("locked"), "{again:?}");
    assert_eq!(members(&repository), ["vm-2"]);
}
