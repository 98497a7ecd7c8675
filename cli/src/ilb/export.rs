//! `ilb export`.

use std::process::ExitCode;

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use lbaddr::{
    address::{Owner, ServiceName},
    audit::Origin,
    compute::{Region, ResourceName},
    ilb::{Id, Provisioner},
};
use serde::Serialize;

use super::provisioner::{Provisioners, id};
use crate::{
    failure::{Failure, Outcome},
    inspector::inspector_of,
    options::Options,
    output,
};

const AT_ONCE: usize = 8;

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// The load balancer
    #[arg(required_unless_present = "all")]
    name: Option<ResourceName>,
    /// Every load balancer that the owner has in the region
    #[arg(long, conflicts_with_all = ["name", "service"])]
    all: bool,
    /// The service that it was made for [default: NAME]
    #[arg(long, value_name = "NS/NAME")]
    service: Option<ServiceName>,
}

#[derive(Serialize)]
struct Exported {
    name: ResourceName,
    terraform: String,
    notes: Vec<String>,
}

impl ExportArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let (region, owner) = (options.cloud.region()?, options.cloud.given_owner()?.unwrap_or_default());
        let provisioner = Provisioners::new(options, owner.clone())?.of(&region).build();
        let has_none = |what: String| {
            Failure::failed(format!("owner {owner:?} has no {what} in {region}"))
                .hint("`lbaddr ilb list` shows each load balancer's owner and service")
        };
        if let Some(name) = self.name {
            let exported = export(&provisioner, id(name.clone(), self.service)).await?;
            let exported = exported.ok_or_else(|| has_none(format!("load balancer {name}")))?;
            output::result(options, &exported, || exported.terraform.lines())?;
            exported.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
            return Ok(ExitCode::SUCCESS);
        }
        let exports =
            stream::iter(ids_of(&owner, &region, options).await?).map(|id| export(&provisioner, id));
        let all: Vec<Option<Exported>> = exports.buffered(AT_ONCE).try_collect().await?;
        let all = Vec::from_iter(all.into_iter().flatten());
        if all.is_empty() {
            return Err(has_none("load balancer".into()));
        }
        let hcl = Vec::from_iter(all.iter().map(|one| one.terraform.as_str())).join("\n");
        output::result(options, &all, || hcl.lines())?;
        for Exported { name, notes, .. } in &all {
            notes.iter().for_each(|note| output::note(format_args!("note: {name}: {note}")));
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn export(provisioner: &Provisioner, id: Id) -> Result<Option<Exported>, Failure> {
    let Some(terraform) = provisioner.export(&id).await? else { return Ok(None) };
    Ok(Some(Exported {
        name: id.name().clone(),
        terraform: terraform.to_string(),
        notes: terraform.notes().into(),
    }))
}

async fn ids_of(owner: &Owner, region: &Region, options: &Options) -> Result<Vec<Id>, Failure> {
    let balancers = inspector_of(options, region)?.list().await?;
    let ids = balancers.into_iter().filter_map(|summary| match summary.origin {
        Origin::Lbaddr { owner: theirs, service, .. } if theirs == *owner => {
            Some(Id::new(summary.balancer.name, service))
        }
        _ => None,
    });
    Ok(ids.collect())
}
