//! Reads, for `audit` and `sweep`, the list of the load balancers that are still wanted.

use std::path::{Path, PathBuf};

use clap::Args;
use lbaddr::{
    address::Owner,
    audit::Expected,
    controller::{self, balancer_id},
    ilb::{Id, Spec},
};

use crate::{failure::Failure, input::parse_file, kubeconfig, options::Options};

#[derive(Args)]
#[group(skip)]
pub(crate) struct ExpectedArgs {
    /// The owner's whole load balancer file, or - for standard input
    #[arg(short, long, conflicts_with = "kubeconfig")]
    file: Option<PathBuf>,

    /// The kubeconfig of the owner's cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ExpectedArgs {
    pub(crate) async fn read(&self, options: &Options) -> Result<Option<Expected>, Failure> {
        match (&self.file, &self.kubeconfig) {
            (Some(path), _) => {
                let specs = parse_file(path, Spec::parse).await?;
                // A suggested command cannot name a pipe, which is gone by then.
                let path = if self.can_be_read_again() { path.as_path() } else { Path::new("-") };
                Ok(Some(Expected::file(options.cloud.owner()?, path, &specs)))
            }
            (_, Some(path)) => of_cluster(path, options.cloud.owner.as_ref()).await.map(Some),
            _ => Ok(None),
        }
    }

    /// Standard input and pipes cannot be read twice.
    pub(crate) fn can_be_read_again(&self) -> bool {
        let path = self.file.as_ref().or(self.kubeconfig.as_ref());
        path.is_some_and(|path| path != "-" && path.is_file())
    }
}

async fn of_cluster(kubeconfig: &Path, named: Option<&Owner>) -> Result<Expected, Failure> {
    let survey = controller::survey(&kubeconfig::client(Some(kubeconfig)).await?).await?;
    let owner = survey.owner;
    if let Some(named) = named.filter(|named| **named != owner) {
        let failure = Failure::failed(format!("the cluster's owner is {owner:?}, not {named:?}"));
        return Err(failure.hint("check the kubeconfig's current context, and --owner"));
    }
    let controllers = owner.clone();
    let is_controllers = move |id: &Id| {
        let service = id.service().as_str().split_once('/');
        service.is_some_and(|(namespace, name)| balancer_id(&controllers, namespace, name).as_ref() == Ok(id))
    };
    Ok(Expected::new(owner, survey.balancers, is_controllers))
}
