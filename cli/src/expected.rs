//! Reads, for `audit` and `sweep`, the list of the load balancers that are still wanted.

use std::path::{Path, PathBuf};

use clap::Args;
use lbaddr::{
    address::{Owner, Pool},
    audit::Expected,
    ilb::Id,
    internal::{balancer_id, namespace_pools, wanted_balancers},
};

use crate::{failure::Failure, fleet::Fleet, kubeconfig, options::Options, output};

#[derive(Args)]
#[group(skip)]
pub(crate) struct ExpectedArgs {
    /// All of the owner's load balancers: a file, a folder of them, or - for standard input; may be repeated
    #[arg(short, long, conflicts_with = "kubeconfig")]
    file: Vec<PathBuf>,

    /// The kubeconfig of the owner's cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ExpectedArgs {
    pub(crate) async fn read(&self, options: &Options) -> Result<Option<Expected>, Failure> {
        if let Some(path) = &self.kubeconfig {
            return of_cluster(path, options.cloud.owner.as_ref()).await.map(Some);
        }
        if self.file.is_empty() {
            return Ok(None);
        }
        let mut fleet = Fleet::read(&self.file, &options.cloud).await?;
        let specs = fleet.regions.remove(&options.cloud.region()?).unwrap_or_default();
        // A suggested command cannot name a pipe, which is gone by then.
        let paths = self.file.iter().map(|path| if is_lasting(path) { path } else { Path::new("-") });
        Ok(Some(Expected::files(fleet.owner, paths, &specs)))
    }

    /// The pools of the cluster's Namespaces. What cannot be read is a warning.
    pub(crate) async fn cluster_pools(&self) -> Result<Vec<Pool>, Failure> {
        let Some(path) = self.kubeconfig.as_ref().filter(|path| is_lasting(path)) else {
            return Ok(Vec::new());
        };
        let listed = namespace_pools(&kubeconfig::client(Some(path)).await?).await;
        let listed =
            listed.inspect_err(|error| output::note(format_args!("warning: pools are not shown: {error}")));
        let readable = listed.into_iter().flatten().filter_map(|(namespace, pool)| {
            pool.inspect_err(|error| output::note(format_args!("warning: Namespace {namespace}: {error}")))
                .ok()
        });
        Ok(readable.collect())
    }

    pub(crate) fn can_be_read_again(&self) -> bool {
        self.file.iter().chain(&self.kubeconfig).all(|path| is_lasting(path))
    }
}

/// Standard input and pipes cannot be read twice.
fn is_lasting(path: &Path) -> bool {
    path != "-" && (path.is_file() || path.is_dir())
}

async fn of_cluster(kubeconfig: &Path, named: Option<&Owner>) -> Result<Expected, Failure> {
    let wanted = wanted_balancers(&kubeconfig::client(Some(kubeconfig)).await?).await?;
    let owner = wanted.owner;
    if let Some(named) = named.filter(|named| **named != owner) {
        let failure = Failure::failed(format!("the cluster's owner is {owner:?}, not {named:?}"));
        return Err(failure.hint("check the kubeconfig's current context, and --owner"));
    }
    let controllers = owner.clone();
    let is_controllers = move |id: &Id| {
        let service = id.service().as_str().split_once('/');
        service.is_some_and(|(namespace, name)| balancer_id(&controllers, namespace, name).as_ref() == Ok(id))
    };
    Ok(Expected::new(owner, wanted.balancers, is_controllers).of_cluster(wanted.cluster))
}
