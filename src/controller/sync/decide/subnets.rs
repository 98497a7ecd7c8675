//! Which subnet a load balancer goes in, and which of the IPs in its Service's status it takes again.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    compute::{Instance, IpFamily, Link, Subnetwork},
    controller::backends::Groups,
};

/// The subnet of most of these VMs.
pub(crate) fn most_common_subnet(vms: &[&Instance]) -> Option<Link> {
    let subnets =
        Vec::from_iter(vms.iter().filter_map(|vm| vm.network_interfaces.first()?.subnetwork.as_ref()));
    let count = |subnet: &Link| subnets.iter().filter(|other| **other == subnet).count();
    subnets.iter().copied().max_by_key(|subnet| (count(subnet), *subnet)).cloned()
}

pub(crate) fn has_ip(subnet: &Subnetwork, ip: IpAddr) -> bool {
    subnet.internal_range(IpFamily::of(ip)).is_some_and(|range| range.contains(&ip))
}

/// The subnet for a load balancer that the cloud has no trace of, and those of `published` that it asks for.
///
/// `others` are the subnets in which the Service may have been served. If they are not known, every IP stays, since
/// only a person can then say that one is not needed.
pub(crate) fn last_known(
    published: &[IpAddr],
    default: &Subnetwork,
    others: Option<&[Subnetwork]>,
) -> (Link, BTreeSet<IpAddr>) {
    let Some(others) = others else { return (default.link.clone(), published.iter().copied().collect()) };
    let mut subnets = [default].into_iter().chain(others).filter(|subnet| subnet.network == default.network);
    let subnet = subnets.find(|subnet| published.iter().any(|ip| has_ip(subnet, *ip))).unwrap_or(default);
    (subnet.link.clone(), published.iter().copied().filter(|ip| has_ip(subnet, *ip)).collect())
}

/// Whether a load balancer in `subnet` needs all new groups, and so all its VMs at once.
pub(crate) fn changes_network(subnet: &Subnetwork, groups: &Groups) -> bool {
    groups.values().any(|group| group.network != subnet.network)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::{compute::Kind, controller::samples::region};

    fn subnet(name: &str, network: &str, range: &str) -> Subnetwork {
        let link = |kind, name: &str| region().link(kind, &name.parse().unwrap());
        from_value(json!({"selfLink": link(Kind::Subnetwork, name), "network": link(Kind::Network, network), "ipCidrRange": range})).unwrap()
    }

    #[test]
    fn a_published_ip_stays_if_a_subnet_of_the_network_has_it_or_may_have_it() {
        let others = [subnet("old", "vpc", "10.1.0.0/24"), subnet("lab", "lab", "10.2.0.0/24")];
        for (ip, others, expected) in [
            ("10.0.0.9", Some(&others[..]), ("nodes", 1)),
            ("10.1.0.9", Some(&others), ("old", 1)),
            ("10.2.0.9", Some(&others), ("nodes", 0)),
            ("10.2.0.9", None, ("nodes", 1)),
        ] {
            let (subnet, ips) =
                last_known(&[ip.parse().unwrap()], &subnet("nodes", "vpc", "10.0.0.0/24"), others);
            assert_eq!((subnet.name().as_str(), ips.len()), expected, "{ip}");
        }
    }
}
