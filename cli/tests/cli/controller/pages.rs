//! Runs the commands of the pages on installing, the controller and moving. Those for GKE and Helm run in the tests of these.

use std::{env, fs, path::Path, process::Command};

use serde_json::json;

use super::rig::{Rig, repository};
use crate::{
    cloud::ServedCloud,
    google_tools::{Gcloud, Tofu},
    support::{LBADDR, Ran, run},
    tutorial,
};

/// The one command of a page that has `words`.
#[track_caller]
pub(super) fn documented(page: &str, words: &str) -> String {
    let text = fs::read_to_string(repository(&format!("docs/{page}.md"))).unwrap().replace("\\\n", "");
    let blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let found = Vec::from_iter(blocks.flat_map(str::lines).filter(|line| line.contains(words)));
    assert_eq!(found.len(), 1, "{words:?} in {page}: {found:?}");
    found[0].into()
}

/// A shell with the environment of `confined`, and the binary on its path.
fn shell(confined: &Command, script: &str) -> Command {
    let programs = env::var_os("PATH").unwrap();
    let path = Path::new(LBADDR).parent().map(Path::to_owned).into_iter().chain(env::split_paths(&programs));
    let mut shell = Command::new("sh");
    shell.env_clear().envs(confined.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", env::join_paths(path).unwrap()).args(["-ec", script]);
    shell
}

impl Rig {
    /// Runs a script in the repository, as an administrator of the cluster.
    pub(super) fn sh(&self, script: &str) -> Ran {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".kube")).unwrap();
        fs::copy(self.server.kubeconfig(), home.path().join(".kube/config")).unwrap();
        run(shell(&self.command(&[]), script).env("HOME", home.path()).current_dir(repository("")))
    }
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_controllers_commands_serve_a_service() {
    let rig = Rig::start(&[]);
    let _replica = rig.replica(&[]);
    let run = |words| rig.sh(&documented("controller", words)).ok().to_owned();
    run("kubectl apply");
    run("kubectl wait");
    let ip = rig.served("cart");
    assert!(run("kubectl get").contains(&ip.to_string()));
    assert!(run("kubectl patch").contains("patched"));
    // While the cloud has the IP, the status gets it back.
    rig.wait("cart", |shown| shown.ips == [ip]);
    rig.patch("cart", json!({"spec": {"type": "ClusterIP"}}));
    rig.wait("cart", |shown| !shown.is_claimed);
}

#[test]
#[ignore = "needs gcloud and OpenTofu; run scripts/interop"]
fn the_commands_for_moving_take_a_load_balancer_in_and_out() {
    let (served, folder) = (ServedCloud::start(), tempfile::tempdir().unwrap());
    let gcloud = Gcloud::new(&served);
    tutorial::build_with_gcloud(&gcloud);
    let commands = ["import fr-ilb >", "ilb plan", "ilb apply", "ilb export", "ilb abandon"];
    let script = commands.map(|words| documented("migrating", words)).join("\n");
    run(shell(&gcloud.command(), &script).current_dir(&folder)).ok();

    let tofu = Tofu::new(&served, &fs::read_to_string(folder.path().join("web.tf")).unwrap());
    let applied =
        tofu.run(&format!("{} -auto-approve", documented("migrating", "tofu ").trim_start_matches("tofu ")));
    assert!(applied.ok().contains("to import, 0 to add, 0 to change, 0 to destroy"), "{}", applied.stdout);
    assert!(tutorial::trace(&served.cloud, 80).is_served());

    fs::write(folder.path().join("state"), tofu.run("state pull").ok()).unwrap();
    let pulled = documented("migrating", "--removed-blocks").replace("terraform state pull", "cat state");
    run(shell(&gcloud.command(), &pulled).current_dir(&folder)).ok();
    assert!(
        fs::read_to_string(folder.path().join("removed.tf"))
            .unwrap()
            .contains("google_compute_forwarding_rule.")
    );
}
