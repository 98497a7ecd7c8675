//! Which project and region a command works in, as whom, and through which endpoint.

use std::{num::NonZeroU32, str::FromStr, sync::Arc};

use clap::Args;
use lbaddr::{
    address::Owner,
    compute::{BaseUrl, Client, ProjectId, RateLimit, Region, ResourceName, Token},
};

use crate::{environment::variable, failure::Failure, gcloud_config};

pub(crate) const OWNER_VARIABLE: &str = "LBADDR_OWNER";
const FIXED_TOKEN: &str = "CLOUDSDK_AUTH_ACCESS_TOKEN";

// Variables are read here, not by clap: a bad one must not break the commands that do not use it.
#[derive(Args)]
pub(crate) struct CloudOptions {
    /// The project [default: $CLOUDSDK_CORE_PROJECT, $GOOGLE_CLOUD_PROJECT, gcloud's configuration]
    #[arg(long, global = true, value_name = "ID")]
    pub project: Option<ProjectId>,

    /// The region [default: $CLOUDSDK_COMPUTE_REGION, gcloud's configuration]
    #[arg(long, global = true)]
    pub region: Option<ResourceName>,

    /// Compute Engine's URL [default: $CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE, Google's]
    #[arg(long, global = true, value_name = "URL")]
    pub endpoint: Option<BaseUrl>,

    /// The installation that owns what is made [default: $LBADDR_OWNER, a file's `owner`]
    #[arg(long, global = true, value_name = "ID")]
    pub owner: Option<Owner>,

    /// Requests per second to Compute Engine. 0 is no limit; `default` is 20 each for reads, writes and waits [default: 0 for an emulator]
    #[arg(long, global = true, value_name = "N", value_parser = rate_limit)]
    rate_limit: Option<RateLimit>,
}

impl CloudOptions {
    pub(crate) fn region(&self) -> Result<Region, Failure> {
        Ok(Region::new(self.project()?, self.region_name()?))
    }

    pub(crate) fn project(&self) -> Result<ProjectId, Failure> {
        self.named_project()?.ok_or_else(|| not_set("core", "project"))
    }

    /// The project that the flag, the environment or gcloud names, if any does.
    pub(crate) fn named_project(&self) -> Result<Option<ProjectId>, Failure> {
        let given = setting(&self.project, &["CLOUDSDK_CORE_PROJECT", "GOOGLE_CLOUD_PROJECT"])?;
        or_configured(given, "core", "project")
    }

    pub(crate) fn region_name(&self) -> Result<ResourceName, Failure> {
        let given = setting(&self.region, &["CLOUDSDK_COMPUTE_REGION"])?;
        or_configured(given, "compute", "region")?.ok_or_else(|| not_set("compute", "region"))
    }

    /// The owner that the user names with the flag or the variable, if they do.
    pub(crate) fn named_owner(&self) -> Result<Option<Owner>, Failure> {
        let owner = self.given_owner()?;
        // The emulator's owner only stands in for a missing one, so a file's key and a controller's own win over it.
        let is_stand_in =
            self.owner.is_none() && owner == Some(Owner::default()) && variable("LBADDR_EMULATOR")?.is_some();
        Ok(if is_stand_in { None } else { owner })
    }

    /// The owner that is named, or else the one that the emulator gives.
    pub(crate) fn given_owner(&self) -> Result<Option<Owner>, Failure> {
        setting(&self.owner, &[OWNER_VARIABLE])
    }

    /// The owner of a command that writes, or that shows what a write would do.
    pub(crate) fn owner(&self) -> Result<Owner, Failure> {
        self.given_owner()?.ok_or_else(|| no_owner("pass --owner NAME, or set LBADDR_OWNER"))
    }

    /// Whether the client gets a token that is never refreshed.
    pub(crate) fn has_a_fixed_token(&self) -> Result<bool, Failure> {
        Ok(variable(FIXED_TOKEN)?.is_some())
    }

    pub(crate) fn client(&self) -> Result<Arc<Client>, Failure> {
        let endpoint: Option<BaseUrl> =
            setting(&self.endpoint, &["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"])?;
        let is_emulator = endpoint.as_ref().is_some_and(|url| url.is_loopback() && !url.is_https());
        let mut client = Client::builder();
        if let Some(limit) = self.rate_limit.clone().or_else(|| is_emulator.then(RateLimit::unlimited)) {
            client = client.rate_limit(limit);
        }
        if let Some(endpoint) = endpoint {
            client = client.endpoint(endpoint);
        }
        if let Some(token) = variable(FIXED_TOKEN)? {
            client = client.token(Token::new(token));
        }
        client.build().map(Arc::new).map_err(Failure::usage)
    }
}

fn setting<T: Clone + FromStr<Err: std::fmt::Display>>(
    flag: &Option<T>,
    variables: &[&str],
) -> Result<Option<T>, Failure> {
    if flag.is_some() {
        return Ok(flag.clone());
    }
    for name in variables {
        if let Some(value) = variable(name)? {
            return value.parse().map(Some).map_err(|error| Failure::usage(format!("{name}: {error}")));
        }
    }
    Ok(None)
}

fn or_configured<T: FromStr<Err: std::fmt::Display>>(
    given: Option<T>,
    section: &str,
    key: &str,
) -> Result<Option<T>, Failure> {
    if given.is_some() {
        return Ok(given);
    }
    let parsed = gcloud_config::property(section, key)?.map(|value| value.parse()).transpose();
    parsed.map_err(|error| Failure::usage(format!("gcloud's {section}/{key}: {error}")))
}

fn not_set(section: &str, key: &str) -> Failure {
    Failure::usage(format!("no {key} is set"))
        .hint(format!("pass --{key}, or run `gcloud config set {section}/{key} …`"))
}

fn rate_limit(text: &str) -> Result<RateLimit, &'static str> {
    match text.parse() {
        Ok(limit) => Ok(NonZeroU32::new(limit).map_or_else(RateLimit::unlimited, RateLimit::per_second)),
        Err(_) if text == "default" => Ok(RateLimit::default()),
        Err(_) => Err("write a whole number of requests a second, or `default`"),
    }
}

/// `ways` says how this command can be given one.
pub(crate) fn no_owner(ways: &str) -> Failure {
    Failure::usage("no owner is set; it keeps your addresses and load balancers apart from other teams'")
        .hint(format!("{ways}, with a name of your team's own, such as team-ledger"))
        .line("for what you made earlier with no owner, the name is `default`; `lbaddr audit` shows whose each is")
}
