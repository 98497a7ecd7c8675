//! What was read from the cloud, indexed so that finding one balancer's parts takes no search. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use super::{
    catalog::Catalog,
    link_pool::LinkPool,
    needs::{Need, Selection, Source},
};
use crate::{
    address::{
        Identity, Marker,
        lock::{Anchor, Lease},
    },
    compute::{
        self, Address, AddressType, BackendHealth, ErrorKind, ForwardingRule, Kind, Link, Listing, ProjectId,
        Quota, Region, Resource, ResourceName, Scope, Subnetwork, Typed, Unreadable, User,
    },
    ilb::{
        Error,
        model::{HeldBy, Names, Record},
    },
    text::listed,
};

/// The result of one read.
#[derive(Clone)]
pub(super) enum Fact {
    Found(Option<Resource>),
    Listed(Listing),
    Catalog(Arc<Catalog>),
    Vms(Vec<Link>),
    Health(Vec<BackendHealth>),
    Quotas(Vec<Quota>),
    /// What a search has found was read by GET.
    Searched,
}

/// The VMs in an endpoint group.
pub(crate) type Members = BTreeSet<ResourceName>;

/// Facts only. Each read has found its resource, found it absent, or failed.
pub(crate) struct Snapshot {
    pub region: Region,
    resources: HashMap<Link, Resource>,
    /// Every owner's parts, by the name of their balancer.
    parts: HashMap<ResourceName, Vec<(Link, Arc<Marker>)>>,
    by_ip: HashMap<IpAddr, Vec<Link>>,
    /// By health check.
    records: HashMap<Link, Box<Record>>,
    /// The resources with a record of lbaddr's that cannot be read, each with the reason.
    damaged: Vec<(Link, String)>,
    /// The health checks whose record names an address that is not their own.
    borrowers: HashMap<ResourceName, Vec<Link>>,
    /// The health checks whose record has adopted a part, by its name.
    adopters: HashMap<ResourceName, Vec<Link>>,
    /// The balancers that have let go for a move, by their taker.
    pub(super) givers: HashMap<HeldBy, ResourceName>,
    /// They are taken out of their resources' labels, so that no plan or export shows them.
    leases: HashMap<Link, Lease>,
    pub members: HashMap<Link, Members>,
    pub group_vms: HashMap<Link, Vec<Link>>,
    /// By backend service and group.
    pub health: HashMap<(Link, Link), Vec<BackendHealth>>,
    /// By project, and by region for those of one.
    pub quotas: HashMap<(ProjectId, Option<ResourceName>), Vec<Quota>>,
    catalogs: HashMap<Source, Arc<Catalog>>,
    /// The reads that have left no resource to show for them.
    tried: HashSet<Need>,
    /// What can fail for some balancers only is kept with its error, so that the others go on.
    failures: HashMap<Need, compute::Error>,
    pub unlisted_firewalls: HashMap<ProjectId, compute::Error>,
    pub unreachable: BTreeSet<Scope>,
    /// If set, resources that are added share equal links, which saves memory.
    pub link_pool: Option<LinkPool>,
}

impl Snapshot {
    pub(crate) fn new(region: Region) -> Self {
        Self {
            region,
            resources: HashMap::new(),
            parts: HashMap::new(),
            by_ip: HashMap::new(),
            records: HashMap::new(),
            damaged: Vec::new(),
            borrowers: HashMap::new(),
            adopters: HashMap::new(),
            givers: HashMap::new(),
            leases: HashMap::new(),
            members: HashMap::new(),
            group_vms: HashMap::new(),
            health: HashMap::new(),
            quotas: HashMap::new(),
            catalogs: HashMap::new(),
            tried: HashSet::new(),
            failures: HashMap::new(),
            unlisted_firewalls: HashMap::new(),
            unreachable: BTreeSet::new(),
            link_pool: None,
        }
    }

