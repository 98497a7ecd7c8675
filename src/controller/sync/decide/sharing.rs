//! Services on one IP. The first reserves it, the others borrow it, and the last releases it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;

use crate::{
    compute::ResourceName,
    controller::service::{Key, requested_ip},
};

/// A Service that has an IP, by its address or by a forwarding rule.
pub(crate) struct IpHolder {
    pub key: Key,
    /// `None` if it has gone.
    pub service: Option<Service>,
    /// `None` if it has only a rule there.
    pub address: Option<ResourceName>,
}

/// Another Service's address, to be borrowed by name. Naming the IP is how a Service agrees to share it, so one that
/// has it must name it too.
pub(crate) fn lent_address(ip: IpAddr, holders: &[IpHolder]) -> Option<&ResourceName> {
    let names_it = |service: &Service| requested_ip(service).is_some_and(|named| named.parse() == Ok(ip));
    let is_offered = holders.iter().flat_map(|holder| &holder.service).any(names_it);
    if is_offered { holders.iter().find_map(|holder| holder.address.as_ref()) } else { None }
}
