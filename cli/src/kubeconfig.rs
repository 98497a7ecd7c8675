//! Finds a Kubernetes cluster, and says what to do when it cannot be used.

use std::{net::IpAddr, path::Path};

use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};
use lbaddr::controller;

use crate::failure::Failure;

/// A client for the current context of `path`. With no path: `$KUBECONFIG`, `~/.kube/config`, or else the
/// pod's service account. It sends nothing yet.
pub(crate) async fn client(path: Option<&Path>) -> Result<kube::Client, Failure> {
    let client = config(path).await?.try_into();
    client.map_err(|error| Failure::usage(format!("cannot use the kubeconfig: {}", first_line(&error))))
}

async fn config(path: Option<&Path>) -> Result<Config, Failure> {
    let (mut config, file) = match path {
        Some(path) => {
            let unusable = |error| unusable(&error, path);
            let file = Kubeconfig::read_from(path).map_err(unusable)?;
            let options = KubeConfigOptions::default();
            (Config::from_custom_kubeconfig(file.clone(), &options).await.map_err(unusable)?, file)
        }
        None => {
            let config = Config::infer().await.map_err(|error| {
                Failure::usage(format!("found no cluster: {}", first_line(&error))).hint("pass --kubeconfig")
            })?;
            (config, Kubeconfig::read().unwrap_or_default())
        }
    };
    let proxy = choose_proxy(&config, &file).map(|proxy| proxy.parse()).transpose();
    config.proxy_url = proxy.map_err(|error| Failure::usage(format!("the proxy's URL is wrong: {error}")))?;
    Ok(config)
}

fn unusable(error: &KubeconfigError, path: &Path) -> Failure {
    match error {
        KubeconfigError::ParseNoProxy(cause) => Failure::usage(format!("NO_PROXY: {cause}"))
            .hint("list hosts, IPs and ranges with one comma between, and none at either end"),
        _ => Failure::usage(first_line(error)).about(path.display()),
    }
}

/// Follows kubectl where kube does not: `proxy-url` holds whatever `NO_PROXY` says, and `HTTPS_PROXY` needs no
/// scheme and never applies to loopback.
fn choose_proxy(config: &Config, file: &Kubeconfig) -> Option<String> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let from_environment =
        config.proxy_url.as_ref().filter(|_| !is_loopback).map(|proxy| match proxy.scheme() {
            Some(_) => proxy.to_string(),
            None => format!("http://{proxy}"),
        });
    proxy_in_file(file).or(from_environment)
}

fn proxy_in_file(file: &Kubeconfig) -> Option<String> {
    let context =
        file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref())?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|cluster| cluster.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// A parser's message goes on to quote the file, which holds credentials.
fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

impl From<controller::Error> for Failure {
    fn from(error: controller::Error) -> Self {
        use controller::Error::*;
        let failure = Self::failed(&error);
        match error {
            Kubernetes { status: Some(401), .. } => failure.hint("renew the kubeconfig's credentials"),
            Kubernetes { status: Some(403), .. } => {
                failure.hint("grant the account that right; deploy/rbac.yaml has all that are needed")
            }
            Kubernetes { .. } => {
                failure.hint("check that kubectl reaches the cluster with the same kubeconfig")
            }
            OwnerChanged { .. } => failure
                .hint("leave out --owner and LBADDR_OWNER; docs/installing.md says how to change the owner"),
            OwnerUnknown { .. } => {
                failure.hint("`lbaddr ilb list` shows the owners; name the right one with --owner")
            }
            OtherInstallation { .. } => failure.hint(
                "give every replica that --lease-namespace; docs/installing.md says how to move the Lease",
            ),
            Listen { .. } => failure.hint("choose another address with --listen"),
            Invalid { .. } => Self::usage(&error),
            _ => failure,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process::Command};

    use serde_json::json;

    use super::*;

    const PROXY: &str = "http://127.0.0.1:3128/";
    const OTHER: &str = "socks5://127.0.0.1:1080/";

    /// Only a new process can be given variables, so the test runs itself for each row. It connects to nothing.
    #[tokio::test]
    async fn the_proxy_is_the_one_that_kubectl_would_use() {
        if let (Some(path), Ok(expected)) = (env::var_os("TEST_KUBECONFIG"), env::var("TEST_PROXY")) {
            let Ok(config) = config(Some(path.as_ref())).await else { panic!("the kubeconfig is refused") };
            return assert_eq!(config.proxy_url.map(|url| url.to_string()).unwrap_or_default(), expected);
        }
        for (host, proxy_url, https_proxy, no_proxy, expected) in [
            ("api.example.com", "", "", "", ""),
            ("api.example.com", "", PROXY, "example.org", PROXY),
            ("api.example.com", "", "127.0.0.1:3128", "", PROXY),
            ("api.example.com", "", PROXY, "localhost, .example.com", ""),
            ("192.0.2.7", "", PROXY, "192.0.2.0/24", ""),
            ("127.0.0.1", "", PROXY, "", ""),
            ("[::1]", "", PROXY, "", ""),
            ("127.0.0.1", OTHER, PROXY, "*", OTHER),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let kubeconfig = json!({
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": format!("https://{host}"), "proxy-url": proxy_url}}],
            });
            fs::write(&file, kubeconfig.to_string()).unwrap();
            let mut child = Command::new(env::current_exe().unwrap());
            child.arg("the_proxy_is_the_one").env_clear().env("TEST_KUBECONFIG", file.path());
            child.envs([("HTTPS_PROXY", https_proxy), ("NO_PROXY", no_proxy), ("TEST_PROXY", expected)]);
            let printed = String::from_utf8(child.output().unwrap().stdout).unwrap();
            assert!(printed.contains("1 passed"), "{host} {https_proxy} {no_proxy}: {printed}");
        }
    }
}
