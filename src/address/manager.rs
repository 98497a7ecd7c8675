//! The manager of one address, and its settings.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc, time::Duration};

use super::{
    Change, Error, Held, HoldPlan, Identity, MAX_SHARES, Owner, Picker, Pool, ServiceName, Wanted,
    lock::DEFAULT_TIMEOUT,
    reader::{Listing, Reader},
    release::Releasable,
    turn::end_turn,
};
use crate::{
    compute::{
        AddressService, AddressType, IpFamily, Kind, Link, NetworkTier, Region, ResourceName, SubnetRef,
    },
    converge::when_settled,
};

/// Keeps an IP reserved under one name. Call [`hold`](Self::hold) before you create a forwarding rule, and
/// [`release`](Self::release) after you delete it for good.
///
/// It remembers nothing: ownership is read from the cloud, so a new manager with the same settings carries
/// on where a crashed one stopped. Any number of managers may work on one name at once: they take turns.
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::{AddressManager, address::Ownership};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = Arc::new(lbaddr_fakes::FakeCloud::new());
/// let manager = AddressManager::builder(cloud, "demo/us-central1".parse()?, "cart".parse()?)
///     .owner("prod-1".parse()?)
///     .service("shop/cart".parse()?)
///     .ip("10.128.0.50".parse()?)
///     .build()?;
///
/// let held = manager.hold().await?;
/// assert_eq!((held.ip, held.ownership), ("10.128.0.50".parse()?, Ownership::Managed));
/// manager.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct AddressManager {
    pub(super) cloud: Arc<dyn AddressService>,
    pub(super) identity: Identity,
    pub(super) wanted: Wanted,
    /// The forwarding rules that may be using the IP.
    pub(super) rules: Vec<Link>,
    /// The owners who may use the address. With `None` they stay as they are.
    pub(super) share_with: Option<BTreeSet<Owner>>,
    pub(super) replace: bool,
    pub(super) force: bool,
    pub(super) timeout: Duration,
}

impl AddressManager {
    /// Starts on a manager of the address `name` in `region`.
    pub fn builder(
        cloud: Arc<dyn AddressService>,
        region: Region,
        name: ResourceName,
    ) -> AddressManagerBuilder {
        let service = ServiceName::from(&name);
        let identity = Identity { region, name, service, owner: Owner::default(), adopt_unmarked: false };
        let rules = vec![identity.link(Kind::ForwardingRule)];
        let wanted = Wanted::default();
        let manager = Self {
            cloud,
            identity,
            wanted,
            rules,
            share_with: None,
            replace: true,
            force: false,
            timeout: DEFAULT_TIMEOUT,
        };
        AddressManagerBuilder { manager, subnet: None }
    }

    /// Makes sure that a reservation holds the IP, and returns the IP and whose the reservation is.
    ///
    /// | What is there | What happens |
    /// |---|---|
    /// | Ours, and it fits | Nothing is written |
    /// | Nothing | It is reserved |
    /// | Only our forwarding rule, and no IP is asked for | The IP that the rule serves on is held |
    /// | The user's reservation of the IP | It is validated and used |
    /// | Ours, with another IP, type, family or subnet | It is replaced, once the new IP is secured |
    ///
    /// If the future is dropped, all that it made is marked as ours: another hold finishes the job, and a
    /// release removes it.
    ///
    /// # Errors
    /// If the name or the IP is someone else's, an address does not fit, or the cloud fails. An IP that an
    /// earlier hold returned is still reserved then, unless its replacement had already been secured.
    pub async fn hold(&self) -> Result<Held, Error> {
        self.hold_with(None, &Picker::default()).await
    }

    /// Says what [`hold`](Self::hold) would do, and writes nothing.
    ///
    /// # Errors
    /// As `hold`, except that an ephemeral user of the IP shows only after an insert.
    pub async fn plan_hold(&self) -> Result<HoldPlan, Error> {
        self.describe_hold().await
    }

    /// Deletes our address, and returns what was deleted: nothing, if it was already gone or the IP is under
    /// a reservation that the user named.
    ///
    /// # Errors
    /// If the address with our name is not ours, serves a load balancer of ours or, unless
    /// [forced](AddressManagerBuilder::force), is a route's next hop or has users that were not expected; or if
    /// the cloud fails.
    pub async fn release(&self) -> Result<Vec<Change>, Error> {
        let lock = self.lock("release");
        let released = lock.renewing(self.release_in_turn(&lock)).await;
        end_turn(&lock, released.as_ref().err()).await;
        changes(released?)
    }

    /// Says what [`release`](Self::release) would delete, and writes nothing.
    ///
    /// # Errors
    /// As `release`.
    pub async fn plan_release(&self) -> Result<Vec<Change>, Error> {
        changes(when_settled(|| self.releasable()).await?)
    }

