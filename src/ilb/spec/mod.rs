//! What a load balancer should be.

mod backends;
mod check;
mod file;
mod maker;
mod port_set;
mod ports;
mod settings;

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

pub use self::{
    backends::{Backends, Group, Vm},
    file::{Defaults, Expansion, Settings, SpecFile},
    ports::{Forwarding, Port, Protocol},
    settings::{AccountEmail, LogFields, OtherProtocol, Publish, StaticRoute},
};
pub(crate) use self::{
    backends::{MAX_GROUPS, max_vms},
    maker::{Maker, Origin},
    port_set::PortSet,
    ports::MAX_PORTS,
    settings::{
        Balancing, DEFAULT_PROBE_SECONDS, LAST_PRIORITY, Payload, ProbeKind, ProbeSettings, hashes_ports,
        seconds,
    },
};
use self::{
    ports::Ports,
    settings::{FirewallSettings, FrontendSettings},
};
use crate::{
    address::{Identity, Owner, Pool, ServiceName},
    compute::{IpFamily, Labels, ProjectId, ResourceName, SubnetRef},
    ilb::Error,
};

/// The label, with the value `true`, that makes an address outlive its load balancer.
pub const RETAIN_LABEL: &str = "lbaddr-retain";

/// Which load balancer: its name, and the service that its parts are marked for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    name: ResourceName,
    service: ServiceName,
}

impl Id {
    /// The load balancer `name` of `service`.
    pub fn new(name: ResourceName, service: ServiceName) -> Self {
        Self { name, service }
    }

    /// The load balancer's name.
    pub fn name(&self) -> &ResourceName {
        &self.name
    }

    /// The service that it is for.
    pub fn service(&self) -> &ServiceName {
        &self.service
    }
}

/// A load balancer whose service has the same name, as those of a file do.
impl From<ResourceName> for Id {
    fn from(name: ResourceName) -> Self {
        Self { service: ServiceName::from(&name), name }
    }
}

/// What a load balancer should be. Build one, or [`parse`](Self::parse) a file.
///
/// ```
/// use lbaddr::{compute::ResourceName, ilb::{Backends, Port, Spec}};
///
/// let backends = Backends::instances(["us-central1-a/vm-1".parse()?]);
/// let built = Spec::builder("dns".parse::<ResourceName>()?, [Port::tcp(53), Port::udp(53)], backends).build()?;
///
/// let file = "{name: dns, ports: [53, 53/udp], backends: {instances: [us-central1-a/vm-1]}}";
/// assert_eq!(Spec::parse(file.as_bytes())?, [built]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub(crate) id: Id,
    pub(crate) owner: Option<Owner>,
    pub(crate) project: Option<ProjectId>,
    pub(crate) region: Option<ResourceName>,
    pub(crate) ports: Ports,
    pub(crate) forwarding: Forwarding,
    pub(crate) allow_interruption: bool,
    pub(crate) adopt: BTreeSet<ResourceName>,
    pub(crate) adopt_firewalls: BTreeSet<ResourceName>,
    pub(crate) reclaim: Option<u32>,
    pub(crate) moved_from: Option<ResourceName>,
    pub(crate) moved_to: Option<Owner>,
    pub(crate) share_with: BTreeSet<Owner>,
    pub(crate) backends: Backends,
    pub(crate) subnet: Option<SubnetRef>,
    pub(crate) ips: BTreeSet<IpAddr>,
    pub(crate) addresses: BTreeSet<ResourceName>,
    pub(crate) pools: BTreeSet<Pool>,
    pub(crate) last_known_ips: BTreeSet<IpAddr>,
    pub(crate) families: BTreeSet<IpFamily>,
    pub(crate) probe_port: Option<u16>,
    pub(crate) probe: ProbeSettings,
    pub(crate) balancing: Balancing,
    pub(crate) firewall: FirewallSettings,
    pub(crate) frontend: FrontendSettings,
    pub(crate) source_ranges: BTreeSet<IpNet>,
    pub(crate) target_tags: BTreeSet<ResourceName>,
    pub(crate) global_access: Option<bool>,
    pub(crate) publish: Publish,
    pub(crate) routes: BTreeSet<StaticRoute>,
    pub(crate) retain_address: bool,
    pub(crate) manage_firewall: bool,
    pub(crate) probe_firewall: bool,
    pub(crate) protect: bool,
    pub(crate) abandon: bool,
    pub(crate) skip_missing_instances: bool,
    pub(crate) labels: Labels,
    pub(crate) origin: Origin,
}

