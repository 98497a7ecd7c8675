//! `ilb abandon`.

use std::process::ExitCode;

use clap::Args;
use lbaddr::{
    address::ServiceName,
    compute::{Link, ResourceName},
};
use serde_json::json;

use super::provisioner::{Provisioners, id};
use crate::{
    failure::{Failure, Outcome},
    options::Options,
    output,
};

#[derive(Args)]
#[command(
    after_help = "It goes on serving, and no later delete, prune or sweep touches it. `adopt` takes it back."
)]
pub(crate) struct AbandonArgs {
    /// The load balancer
    name: ResourceName,
    /// The service that it was made for [default: NAME]
    #[arg(long, value_name = "NS/NAME")]
    service: Option<ServiceName>,
    /// Do it; without this, its parts are only listed
    #[arg(short, long)]
    yes: bool,
}

impl AbandonArgs {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let provisioner =
            Provisioners::new(options, options.cloud.owner()?)?.of(&options.cloud.region()?).build();
        let id = id(self.name, self.service);
        let parts = if self.yes {
            provisioner.abandon(&id).await?
        } else {
            provisioner.plan_abandon(&id).await?;
            provisioner.get(&id).await?.map(|balancer| balancer.parts).unwrap_or_default()
        };
        let verb = if self.yes { "abandoned" } else { "would abandon" };
        let line = |part: &Link| format!("{}: {verb} {}", id.name(), part.describe());
        let document = json!({"name": id.name(), "abandoned": self.yes, "parts": parts});
        output::result(options, &document, || parts.iter().map(line))?;
        if !self.yes {
            return Err(Failure::failed("nothing was changed")
                .hint("pass --yes to give up what is listed; none of it is deleted"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
