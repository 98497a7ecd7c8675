//! What was read from the cloud, indexed so that finding one balancer's parts takes no search. No I/O.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use super::{Error, RETAIN_LABEL, names::Names};
use crate::{
    address::{Holder, Identity, Marker, Memory, Standing},
    compute::{
        self, Address, AddressType, BackendService, EndpointGroup, Firewall, ForwardingRule, HealthCheck,
        IpFamily, Kind, Link, ProjectId, Region, Resource, ResourceName, Subnetwork, Typed, User,
    },
};

pub(crate) struct Inventory {
    pub region: Region,
    resources: HashMap<Link, Resource>,
    /// Every owner's parts, by the name of their balancer.
    parts: HashMap<ResourceName, Vec<(Link, Marker)>>,
    by_ip: HashMap<IpAddr, Vec<Link>>,
    /// The health checks whose note names an address that is not their own.
    borrowers: HashMap<ResourceName, Vec<Link>>,
    // What can fail for some balancers only is kept with its error, so that the others go on.
    pub unread: HashMap<Link, compute::Error>,
    pub unlisted_firewalls: HashMap<ProjectId, compute::Error>,
    pub members: HashMap<Link, BTreeSet<ResourceName>>,
}

impl Inventory {
    pub(crate) fn new(region: Region) -> Self {
        Self {
            region,
            resources: HashMap::new(),
            parts: HashMap::new(),
            by_ip: HashMap::new(),
            borrowers: HashMap::new(),
            unread: HashMap::new(),
            unlisted_firewalls: HashMap::new(),
            members: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, resource: Resource) {
        let link = resource.link().clone();
        if self.resources.contains_key(&link) {
            return;
        }
        if let Some(marker) = Marker::parse(resource.description())
            && let Some(balancer) = marker.balancer_in(&self.region)
            && marker.owner().is_some()
            && (Names { region: &self.region, balancer }).include(&resource)
        {
            for address in &marker.memory.borrowed {
                self.borrowers.entry(address.clone()).or_default().push(link.clone());
            }
            self.parts.entry(balancer.clone()).or_default().push((link.clone(), marker));
        }
        let ip = match &resource {
            Resource::Address(address) => address.ip,
            Resource::ForwardingRule(rule) => rule.ip,
            _ => None,
        };
        if let Some(ip) = ip {
            self.by_ip.entry(ip).or_default().push(link.clone());
        }
        self.resources.insert(link, resource);
    }

    /// Everything that was read, in no order.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.resources.values()
    }

    /// The balancer's name and the marker of every owner's parts, in no order.
    pub(crate) fn markers(&self) -> impl Iterator<Item = (&ResourceName, &Marker)> {
        self.parts.iter().flat_map(|(name, parts)| parts.iter().map(move |(_, marker)| (name, marker)))
    }

    pub(crate) fn resource(&self, link: &Link) -> Option<&Resource> {
        self.resources.get(link)
    }

    pub(crate) fn get<T: Typed>(&self, link: &Link) -> Option<&T> {
        self.resource(link).and_then(T::of)
    }

    pub(crate) fn address(&self, name: &ResourceName) -> Option<&Address> {
        self.get(&self.region.link(Kind::Address, name))
    }

    /// The addresses, or the forwarding rules, that have `ip`, in any VPC.
    pub(crate) fn with_ip<'a, T: Typed + 'a>(&'a self, ip: IpAddr) -> impl Iterator<Item = &'a T> {
        self.by_ip.get(&ip).into_iter().flatten().filter_map(|link| self.get(link))
    }

    /// The reservation that protects an internal rule's IP.
    pub(crate) fn reservation_of(&self, rule: &ForwardingRule) -> Option<&Address> {
        self.with_ip::<Address>(rule.ip?).find(|address| {
            address.effective_type() == AddressType::Internal && address.subnetwork == rule.subnetwork
        })
    }

    /// Fails if reading `link`, or its members, did.
    pub(super) fn check_read(&self, link: &Link) -> Result<(), Error> {
        self.unread.get(link).map_or(Ok(()), |cause| Err(Error::cloud("read", link, cause.clone())))
    }

    pub(super) fn require<T: Typed>(&self, link: &Link) -> Result<&T, Error> {
        self.check_read(link)?;
        self.get(link).ok_or_else(|| Error::Missing { resource: link.clone() })
    }

    pub(super) fn network_of(&self, subnet: &Link) -> Result<&Link, Error> {
        self.require::<Subnetwork>(subnet)?
            .network
            .as_ref()
            .ok_or_else(|| Error::unusable(subnet, "it has no network"))
    }

    /// The parts of every owner's and service's balancer of this name.
    pub(crate) fn marked_as(&self, balancer: &ResourceName) -> &[(Link, Marker)] {
        self.parts.get(balancer).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn view<'a>(&'a self, identity: &'a Identity) -> View<'a> {
        let ours = || self.marked_as(&identity.name).iter().filter(|(_, marker)| identity.matches(marker));
        let mut parts: Vec<&Resource> = ours().filter_map(|(link, _)| self.resource(link)).collect();
        let memory =
            ours().find(|(link, _)| *link.kind() == Kind::HealthCheck).map(|(_, marker)| &marker.memory);

        let mut hold = None;
        if let Some(resource @ Resource::Address(address)) = self.resource(&identity.link(Kind::Address))
            && identity.standing(address) == Standing::Ours
        {
            // One that Kubernetes' own manager left has no kind, and was made for the balancer.
            let has_no_kind =
                Marker::parse(&address.description).is_some_and(|marker| marker.kind().is_none());
            match has_no_kind && is_internal(address) {
                true => parts.push(resource),
                false => hold = Some(&**address),
            }
        }
        parts.sort_by_key(|part| part.link());
        let names = Names { region: &self.region, balancer: &identity.name };
        View { inventory: self, identity, names, parts, hold, memory }
    }
}

/// An inventory, as one balancer sees it.
pub(crate) struct View<'a> {
    pub inventory: &'a Inventory,
    pub identity: &'a Identity,
    pub names: Names<'a>,
    pub parts: Vec<&'a Resource>,
    /// A bare hold of the balancer's own name, which it uses but does not own.
    pub hold: Option<&'a Address>,
    pub memory: Option<&'a Memory>,
}

/// The IP that a balancer has now, in one family.
#[derive(Clone, Copy)]
pub(crate) struct Current<'a> {
    pub ip: IpAddr,
    pub subnet: Option<&'a Link>,
    /// `None` if the reservation under a forwarding rule has been deleted.
    pub address: Option<&'a Address>,
}

