//! Reads, for `audit` and `sweep`, the regions to cover and the load balancers that are still wanted in each.

use std::path::{Path, PathBuf};

use clap::Args;
use lbaddr::{
    address::{Owner, Pool},
    audit::Expected,
    compute::{ProjectId, Region},
    ilb::Id,
    internal::{balancer_id, namespace_pools, wanted_balancers},
};

use crate::{failure::Failure, fleet::Fleet, kubeconfig, options::Options, output, places::Places};

#[derive(Args)]
#[group(skip)]
pub(crate) struct ExpectedArgs {
    /// All of the owner's load balancers: a file, a folder of them, or - for standard input; may be repeated
    #[arg(short, long, conflicts_with = "kubeconfig")]
    file: Vec<PathBuf>,

    /// The kubeconfig of the owner's cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Cover the same regions in these projects too
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    projects: Vec<ProjectId>,
}

pub(crate) struct Coverage {
    /// Each region, with what is wanted there if files or a cluster say so.
    pub regions: Vec<(Region, Option<Expected>)>,
    pub fleet: Option<Fleet>,
}

impl ExpectedArgs {
    pub(crate) async fn read(&self, options: &Options) -> Result<Coverage, Failure> {
        let cloud = &options.cloud;
        if self.file.is_empty() {
            let regions = Places::new([].into(), &self.projects).regions(cloud)?;
            let expected = match &self.kubeconfig {
                Some(path) => Some(of_cluster(path, cloud.owner.as_ref()).await?),
                None => None,
            };
            let regions = regions.into_iter().map(|region| (region, expected.clone())).collect();
            return Ok(Coverage { regions, fleet: None });
        }
        let fleet = Fleet::read(&self.file, cloud).await?;
        let with_expected = |region: Region| {
            // A suggested command cannot name a pipe, which is gone by then.
            let paths = self.file.iter().map(|path| if is_lasting(path) { path } else { Path::new("-") });
            let specs = fleet.regions.get(&region).map_or(&[][..], Vec::as_slice);
            (region, Some(Expected::files(fleet.owner.clone(), paths, specs)))
        };
        let regions = Places::new(fleet.regions.keys().cloned().collect(), &self.projects).regions(cloud)?;
        Ok(Coverage { regions: regions.into_iter().map(with_expected).collect(), fleet: Some(fleet) })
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