    pub(super) fn keep(&mut self, need: Need, result: compute::Result<Fact>) {
        match (&need, result) {
            (_, Ok(Fact::Found(Some(resource)))) => return self.add(resource),
            (_, Ok(Fact::Listed(Listing { resources, unreachable, unreadable }))) => {
                resources.into_iter().for_each(|resource| self.add(resource));
                self.unreachable.extend(unreachable);
                // It exists, so whatever asks for it must not take it as absent.
                for Unreadable { link, cause } in unreadable {
                    if let Some(link) = link {
                        self.failures.insert(Need::Vm(link.clone()), cause.clone());
                        self.failures.insert(Need::Get(link), cause);
                    }
                }
            }
            (Need::Catalog(source), Ok(Fact::Catalog(catalog))) => {
                drop(self.catalogs.insert(source.clone(), catalog))
            }
            (Need::Members(group), Ok(Fact::Vms(vms))) => {
                self.members.insert(group.clone(), vms.iter().map(|vm| vm.name().clone()).collect());
            }
            (Need::GroupVms(group), Ok(Fact::Vms(vms))) => drop(self.group_vms.insert(group.clone(), vms)),
            (Need::Health { service, group }, Ok(Fact::Health(health))) => {
                self.health.insert((service.clone(), group.clone()), health);
            }
            (Need::Quotas(project, region), Ok(Fact::Quotas(quotas))) => {
                self.quotas.insert((project.clone(), region.clone()), quotas);
            }
            (_, Ok(_)) => {}
            // Whether a plan can do without firewall rules is for the planner to say.
            (Need::Get(link), Err(cause))
                if *link.kind() == Kind::Firewall && cause.kind() == ErrorKind::Denied =>
            {
                self.unlisted_firewalls.insert(link.project().clone(), cause);
            }
            (_, Err(cause)) => {
                if let Need::List(Kind::Firewall, project, _) = &need {
                    self.unlisted_firewalls.insert(project.clone(), cause.clone());
                }
                self.failures.insert(need.clone(), cause);
            }
        }
        self.tried.insert(need);
    }

    /// Whether the read would tell nothing new, or cannot be made.
    pub(crate) fn has_tried(&self, need: &Need) -> bool {
        let has_all = |kind: &Kind, project: &ProjectId| {
            let listing = Need::List(kind.clone(), project.clone(), Selection::All);
            self.tried.contains(&listing) && !self.failures.contains_key(&listing)
        };
        let is_known = match need {
            Need::Get(link) | Need::Vm(link) => {
                let is_firewall = *link.kind() == Kind::Firewall;
                self.resources.contains_key(link)
                    || self.unreachable.contains(link.scope())
                    || is_firewall && self.unlisted_firewalls.contains_key(link.project())
                    || (is_firewall || *link.kind() == Kind::Route || self.region.covers(link.scope()))
                        && has_all(link.kind(), link.project())
            }
            Need::HoldersOf(_) => has_all(&Kind::Address, self.region.project()),
            Need::ClaimantsOf(_) => has_all(&Kind::HealthCheck, self.region.project()),
            _ => false,
        };
        is_known || self.tried.contains(need)
    }

    pub(crate) fn failure(&self, need: &Need) -> Option<&compute::Error> {
        self.failures.get(need)
    }

    /// Whether the read was made with success.
    pub(crate) fn has_read(&self, need: &Need) -> bool {
        self.has_tried(need) && self.failure(need).is_none()
    }

    /// Every read that failed, in a fixed order.
    pub(crate) fn failed_reads(&self) -> Vec<&Need> {
        let mut needs: Vec<&Need> = self.failures.keys().collect();
        needs.sort_unstable();
        needs
    }

    /// Fails if the read did.
    pub(crate) fn check(&self, need: &Need) -> Result<(), Error> {
        match self.failure(need) {
            Some(cause) => {
                Err(Error::Cloud { step: need.step(&self.region).to_string(), cause: cause.clone() })
            }
            None => Ok(()),
        }
    }

    pub(crate) fn catalog(&self, source: &Source) -> Option<&Catalog> {
        self.catalogs.get(source).map(|catalog| &**catalog)
    }

