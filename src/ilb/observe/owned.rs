//! A snapshot, as one balancer sees it. No I/O.

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;

use super::{
    lookup::Lookup,
    needs::Answer,
    snapshot::{Members, Snapshot},
    transfer::{Transfer, find_transfer},
};
use crate::{
    address::{Holder, Identity, Marker, Standing, other_balancers, unused_since},
    compute::{
        Address, AddressType, BackendService, EndpointGroup, ErrorKind, Firewall, ForwardingRule,
        HealthCheck, IpFamily, IpProtocol, Kind, Labels, Link, ProjectId, Resource, ResourceName, Scope,
        SubnetRef, Typed, User, ingress,
    },
    ilb::{
        Error,
        model::{
            AdoptedPart, ClusterId, FAMILIES, HeldBy, Intent, Names, Record, Request, admits_routed_traffic,
            protocol_of,
        },
        spec::{Maker, PortSet, Protocol, RETAIN_LABEL, Spec},
    },
};

impl Snapshot {
    /// The parts that the balancer has now.
    pub(crate) fn owned<'a>(&'a self, identity: &'a Identity) -> Owned<'a> {
        let mut owned = self.owned_before_letting_go(identity);
        if owned.record.is_some_and(|record| record.held_by.is_some()) {
            (owned.parts, owned.adopted, owned.record) = (Vec::new(), Vec::new(), None);
        }
        owned.parts.retain(|part| {
            HeldBy::of(part) != Some(HeldBy::nobody())
                || owned.record.is_some_and(|record| record.taken_from.is_some())
        });
        owned
    }

    /// The same, with the parts that the request's `adopt` or `movedFrom` is about to bring it.
    pub(crate) fn resolve<'a>(&'a self, request: &'a Request<'_>) -> Result<Answer<Owned<'a>>, Error> {
        let (lookup, mut owned) = (Lookup::new(self), self.owned(&request.identity));
        owned.check_records(request)?;
        let mut transfer = find_transfer(&lookup, request, &owned)?.unwrap_or_default();
        owned.record = owned.record.or_else(|| self.record(transfer.former_check.as_ref()?));
        owned.add_adopted(transfer.parts.iter().filter_map(|link| self.resource(link)));
        if request.spec().is_some() {
            let taken = transfer.parts.len();
            transfer.settle_left_checks(&lookup, &owned)?;
            owned.add_adopted(transfer.parts[taken..].iter().filter_map(|link| self.resource(link)));
        }
        owned.transfer = Some(Box::new(transfer));
        lookup.answer(owned)
    }

    /// As far as the request can be resolved.
    pub(super) fn owned_for<'a>(&'a self, request: &'a Request<'_>) -> Owned<'a> {
        match self.resolve(request) {
            Ok(Answer::Ready(owned)) => owned,
            _ => self.owned(&request.identity),
        }
    }

    /// The balancer that has this part now. A part that has changed hands needs its claimants in the snapshot.
    pub(crate) fn holder(&self, part: &Resource) -> Option<Identity> {
        let markers =
            self.claimants(part).chain([part]).filter_map(|marked| Marker::parse(marked.description()));
        let names = markers.filter_map(|marker| marker.balancer_in(&self.region).cloned());
        names.flat_map(|name| self.identities(&name)).find(|identity| self.owned(identity).owns(part.link()))
    }

    /// The parts that it would have if it had not been abandoned or begun to move.
    pub(crate) fn owned_before_letting_go<'a>(&'a self, identity: &'a Identity) -> Owned<'a> {
        let marked = self.marked_as(&identity.name).iter().filter(|(_, marker)| identity.matches(marker));
        let mut parts: Vec<&Resource> = marked.filter_map(|(link, _)| self.resource(link)).collect();
        let record = parts.iter().find_map(|part| self.record(part.link()));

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
        let is_held = |part: &&Resource| {
            HeldBy::of(part).is_none_or(|holder| match record {
                Some(record) if [&record.taken_from, &record.held_by].contains(&&Some(holder.clone())) => {
                    true
                }
                None if holder == HeldBy::nobody() => true,
                _ => holder == HeldBy::balancer(identity),
            })
        };
        parts.retain(|part| is_held(part) && self.claimants(part).next().is_none());
        let names = Names { region: &self.region, balancer: &identity.name };
        let mut owned = Owned {
            snapshot: self,
            identity,
            names,
            parts,
            adopted: Vec::new(),
            hold,
            record,
            transfer: None,
        };
        let recorded = record.into_iter().flat_map(|record| &record.adopted).filter_map(|recorded| {
            self.resource(&recorded.link(&self.region)?).filter(|part| AdoptedPart::of(part) == *recorded)
        });
        owned.add_adopted(recorded.filter(is_held));
        owned
    }
}

