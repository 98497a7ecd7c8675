//! `lbaddr audit`, and the commands that it suggests.

use std::{fs, path::Path, process::Command};

use lbaddr::compute::{Address, Firewall, ForwardingRule, Kind};
use lbaddr_fakes::{FakeCloud, Metric, Verb, sample};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    cloud::ServedCloud,
    support::{LBADDR, Ran, lbaddr, run},
};

/// Where the last command of a finding is.
pub(crate) const LAST: &[&str] = &["/alternative/command", "/command"];

/// A cloud, and a folder to run commands against it in.
pub(crate) struct Project {
    pub served: ServedCloud,
    pub cloud: FakeCloud,
    folder: TempDir,
}

impl Project {
    pub(crate) fn new() -> Self {
        let served = ServedCloud::start();
        Self { cloud: served.cloud.clone(), served, folder: TempDir::new().unwrap() }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = self.served.aim(lbaddr());
        command.current_dir(self.folder.path());
        command
    }

    /// Runs lbaddr with these arguments, which are split at spaces.
    pub(crate) fn run(&self, arguments: &str) -> Ran {
        run(self.command().args(arguments.split(' ')))
    }

    /// Writes a file with a load balancer for each entry: a name, and perhaps further keys.
    pub(crate) fn write(&self, file: &str, entries: &[&str]) {
        let entry = |entry| {
            format!("- {{name: {entry}, ports: [80], backends: {{instances: [us-central1-a/vm-1]}}}}\n")
        };
        fs::write(self.folder.path().join(file), entries.iter().map(entry).collect::<String>()).unwrap();
    }

    pub(crate) fn apply(&self, owner: &str, entries: &[&str]) -> Ran {
        self.write("applied.yaml", entries);
        self.run(&format!("ilb apply -f applied.yaml --replace --owner={owner}"))
    }

    /// Runs `work`, whose deletes of this kind are denied.
    pub(crate) fn interrupted(&self, kind: Kind, work: impl FnOnce() -> Ran) {
        self.cloud.deny(self.cloud.region().project(), kind, &[Verb::Delete]);
        work().fails(1, &["permission"]);
        self.cloud.allow_all();
    }

    pub(crate) fn add_described(&self, name: &str, description: &str) {
        let mut address = sample::internal_address(name, None);
        address.description = description.into();
        self.cloud.add(address).unwrap();
    }

    pub(crate) fn remove(&self, kind: Kind, name: &str) {
        self.cloud.remove(&sample::link(kind, name)).unwrap();
    }

    /// Runs `script` in a shell that has the environment of `like`, with lbaddr on `PATH`.
    pub(crate) fn shell(&self, like: &Command, script: &str) -> Command {
        let path = std::env::var_os("PATH").unwrap();
        let folders = [Path::new(LBADDR).parent().unwrap().to_owned()].into_iter();
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env("PATH", std::env::join_paths(folders.chain(std::env::split_paths(&path))).unwrap());
        shell.current_dir(self.folder.path()).args(["-c", script]);
        shell
    }

    /// Pastes each finding's command, as the terminal shows it, into a shell that is set up for another
    /// project and owner, and checks that the finding goes away. Returns the kinds of the findings.
    pub(crate) fn mend_all(&self, flags: &[&str], environment: &Command) -> Vec<String> {
        self.mend_all_by(&["/command"], flags, environment)
    }