impl Spec {
    /// Starts on a load balancer. `id` is an [`Id`], or just a name.
    pub fn builder(
        id: impl Into<Id>,
        ports: impl IntoIterator<Item = Port>,
        backends: Backends,
    ) -> SpecBuilder {
        let spec = Self {
            id: id.into(),
            owner: None,
            project: None,
            region: None,
            ports: Ports(ports.into_iter().collect()),
            forwarding: Forwarding::default(),
            allow_interruption: false,
            adopt: BTreeSet::new(),
            adopt_firewalls: BTreeSet::new(),
            reclaim: None,
            moved_from: None,
            moved_to: None,
            share_with: BTreeSet::new(),
            backends,
            subnet: None,
            ips: BTreeSet::new(),
            addresses: BTreeSet::new(),
            pools: BTreeSet::new(),
            last_known_ips: BTreeSet::new(),
            families: BTreeSet::new(),
            probe_port: None,
            probe: ProbeSettings::default(),
            balancing: Balancing::default(),
            firewall: FirewallSettings::default(),
            frontend: FrontendSettings::default(),
            source_ranges: BTreeSet::new(),
            target_tags: BTreeSet::new(),
            global_access: None,
            publish: Publish::default(),
            routes: BTreeSet::new(),
            retain_address: false,
            manage_firewall: true,
            probe_firewall: true,
            protect: false,
            abandon: false,
            skip_missing_instances: false,
            labels: Labels::new(),
            origin: Origin(Maker::Program),
        };
        SpecBuilder { spec }
    }

    /// Which load balancer it describes.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// The owner that it must have, if it names one.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner.as_ref()
    }

    /// The project that it must be in, if it names one.
    pub fn project(&self) -> Option<&ProjectId> {
        self.project.as_ref()
    }

    /// The region that it must be in, if it names one.
    pub fn region(&self) -> Option<&ResourceName> {
        self.region.as_ref()
    }

    /// Refuses an owner, a project or a region other than the one that it names.
    pub(crate) fn check_is_for(&self, Identity { owner, region, .. }: &Identity) -> Result<(), Error> {
        let check = |key, named: Option<&str>, how: &str, actual: &str| match named {
            Some(named) if named != actual => {
                Err(Error::invalid(key, format!("it is for {named}, and cannot be applied {how} {actual}")))
            }
            _ => Ok(()),
        };
        check("owner", self.owner().map(Owner::as_str), "by", owner.as_str())?;
        check("project", self.project().map(ProjectId::as_str), "in", region.project().as_str())?;
        check("region", self.region().map(ResourceName::as_str), "in", region.name().as_str())
    }

    /// Whether it says who is admitted, in any way.
    pub(crate) fn has_sources(&self) -> bool {
        !self.source_ranges.is_empty() || self.firewall.has_sources()
    }

    pub(crate) fn admits_everyone(&self) -> bool {
        !self.has_sources() || self.source_ranges.iter().any(|range| range.prefix_len() == 0)
    }

    /// A route is for the VMs of every region.
    pub(crate) fn has_global_access(&self) -> bool {
        self.global_access.unwrap_or(!self.routes.is_empty())
    }

    /// Whether a firewall rule of its own admits the probes.
    pub(crate) fn admits_probes(&self) -> bool {
        self.manage_firewall && self.probe_firewall
    }

    /// Whether it gives its load balancer away, and so must not take it back.
    pub(crate) fn lets_go(&self) -> bool {
        self.abandon || self.moved_to.is_some()
    }

    /// The ports that it lists for a protocol.
    pub(crate) fn listed(&self, protocol: Protocol) -> PortSet {
        if self.ports.protocols().any(|listed| listed == protocol) {
            PortSet::of(&self.ports.of(protocol))
        } else {
            PortSet::default()
        }
    }

    /// The primary backends, and then those for failover.
    pub(crate) fn all_backends(&self) -> impl Iterator<Item = &Backends> {
        [&self.backends].into_iter().chain(&self.balancing.failover)
    }

    /// The load balancer that it takes over from, if it names one.
    pub fn moved_from(&self) -> Option<&ResourceName> {
        self.moved_from.as_ref()
    }

    /// The IPs that it names.
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.ips.iter().copied()
    }

    /// The subnet that it names, if it does.
    pub fn subnet(&self) -> Option<&SubnetRef> {
        self.subnet.as_ref()
    }

    /// Whether its address is to outlive it.
    pub fn retains_address(&self) -> bool {
        self.retain_address
    }
}

