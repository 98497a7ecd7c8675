//! Runs the real gcloud and OpenTofu so that they reach nothing but loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

use crate::{
    cloud::ServedCloud,
    support::{Ran, program, run},
};

/// A proxy that refuses everything. OpenTofu's provider calls Google's user-info host each time it starts, and
/// carries on at once when that is refused.
static DEAD_END: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").ok();
        }
    });
    address
});

fn confined(name: &str, cloud: &ServedCloud, home: &TempDir) -> Command {
    let mut command = Command::new(program(name));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", home.path()).current_dir(home.path());
    command.envs(["HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, format!("http://{}", *DEAD_END))));
    command.env("NO_PROXY", "127.0.0.1");
    cloud.aim(command)
}

pub(crate) struct Gcloud<'a> {
    cloud: &'a ServedCloud,
    home: TempDir,
}

impl<'a> Gcloud<'a> {
    pub(crate) fn new(cloud: &'a ServedCloud) -> Self {
        Self { cloud, home: TempDir::new().unwrap() }
    }

    /// Runs `gcloud compute` with these arguments, which are split at blanks.
    pub(crate) fn compute(&self, arguments: &str) -> Ran {
        run(self.command().arg("compute").args(arguments.split_whitespace()))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = confined("gcloud", self.cloud, &self.home);
        command.env("CLOUDSDK_CONFIG", self.home.path().join("gcloud")).envs([
            ("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false"),
            ("CLOUDSDK_CORE_DISABLE_USAGE_REPORTING", "true"),
            ("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "true"),
            ("CLOUDSDK_CORE_DISABLE_PROMPTS", "1"),
        ]);
        // Google's packages bundle a Python, and conda-forge's puts one beside gcloud.
        let gcloud = program("gcloud");
        let bundled =
            gcloud.canonicalize().unwrap().with_file_name("../platform/bundledpythonunix/bin/python3");
        let own_python =
            [bundled, gcloud.with_file_name("python3")].into_iter().find(|python| python.is_file());
        command.envs(own_python.map(|python| ("CLOUDSDK_PYTHON", python)));
        command
    }
}

pub(crate) struct Tofu<'a> {
    cloud: &'a ServedCloud,
    folder: TempDir,
}

impl<'a> Tofu<'a> {
    /// An initialised module with Google's provider and these resources.
    pub(crate) fn new(cloud: &'a ServedCloud, resources: &str) -> Self {
        let plugins = std::env::var("LBADDR_TOFU_PLUGINS").expect("run this test through scripts/interop");
        let mirror = format!("provider_installation {{\n  filesystem_mirror {{ path = {plugins:?} }}\n}}\n");
        let tofu = Self { cloud, folder: TempDir::new().unwrap() };
        fs::write(tofu.folder.path().join("tofurc"), mirror).unwrap();
        tofu.configure(resources);
        tofu.run("init").ok();
        tofu
    }

    /// Replaces the module's resources, and keeps its state.
    pub(crate) fn configure(&self, resources: &str) {
        let provider = r#"terraform {
            required_providers {
              google = { source = "registry.terraform.io/hashicorp/google" }
            }
        }"#;
        fs::write(self.folder.path().join("main.tf"), format!("{provider}\n{resources}\n")).unwrap();
    }

    /// Runs `tofu` with these arguments, which are split at blanks.
    pub(crate) fn run(&self, arguments: &str) -> Ran {
        let mut command = confined("tofu", self.cloud, &self.folder);
        command.env("TF_CLI_CONFIG_FILE", self.folder.path().join("tofurc")).env("TF_INPUT", "0");
        run(command.args(arguments.split_whitespace()).arg("-no-color"))
    }
}