pub(crate) struct Owned<'a> {
    pub snapshot: &'a Snapshot,
    pub identity: &'a Identity,
    pub names: Names<'a>,
    pub parts: Vec<&'a Resource>,
    /// Those of the parts that are its own only by its record.
    pub adopted: Vec<&'a Resource>,
    /// A bare hold of the balancer's own name, which it uses but does not own.
    pub hold: Option<&'a Address>,
    pub record: Option<&'a Record>,
    transfer: Option<Box<Transfer>>,
}

/// The IP that a balancer has now, in one family.
#[derive(Clone, Copy)]
pub(crate) struct Current<'a> {
    pub ip: IpAddr,
    pub subnet: Option<&'a Link>,
    /// `None` if the reservation under a forwarding rule has been deleted.
    pub address: Option<&'a Address>,
}

impl<'a> Owned<'a> {
    fn add_adopted(&mut self, parts: impl Iterator<Item = &'a Resource>) {
        for part in parts {
            self.parts.push(part);
            // The record's own check gets our marker instead.
            self.adopted.extend((*part.link() != self.names.health_check()).then_some(part));
        }
        for parts in [&mut self.parts, &mut self.adopted] {
            parts.sort_by_key(|part| part.link());
            parts.dedup_by_key(|part| part.link());
        }
    }

    /// What it is about to take over, which is nothing unless it was [resolved](Snapshot::resolve).
    pub(crate) fn transfer(&self) -> &Transfer {
        static NONE: LazyLock<Transfer> = LazyLock::new(Transfer::default);
        self.transfer.as_deref().unwrap_or(&NONE)
    }

    /// Fails if a record cannot be read that may speak of it: its own, or that of a balancer that names its parts.
    pub(crate) fn check_records(&self, request: &Request<'_>) -> Result<(), Error> {
        if self.snapshot.damaged().is_empty() {
            return Ok(());
        }
        let former = request.spec().and_then(Spec::moved_from);
        let adopted = request.spec().into_iter().flat_map(|spec| &spec.adopt);
        let parts = self.parts.iter().map(|part| part.link().name());
        let names = parts.chain([&self.identity.name]).chain(former).chain(adopted);
        let own_check = self.snapshot.damaged().iter().filter(|(link, _)| *link == self.names.health_check());
        match own_check.chain(names.flat_map(|name| self.snapshot.damaged_mentioning(name))).next() {
            Some((link, reason)) => {
                Err(Error::DamagedRecord { resource: link.clone(), reason: reason.clone() })
            }
            None => Ok(()),
        }
    }

    /// Whether a backend service of ours in `network` has the group.
    pub(crate) fn is_backend(&self, network: &Link, group: &Link) -> bool {
        let services = self.services().filter(|service| service.network.as_ref() == Some(network));
        services.flat_map(BackendService::groups).any(|its| its == group)
    }

