//! Bare VMs: a name, and an internal IPv4 address on each interface.

use std::{collections::HashSet, net::IpAddr};

use lbaddr::compute::{Address, IpFamily, Purpose};

use crate::{
    error::{ApiError, Result},
    model::{Body, context::Context, ips::Pool},
};

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    const FIELD: &str = "networkInterfaces";
    let mut interfaces = body.objects(FIELD)?;
    body.ensure((1..=8).contains(&interfaces.len()), FIELD, "There must be from 1 to 8 interfaces.")?;
    let mut networks = HashSet::new();
    for (index, interface) in interfaces.iter_mut().enumerate() {
        let subnet = context.subnet_and_network(interface)?;
        interface.ensure(
            networks.insert(subnet.network),
            "network",
            "Each interface needs its own network.",
        )?;
        let pool = Pool::internal(&subnet, IpFamily::V4, interface)?;
        let asked: Option<IpAddr> = interface.parsed("networkIP", "an IP address")?;
        if let Some(ip) = asked {
            pool.check(ip, interface, "networkIP")?;
            // Naming the IP of an idle reservation in its own project is how a VM comes to use one.
            let is_for_vm = |address: &Address| {
                address.purpose == Some(Purpose::GceEndpoint)
                    && address.link.project() == context.link.project()
            };
            let holders = context.world.holders(&pool.space, ip);
            if !holders.users.is_empty() || !holders.address.is_none_or(is_for_vm) {
                context.fail_operation(ApiError::ip_in_use(ip));
            }
        }
        interface.set("networkIP", context.take_ip(pool, asked).map(|ip| ip.to_string()));
        interface.set("name", format!("nic{index}"));
    }
    body.set(FIELD, interfaces);
    body.set("status", "RUNNING");
    Ok(())
}