    /// What it has of what a search is for.
    pub(super) fn found_by(&self, search: &Need) -> Vec<Link> {
        match search {
            Need::HoldersOf(ip) => self.links_with_ip(*ip).to_vec(),
            Need::ClaimantsOf(name) => {
                let adopters = self.adopters.get(name).into_iter().flatten();
                let damaged = self.damaged_mentioning(name).map(|(check, _)| check);
                self.borrowers(name).iter().chain(adopters).chain(damaged).cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn copy(&mut self, from: &Self, link: &Link) {
        if let Some(resource) = from.resource(link) {
            self.add(resource.clone());
        }
    }

    /// The forwarding rules that its addresses name as their users.
    pub(super) fn rules_on_addresses(&self) -> impl Iterator<Item = Link> {
        let users = self.resources().filter_map(Address::of).flat_map(|address| &address.users);
        users.filter_map(User::as_rule).cloned()
    }

    /// The resources whose record cannot be read, each with the reason.
    pub(crate) fn damaged(&self) -> &[(Link, String)] {
        &self.damaged
    }

    pub(super) fn damaged_mentioning(&self, name: &ResourceName) -> impl Iterator<Item = &(Link, String)> {
        self.damaged.iter().filter(move |(link, _)| {
            self.resource(link).is_some_and(|part| part.description().contains(&format!("\"{name}\"")))
        })
    }

    pub(crate) fn add(&mut self, mut resource: Resource) {
        if let Some(pool) = &mut self.link_pool {
            pool.share_links(&mut resource);
        }
        let link = resource.link().clone();
        if self.resources.contains_key(&link) {
            return;
        }
        let marker = Marker::parse(resource.description());
        let record = Record::read(resource.description(), marker.as_ref()).unwrap_or_else(|reason| {
            self.damaged.push((link.clone(), reason));
            Record::default()
        });
        if let Some(marker) = marker
            && let Some(balancer) = marker.balancer_in(&self.region)
            && marker.owner().is_some()
            && (Names { region: &self.region, balancer }).include(&resource)
        {
            if *link.kind() == Kind::HealthCheck {
                for address in &record.borrowed {
                    self.borrowers.entry(address.clone()).or_default().push(link.clone());
                }
                for part in &record.adopted {
                    self.adopters.entry(part.name().clone()).or_default().push(link.clone());
                }
                if let Some(taker) = record.held_by.clone().filter(|holder| *holder != HeldBy::nobody()) {
                    self.givers.insert(taker, balancer.clone());
                }
                self.records.insert(link.clone(), Box::new(record));
            }
            let parts = self.parts.entry(balancer.clone()).or_default();
            let same = parts.iter().map(|(_, known)| known).find(|known| ***known == marker).cloned();
            parts.push((link.clone(), same.unwrap_or_else(|| Arc::new(marker))));
        }
        let (ip, lease) = match &mut resource {
            Resource::Address(address) => (address.ip, Lease::take_from(&mut address.labels)),
            Resource::ForwardingRule(rule) => (rule.ip, Lease::take_from(&mut rule.labels)),
            _ => (None, None),
        };
        if let Some(lease) = lease {
            self.leases.insert(link.clone(), lease);
        }
        if let Some(ip) = ip {
            self.by_ip.entry(ip).or_default().push(link.clone());
        }
        self.resources.insert(link, resource);
    }

    /// `None` for what is absent, or cannot carry a lock.
    pub(crate) fn anchor(&self, link: &Link) -> Option<Anchor> {
        Anchor::of(self.resource(link)?, self.leases.get(link))
    }

    pub(crate) fn has_a_lock_held(&self) -> bool {
        self.leases.values().any(|lease| lease.tenure.is_some())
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

    /// The indexes keep what each resource said when it was added.
    pub(crate) fn resources_mut(&mut self) -> impl Iterator<Item = &mut Resource> {
        self.resources.values_mut()
    }

    pub(crate) fn into_resources(self) -> HashMap<Link, Resource> {
        self.resources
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
        [Need::Get, Need::Vm, Need::Members, Need::GroupVms]
            .iter()
            .try_for_each(|need| self.check(&need(link.clone())))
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
        let checks = self.adopters.get(part.link().name()).into_iter().flatten();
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
