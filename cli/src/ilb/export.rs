//! `ilb export`.

use std::process::ExitCode;

use clap::Args;
use lbaddr::{address::ServiceName, compute::ResourceName};
use serde_json::json;

use super::provisioner::{Provisioners, id};
use crate::{
    failure::{Failure, Outcome},
    options::Options,
    output,
};

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// The load balancer
    name: ResourceName,
    /// The service that it was made for [default: NAME]
    #[arg(long, value_name = "NS/NAME")]
    service: Option<ServiceName>,
}

impl ExportArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let owner = options.cloud.given_owner()?.unwrap_or_default();
        let (region, provisioners) = (options.cloud.region()?, Provisioners::new(options, owner.clone())?);
        let id = id(self.name, self.service);
        let Some(terraform) = provisioners.of(&region).build().export(&id).await? else {
            let failure =
                Failure::failed(format!("owner {owner:?} has no load balancer {} in {region}", id.name()));
            return Err(failure.hint("`lbaddr ilb list` shows each load balancer's owner and service"));
        };
        let hcl = terraform.to_string();
        let document = json!({"name": id.name(), "terraform": hcl, "notes": terraform.notes()});
        output::result(options, &document, || hcl.lines())?;
        terraform.notes().iter().for_each(|note| output::note(format_args!("note: {note}")));
        Ok(ExitCode::SUCCESS)
    }
}
