//! Turns the flags into what the library takes.

use std::num::NonZeroUsize;

use lbaddr::{
    address::ServiceName,
    compute::ResourceName,
    ilb::{Id, Provisioner, ProvisionerBuilder},
};

use crate::{failure::Failure, options::Options, progress::Progress};

pub(super) fn id(name: ResourceName, service: Option<ServiceName>) -> Id {
    service.map_or_else(|| name.clone().into(), |service| Id::new(name.clone(), service))
}

pub(super) fn provisioner(options: &Options) -> Result<ProvisionerBuilder, Failure> {
    Ok(Provisioner::builder(options.cloud.client()?, options.cloud.region()?).owner(options.cloud.owner()?))
}

pub(super) fn with_progress(
    options: &Options,
    concurrency: NonZeroUsize,
) -> Result<(ProvisionerBuilder, Progress), Failure> {
    let (provisioner, progress) = (provisioner(options)?, Progress::new());
    let shown = progress.clone();
    Ok((provisioner.concurrency(concurrency.get()).on_progress(move |event| shown.report(event)), progress))
}