    pub(super) fn reader<'a>(&'a self, listing: Option<&'a Listing>) -> Reader<'a> {
        Reader { cloud: &*self.cloud, identity: &self.identity, listing }
    }
}

fn changes(Releasable { addresses, refusal, .. }: Releasable) -> Result<Vec<Change>, Error> {
    refusal.map_or_else(|| Ok(addresses.iter().map(Change::delete).collect()), Err)
}

impl fmt::Debug for AddressManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("AddressManager");
        fields.field("identity", &self.identity).field("wanted", &self.wanted).finish_non_exhaustive()
    }
}

/// The settings of an [`AddressManager`].
///
/// Whatever is not set is kept from the address that exists; defaults apply only to a new one.
#[derive(Clone, Debug)]
#[must_use]
pub struct AddressManagerBuilder {
    manager: AddressManager,
    subnet: Option<SubnetRef>,
}

impl AddressManagerBuilder {
    /// The installation that owns the address. The default is `default`.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.manager.identity.owner = owner;
        self
    }

    /// The service that the address is for. The default is the address's name.
    pub fn service(mut self, service: ServiceName) -> Self {
        self.manager.identity.service = service;
        self
    }

    /// The IP to hold. Without one the cloud picks.
    pub fn ip(mut self, ip: IpAddr) -> Self {
        self.manager.wanted.ip = Some(ip);
        self
    }

    /// Adds blocks to the pool that a new IP comes from. An IP that is held already stays, wherever it is.
    pub fn ip_from(mut self, pool: Pool) -> Self {
        self.manager.wanted.pool = Pool::union(self.manager.wanted.pool.iter().chain([&pool]));
        self
    }

    /// The subnet of the IP. The default is `default`; an external IPv4 address has none.
    pub fn subnet(mut self, subnet: SubnetRef) -> Self {
        self.subnet = Some(subnet);
        self
    }

    /// Internal, which is the default, or external.
    pub fn address_type(mut self, address_type: AddressType) -> Self {
        self.manager.wanted.address_type = Some(address_type);
        self
    }

    /// The family. The default is that of the IP, or else IPv4.
    pub fn family(mut self, family: IpFamily) -> Self {
        self.manager.wanted.family = Some(family);
        self
    }

    /// Reserves the IP so that several forwarding rules can use it, and demands that of a user's address.
    ///
    /// A purpose cannot change, so an unshared address of ours is kept: see [`Held::shared`].
    pub fn shared(mut self, shared: bool) -> Self {
        self.manager.wanted.shared = shared;
        self
    }

    /// The other owners whose load balancers may use the address. An empty list takes that back; those that use it
    /// already stay.
    pub fn share_with(mut self, owners: impl IntoIterator<Item = Owner>) -> Self {
        self.manager.share_with.get_or_insert_default().extend(owners);
        self
    }

    /// The network tier of an external address. The default is the project's.
    pub fn tier(mut self, tier: NetworkTier) -> Self {
        self.manager.wanted.tier = Some(tier);
        self
    }

    /// Adds a forwarding rule that may be using the IP. The rule with the address's own name always may.
    pub fn used_by(mut self, rule: ResourceName) -> Self {
        self.manager.rules.push(self.manager.identity.region.link(Kind::ForwardingRule, &rule));
        self
    }

    /// Takes an address with our name and no description as ours, to be replaced and released.
    pub fn adopt_unmarked(mut self, adopt: bool) -> Self {
        self.manager.identity.adopt_unmarked = adopt;
        self
    }

    /// Whether a hold may give up our IP for another. The default is yes; with no, it fails with
    /// [`Error::ReplaceNeeded`].
    pub fn replace(mut self, replace: bool) -> Self {
        self.manager.replace = replace;
        self
    }

    /// Lets a release delete our address whoever uses it or routes to it. Users keep the IP as an ephemeral one.
    ///
    /// It never lets a release delete what is not ours, or what a load balancer of ours uses.
    pub fn force(mut self, force: bool) -> Self {
        self.manager.force = force;
        self
    }

    /// The longest wait for another run that is changing the address. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.manager.timeout = timeout;
        self
    }

    /// Makes the manager, and sends nothing.
    ///
    /// # Errors
    /// [`Error::Invalid`], if the settings contradict each other.
    pub fn build(self) -> Result<AddressManager, Error> {
        let Self { mut manager, subnet } = self;
        let subnet = subnet.map(|subnet| subnet.resolve(&manager.identity.region));
        manager.wanted.subnet = subnet.transpose().map_err(Error::invalid)?;
        manager.wanted.check()?;
        if manager.share_with.as_ref().is_some_and(|owners| owners.len() > MAX_SHARES) {
            return Err(Error::invalid(format!("an address can be shared with at most {MAX_SHARES} owners")));
        }
        Ok(manager)
    }
}
