//! The NAT subnets of `--nat-subnet`: whether a run may use them.

use lbaddr::compute::{AddressService, Client, ComputeService, Filter, Kind, Link, Resource, SubnetPurpose};

use super::{
    checks::Found,
    scratch::RunId,
    site::{NatSubnet, Site},
};
use crate::failure::Failure;

/// Why publishing is left out.
pub(super) const MISSING: &str = "it needs --nat-subnet";

/// The story that publishes, and the suffix of its load balancer's name.
pub(super) const STORY: &str = "publish";

const HINT: &str = "name an unused one whose purpose is PRIVATE_SERVICE_CONNECT with --nat-subnet";

pub(super) async fn read(client: &Client, site: &Site, link: &Link) -> Found<NatSubnet> {
    let subnet = client.get_subnetwork(link).await.map_err(|error| match error.is_not_found() {
        true => Failure::failed(error).hint(HINT),
        false => error.into(),
    })?;
    let unfit = |why: &str| Err(Failure::failed(format!("{} {why}", link.describe())).hint(HINT));
    let (Some(SubnetPurpose::PrivateServiceConnect), Some(range)) = (subnet.purpose, subnet.ip_cidr_range)
    else {
        return unfit("is no IPv4 NAT subnet");
    };
    if subnet.network.as_ref() != Some(&site.network) {
        return unfit(&format!("is not in {}", site.network.describe()));
    }
    Ok((NatSubnet { link: link.clone(), range }, format!("{}: {range}", link.name())))
}

/// Other projects' attachments in a Shared VPC cannot be seen.
pub(super) async fn check_unused(client: &Client, site: &Site) -> Found<()> {
    let subnet_of = |resource: &Resource| {
        let Resource::ServiceAttachment(attachment) = resource else { return None };
        site.nat_subnets.iter().find(|subnet| attachment.nat_subnets.contains(&subnet.link))
    };
    let listed = client.list(&Kind::ServiceAttachment, &site.region, &Filter::all()).await?;
    for user in listed.iter().filter(|attachment| subnet_of(attachment).is_some()) {
        // A listing may still show the attachment of a dead run that has just been cleaned up. The user's own are not
        // read or named, so that no report or recording has them.
        let subnet = match RunId::in_name(user.link().name().as_str()) {
            Some(_) => match client.get(user.link()).await {
                Err(error) if error.is_not_found() => None,
                found => subnet_of(&found?),
            },
            None => subnet_of(user),
        };
        if let Some(subnet) = subnet {
            let message = format!("{} belongs to a service attachment", subnet.link.describe());
            return Err(Failure::failed(message).hint(HINT));
        }
    }
    Ok(((), "no attachment of this project has a named NAT subnet".into()))
}