    pub(crate) fn group_holding(&self, network: &Link, vm: &Link) -> Option<&'a EndpointGroup> {
        self.groups().find(|group| {
            (group.link.scope(), group.network.as_ref()) == (vm.scope(), Some(network))
                && self.members(&group.link).contains(vm.name())
        })
    }

    /// What made it. Where that is not recorded: only a file gave a balancer its own name as its service, and only the
    /// controller a namespace.
    pub(crate) fn maker(&self) -> Maker {
        let Identity { name, service, .. } = self.identity;
        match self.record.and_then(|record| record.maker) {
            Some(maker) => maker,
            None if service.as_str() == name.as_str() => Maker::File,
            None if service.as_str().contains('/') => Maker::Controller,
            None => Maker::Program,
        }
    }

    /// The IP that only its firewall rules still tell, with their network.
    pub(crate) fn remembered_ip(&self, family: IpFamily) -> Option<(IpAddr, &'a Link)> {
        let is_one_ip = |range: &&IpNet| **range == ingress::only(range.network());
        if self.current(family).is_some() {
            return None;
        }
        self.firewalls().filter(|rule| ingress::family(rule) == family).find_map(|rule| {
            Some((rule.destination_ranges.iter().find(is_one_ip)?.network(), rule.network.as_ref()?))
        })
    }

    /// Its IP, as any of its parts tells it.
    pub(crate) fn ip(&self, family: IpFamily) -> Option<IpAddr> {
        self.current(family).map(|current| current.ip).or_else(|| Some(self.remembered_ip(family)?.0))
    }

    /// Our firewall rules that close ports of `ip`.
    pub(crate) fn denials(&self, ip: IpAddr) -> impl Iterator<Item = &'a Firewall> {
        self.firewalls()
            .filter(move |rule| ingress::denies(rule) && rule.destination_ranges.contains(&ingress::only(ip)))
    }

    /// The forwarding rules that take more than our firewall rules admit, on an IP where none of ours denies.
    pub(crate) fn unclosed_rules(&self) -> impl Iterator<Item = &'a ForwardingRule> {
        let manages_firewall = self.record.is_some_and(|record| !record.no_firewall);
        self.all::<ForwardingRule>().filter(move |rule| {
            let (protocol, admitting) =
                (protocol_of(rule), self.firewalls().filter(|own| ingress::admits_clients(own)));
            let admitted = PortSet::union(admitting.map(|own| PortSet::of_firewall(own, protocol.as_str())));
            manages_firewall
                && !PortSet::of(&rule.ports).without(&admitted).is_empty()
                && rule.ip.is_some_and(|ip| self.denials(ip).next().is_none())
        })
    }

    /// The cluster that holds it, if that is recorded.
    pub(crate) fn cluster(&self) -> Option<&ClusterId> {
        Some(&self.record?.cluster.as_ref()?.cluster)
    }

    /// The subnet that the spec names; else the one that the balancer is in; else the default.
    pub(crate) fn subnet(&self, spec: &Spec, default: Option<&SubnetRef>) -> Result<Link, Error> {
        let region = &self.identity.region;
        let current = FAMILIES.into_iter().find_map(|family| self.current(family)?.subnet);
        match (&spec.subnet, current.or_else(|| self.hold?.subnetwork.as_ref()), default) {
            (Some(named), _, _) | (None, None, Some(named)) => {
                named.resolve(region).map_err(|error| Error::invalid("subnet", error))
            }
            (None, Some(current), _) => Ok(current.clone()),
            (None, None, None) => Ok(region.link(Kind::Subnetwork, &ResourceName::assembled("default"))),
        }
    }

    /// The subnet that planning will ask about.
    pub(crate) fn subnet_for(&self, request: &Request<'_>) -> Option<Link> {
        let Intent::Ensure { spec, default_subnet } = request.intent else { return None };
        self.subnet(spec, default_subnet).ok()
    }

    /// Whether it has a forwarding rule or a backend service.
    pub(crate) fn is_built(&self) -> bool {
        self.all::<ForwardingRule>().next().is_some() || self.services().next().is_some()
    }

    /// `labels`, and on an adopted part the one that names us.
    pub(crate) fn labels_of(&self, part: &Link, labels: &Labels) -> Labels {
        let is_adopted = self.adopted.iter().any(|adopted| adopted.link() == part);
        labels
            .clone()
            .into_iter()
            .chain(is_adopted.then(|| HeldBy::balancer(self.identity).as_label()))
            .collect()
    }

    /// The backend service for a protocol, or for all: an adopted one, since a rule cannot change it, or else ours.
    pub(crate) fn service_for(&self, protocol: Option<Protocol>) -> Link {
        let (of_rule, of_service) = protocol
            .map_or((IpProtocol::L3Default, IpProtocol::Unspecified), |one| (one.in_api(), one.in_api()));
        let adopted = || self.adopted.iter().copied().filter_map(BackendService::of);
        let mut rules = self.all::<ForwardingRule>().filter(|rule| protocol_of(rule) == of_rule);
        let in_use = rules.find_map(|rule| rule.backend_service.clone().filter(|service| self.owns(service)));
        let fitting = || adopted().find(|service| service.protocol.as_ref() == Some(&of_service));
        in_use
            .or_else(|| Some(fitting()?.link.clone()))
            .unwrap_or_else(|| self.names.backend_service(protocol))
    }

    /// The two groups for the VMs of a zone and subnet: those that it has, before those that it would make.
    pub(crate) fn groups_for(&self, zone: &Scope, subnet: &Link) -> [Link; 2] {
        let mut links = self.names.endpoint_groups(zone, subnet);
        let adopted = self.adopted.iter().copied().filter_map(EndpointGroup::of);
        let mut adopted =
            adopted.filter(|group| (group.link.scope(), group.subnetwork.as_ref()) == (zone, Some(subnet)));
        let named = links.clone();
        for link in links.iter_mut().filter(|link| !self.owns(link)) {
            *link = adopted
                .find(|group| !named.contains(&group.link))
                .map_or(link.clone(), |group| group.link.clone());
        }
        links
    }

    /// The check that its backends are probed with now, whoever has it.
    pub(crate) fn probing_check(&self) -> Option<&'a HealthCheck> {
        self.services().flat_map(|service| &service.health_checks).find_map(|check| self.snapshot.get(check))
    }

    pub(crate) fn all<T: Typed + 'a>(&self) -> impl Iterator<Item = &'a T> {
        self.parts.iter().copied().filter_map(T::of)
    }

    pub(crate) fn owns(&self, link: &Link) -> bool {
        self.parts.iter().any(|part| part.link() == link)
    }

    /// Our part at `link`, if it exists. Someone else's resource there is an error.
    pub(crate) fn claim<T: Typed>(&self, link: &Link) -> Result<Option<&'a T>, Error> {
        match self.snapshot.resource(link) {
            Some(found) if !self.owns(link) => {
                let holder = Holder::of(Marker::parse(found.description()).as_ref());
                Err(Error::NotOurs { resource: link.clone(), holder })
            }
            found => Ok(found.and_then(T::of)),
        }
    }

    pub(crate) fn marker(&self) -> Marker {
        let Identity { owner, service, region, name, .. } = self.identity;
        Marker::part(owner, service, region, name)
    }

    /// The forwarding rules know best; then the record on the health check; then whichever address is left.
    pub(crate) fn current(&self, family: IpFamily) -> Option<Current<'a>> {
        let recorded = self.recorded().find(|address| address.family() == family);
        let served = self.all::<ForwardingRule>().filter_map(|rule| {
            let ip = rule.ip.filter(|ip| IpFamily::of(*ip) == family)?;
            Some(Current {
                ip,
                subnet: rule.subnetwork.as_ref(),
                address: self.snapshot.reservation_of(rule),
            })
        });
        // Rules disagree only in an unfinished change of IP, and the record names the IP that was reported.
        served.min_by_key(|served| recorded.is_none_or(|recorded| recorded.ip != Some(served.ip))).or_else(
            || {
                let own = self.all::<Address>().filter(|own| own.family() == family && is_internal(own));
                // One that the record leaves out, and that stays only for others, has been left.
                let own = own.filter(|own| self.record.is_none() || self.dependents(own).is_empty());
                let address =
                    recorded.or(own.min_by_key(|own| {
                        (!is_retained(own), unused_since(own).map(Reverse), own.created)
                    }))?;
                Some(Current { ip: address.ip?, subnet: address.subnetwork.as_ref(), address: Some(address) })
            },
        )
    }

    /// The addresses, own or borrowed, that the record on the health check names.
    pub(crate) fn recorded(&self) -> impl Iterator<Item = &'a Address> {
        let find = |name| self.snapshot.address(name);
        let own = self.record.into_iter().flat_map(|record| &record.own).filter_map(find);
        let borrowed = self.record.into_iter().flat_map(|record| &record.borrowed).filter_map(find);
        own.filter(|address| self.owns(&address.link)).chain(borrowed).filter(|address| is_internal(address))
    }

    /// The other load balancers that rely on an address of ours, which must then stay.
    pub(crate) fn dependents(&self, address: &Address) -> Vec<User> {
        other_balancers(address, self.snapshot.borrowers(address.link.name()), |link| self.owns(link))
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
        let recorded = self.recorded().filter_map(|address| address.subnetwork.as_ref());
        places.chain(recorded).map(Link::project).chain([self.identity.region.project()]).cloned().collect()
    }

    pub(crate) fn network(&self) -> Option<&'a Link> {
        let of_rules = self.all::<ForwardingRule>().filter_map(|rule| rule.network.as_ref());
        self.services().filter_map(|service| service.network.as_ref()).chain(of_rules).next()
    }

    pub(crate) fn members(&self, group: &Link) -> &'a Members {
        static NONE: Members = Members::new();
        self.snapshot.members.get(group).unwrap_or(&NONE)
    }

    pub(crate) fn check(&self) -> Option<&'a HealthCheck> {
        self.all::<HealthCheck>().find(|check| check.link == self.names.health_check())
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &'a BackendService> {
        self.all()
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &'a EndpointGroup> {
        self.all()
    }

    /// Those that are about its IPs.
    pub(crate) fn firewalls(&self) -> impl Iterator<Item = &'a Firewall> {
        self.all().filter(|rule| !admits_routed_traffic(rule))
    }
}

fn is_internal(address: &Address) -> bool {
    address.effective_type() == AddressType::Internal
}

pub(crate) fn is_retained(address: &Address) -> bool {
    address.labels.get(RETAIN_LABEL).is_some_and(|value| value == "true")
}

/// Fails if a firewall rule of the balancer's may have been missed.
pub(crate) fn check_own_firewalls_listed(owned: &Owned<'_>) -> Result<(), Error> {
    let has_firewalls = owned.record.is_some_and(|record| !record.no_firewall);
    check_firewalls_listed(owned, &owned.firewall_projects(), has_firewalls)
}

/// Fails if firewall rules of ours could be hiding in a project that could not be read.
pub(crate) fn check_firewalls_listed<'a>(
    owned: &Owned<'_>,
    projects: impl IntoIterator<Item = &'a ProjectId>,
    expects_any: bool,
) -> Result<(), Error> {
    for project in projects {
        if let Some(cause) = owned.snapshot.unlisted_firewalls.get(project)
            && (expects_any || cause.kind() != ErrorKind::Denied)
        {
            let step = format!("list the firewall rules of project {project}");
            return Err(Error::Cloud { step, cause: cause.clone() });
        }
    }
    Ok(())
}
