//! What reading can show: credentials, project, subnet, VM, permissions, quotas and free IPs.

use std::{collections::BTreeSet, net::IpAddr};

use lbaddr::{
    compute::{
        AddressService, Client, ComputeService, ErrorKind, Filter, Instance, InstanceStatus, Kind, Link,
        Resource, ResourceName, Result, Scope,
    },
    internal::RawRequest,
};

use super::{
    nat,
    permissions::{self, Projects},
    report::{Check, Log, Planned},
    site::{Backend, Site, Target},
};
use crate::{failure::Failure, output::counted};

/// The most that a run with IPv6 and a VM makes of each kind, how many more with a NAT subnet, and the quota that counts
/// them. Tests keep it true.
const FOOTPRINT: [(Kind, u32, u32, Option<&str>); 9] = [
    (Kind::Address, 27, 8, Some("INTERNAL_ADDRESSES")),
    (Kind::ForwardingRule, 19, 8, None),
    (Kind::BackendService, 16, 3, Some("REGIONAL_INTERNAL_LB_BACKEND_SERVICES")),
    (Kind::HealthCheck, 14, 3, Some("HEALTH_CHECKS")),
    (Kind::Firewall, 24, 3, Some("FIREWALLS")),
    (Kind::EndpointGroup, 7, 0, Some("NETWORK_ENDPOINT_GROUPS")),
    (Kind::InstanceGroup, 1, 0, None),
    (Kind::Route, 5, 0, None),
    (Kind::ServiceAttachment, 0, 3, Some("SERVICE_ATTACHMENTS")),
];

/// What a run at `site` makes, each with its quota.
fn footprint(site: &Site) -> impl Iterator<Item = (Planned, Option<&'static str>)> {
    let publishes = !site.nat_subnets.is_empty();
    let rows = FOOTPRINT.into_iter().map(move |(kind, always, to_publish, metric)| {
        (Planned { kind, at_most: if publishes { always + to_publish } else { always } }, metric)
    });
    rows.filter(|(planned, _)| planned.at_most > 0)
}

/// The first two and the last two.
const UNUSABLE_IPS: u64 = 4;

pub(super) async fn has_credentials(client: &Client, target: &Target, log: &Log) -> bool {
    let project = RawRequest::get(format!("projects/{}", target.region.project())).with("fields", "name");
    let found = match client.send_raw(&project).await {
        // Only a caller who is known gets these two. What they mean shows in the next checks.
        Err(error) if !matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) => Err(error.into()),
        _ => Ok(((), "accepted".into())),
    };
    log.checked("credentials", found).is_some()
}

/// Logs each check, and stops at the first that fails.
pub(super) async fn find_site(client: &Client, target: &Target, log: &Log) -> Option<Site> {
    let zone = log.checked("project", first_zone(client, target).await)?;
    let mut site = log.checked("subnet", read_subnet(client, target, zone).await)?;
    if let Some(backend) = &target.backend {
        site.zone = log.checked("backend", read_backend(client, &site, backend).await)?;
    }
    for link in &target.nat_subnets {
        let subnet = log.checked("NAT subnet", nat::read(client, &site, link).await)?;
        site.nat_subnets.push(subnet);
    }
    Some(site)
}

/// What a check found, and a line that says so.
pub(super) type Found<T> = Result<(T, String), Failure>;

async fn first_zone(client: &Client, target: &Target) -> Found<ResourceName> {
    let region = &target.region;
    let request = RawRequest::get(format!("projects/{}/regions/{}", region.project(), region.name()));
    let reply = client.send_raw(&request.with("fields", "zones")).await?;
    let zones = reply["zones"].as_array().into_iter().flatten();
    let zone = zones.filter_map(|url| url.as_str()?.rsplit('/').next()?.parse().ok()).min();
    let zone = zone.ok_or_else(|| Failure::failed(format!("region {} has no zone", region.name())))?;
    Ok((zone, format!("{}, region {}", region.project(), region.name())))
}

async fn read_subnet(client: &Client, target: &Target, zone: ResourceName) -> Found<Site> {
    let subnet = client.get_subnetwork(&target.subnet).await.map_err(|error| match error.is_not_found() {
        true => Failure::failed(error).hint("name one with --subnet"),
        false => error.into(),
    })?;
    let (true, Some(network), Some(range)) = (subnet.is_private(), subnet.network, subnet.ip_cidr_range)
    else {
        let failure = Failure::failed(format!("{} takes no IPv4 load balancer", target.subnet.describe()));
        return Err(failure.hint("name one whose purpose is PRIVATE with --subnet"));
    };
    let ipv6 = subnet.internal_ipv6_prefix;
    let ranges = ipv6.map_or(format!("{range}, no internal IPv6"), |ipv6| format!("{range} and {ipv6}"));
    let (region, backend) = (target.region.clone(), target.backend.clone());
    let (subnet, nat_subnets) = (target.subnet.clone(), Vec::new());
    let site = Site { region, subnet, network, range, ipv6, backend, nat_subnets, zone };
    Ok((site, format!("{}: {ranges}", target.subnet.name())))
}

/// A listing leaves out the VM's metadata, and needs no further permission.
async fn read_backend(client: &Client, site: &Site, backend: &Backend) -> Found<ResourceName> {
    let filter = Filter::all().names([backend.vm.name().clone()]);
    let vms = client.list(&Kind::Instance, &site.region, &filter).await?;
    let vm = vms.into_iter().filter_map(|vm| Instance::try_from(vm).ok()).find(|vm| vm.link == backend.vm);
    let unfit = |why: &str| Err(Failure::failed(format!("{} {why}", backend.vm.describe())));
    let (Some(vm), Scope::Zone(zone)) = (vm, backend.vm.scope()) else { return unfit("does not exist") };
    if !vm.network_interfaces.iter().any(|interface| interface.subnetwork.as_ref() == Some(&site.subnet)) {
        return unfit(&format!("is not in {}", site.subnet.describe()));
    }
    if vm.status != Some(InstanceStatus::Running) {
        return unfit("is not running");
    }
    Ok((zone.clone(), format!("{}, to be probed on port {}", backend.vm.describe(), backend.port)))
}

