//! How full subnets, pools and quotas are.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{PoolUsage, QuotaScope, QuotaUsage, SubnetUsage};
use crate::{
    address::{Occupants, Pool},
    compute::{IpFamily, Link, Quota, Resource, Subnetwork, Typed},
    ilb::{model::KINDS, observe::Snapshot, plan::quota_metric},
};

/// The first two and the last two of a range.
const KEPT_BY_THE_CLOUD: u64 = 4;

pub(super) fn subnets(snapshot: &Snapshot) -> Vec<SubnetUsage> {
    // Sets, so that a reservation and its user count once.
    let mut taken: HashMap<&Link, HashSet<IpNet>> = HashMap::new();
    let mut take = |subnet, ip: Option<IpAddr>, prefix_length: Option<u8>| {
        if let (Some(subnet), Some(ip)) = (subnet, ip) {
            let block = prefix_length.and_then(|length| IpNet::new(ip, length).ok());
            taken.entry(subnet).or_default().insert(block.unwrap_or(ip.into()));
        }
    };
    for resource in snapshot.resources() {
        match resource {
            Resource::Address(address) => {
                take(address.subnetwork.as_ref(), address.ip, address.prefix_length)
            }
            Resource::ForwardingRule(rule) => take(rule.subnetwork.as_ref(), rule.ip, None),
            Resource::Instance(vm) => {
                vm.network_interfaces.iter().for_each(|nic| take(nic.subnetwork.as_ref(), nic.ip, None));
            }
            Resource::ServiceAttachment(attachment) => {
                for ip in attachment.connected_endpoints.iter().flat_map(|connected| &connected.nat_ips) {
                    attachment.nat_subnets.iter().for_each(|subnet| take(Some(subnet), Some(*ip), None));
                }
            }
            _ => {}
        }
    }
    let usage = |subnet: &Subnetwork| {
        let range = subnet.ip_cidr_range.filter(|range| range.addr().is_ipv4())?;
        let blocks = taken.get(&subnet.link).into_iter().flatten().filter(|block| range.contains(*block));
        let limit = usable_ips(&range);
        Some(SubnetUsage { subnet: subnet.link.clone(), range, used: blocks.map(size).sum(), limit })
    };
    let mut subnets: Vec<_> = snapshot.resources().filter_map(Subnetwork::of).filter_map(usage).collect();
    subnets.sort_unstable_by(|one, other| one.subnet.cmp(&other.subnet));
    subnets
}

pub(super) fn pools<'a>(snapshot: &Snapshot, pools: impl Iterator<Item = &'a Pool>) -> Vec<PoolUsage> {
    let families = |pool: &Pool| [IpFamily::V4, IpFamily::V6].map(|family| pool.of_family(family));
    let mut subnets: Vec<_> = snapshot.resources().filter_map(Subnetwork::of).collect();
    subnets.sort_unstable_by_key(|subnet| &subnet.link);
    let (mut occupants, mut usage) = (HashMap::new(), Vec::new());
    for pool in pools.flat_map(families).flatten().collect::<BTreeSet<_>>() {
        let (family, before) = (pool.default_family(), usage.len());
        for subnet in subnets
            .iter()
            .filter(|subnet| subnet.internal_range(family).is_some_and(|range| pool.fits(range)))
        {
            let occupants = occupants
                .entry(&subnet.link)
                .or_insert_with(|| Occupants::of(&subnet.link, snapshot.resources()));
            let (used, limit) = occupants.count(&pool, subnet, family);
            usage.push(PoolUsage { pool: pool.clone(), subnet: Some(subnet.link.clone()), used, limit });
        }
        if usage.len() == before {
            usage.push(PoolUsage { pool, subnet: None, used: 0, limit: 0 });
        }
    }
    usage
}

pub(crate) fn usable_ips(ipv4: &IpNet) -> u64 {
    size(ipv4).saturating_sub(KEPT_BY_THE_CLOUD)
}

fn size(ipv4: &IpNet) -> u64 {
    1 << (ipv4.max_prefix_len() - ipv4.prefix_len())
}

pub(super) fn quotas(snapshot: &Snapshot) -> Vec<QuotaUsage> {
    let (region, mut usages) = (&snapshot.region, Vec::new());
    for (scope, place) in [(QuotaScope::Region, Some(region.name().clone())), (QuotaScope::Project, None)] {
        let quotas = snapshot.quotas.get(&(region.project().clone(), place));
        for Quota { metric, limit, usage } in quotas.into_iter().flatten() {
            let is_relevant = if metric.contains("ADDRESS") {
                scope == QuotaScope::Region
            } else {
                KINDS.iter().filter_map(quota_metric).any(|counted| counted == metric)
            };
            if is_relevant {
                // The API spells "no limit" as -1.
                let limit = (*limit >= 0.0).then_some(*limit as u64);
                usages.push(QuotaUsage { metric: metric.clone(), used: *usage as u64, limit, scope });
            }
        }
    }
    usages
}