    /// The same, with the first command that a finding has at any of `pointers`.
    pub(crate) fn mend_all_by(
        &self,
        pointers: &[&str],
        flags: &[&str],
        environment: &Command,
    ) -> Vec<String> {
        let endpoint = format!("--endpoint={}", self.served.emulator.endpoint());
        let audit = |format| run(self.command().args(["audit", &endpoint, "-o", format]).args(flags));
        let findings = || audit("json").json()["findings"].as_array().unwrap().clone();
        let (text, before) = (audit("text").stdout, findings());
        for finding in &before {
            let command = pointers.iter().find_map(|at| finding.pointer(at)).unwrap().as_str().unwrap();
            assert!(text.lines().any(|line| line.trim_start() == command), "{command} is not in {text}");
            let mut shell = self.shell(environment, &command.replace("--file=FILE", "--file=applied.yaml"));
            shell.envs([
                ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "http://127.0.0.1:1/compute/v1/"),
                ("CLOUDSDK_CORE_PROJECT", "elsewhere"),
                ("CLOUDSDK_COMPUTE_REGION", "europe-west1"),
                ("LBADDR_OWNER", "someone-else"),
            ]);
            run(&mut shell).ok();
            let is_same = |now: &Value| ["kind", "resources"].iter().all(|key| now[key] == finding[key]);
            assert!(!findings().iter().any(is_same), "{finding:#}");
        }
        run(self.command().args(["audit", "--exit-code"]).args(flags)).ok();
        before.iter().map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn one_command_shows_whose_every_address_is_and_what_is_wrong() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    project.run("hold spare --owner prod --ip 10.128.0.51").ok();
    project.add_described("dns", "for the resolvers");
    project.cloud.set_quota(&project.cloud.region(), Metric::InternalAddresses, 4);
    project.run("audit --exit-code").ok();

    project.cloud.add_rule("legacy", Some("10.128.0.60")).unwrap();
    let spare = sample::link(Kind::Address, "spare");
    project.cloud.backdate(&spare, std::time::Duration::from_secs(3 * 86_400 + 60)).unwrap();
    project.cloud.clear_calls();
    let ran = project.run("audit");
    let lines: Vec<String> =
        ran.ok().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for (start, end) in [
        ("prod orders 10.128.0.50 address orders", "load balancer orders -"),
        ("prod spare 10.128.0.51 address spare 3d", "- -"),
        ("(user) - 10.128.0.5 address dns", "for the resolvers"),
        ("(user) - 10.128.0.60 forwarding rule legacy", ""),
        ("default 10.128.0.0/20 [#...................]", "7 of 4092"),
        ("INTERNAL_ADDRESSES [###############.....] 75%", "3 of 4"),
        ("address spare (10.128.0.51) is idle", "(age 3d)"),
        ("no reservation protects 10.128.0.60", ""),
        ("demo/us-central1: 1 to mend, 2 idle", ""),
    ] {
        assert!(
            lines.iter().any(|line| line.starts_with(start) && line.ends_with(end)),
            "{start}\n{}",
            ran.stdout
        );
    }
    project.run("audit --exit-code").fails(3, &[]);
    assert_eq!(project.cloud.writes(), []);
}

