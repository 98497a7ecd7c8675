//! Which subnet a new load balancer goes in, and whether an IP could be of any.

use std::{collections::BTreeMap, net::IpAddr};

use super::Syncer;
use crate::{
    compute::{
        AddressService, ComputeService, ErrorKind, Filter, Instance, IpFamily, Kind, Link, Region,
        ResourceName, Subnetwork, Typed, if_found,
    },
    ilb,
};

impl Syncer {
    /// With no subnet set: `default` if the Nodes' network has it, or else the subnet of most of `nodes`.
    pub(super) async fn find_default_subnet(&self, nodes: &[Link]) -> Result<(), ilb::Error> {
        if self.translator.subnet.is_some() || nodes.is_empty() {
            return Ok(());
        }
        // `None` is that no VM was found. The next sync looks again.
        let found =
            self.default_subnet.get_or_try_init(async || self.subnet_of(nodes).await?.ok_or(None)).await;
        found.err().flatten().map_or(Ok(()), Err)
    }

    async fn subnet_of(&self, nodes: &[Link]) -> Result<Option<Link>, ilb::Error> {
        let (region, filter) =
            (&self.translator.region, Filter::all().names(nodes.iter().map(|vm| vm.name().clone())));
        let default = region.link(Kind::Subnetwork, &ResourceName::assembled("default"));
        let (vms, found) = tokio::join!(
            self.cloud.list_reachable(&Kind::Instance, region, &filter),
            self.cloud.get_subnetwork(&default)
        );
        let vms = vms.map_err(|cause| ilb::Error::Cloud { step: "list the Nodes' VMs".into(), cause })?;
        let found = if_found(found).map_err(|cause| ilb::Error::cloud("read", &default, cause))?;

        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for vm in vms.resources.iter().filter_map(Instance::of).filter(|vm| nodes.contains(&vm.link)) {
            if let Some(nic) = vm.network_interfaces.first() {
                *counts.entry((&nic.network, &nic.subnetwork)).or_default() += 1;
            }
        }
        let Some(((network, subnet), _)) = counts.into_iter().max_by_key(|(_, count)| *count) else {
            return Ok(None);
        };
        Ok(if found.is_some_and(|found| found.network == *network) { Some(default) } else { subnet.clone() })
    }

    /// Whether some subnet beside the default one has `ip`, so that it may have been ours.
    pub(super) async fn is_in_some_subnet(&self, ip: IpAddr) -> Result<bool, ilb::Error> {
        let region = &self.translator.region;
        let named = self.translator.subnet.as_ref().and_then(|subnet| subnet.resolve(region).ok());
        let host = named.as_ref().or(self.default_subnet.get()).map_or(region.project(), Link::project);
        match self
            .cloud
            .list(&Kind::Subnetwork, &Region::new(host.clone(), region.name().clone()), &Filter::all())
            .await
        {
            Ok(subnets) => {
                let mut ranges = subnets
                    .iter()
                    .filter_map(|subnet| Subnetwork::of(subnet)?.internal_range(IpFamily::of(ip)));
                Ok(ranges.any(|range| range.contains(&ip)))
            }
            // Only a person can then say that the IP is not needed.
            Err(cause) if cause.kind() == ErrorKind::Denied => Ok(true),
            Err(cause) => Err(ilb::Error::Cloud { step: format!("list the subnets of {host}"), cause }),
        }
    }
}
