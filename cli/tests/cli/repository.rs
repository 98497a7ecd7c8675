//! A folder of load balancer files, and a cloud with subnets in three places.

use std::{fs, path::PathBuf};

use lbaddr::compute::{ForwardingRule, Kind, Link, Network, Region, Scope};
use lbaddr_fakes::sample;
use tempfile::TempDir;

use crate::{
    cloud::ServedCloud,
    support::{Ran, lbaddr, run_with_input},
};

pub(crate) struct Repository {
    pub served: ServedCloud,
    folder: TempDir,
}

/// An entry with one port and no backend, and with `keys` besides.
pub(crate) fn entry(name: &str, keys: &str) -> String {
    format!("name: {name}\nports: [80]\nbackends: {{instances: []}}\n{keys}\n")
}

impl Repository {
    pub(crate) fn new() -> Self {
        let served = ServedCloud::start();
        let network =
            Link::new("other".parse().unwrap(), Scope::Global, Kind::Network, "default".parse().unwrap());
        let mut others = Network::new(network.clone());
        others.auto_create_subnetworks = Some(false);
        served.cloud.add(others).unwrap();
        for (region, network, range) in [
            ("demo/europe-west1", sample::link(Kind::Network, "default"), "10.132.0.0/20"),
            ("other/us-central1", network, "10.9.0.0/20"),
        ] {
            let mut subnet = sample::subnet("default", "default", range);
            subnet.link = region.parse::<Region>().unwrap().link(Kind::Subnetwork, subnet.link.name());
            subnet.network = Some(network);
            served.cloud.add(subnet).unwrap();
        }
        Self { served, folder: TempDir::new().unwrap() }
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    /// Runs the binary in the folder, with arguments that are split at blanks.
    pub(crate) fn lbaddr(&self, arguments: &str) -> Ran {
        self.lbaddr_with_input(arguments, "")
    }

    pub(crate) fn lbaddr_with_input(&self, arguments: &str, input: &str) -> Ran {
        let mut command = self.served.aim(lbaddr());
        run_with_input(command.current_dir(&self.folder).args(arguments.split_whitespace()), input.as_bytes())
    }

    /// Every forwarding rule, as `PROJECT/REGION/NAME`.
    pub(crate) fn rules(&self) -> Vec<String> {
        let short = |rule: &ForwardingRule| {
            rule.link.to_string().split('/').skip(1).step_by(2).collect::<Vec<_>>().join("/")
        };
        let mut rules: Vec<String> = self.served.cloud.all::<ForwardingRule>().iter().map(short).collect();
        rules.sort();
        rules
    }
}
