//! What was read from the cloud, indexed so that finding one balancer's parts takes no search. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use super::{admission::Admission, referrers::Referrers, transfer::Transfer};
use crate::{
    address::{Identity, Marker},
    compute::{
        self, Address, AddressType, ErrorKind, ForwardingRule, Kind, Link, ProjectId, Region, Resource,
        ResourceName, Scope, Subnetwork, Typed,
    },
    ilb::{
        Error,
        model::{Names, Record, Removal},
    },
    text::listed,
};

/// The VMs in an endpoint group.
pub(crate) type Members = BTreeSet<ResourceName>;

pub(crate) struct Snapshot {
    pub region: Region,
    resources: HashMap<Link, Resource>,
    /// Every owner's parts, by the name of their balancer.
    parts: HashMap<ResourceName, Vec<(Link, Arc<Marker>)>>,
    by_ip: HashMap<IpAddr, Vec<Link>>,
    /// By health check.
    records: HashMap<Link, Box<Record>>,
    /// The health checks whose record names an address that is not their own.
    borrowers: HashMap<ResourceName, Vec<Link>>,
    /// The health checks whose record has adopted a part.
    adopters: HashMap<Link, Vec<Link>>,
    pub transfer: Transfer,
    // What can fail for some balancers only is kept with its error, so that the others go on.
    pub unread: HashMap<Link, compute::Error>,
    pub unlisted_firewalls: HashMap<ProjectId, compute::Error>,
    pub admission: Admission,
    /// What a GET did not find.
    pub absent: HashSet<Link>,
    pub members: HashMap<Link, Members>,
    /// The VMs of the instance groups that were looked into.
    pub(crate) group_vms: HashMap<Link, Vec<Link>>,
    pub(crate) referrers: Referrers,
    /// What a plan may conclude. With less than all, members may be unread and zones `unreachable`.
    pub removal: Removal,
    pub unreachable: BTreeSet<Scope>,
}

