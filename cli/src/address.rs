//! `hold` and `release`.

use std::{net::IpAddr, process::ExitCode};

use clap::{Args, ValueEnum};
use lbaddr::{
    AddressManager,
    address::{AddressManagerBuilder, Change, Owner, Ownership, Pool, ServiceName},
    compute::{AddressType, IpFamily, NetworkTier, ResourceName, SubnetRef, parse_ip},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    options::Options,
    output,
};

/// What tells our address from everyone else's.
#[derive(Args)]
struct Identity {
    /// The address's name
    name: ResourceName,

    /// What the address is for [default: NAME]
    #[arg(long, value_name = "NS/NAME")]
    service: Option<ServiceName>,

    /// A forwarding rule, besides the one called NAME, that may be using the IP
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    used_by: Vec<ResourceName>,

    /// Take an address with this name and no description as ours
    #[arg(long)]
    adopt_unmarked: bool,
}

impl Identity {
    fn manager(&self, options: &Options) -> Result<AddressManagerBuilder, Failure> {
        let manager =
            AddressManager::builder(options.cloud.client()?, options.cloud.region()?, self.name.clone());
        let manager = manager.owner(options.cloud.owner()?).adopt_unmarked(self.adopt_unmarked);
        let manager = self.service.iter().cloned().fold(manager, AddressManagerBuilder::service);
        Ok(self.used_by.iter().cloned().fold(manager, AddressManagerBuilder::used_by))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Type {
    Internal,
    External,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tier {
    Premium,
    Standard,
}

#[derive(Args)]
#[command(after_help = "What is left out stays as it is; defaults apply only to a new address.")]
pub(crate) struct Hold {
    #[command(flatten)]
    identity: Identity,

    /// The IP to hold [default: the cloud picks]
    #[arg(long, value_parser = parse_ip)]
    ip: Option<IpAddr>,

    /// Take a new IP from this pool: CIDRs or FIRST-LAST inside the subnet, between commas; may be repeated
    #[arg(long, value_name = "RANGE")]
    from: Vec<Pool>,

    /// The subnet's name, partial URL or URL [default: default]
    #[arg(long)]
    subnet: Option<SubnetRef>,

    /// Where the IP can be reached from [default: internal]
    #[arg(long = "type", value_name = "TYPE", value_enum, ignore_case = true)]
    address_type: Option<Type>,

    /// Hold an IPv6 range
    #[arg(long)]
    ipv6: bool,

    /// Let several forwarding rules use the IP
    #[arg(long)]
    shared: bool,

    /// The other owners whose load balancers may use the address
    #[arg(long, value_name = "OWNER", value_delimiter = ',')]
    share_with: Vec<Owner>,

    /// Take --share-with back; those that use the address already stay
    #[arg(long, conflicts_with = "share_with")]
    unshare: bool,

    /// The network tier of an external address
    #[arg(long, value_enum, ignore_case = true)]
    tier: Option<Tier>,

    /// Allow giving up the IP that is held now for the one that is asked for
    #[arg(long)]
    replace: bool,

    /// Say what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Hold {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let mut manager = self.identity.manager(options)?.shared(self.shared).replace(self.replace);
        manager = self.ip.into_iter().fold(manager, AddressManagerBuilder::ip);
        manager = self.from.iter().cloned().fold(manager, AddressManagerBuilder::ip_from);
        manager = self.subnet.into_iter().fold(manager, AddressManagerBuilder::subnet);
        if self.unshare || !self.share_with.is_empty() {
            manager = manager.share_with(self.share_with.clone());
        }
        manager = match self.address_type {
            Some(Type::Internal) => manager.address_type(AddressType::Internal),
            Some(Type::External) => manager.address_type(AddressType::External),
            None => manager,
        };
        manager = match self.tier {
            Some(Tier::Premium) => manager.tier(NetworkTier::Premium),
            Some(Tier::Standard) => manager.tier(NetworkTier::Standard),
            None => manager,
        };
        let manager = if self.ipv6 { manager.family(IpFamily::V6) } else { manager }.build()?;

        if self.dry_run {
            let plan = manager.plan_hold().await?;
            let whose = if plan.ownership == Ownership::User { "the user's" } else { "our" };
            let reserves = plan.changes.iter().any(|change| matches!(change, Change::Reserve { .. }));
            let kept = match plan.ip {
                Some(ip) if !reserves => Some(format!("would use {whose} address {} ({ip})", plan.name)),
                _ => None,
            };
            let describe = |change: &Change| match change {
                Change::Reserve { name, ip: None, .. } if !self.from.is_empty() => {
                    format!("would reserve address {name} (a free IP of the pool)")
                }
                change => format!("would {change}"),
            };
            output::result(options, &plan, || plan.changes.iter().map(describe).chain(kept))?;
        } else {
            let held = manager.hold().await?;
            if held.ownership == Ownership::User {
                output::note(format_args!("using the user's address {}; release will leave it", held.name));
            }
            output::result(options, &held, || [held.ip])?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub(crate) struct Release {
    #[command(flatten)]
    identity: Identity,

    /// Release it whoever uses it or routes to it; users keep the IP as an ephemeral one
    #[arg(long)]
    force: bool,

    /// Say what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Released<'a> {
    name: &'a ResourceName,
    changes: &'a [Change],
}

impl Release {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        let name = &self.identity.name;
        let manager = self.identity.manager(options)?.force(self.force).build()?;
        let changes = if self.dry_run { manager.plan_release().await? } else { manager.release().await? };
        let line = |change: &Change| match change {
            Change::Delete { name, ip: Some(ip), .. } if !self.dry_run => {
                format!("released address {name} ({ip})")
            }
            change => format!("would {change}"),
        };
        let nothing = changes.is_empty().then(|| format!("no address is called {name}; nothing to release"));
        output::result(options, &Released { name, changes: &changes }, || {
            changes.iter().map(line).chain(nothing)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
