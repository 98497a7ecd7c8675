//! What a replica makes of the Endpoints that it reads. There is no I/O here.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset};

use crate::cluster::{items, tidy};

pub(super) fn set_port_defaults(port: &mut EndpointPort) {
    tidy(&mut port.name);
    tidy(&mut port.protocol);
    port.protocol.get_or_insert("TCP".into());
}

#[derive(Debug)]
pub(super) struct Replica {
    pub ip: IpAddr,
    pub master_count: usize,
    /// With their defaults.
    pub ports: Vec<EndpointPort>,
    pub reconciles_ports: bool,
}

impl Replica {
    fn address(&self) -> EndpointAddress {
        EndpointAddress { ip: self.ip.to_string(), ..EndpointAddress::default() }
    }

    fn is_at(&self, address: &EndpointAddress) -> bool {
        address.ip.parse() == Ok(self.ip)
    }

    /// The subsets with this replica among at most `master_count` addresses.
    pub(super) fn announced(&self, subsets: &[EndpointSubset]) -> Vec<EndpointSubset> {
        let ports = Some(self.ports.clone()).filter(|ports| !ports.is_empty());
        let [subset] = subsets else {
            return vec![EndpointSubset {
                addresses: Some(vec![self.address()]),
                ports,
                ..EndpointSubset::default()
            }];
        };
        let mut subset = subset.clone();
        let addresses = subset.addresses.get_or_insert_default();
        if addresses.len() > self.master_count || !addresses.iter().any(|address| self.is_at(address)) {
            *addresses = self.joined(addresses);
        }
        if self.reconciles_ports {
            subset.ports = ports;
        }
        vec![subset]
    }

    /// Drops the addresses that follow ours. A live replica that is dropped comes back and drops the one after
    /// it, so the gap moves on until it reaches a dead one.
    fn joined(&self, addresses: &[EndpointAddress]) -> Vec<EndpointAddress> {
        let own =
            addresses.iter().find(|address| self.is_at(address)).cloned().unwrap_or_else(|| self.address());
        let mut others: Vec<_> = addresses.iter().filter(|address| !self.is_at(address)).cloned().collect();
        others.sort_by(|left, right| left.ip.cmp(&right.ip));
        others.dedup_by(|left, right| left.ip == right.ip);

        let before_own = others.partition_point(|other| other.ip < own.ip);
        others.rotate_left(before_own);
        let mut kept = others.split_off((others.len() + 1).saturating_sub(self.master_count));
        kept.push(own);
        kept.sort_by(|left, right| left.ip.cmp(&right.ip));
        kept
    }

    /// The subsets without this replica, and without any that it leaves empty.
    pub(super) fn withdrawn(&self, subsets: &[EndpointSubset]) -> Vec<EndpointSubset> {
        let mut subsets = subsets.to_vec();
        subsets.retain_mut(|subset| {
            subset
                .addresses
                .iter_mut()
                .for_each(|addresses| addresses.retain(|address| !self.is_at(address)));
            tidy(&mut subset.addresses);
            subset.addresses.is_some() || !items(&subset.not_ready_addresses).is_empty()
        });
        subsets
    }
}
