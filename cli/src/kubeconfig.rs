//! Finds a Kubernetes cluster, and says what to do when it cannot be used.

use std::path::Path;

use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use lbaddr::controller;

use crate::failure::Failure;

/// A client for the current context of `path`. With no path: `$KUBECONFIG`, `~/.kube/config`, or else the
/// pod's service account. It sends nothing yet.
pub(crate) async fn client(path: Option<&Path>) -> Result<kube::Client, Failure> {
    let config = match path {
        Some(path) => from_file(path).await?,
        None => Config::infer().await.map_err(|error| {
            Failure::usage(format!("found no cluster: {}", first_line(&error))).hint("pass --kubeconfig")
        })?,
    };
    config
        .try_into()
        .map_err(|error| Failure::usage(format!("cannot use the kubeconfig: {}", first_line(&error))))
}

async fn from_file(path: &Path) -> Result<Config, Failure> {
    let unusable = |error| Failure::usage(first_line(&error)).about(path.display());
    let file = Kubeconfig::read_from(path).map_err(unusable)?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)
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
                .hint("leave out --owner and LBADDR_OWNER; docs/controller.md says how to change the owner"),
            Listen { .. } => failure.hint("choose another address with --listen"),
            Invalid { .. } => Self::usage(&error),
            _ => failure,
        }
    }
}
