//! Forwarding rules that are a consumer's endpoint: their `target` is a service attachment.

use lbaddr::compute::{Address, AddressType, IpFamily, Kind, Purpose};

use crate::{
    error::{ApiError, Result},
    model::{Body, body::resolve_name, context::Context, pool::Pool, url},
};

const TARGET: &str = "target";
const IP: &str = "IPAddress";

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    body.ensure(context.current.is_none(), TARGET, "The fake cloud does not update an endpoint.")?;
    for field in ["loadBalancingScheme", "backendService", "ports", "allPorts", "portRange"] {
        body.forbid(field, "An endpoint cannot have it.")?;
    }
    let attachment = body.link(TARGET, &[Kind::ServiceAttachment], context.link)?;
    let attachment = attachment.ok_or_else(|| body.missing(TARGET))?;
    body.ensure(context.is_in_region(&attachment), TARGET, "It must be in the same region.")?;
    // An endpoint does not keep its attachment from being deleted.
    context.require(&attachment)?;
    body.ensure(body.has("network"), "network", "This field must be set.")?;

    let link = body.text(IP)?.and_then(|text| resolve_name(text, Kind::Address, context.link));
    let link = link.filter(|link| link.project() == context.link.project() && context.is_in_region(link));
    let unfit = body.invalid(IP, "Must name an internal address in this region that is not shared.");
    let address = context.require(&link.ok_or_else(|| unfit.clone())?)?.typed::<Address>();
    let address = address.filter(|address| {
        address.effective_type() == AddressType::Internal && address.purpose == Some(Purpose::GceEndpoint)
    });
    let (ip, subnet) =
        address.and_then(|address| address.ip.zip(address.subnetwork.as_ref())).ok_or(unfit)?;
    body.set("subnetwork", url(subnet));
    let pool = Pool::internal(&context.subnet_and_network(body)?, IpFamily::of(ip), body)?;
    if !context.world.holders(&pool.space, ip).users.is_empty() {
        context.fail_operation(ApiError::ip_in_use(ip));
    }
    context.take_ip(pool, Some(ip));
    body.set(IP, ip.to_string());
    Ok(())
}
