//! Flags and kubeconfigs that cannot work.

use std::fs;

use crate::support::{Ran, lbaddr, run};

/// Nothing listens on port 1.
const KUBECONFIG: &str = "current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]
users: [{name: a, user: {token: hunter2}}]
";

fn controller(kubeconfig: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, kubeconfig).unwrap();
    let mut command = lbaddr();
    command.args(["controller", "--project=demo", "--region=us-central1", "--listen=127.0.0.1:0"]);
    run(command.arg("--kubeconfig").arg(file.path()).args(flags))
}

#[test]
fn a_setting_that_cannot_work_is_refused_before_any_call() {
    for (flag, words) in [
        ("--workers=0", "workers"),
        ("--lease-duration=10ms", "lease duration"),
        ("--lease-namespace=a/../b", "lease namespace"),
        ("--resync-period=0s", "resync period"),
        ("--allow-publish=Shop", "allow-publish"),
        ("--timeout=0s", "timeout"),
        ("--subnet=regions/europe-west1/subnetworks/a", "europe-west1"),
    ] {
        controller(KUBECONFIG, &[flag]).fails(2, &[words]);
    }
}

#[test]
fn default_settings_that_cannot_work_are_refused_by_key() {
    let shipped = super::rig::repository("deploy/settings.yaml");
    controller(KUBECONFIG, &["--settings", &shipped]).fails(1, &["cannot read namespace"]);
    for (settings, words) in [
        ("globalAcess: true", ":1: "),
        ("ip: 10.128.0.5", "ip"),
        ("subnet: lab", "subnet"),
        ("\n", "is empty"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, settings).unwrap();
        controller(KUBECONFIG, &["--settings", file.path().to_str().unwrap()]).fails(2, &[words]);
    }
}

#[test]
fn a_cluster_that_cannot_be_reached_at_the_start_is_an_error() {
    let windows = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [KUBECONFIG.as_bytes(), windows.as_bytes(), &utf16] {
        controller(file, &[]).fails(1, &["cannot read namespace kube-system", "hint:"]);
    }
}

#[test]
fn a_damaged_kubeconfig_is_not_quoted() {
    let ran = controller(KUBECONFIG.replace("hunter2}}]", "hunter2}"), &[]);
    ran.fails(2, &["kubeconfig"]);
    assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
}
