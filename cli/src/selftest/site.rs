//! Where a self-test works.

use lbaddr::{
    compute::{Kind, Link, ProjectId, Region, ResourceName, Scope},
    ilb::Vm,
    ipnet::IpNet,
};
use serde::{Deserialize, Serialize};

use super::Selftest;
use crate::{failure::Failure, options::Options};

/// What the flags name. Nothing of it has been read.
pub(super) struct Target {
    pub region: Region,
    pub subnet: Link,
    pub backend: Option<Backend>,
    pub nat_subnets: Vec<Link>,
}

/// A subnet that the user lends to the run's service attachments.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NatSubnet {
    pub link: Link,
    pub range: IpNet,
}

/// The user's VM.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Backend {
    pub vm: Link,
    pub port: u16,
}

/// A target that has been found.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Site {
    pub region: Region,
    pub subnet: Link,
    pub network: Link,
    pub range: IpNet,
    pub ipv6: Option<IpNet>,
    pub backend: Option<Backend>,
    pub nat_subnets: Vec<NatSubnet>,
    /// Where groups are made.
    pub zone: ResourceName,
}

impl Target {
    pub(super) fn new(args: &Selftest, options: &Options) -> Result<Self, Failure> {
        let region = options.cloud.region()?;
        let subnet = args.subnet.resolve(&region).map_err(Failure::usage)?;
        let vm = args.backend.as_ref().map(|vm| link_of(vm, &region)).transpose()?;
        let backend = vm.map(|vm| Backend { vm, port: args.backend_port.get() });
        let nat_subnets = args.nat_subnet.iter().map(|subnet| subnet.resolve(&region));
        let nat_subnets: Vec<Link> = nat_subnets.collect::<Result<_, _>>().map_err(Failure::usage)?;
        match nat_subnets.as_slice() {
            [_, _, _, ..] => Err(Failure::usage("--nat-subnet: name at most two")),
            [one, other] if one == other => Err(Failure::usage("--nat-subnet: the same one is named twice")),
            all if all.iter().any(|nat| nat.project() != subnet.project()) => {
                Err(Failure::usage("--nat-subnet: it must be in the same project as --subnet"))
            }
            _ => Ok(Self { region, subnet, backend, nat_subnets }),
        }
    }
}

impl Site {
    /// The project of the network, and so of firewall rules and routes.
    pub(super) fn host(&self) -> &ProjectId {
        self.network.project()
    }

    pub(super) fn zone(&self) -> Scope {
        Scope::Zone(self.zone.clone())
    }
}

fn link_of(vm: &Vm, region: &Region) -> Result<Link, Failure> {
    let (text, project) = (vm.to_string(), region.project());
    let path = match text.split('/').collect::<Vec<_>>().as_slice() {
        [zone, name] => format!("projects/{project}/zones/{zone}/{}/{name}", Kind::Instance),
        ["projects", ..] => text.clone(),
        _ => format!("projects/{project}/{text}"),
    };
    let link =
        path.parse::<Link>().ok().filter(|link| link.project() == project && region.covers(link.scope()));
    link.ok_or_else(|| Failure::usage(format!("--backend: {vm} is not in {region}")))
}