impl<'a> View<'a> {
    pub(crate) fn all<T: Typed + 'a>(&self) -> impl Iterator<Item = &'a T> {
        self.parts.iter().copied().filter_map(T::of)
    }

    pub(crate) fn owns(&self, link: &Link) -> bool {
        self.parts.iter().any(|part| part.link() == link)
    }

    /// Our part at `link`, if it exists. Someone else's resource there is an error.
    pub(super) fn claim<T: Typed>(&self, link: &Link) -> Result<Option<&'a T>, Error> {
        match self.inventory.resource(link) {
            Some(found) if !self.owns(link) => {
                let holder = Holder::of(Marker::parse(found.description()).as_ref());
                Err(Error::NotOurs { resource: link.clone(), holder })
            }
            found => Ok(found.and_then(T::of)),
        }
    }

    pub(super) fn marker(&self) -> Marker {
        let Identity { owner, service, region, name, .. } = self.identity;
        Marker::part(owner, service, region, name)
    }

    /// The forwarding rules know best; then the note on the health check; then whichever address is left.
    pub(crate) fn current(&self, family: IpFamily) -> Option<Current<'a>> {
        let noted = self.noted().find(|address| address.family() == family);
        let served = self.all::<ForwardingRule>().filter_map(|rule| {
            let ip = rule.ip.filter(|ip| IpFamily::of(*ip) == family)?;
            Some(Current {
                ip,
                subnet: rule.subnetwork.as_ref(),
                address: self.inventory.reservation_of(rule),
            })
        });
        // Rules disagree only in an unfinished change of IP, and the note names the IP that was reported.
        served.min_by_key(|served| noted.is_none_or(|noted| noted.ip != Some(served.ip))).or_else(|| {
            let own = self.all::<Address>().filter(|own| own.family() == family && is_internal(own));
            // One that the note leaves out, and that stays only for others, has been left.
            let own = own.filter(|own| self.memory.is_none() || self.tenants(own).is_empty());
            let address = noted.or(own.min_by_key(|own| (!is_retained(own), own.created)))?;
            Some(Current { ip: address.ip?, subnet: address.subnetwork.as_ref(), address: Some(address) })
        })
    }

    /// The addresses, own or borrowed, that the note on the health check names.
    pub(crate) fn noted(&self) -> impl Iterator<Item = &'a Address> {
        let find = |name| self.inventory.address(name);
        let own = self.memory.into_iter().flat_map(|memory| &memory.own).filter_map(find);
        let borrowed = self.memory.into_iter().flat_map(|memory| &memory.borrowed).filter_map(find);
        own.filter(|address| self.owns(&address.link)).chain(borrowed).filter(|address| is_internal(address))
    }

    /// What relies on an address of ours, which must then stay: other people's forwarding rules, or the health
    /// checks of balancers that are in an edit and have no rule.
    pub(crate) fn tenants(&self, address: &Address) -> Vec<User> {
        let is_theirs = |link: &&Link| !self.owns(link);
        let mut tenants: Vec<&Link> =
            address.users.iter().filter_map(User::as_rule).filter(is_theirs).collect();
        if tenants.is_empty() {
            tenants.extend(
                self.inventory.borrowers.get(address.link.name()).into_iter().flatten().filter(is_theirs),
            );
        }
        tenants.into_iter().cloned().map(User::Resource).collect()
    }

    pub(crate) fn is_current(&self, address: &Address) -> bool {
        let current = self.current(address.family()).and_then(|current| current.address);
        current.is_some_and(|current| current.link == address.link)
    }

    /// The projects where its firewall rules may be: its own, and the hosts of the networks that its parts name.
    pub(crate) fn firewall_projects(&self) -> BTreeSet<ProjectId> {
        let places = self.parts.iter().filter_map(|part| match part {
            Resource::Address(address) => address.subnetwork.as_ref(),
            Resource::ForwardingRule(rule) => rule.subnetwork.as_ref(),
            Resource::BackendService(service) => service.network.as_ref(),
            Resource::EndpointGroup(group) => group.network.as_ref(),
            _ => None,
        });
        let noted = self.noted().filter_map(|address| address.subnetwork.as_ref());
        places.chain(noted).map(Link::project).chain([self.identity.region.project()]).cloned().collect()
    }

    pub(super) fn check(&self) -> Option<&'a HealthCheck> {
        self.all().next()
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &'a BackendService> {
        self.all()
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &'a EndpointGroup> {
        self.all()
    }

    pub(super) fn firewalls(&self) -> impl Iterator<Item = &'a Firewall> {
        self.all()
    }
}

fn is_internal(address: &Address) -> bool {
    address.effective_type() == AddressType::Internal
}

pub(crate) fn is_retained(address: &Address) -> bool {
    address.labels.get(RETAIN_LABEL).is_some_and(|value| value == "true")
}