/// Whether the quotas and the subnets have room for a full run.
pub(super) async fn has_room(client: &Client, site: &Site, log: &Log) -> bool {
    log.plan(footprint(site).map(|(planned, _)| planned).collect());
    let has_quota = log.checked("quotas", check_quotas(client, site).await).is_some();
    let has_ips = log.checked("free IPs", check_free_ips(client, site).await).is_some();
    let has_nat = site.nat_subnets.is_empty()
        || log.checked("free NAT", nat::check_unused(client, site).await).is_some();
    has_quota && has_ips && has_nat
}

/// Whether no permission is known to be missing for a full run.
pub(super) async fn may_run(client: &Client, target: &Target, log: &Log) -> bool {
    const NAME: &str = "permissions";
    let projects = Projects { own: target.region.project(), host: target.subnet.project() };
    let access = match permissions::test(client, projects).await {
        Ok(access) => access,
        // A project may have Resource Manager's API turned off. The run's own calls then show what is denied.
        Err(error) => {
            log.check(Check::failed(
                NAME,
                format!("cannot ask Resource Manager's testIamPermissions: {error}"),
            ));
            return true;
        }
    };
    let own =
        access.iter().filter(|row| row.commands == [permissions::SELFTEST]).flat_map(|row| &row.missing);
    // A Shared VPC's host may grant these on the one subnet, where a test of its project does not see them.
    let is_shared = projects.host != projects.own;
    let lacking = own.filter(|name| !(is_shared && name.starts_with("compute.subnetworks."))).count();
    let missing = BTreeSet::from_iter(access.iter().flat_map(|row| &row.missing)).len();
    log.check(match (lacking, missing) {
        (0, 0) => Check::passed(NAME, "every command has what it needs"),
        (0, _) => Check::passed(NAME, format!("enough for a full run, but {missing} are missing; see below")),
        _ => Check::failed(NAME, format!("a full run lacks {}; see below", counted(lacking, "permission"))),
    });
    log.access(access);
    lacking == 0
}

async fn check_quotas(client: &Client, site: &Site) -> Found<()> {
    let (regional, of_project) =
        (client.quotas(&site.region).await?, client.project_quotas(site.region.project()).await?);
    // A caller may not be allowed to read a Shared VPC's host.
    let of_host = match site.host() == site.region.project() {
        true => of_project.clone(),
        false => client.project_quotas(site.host()).await.unwrap_or_default(),
    };
    let (mut short, mut unseen) = (Vec::new(), vec!["internal forwarding rules"]);
    for (Planned { kind, at_most: needed }, metric) in footprint(site) {
        let Some(metric) = metric else { continue };
        let places = match kind {
            Kind::Firewall => vec![&of_host],
            // A project's own quota on addresses counts only global ones.
            Kind::Address => vec![&regional],
            _ => vec![&regional, &of_project],
        };
        let quotas = Vec::from_iter(places.into_iter().flatten().filter(|quota| quota.metric == metric));
        if quotas.is_empty() {
            unseen.push(metric);
        }
        // The API spells "no limit" as -1.
        if let Some(quota) =
            quotas.iter().find(|quota| quota.limit >= 0.0 && quota.usage + f64::from(needed) > quota.limit)
        {
            short.push(format!(
                "{metric} has {} of {} used, and a run needs {needed}",
                quota.usage, quota.limit
            ));
        }
    }
    if !short.is_empty() {
        return Err(Failure::failed(short.join("; ")).hint("raise the quota, or test in another project"));
    }
    Ok(((), format!("there is room; the API does not show that for {}", unseen.join(", "))))
}

/// Other projects' IPs in a Shared VPC cannot be seen.
async fn check_free_ips(client: &Client, site: &Site) -> Found<()> {
    let mut holders = client.list_ip_users(&site.region).await?;
    holders.extend(client.list(&Kind::Address, &site.region, &Filter::all()).await?);
    let taken =
        holders.iter().flat_map(|holder| ips_in(holder, &site.subnet)).filter(|ip| site.range.contains(ip));
    let size = 1_u64 << 32_u8.saturating_sub(site.range.prefix_len());
    let free = size.saturating_sub(UNUSABLE_IPS + BTreeSet::from_iter(taken).len() as u64);
    let addresses = footprint(site).find(|(planned, _)| planned.kind == Kind::Address);
    let needed = addresses.map_or(0, |(planned, _)| planned.at_most);
    if free < u64::from(needed) {
        let failure = Failure::failed(format!("the subnet has {free}, and a run needs {needed}"));
        return Err(failure.hint("name a larger one with --subnet"));
    }
    Ok(((), format!("{free}, as far as this project shows")))
}

fn ips_in(holder: &Resource, subnet: &Link) -> Vec<IpAddr> {
    let places = match holder {
        Resource::Address(address) => vec![(&address.subnetwork, address.ip)],
        Resource::ForwardingRule(rule) => vec![(&rule.subnetwork, rule.ip)],
        Resource::Instance(vm) => vm.network_interfaces.iter().map(|nic| (&nic.subnetwork, nic.ip)).collect(),
        _ => Vec::new(),
    };
    places.into_iter().filter(|(its, _)| its.as_ref() == Some(subnet)).filter_map(|(_, ip)| ip).collect()
}
