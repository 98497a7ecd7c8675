//! Who has which IP.

use std::net::IpAddr;

use lbaddr::compute::Address;
use serde_json::Value;

use super::{Record, World, pool::Space, url};

/// What is on one IP.
pub(super) struct Holders<'a> {
    pub address: Option<&'a Address>,
    /// Forwarding rules and VMs.
    pub users: Vec<&'a Record>,
}

impl Holders<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.address.is_none() && self.users.is_empty()
    }
}

impl World {
    pub(super) fn holders(&self, space: &Space, ip: IpAddr) -> Holders<'_> {
        let mut holders = Holders { address: None, users: Vec::new() };
        let holds = |record: &Record| record.ips.iter().any(|held| held.0 == *space && held.1 == ip);
        for record in self.store.on_ip(ip).filter(|record| record.is_finished && holds(record)) {
            match record.typed() {
                Some(address) => holders.address = Some(address),
                None => holders.users.push(record),
            }
        }
        holders
    }

    /// Brings up to date the `users` and `status` of the address on an IP, if there is one.
    pub(super) fn refresh_users(&mut self, space: &Space, ip: IpAddr) {
        let Holders { address: Some(address), users } = self.holders(space, ip) else { return };
        if address.users.is_empty() && users.is_empty() {
            return;
        }
        let status = if users.is_empty() { "RESERVED" } else { "IN_USE" };
        let urls: Value = users.iter().map(|user| url(user.link())).collect();
        let fields =
            [("status", status.into()), ("users", if users.is_empty() { Value::Null } else { urls })];
        if let Some(refreshed) = self.store.get(&address.link).map(|record| record.with_fields(fields)) {
            self.store.put(refreshed);
        }
    }
}