/// The settings of a [`Spec`]. A subnet, IP or family that is not set stays as it is in the cloud.
///
/// So does the field of a setting that a load balancer has never had, such as its logging or the interval of its
/// probes. Once set it is managed, and when it is left out again it goes back to its default.
#[derive(Clone, Debug)]
#[must_use]
pub struct SpecBuilder {
    pub(crate) spec: Spec,
}

impl SpecBuilder {
    /// The owner that it must have. A provisioner of another refuses it.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.spec.owner = Some(owner);
        self
    }

    /// The project that it must be in. A provisioner of another refuses it.
    pub fn project(mut self, project: ProjectId) -> Self {
        self.spec.project = Some(project);
        self
    }

    /// The region that it must be in. A provisioner of another refuses it.
    pub fn region(mut self, region: ResourceName) -> Self {
        self.spec.region = Some(region);
        self
    }

    /// The subnet of the IPs. A new load balancer's default is the provisioner's.
    pub fn subnet(mut self, subnet: SubnetRef) -> Self {
        self.spec.subnet = Some(subnet);
        self
    }

    /// Adds an IP to serve on, at most one of each family. The user's reservation of it is used, if there is one.
    pub fn ip(mut self, ip: IpAddr) -> Self {
        self.spec.ips.insert(ip);
        self
    }

    /// Adds an existing reservation to serve on, at most one of each family. It is never changed or deleted.
    pub fn address(mut self, name: ResourceName) -> Self {
        self.spec.addresses.insert(name);
        self
    }

    /// Adds blocks to the pool that every new IP must come from. An IP that it has already stays, wherever it is.
    pub fn ip_from(mut self, pool: Pool) -> Self {
        self.spec.pools.insert(pool);
        self
    }

    /// Adds an IP that was published earlier, to be taken again if the cloud has lost all trace of it.
    pub fn last_known_ip(mut self, ip: IpAddr) -> Self {
        self.spec.last_known_ips.insert(ip);
        self
    }

    /// How the ports are spread over forwarding rules. With the default, an edit of the ports cuts no other port.
    pub fn forwarding(mut self, forwarding: Forwarding) -> Self {
        self.spec.forwarding = forwarding;
        self
    }

    /// Consents to edits that cut traffic which it still wants. By default they are refused.
    pub fn allow_interruption(mut self, allow: bool) -> Self {
        self.spec.allow_interruption = allow;
        self
    }

    /// Adds a forwarding rule of a live load balancer that lbaddr did not make, to take over in place with its backend
    /// service and IP. It has no effect once the load balancer exists.
    pub fn adopt(mut self, rule: ResourceName) -> Self {
        self.spec.adopt.insert(rule);
        self
    }

    /// Adds a firewall rule of the adopted load balancer, which one of lbaddr's then replaces. All others stay.
    pub fn adopt_firewall_rule(mut self, rule: ResourceName) -> Self {
        self.spec.adopt_firewalls.insert(rule);
        self
    }

    /// Lets [`adopt`](Self::adopt) take back a load balancer that was adopted before and then abandoned. `time` is 1
    /// the first time, and then counts up, so that a spec from before the abandon never undoes it.
    pub fn reclaim(mut self, time: u32) -> Self {
        self.spec.reclaim = Some(time);
        self
    }

    /// Takes over lbaddr's load balancer of this name in place. The name may be its own. Another owner must have
    /// agreed, with [`moved_to`](Self::moved_to). It has no effect once the load balancer exists.
    pub fn moved_from(mut self, name: ResourceName) -> Self {
        self.spec.moved_from = Some(name);
        self
    }

    /// Lets another owner take the load balancer over. Once it has gone, this spec makes no new one, and has no IP.
    pub fn moved_to(mut self, owner: Owner) -> Self {
        self.spec.moved_to = Some(owner);
        self
    }

    /// Adds an owner whose load balancers may serve on its addresses.
    pub fn share_with(mut self, owner: Owner) -> Self {
        self.spec.share_with.insert(owner);
        self
    }

    /// Adds a family to serve. With none, a new load balancer serves those of its IPs, or else IPv4.
    pub fn family(mut self, family: IpFamily) -> Self {
        self.spec.families.insert(family);
        self
    }

    /// Adds a range that the firewall admits. With no source of any kind, a new load balancer admits everyone; an
    /// edit does so only for `0.0.0.0/0` or `::/0`.
    pub fn source_range(mut self, range: IpNet) -> Self {
        self.spec.source_ranges.insert(range.trunc());
        self
    }

    /// Adds a network tag of the VMs that the firewall rules apply to. With none they apply to all.
    pub fn target_tag(mut self, tag: ResourceName) -> Self {
        self.spec.target_tags.insert(tag);
        self
    }

    /// Lets clients in other regions connect. The default is no, unless it has routes.
    pub fn global_access(mut self, allow: bool) -> Self {
        self.spec.global_access = Some(allow);
        self
    }

    /// Keeps the address when the load balancer is deleted, for a later one of the same name to take back.
    pub fn retain_address(mut self, retain: bool) -> Self {
        self.spec.retain_address = retain;
        self
    }

    /// Whether to have firewall rules for traffic and probes. The default is yes; no deletes those that exist.
    pub fn manage_firewall(mut self, manage: bool) -> Self {
        self.spec.manage_firewall = manage;
        self
    }

    /// Whether to have a firewall rule for probes. The default is yes; no leaves them to a rule of the network's.
    pub fn probe_firewall(mut self, manage: bool) -> Self {
        self.spec.probe_firewall = manage;
        self
    }

    /// Has every delete and every change of IP refused, until a spec without this has been applied.
    pub fn protect(mut self, protect: bool) -> Self {
        self.spec.protect = protect;
        self
    }

    /// Gives the load balancer up, as [`Provisioner::abandon`](super::Provisioner::abandon) does. From then on this
    /// spec makes and adopts nothing, and has no IP.
    pub fn abandon(mut self, abandon: bool) -> Self {
        self.spec.abandon = abandon;
        self
    }

    /// Leaves out instances that do not exist, instead of failing. For lists that may lag behind the cloud.
    pub fn skip_missing_instances(mut self, skip: bool) -> Self {
        self.spec.skip_missing_instances = skip;
        self
    }

    /// Adds a label of the forwarding rules and of our addresses.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.labels.insert(key.into(), value.into());
        self
    }

    /// Checks the settings, as far as that needs no cloud.
    ///
    /// # Errors
    /// [`Error::Invalid`], naming the field as a file spells it.
    pub fn build(self) -> Result<Spec, Error> {
        let (spec, mistakes) = self.check();
        mistakes.into_iter().next().map_or(Ok(spec), |mistake| Err(mistake.into_error()))
    }
}
