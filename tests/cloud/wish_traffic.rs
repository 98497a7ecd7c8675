//! Which connections a wish wants, and which VMs they should reach.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use ipnet::IpNet;
use lbaddr::compute::{ForwardingRule, Instance, IpFamily, Kind, Link};
use lbaddr_fakes::{Connection, FakeCloud, Trace, sample};

use crate::{
    support::*,
    wish::{Wish, port_range},
};

/// In the simulation, a VM with the tag `client`.
pub(crate) const TAGGED_CLIENT: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 99);

/// Each is outside one more of the source ranges that tests use.
const IPV4_CLIENTS: [Ipv4Addr; 3] =
    [Ipv4Addr::new(10, 1, 0, 9), TAGGED_CLIENT, Ipv4Addr::new(192, 168, 0, 9)];
const IPV6_CLIENTS: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xfd20, 0, 0, 9, 0, 0, 0, 9), Ipv6Addr::new(0xfd99, 0, 0, 9, 0, 0, 0, 9)];

/// Stands for the ports that no wish lists.
pub(crate) const UNLISTED_PORT: u16 = 7777;

/// One client's connection to one port.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Flow {
    pub client: IpAddr,
    pub is_from_another_region: bool,
    pub ip: IpAddr,
    pub is_udp: bool,
    pub port: u16,
}

impl Flow {
    /// From the client that the narrowest source ranges admit. `port` is written as in a file.
    pub(crate) fn to(ip: IpAddr, port: &str) -> Self {
        Self {
            client: if ip.is_ipv4() { IPV4_CLIENTS[0].into() } else { IPV6_CLIENTS[0].into() },
            is_from_another_region: false,
            ip,
            is_udp: port.ends_with("/udp"),
            port: port_range(port).map_or(UNLISTED_PORT, |ports| *ports.end()),
        }
    }

    /// The same from each kind of client.
    pub(crate) fn by_each_client(self) -> Vec<Self> {
        let clients = if self.ip.is_ipv4() {
            &IPV4_CLIENTS.map(IpAddr::from)[..]
        } else {
            &IPV6_CLIENTS.map(IpAddr::from)
        };
        let near = clients.iter().map(|client| Self { client: *client, ..self });
        near.chain([Self { is_from_another_region: true, ..self }]).collect()
    }

    pub(crate) fn trace(&self, cloud: &FakeCloud) -> Trace {
        let connection = match self.is_udp {
            true => Connection::udp(self.client, self.ip, self.port),
            false => Connection::tcp(self.client, self.ip, self.port),
        };
        cloud.trace(&if self.is_from_another_region {
            connection.from_region(parse("europe-west1"))
        } else {
            connection
        })
    }

    /// The VMs that the firewall lets both it and the probes reach.
    pub(crate) fn served_by(&self, cloud: &FakeCloud) -> BTreeSet<Link> {
        self.trace(cloud).served_by().into_iter().cloned().collect()
    }

    fn protocol(&self) -> &'static str {
        if self.is_udp { "udp" } else { "tcp" }
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let region = if self.is_from_another_region { " in another region" } else { "" };
        write!(f, "{}{region} to {}/{}", self.client, SocketAddr::new(self.ip, self.port), self.protocol())
    }
}

impl Wish {
    /// Whether it asks for this client and port, on whichever IP. Target tags have no say: they are a means.
    pub(crate) fn wants(&self, flow: &Flow) -> bool {
        self.lists(flow)
            && self.admits(flow)
            && (self.global_access || !flow.is_from_another_region)
            && !(self.instances.is_empty() && self.groups.is_empty())
    }

    /// Whether it has the flow's port.
    pub(crate) fn lists(&self, flow: &Flow) -> bool {
        self.ports.iter().any(|entry| {
            entry.ends_with("/udp") == flow.is_udp
                && port_range(entry).is_none_or(|ports| ports.contains(&flow.port))
        })
    }

    /// Whether its sources have the flow's client.
    pub(crate) fn admits(&self, flow: &Flow) -> bool {
        let has_tag = flow.client == TAGGED_CLIENT
            && self.source_tags.contains(&"client")
            && self.is_in_default_network();
        let has_client = |range: &&str| parse::<IpNet>(range).contains(&flow.client);
        self.admits_everyone() || has_tag || self.sources.iter().any(has_client)
    }

    /// Whether it lets the balancer stay on the IP of `rule`.
    pub(crate) fn may_stay_on(&self, cloud: &FakeCloud, rule: &ForwardingRule) -> bool {
        let served = rule.ip.unwrap();
        let named = self.address.map(|name| address(cloud, name).and_then(|named| named.ip));
        let is_the_one_asked_for = self.ip.map(|text| Some(ip(text))).or(named).is_none_or(|asked| {
            asked.is_some_and(|asked| asked == served || asked.is_ipv4() != served.is_ipv4())
        });
        self.allows_family(IpFamily::of(served))
            && self.allows_subnet(rule.subnetwork.as_ref().unwrap())
            && is_the_one_asked_for
    }

    fn backend_vms(&self, cloud: &FakeCloud) -> impl Iterator<Item = Instance> {
        let members = self.groups.iter().flat_map(|group| {
            let zone = group.split_once('/').unwrap().0;
            let members = cloud.endpoints(&sample::link(Kind::InstanceGroup, group));
            members.into_iter().map(move |member| format!("{zone}/{}", member.instance))
        });
        let names = self.instances.iter().chain(self.failover).map(ToString::to_string).chain(members);
        names.filter_map(|name| cloud.find(&sample::link(Kind::Instance, &name)))
    }

    /// The backends that its own firewall rules open to traffic for `ip`.
    pub(crate) fn open_backends(&self, cloud: &FakeCloud, ip: IpAddr) -> BTreeSet<Link> {
        let is_target = |vm: &Instance| {
            self.tags.is_empty() && self.accounts.is_empty()
                || vm.tags.items.iter().any(|tag| self.tags.contains(&tag.as_str()))
                || vm.service_accounts.iter().any(|account| self.accounts.contains(&account.email.as_str()))
        };
        let has_family = |vm: &Instance| ip.is_ipv4() || vm.network_interfaces[0].ipv6.is_some();
        self.backend_vms(cloud)
            .filter(|vm| self.firewall && is_target(vm) && has_family(vm))
            .map(|vm| vm.link)
            .collect()
    }

    /// A connection that it wants, and that does not reach those backends, or reaches others than its backends.
    pub(crate) fn undelivered(&self, cloud: &FakeCloud, ips: &[IpAddr]) -> Option<Flow> {
        let backends: BTreeSet<Link> = self.backend_vms(cloud).map(|vm| vm.link).collect();
        ips.iter().find_map(|ip| {
            let open = self.open_backends(cloud, *ip);
            let flows = self.ports.iter().flat_map(|port| Flow::to(*ip, port).by_each_client());
            flows.filter(|flow| self.wants(flow)).find(|flow| {
                let vms = flow.served_by(cloud);
                !open.is_subset(&vms) || !vms.is_subset(&backends)
            })
        })
    }

    pub(crate) fn assert_delivered(&self, cloud: &FakeCloud, ips: &[IpAddr]) {
        if let Some(flow) = self.undelivered(cloud, ips) {
            panic!("{flow:?}: {}", flow.trace(cloud));
        }
    }
}
