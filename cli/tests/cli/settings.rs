//! Where the project, region, owner, endpoint and credentials come from.

use std::{fs, process::Command};

use lbaddr::compute::Address;
use tempfile::TempDir;

use crate::{
    cloud::ServedCloud,
    support::{lbaddr, run},
};

#[test]
fn flags_beat_variables_which_beat_gclouds_configuration() {
    let served = ServedCloud::start();
    let config = TempDir::new().unwrap();
    let list = |arguments: &str, variables: &[(&str, &str)]| {
        let mut command = lbaddr();
        command.env("CLOUDSDK_CONFIG", config.path()).envs(variables.iter().copied());
        command.args(["--endpoint", &served.emulator.endpoint().to_string(), "list"]);
        run(command.args(arguments.split_whitespace()))
    };
    let place = |arguments: &str, variables: &[(&str, &str)]| {
        list(arguments, variables).ok();
        let call = served.cloud.calls().pop().unwrap();
        format!("{} {}", call.project, call.scope.unwrap())
    };
    list("", &[]).fails(2, &["no project", "--project"]);
    list("--project demo", &[]).fails(2, &["no region", "--region"]);

    fs::create_dir(config.path().join("configurations")).unwrap();
    fs::write(config.path().join("active_config"), "work\r\n").unwrap();
    let work = "\u{feff}[other]\r\nproject = no\r\n[core]\r\n# project = no\r\nproject = file\r\n\r\n[compute]\r\nregion=asia-east1\r\n";
    fs::write(config.path().join("configurations/config_work"), work).unwrap();
    assert_eq!(place("", &[("CLOUDSDK_CORE_PROJECT", "")]), "file regions/asia-east1");
    assert_eq!(place("", &[("GOOGLE_CLOUD_PROJECT", "second")]), "second regions/asia-east1");
    let variables = [
        ("GOOGLE_CLOUD_PROJECT", "second"),
        ("CLOUDSDK_CORE_PROJECT", "first"),
        ("CLOUDSDK_COMPUTE_REGION", "us-east1"),
    ];
    assert_eq!(place("", &variables), "first regions/us-east1");
    assert_eq!(place("--project flag --region us-west1", &variables), "flag regions/us-west1");
    list("", &[("CLOUDSDK_ACTIVE_CONFIG_NAME", "empty")]).fails(2, &["no project"]);
    list("", &[("CLOUDSDK_CORE_PROJECT", "My Project")]).fails(2, &["CLOUDSDK_CORE_PROJECT", "My Project"]);
}

#[test]
fn the_owner_comes_from_the_flag_or_the_variable() {
    let served = ServedCloud::start();
    run(served.aim(lbaddr()).env("LBADDR_OWNER", "variable").args(["hold", "a"])).ok();
    run(served.aim(lbaddr()).env("LBADDR_OWNER", "variable").args(["--owner", "flag", "hold", "b"])).ok();
    for address in served.cloud.all::<Address>() {
        let owner = if address.link.name().as_str() == "a" { "variable" } else { "flag" };
        assert!(address.description.contains(&format!(r#""lbaddr/owner":"{owner}""#)));
    }
}

fn hold_at(endpoint: &str) -> Command {
    let mut command = lbaddr();
    command.args([
        "hold",
        "a",
        "--owner=team",
        "--project=demo",
        "--region=us-central1",
        "--endpoint",
        endpoint,
    ]);
    command
}

#[test]
fn missing_credentials_say_what_to_do() {
    let served = ServedCloud::start();
    let mut command = hold_at("https://127.0.0.1:1/compute/v1/");
    command.env("GCE_METADATA_HOST", served.emulator.address().to_string());
    run(&mut command).fails(1, &["Credentials", "gcloud auth application-default login"]);
}

#[test]
fn a_token_is_never_logged() {
    let served = ServedCloud::start();
    let ran = run(hold_at(&served.emulator.endpoint().to_string())
        .env("CLOUDSDK_AUTH_ACCESS_TOKEN", "s3cret")
        .arg("-vv"));
    assert!(
        !ran.ok().is_empty() && ran.stderr.contains("addresses") && !ran.stderr.contains("s3cret"),
        "{ran:#?}"
    );
}
