//! Bare VMs: internal IPs on each interface, tags, and a service account.

use std::{collections::HashSet, net::IpAddr};

use lbaddr::compute::{Address, Instance, IpFamily, Link, Purpose, ResourceName};

use crate::{
    error::{ApiError, Result},
    model::{
        Body, Document, Record, World,
        context::Context,
        pool::{Pool, Subnet},
        record::fingerprint,
        url,
    },
};

const MAX_TAGS: usize = 64;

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
        take_ip(context, interface, &subnet, IpFamily::V4, "networkIP")?;
        if interface.choice_or_first("stackType", &["IPV4_ONLY", "IPV4_IPV6"])? == "IPV4_ONLY" {
            interface.forbid("ipv6Address", "An IPV4_ONLY interface has no IPv6.")?;
        } else if subnet.ranges.external_ipv6_prefix.is_none() {
            take_ip(context, interface, &subnet, IpFamily::V6, "ipv6Address")?;
        }
        interface.set("name", format!("nic{index}"));
    }
    body.set(FIELD, interfaces);
    let tags = body.object("tags")?.unwrap_or_else(|| Body::new(Document::new()));
    body.set("tags", check_tags(tags)?);
    let accounts = body.objects("serviceAccounts")?.len();
    body.ensure(accounts <= 1, "serviceAccounts", "A VM has at most one service account.")?;
    let mut disks = body.objects("disks")?;
    if let Some(boot) = disks.first_mut() {
        let vm = context.link;
        boot.set_default(
            "source",
            url(format_args!("projects/{}/{}/disks/{}", vm.project(), vm.scope(), vm.name())),
        );
    }
    body.set("disks", disks);
    body.set("status", "RUNNING");
    Ok(())
}

fn take_ip(
    context: &mut Context,
    interface: &mut Body,
    subnet: &Subnet,
    family: IpFamily,
    field: &str,
) -> Result<()> {
    let pool = Pool::internal(subnet, family, interface)?;
    let asked: Option<IpAddr> = interface.parsed(field, "an IP address")?;
    if let Some(ip) = asked {
        pool.check(ip, interface, field)?;
        // Naming the IP of an idle reservation in its own project is how a VM comes to use one.
        let is_for_vm = |address: &Address| {
            address.purpose == Some(Purpose::GceEndpoint) && address.link.project() == context.link.project()
        };
        let holders = context.world.holders(&pool.space, ip);
        if !holders.users.is_empty() || !holders.address.is_none_or(is_for_vm) {
            context.fail_operation(ApiError::ip_in_use(ip));
        }
    }
    interface.set(field, context.take_ip(pool, asked).map(|ip| ip.to_string()));
    Ok(())
}

fn check_tags(mut tags: Body) -> Result<Body> {
    let items = tags.list("items", "lowercase names", |tag| tag.parse::<ResourceName>().ok())?;
    tags.ensure(items.len() <= MAX_TAGS, "items", "There can be at most 64 tags.")?;
    tags.set("fingerprint", fingerprint(&items));
    Ok(tags)
}

pub(in crate::model) fn set_tags(vm: &Record, tags: Body) -> Result<Record> {
    if *tags.get("fingerprint") != vm.document["tags"]["fingerprint"] {
        return Err(ApiError::condition_not_met(
            "Supplied fingerprint does not match current tags fingerprint.",
        ));
    }
    Ok(vm.with_fields([("tags", check_tags(tags)?.into())]))
}

pub(super) fn has_interface(world: &World, vm: &Link, network: &Link) -> bool {
    let mut interfaces = world.store.typed::<Instance>(vm).into_iter().flat_map(|vm| &vm.network_interfaces);
    interfaces.any(|interface| interface.network.as_ref() == Some(network))
}