impl Snapshot {
    pub(crate) fn new(region: Region) -> Self {
        Self {
            region,
            resources: HashMap::new(),
            parts: HashMap::new(),
            by_ip: HashMap::new(),
            records: HashMap::new(),
            borrowers: HashMap::new(),
            adopters: HashMap::new(),
            transfer: Transfer::default(),
            unread: HashMap::new(),
            unlisted_firewalls: HashMap::new(),
            admission: Admission::default(),
            absent: HashSet::new(),
            members: HashMap::new(),
            group_vms: HashMap::new(),
            referrers: Referrers::default(),
            removal: Removal::All,
            unreachable: BTreeSet::new(),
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
            if *link.kind() == Kind::HealthCheck {
                let record = Record::parse(resource.description());
                for address in &record.borrowed {
                    self.borrowers.entry(address.clone()).or_default().push(link.clone());
                }
                for part in record.adopted.iter().filter_map(|part| part.link(&self.region)) {
                    self.adopters.entry(part).or_default().push(link.clone());
                }
                self.records.insert(link.clone(), Box::new(record));
            }
            let parts = self.parts.entry(balancer.clone()).or_default();
            let same = parts.iter().map(|(_, known)| known).find(|known| ***known == marker).cloned();
            parts.push((link.clone(), same.unwrap_or_else(|| Arc::new(marker))));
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

    /// The names that every owner's parts are marked with, in no order.
    pub(crate) fn balancer_names(&self) -> impl Iterator<Item = &ResourceName> {
        self.parts.keys()
    }

    pub(crate) fn resource(&self, link: &Link) -> Option<&Resource> {
        self.resources.get(link)
    }

    /// The indexes do not follow a change.
    pub(crate) fn resource_mut(&mut self, link: &Link) -> Option<&mut Resource> {
        self.resources.get_mut(link)
    }

    pub(crate) fn into_resources(self) -> HashMap<Link, Resource> {
        self.resources
    }

    /// Whether a GET would tell nothing new, or cannot be made.
    pub(crate) fn was_asked_for(&self, link: &Link) -> bool {
        self.resources.contains_key(link)
            || self.absent.contains(link)
            || self.unreachable.contains(link.scope())
            || *link.kind() == Kind::Firewall && self.unlisted_firewalls.contains_key(link.project())
    }

    pub(crate) fn get<T: Typed>(&self, link: &Link) -> Option<&T> {
        self.resource(link).and_then(T::of)
    }

    pub(crate) fn address(&self, name: &ResourceName) -> Option<&Address> {
        self.get(&self.region.link(Kind::Address, name))
    }

    /// The addresses, or the forwarding rules, that have `ip`, in any VPC.
    pub(crate) fn with_ip<'a, T: Typed + 'a>(&'a self, ip: IpAddr) -> impl Iterator<Item = &'a T> {
        self.links_with_ip(ip).iter().filter_map(|link| self.get(link))
    }

    pub(crate) fn links_with_ip(&self, ip: IpAddr) -> &[Link] {
        self.by_ip.get(&ip).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn record(&self, check: &Link) -> Option<&Record> {
        self.records.get(check).map(|record| &**record)
    }

    pub(crate) fn borrowers(&self, address: &ResourceName) -> &[Link] {
        self.borrowers.get(address).map_or(&[], Vec::as_slice)
    }

    /// The reservation that protects an internal rule's IP.
    pub(crate) fn reservation_of(&self, rule: &ForwardingRule) -> Option<&Address> {
        self.with_ip::<Address>(rule.ip?).find(|address| {
            address.effective_type() == AddressType::Internal && address.subnetwork == rule.subnetwork
        })
    }

    /// Fails if reading `link`, or its members, did.
    pub(crate) fn check_read(&self, link: &Link) -> Result<(), Error> {
        self.unread.get(link).map_or(Ok(()), |cause| Err(Error::cloud("read", link, cause.clone())))
    }

    pub(crate) fn require<T: Typed>(&self, link: &Link) -> Result<&T, Error> {
        self.check_read(link)?;
        self.get(link).ok_or_else(|| Error::Missing { resource: link.clone() })
    }

    pub(crate) fn network_of(&self, subnet: &Link) -> Result<&Link, Error> {
        self.require::<Subnetwork>(subnet)?
            .network
            .as_ref()
            .ok_or_else(|| Error::unusable(subnet, "it has no network"))
    }

    /// The health checks whose record names this very resource as adopted.
    pub(crate) fn claimants<'a>(&'a self, part: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let checks = self.adopters.get(part.link()).into_iter().flatten();
        let claims = |check: &&Link| self.record(check).is_some_and(|record| record.has_adopted(part));
        checks.filter(claims).filter_map(|check| self.resource(check))
    }

    /// Whether lbaddr made it for a balancer, whoever has it now.
    pub(crate) fn is_marked(&self, resource: &Resource) -> bool {
        let marker = Marker::parse(resource.description());
        let balancer = marker.as_ref().and_then(|marker| marker.balancer_in(&self.region));
        balancer.is_some_and(|name| self.marked_as(name).iter().any(|(link, _)| link == resource.link()))
    }

    /// The owners and services that have marked a part with this balancer's name.
    pub(crate) fn identities(&self, balancer: &ResourceName) -> Vec<Identity> {
        let named: BTreeSet<_> =
            self.marked_as(balancer).iter().map(|(_, marker)| (marker.owner(), marker.service())).collect();
        let identities = named.into_iter().filter_map(|(owner, service)| {
            let (owner, service) = (owner?.parse().ok()?, service?.parse().ok()?);
            Some(Identity {
                region: self.region.clone(),
                name: balancer.clone(),
                service,
                owner,
                adopt_unmarked: false,
            })
        });
        identities.collect()
    }

    /// The parts of every owner's and service's balancer of this name.
    pub(crate) fn marked_as(&self, balancer: &ResourceName) -> &[(Link, Arc<Marker>)] {
        self.parts.get(balancer).map_or(&[], Vec::as_slice)
    }
}

/// A delete is not done, and a move cannot be recorded, while a zone that was not seen may have a group.
pub(crate) fn check_all_zones_seen(snapshot: &Snapshot) -> Result<(), Error> {
    if snapshot.unreachable.is_empty() {
        return Ok(());
    }
    let step = format!("look for endpoint groups in {}", listed(&snapshot.unreachable));
    Err(Error::Cloud {
        step,
        cause: compute::Error::new(ErrorKind::Incomplete, "there is no answer; try again later"),
    })
}