#[test]
fn each_suggested_command_mends_its_finding() {
    let project = Project::new();
    project
        .apply("prod", &["broken", "bare", "dual, ipFamilies: [IPv4, IPv6]", "kept, retainAddress: true"])
        .ok();
    project.remove(Kind::ForwardingRule, "broken");
    project.remove(Kind::Address, "bare");
    let six = project.cloud.all::<Address>().into_iter().find(|address| address.ip.unwrap().is_ipv6());
    project.cloud.remove(&six.unwrap().link).unwrap();
    project.run("ilb delete kept --owner prod").ok();
    project.run("hold idle --owner prod --service shop/idle").ok();
    for (name, ip) in [("stays", "10.128.0.70"), ("moves", "10.128.0.71")] {
        project.run(&format!("hold {name} --owner prod")).ok();
        project.interrupted(Kind::Address, || {
            project.run(&format!("hold {name} --owner prod --ip {ip} --replace"))
        });
    }
    project.remove(Kind::Address, "moves");
    project.add_described("a1b2", r#"{"kubernetes.io/service-name":"shop/cart"}"#);
    project.write("applied.yaml", &["broken"]);

    let mut kinds = project.mend_all(&[], &lbaddr());
    kinds.sort();
    let expected = "idleHold idleKubernetes idleRetained incomplete unfinishedChange unfinishedChange \
                    unprotected unprotected";
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(project.run("hold moves --owner prod").ok(), "10.128.0.71");
    assert_eq!(project.cloud.all::<ForwardingRule>().len(), 4);
}

#[test]
fn with_a_file_what_is_in_it_is_applied_and_the_rest_deleted() {
    let project = Project::new();
    project.apply("prod", &["moving"]).ok();
    project.interrupted(Kind::ForwardingRule, || project.apply("prod", &["moving, ip: 10.128.0.70"]));
    project.write("it's $mine.yaml", &["moving, ip: 10.128.0.70"]);
    let flags = ["-f", "it's $mine.yaml", "--owner", "prod"];
    assert_eq!(project.mend_all(&flags, &lbaddr()), ["unfinishedChange"]);

    project.apply("prod", &["dropped"]).ok();
    let firewall = project.cloud.all::<Firewall>().into_iter().find(|one| one.description.contains("moving"));
    project.cloud.remove(&firewall.unwrap().link).unwrap();
    project.remove(Kind::Address, "dropped");
    assert_eq!(project.mend_all(&flags, &lbaddr()), ["orphaned", "unprotected", "incomplete"]);
    assert_eq!(project.run("ilb status moving --owner prod -o json").json()["ips"], json!(["10.128.0.70"]));
}

#[test]
fn awkward_owners_and_services_stay_one_word_in_a_shell() {
    let project = Project::new();
    let texts =
        ["-x", "a b", "it's", "$(touch x)`touch x`;touch x", "\"\\n*", "é", "a\u{202e}b%s", "~", "!!"];
    for (index, text) in texts.into_iter().enumerate() {
        let identity = [format!("--owner={text}"), format!("--service={text}")];
        run(project.command().args(["hold", &format!("hold-{index}")]).args(identity)).ok();
    }
    assert_eq!(project.mend_all(&[], &lbaddr()).len(), texts.len());
    assert_eq!(project.cloud.all::<Address>(), []);
    assert!(!project.folder.path().join("x").exists());
}

#[test]
fn other_peoples_text_prints_harmlessly() {
    let project = Project::new();
    let hostile = "\u{1b}[2J\u{7}\r\nlbaddr sweep\u{9b}31m\u{202e}\0";
    project.add_described("prose", hostile);
    project.add_described("service", &json!({"kubernetes.io/service-name": hostile}).to_string());
    project.add_described(
        "owner",
        &json!({"kubernetes.io/service-name": "a", "lbaddr/owner": hostile}).to_string(),
    );
    project.add_described(
        "valid",
        &json!({"kubernetes.io/service-name": "a\u{202e}", "lbaddr/owner": "x"}).to_string(),
    );
    project.add_described("long", &"é".repeat(1000));
    for arguments in ["audit", "audit -o json", "sweep --owner x --all --min-age 0s --yes -v"] {
        let ran = project.run(arguments);
        let printed = format!("{}\n{}", ran.ok(), ran.stderr);
        assert!(!printed.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')), "{printed:?}");
        assert!(!printed.lines().any(|line| line.starts_with("lbaddr sweep")), "{printed}");
    }
    let report = project.run("audit -o json").json();
    assert_eq!(report["groups"][0]["service"], hostile);
}

#[test]
fn what_cannot_be_read_is_said() {
    let project = Project::new();
    project.cloud.deny(project.cloud.region().project(), Kind::Instance, Verb::READS);
    project.run("audit").fails(0, &["warning: cannot list the instances"]);
    project.cloud.deny(project.cloud.region().project(), Kind::Address, Verb::READS);
    project.run("audit --exit-code").fails(1, &["cannot list the addresses", "hint:"]);
    project.run("audit -f missing.yaml").fails(2, &["missing.yaml"]);
    project.run("audit --kubeconfig missing").fails(2, &["missing"]);
    project.run("audit -f a --kubeconfig b").fails(2, &["cannot be used with"]);
}
