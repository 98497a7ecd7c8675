//! Plans the writes of a hold, and makes them.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::{
    AddressManager, Candidates, Change, Choice, Error, HOLDER_LABEL, Held, HoldPlan, Holder, Marker,
    Mismatch, Owner, Ownership, Picker, Requester, Standing, Target, Wanted, choose,
    lock::{Anchor, Lock},
    reader::{Listing, Named, Reader},
    reserve, share_labels,
    sharing::{share, shares_of},
    turn::end_turn,
    users::other_users,
};
use crate::{
    compute::{self, Address, AddressType, ErrorKind, Kind, Labels, Subnetwork, if_found},
    converge::{Reconcile, converge, when_settled},
};

/// A run that replaces the IP has no address, and so no lock, between its last two writes. Whoever was waiting for it
/// looks this many more times, a second apart, before it believes that the address was released.
const LOOKS_AFTER_A_WAIT: usize = 10;

#[derive(PartialEq)]
enum Write {
    Reserve(Address),
    Delete(Address),
    /// Replaces the labels that share the holder.
    Share(Labels),
}

/// The writes that end in a held IP.
pub(crate) struct Plan {
    writes: Vec<Write>,
    /// The address that holds the IP afterwards: as it is now, or as the last write sends it.
    holder: Address,
    ownership: Ownership,
    /// The request, with what it kept from an address that the writes delete.
    wanted: Wanted,
    /// The labels that are to share the holder, if they are asked for or kept.
    shares: Option<Labels>,
}

impl Plan {
    fn deletes(&self) -> bool {
        self.writes.iter().any(|write| matches!(write, Write::Delete(_)))
    }
}

struct Run<'a> {
    manager: &'a AddressManager,
    picker: &'a Picker,
    lock: &'a Lock<'a>,
    /// Whether it has begun to delete the address under the hold's own name, or the last one that carried the lock.
    has_freed_name: bool,
    /// The address under that name that it has begun to delete.
    stale: Option<Address>,
}

impl Run<'_> {
    /// A plan that was made while no other request was changing the address. If it deletes, the lock is held.
    async fn in_turn(&self, previous: Option<&Plan>, mut listing: Option<&Listing>) -> Result<Plan, Error> {
        let (manager, mut looks_left) = (self.manager, 0);
        loop {
            let (reader, is_listed) = (manager.reader(listing), listing.is_some_and(Listing::is_complete));
            listing = None;
            let named = match reader.named().await {
                Err(_) if is_listed => continue,
                named => named?,
            };
            if named.first.is_none() && named.second.is_none() && looks_left > 0 {
                looks_left -= 1;
                sleep(Duration::from_secs(1)).await;
                continue;
            }
            let (anchors, first) = (manager.anchors(&named), named.first.clone());
            let planned = manager.decide(previous, named, reader).await;
            // A listing may be minutes old: too old to delete or to refuse by. An insert finds out for itself.
            if is_listed && planned.as_ref().map_or(true, Plan::deletes) {
                continue;
            }
            if let (Ok(plan), Some(first), true) = (&planned, first, self.has_freed_name)
                && self.stale.as_ref().is_none_or(|stale| (stale.id, stale.ip) != (first.id, first.ip))
                && let Some(ip) = first.ip.filter(|_| plan.writes.contains(&Write::Delete(first.clone())))
            {
                return Err(Error::Overtaken { address: first.link, ip });
            }
            if manager.take_turn(self.lock, anchors, planned.as_ref().is_ok_and(Plan::deletes)).await? {
                return planned;
            }
            looks_left = LOOKS_AFTER_A_WAIT;
        }
    }

    /// Returns the address that the last write reserved.
    async fn write(&mut self, plan: &Plan) -> Result<Option<Address>, Error> {
        let (manager, cloud) = (self.manager, &*self.manager.cloud);
        let mut reserved: Option<Address> = None;
        for (position, write) in plan.writes.iter().enumerate() {
            match write {
                Write::Delete(address) => {
                    if address.link == plan.holder.link {
                        self.stale = Some(address.clone());
                    }
                    let next = plan.writes.get(position + 1);
                    self.has_freed_name |= address.link == plan.holder.link
                        || matches!(next, Some(Write::Reserve(next)) if next.link == plan.holder.link);
                    manager.delete_in_turn(self.lock, address).await?;
                }
                Write::Share(labels) => share(cloud, &plan.holder.link, labels).await?,
                Write::Reserve(body) => {
                    let mut body = body.clone();
                    body.ip = body.ip.or(reserved.as_ref().and_then(movable_ip));
                    let address = match (body.ip, &manager.wanted.pool) {
                        (None, Some(pool)) => {
                            self.picker
                                .reserve(cloud, &manager.identity.region, &body, pool, &manager.rules)
                                .await?
                        }
                        _ => reserve(cloud, &body, &manager.rules).await?,
                    };
                    // The second name carries the lock once the first is gone.
                    if let Some(anchor) =
                        Anchor::of_address(&address).filter(|_| body.link != plan.holder.link)
                    {
                        self.lock.take_new(&anchor).await?;
                    }
                    reserved = Some(address);
                }
            }
        }
        Ok(reserved)
    }
}

impl Reconcile for Run<'_> {
    type Plan = Plan;
    type Output = Held;
    type Error = Error;

    async fn plan(&mut self, previous: Option<&Plan>) -> Result<Plan, Error> {
        self.in_turn(previous, None).await
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Held, Error> {
        let reserved = self.lock.unless_lost(self.write(plan)).await?;
        self.manager.held(plan, reserved.as_ref().unwrap_or(&plan.holder))
    }

    fn same_writes(one: &Plan, other: &Plan) -> bool {
        one.writes == other.writes
    }
}

impl AddressManager {
    pub(super) async fn describe_hold(&self) -> Result<HoldPlan, Error> {
        let reader = self.reader(None);
        let plan = when_settled(|| async { self.decide(None, reader.named().await?, reader).await }).await?;
        if let (None, Some(pool)) = (plan.holder.ip, &self.wanted.pool) {
            Picker::default().pick(&*self.cloud, &self.identity.region, &plan.holder, pool, false).await?;
        }
        let changes = plan.writes.iter().map(|write| match write {
            Write::Reserve(address) => Change::reserve(address),
            Write::Delete(address) => Change::delete(address),
            Write::Share(labels) => Change::Share {
                name: plan.holder.link.name().clone(),
                owners: labels.values().cloned().collect(),
            },
        });
        let Plan { holder, ownership, .. } = &plan;
        let name = holder.link.name().clone();
        Ok(HoldPlan { name, ip: holder.ip, ownership: *ownership, changes: changes.collect() })
    }

    pub(super) async fn hold_with(&self, listing: Option<&Listing>, picker: &Picker) -> Result<Held, Error> {
        let lock = &self.lock(&format!("{:?}", self.wanted));
        let mut run = Run { manager: self, picker, lock, has_freed_name: false, stale: None };
        let work = async {
            let planned = run.in_turn(None, listing).await;
            converge(&mut run, planned).await
        };
        let held = lock.renewing(Box::pin(work)).await;
        end_turn(lock, held.as_ref().err()).await;
        held
    }

    async fn decide(&self, previous: Option<&Plan>, named: Named, reader: Reader<'_>) -> Result<Plan, Error> {
        let wanted = previous.map_or(&self.wanted, |previous| &previous.wanted);
        let asked = self.share_with.as_ref().map(|owners| share_labels(owners.iter().map(Owner::as_str)));
        let kept = previous.and_then(|previous| previous.shares.clone());
        let shares = asked.or(kept).or(named.first.as_ref().map(shares_of));

        let is_new = named.first.is_none() && named.second.is_none() && wanted.ip.is_none();
        let served = if is_new { self.served_ip(wanted).await? } else { None };
        let mut plan = match served {
            // The rule is read again with each plan, since it may have moved.
            Some(served) => {
                Plan { wanted: wanted.clone(), ..self.reservation(&served, true, named, reader).await? }
            }
            None => self.reservation(wanted, false, named, reader).await?,
        };
        // Anyone may use the user's reservation, and we never change it.
        if plan.ownership == Ownership::Managed {
            plan.shares = shares;
        }
        if let Some(shares) = plan.shares.clone().filter(|shares| *shares != shares_of(&plan.holder)) {
            if self.identity.standing(&plan.holder) == Standing::OurBalancers {
                let (address, balancer) = (plan.holder.link, self.identity.name.clone());
                return Err(Error::UsedByBalancer { address, balancer });
            }
            plan.writes.push(Write::Share(shares));
        }
        Ok(plan)
    }

    /// The request for the IP that one of our forwarding rules serves on, if one does.
    async fn served_ip(&self, wanted: &Wanted) -> Result<Option<Wanted>, Error> {
        for link in &self.rules {
            let read = if_found(self.cloud.get_forwarding_rule(link).await);
            let Some(rule) = read.map_err(|cause| Error::cloud("read", link, cause))? else { continue };
            let is_anothers = rule.labels.contains_key(HOLDER_LABEL)
                || Marker::parse(&rule.description).is_some_and(|marker| !self.identity.matches(&marker));
            if !is_anothers && let Some(served) = wanted.on_ip_of(&rule) {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    /// The writes that end in a reservation of what is `wanted`. With `has_ip`, that IP is ours already.
    async fn reservation(
        &self,
        wanted: &Wanted,
        has_ip: bool,
        Named { first, second }: Named,
        reader: Reader<'_>,
    ) -> Result<Plan, Error> {
        let identity = &self.identity;
        let mut candidates =
            Candidates { current: first.as_ref().or(second.as_ref()), has_ip, ..Candidates::default() };
        match first.as_ref().map(|first| (first, identity.standing(first))) {
            Some((first, Standing::Foreign(Holder::User))) => {
                (candidates.named, candidates.has_ip) = (Some(first), true)
            }
            Some((first, Standing::Foreign(holder))) => {
                return Err(Error::NotOurs { address: first.link.clone(), holder });
            }
            Some((first, Standing::Ours | Standing::OurBalancers)) => {
                self.check_replaceable(wanted, first).await?;
                candidates.own.push(first);
            }
            None => {}
        }
        let using = |holder: &Address, ownership, wanted| {
            let unused = second.iter().chain(&first).filter(|unused| unused.link != holder.link);
            let writes = unused.cloned().map(Write::Delete).collect();
            Plan { writes, holder: holder.clone(), ownership, wanted, shares: None }
        };
        let target = match choose(identity, Requester::Hold, wanted, &candidates)? {
            Choice::Keep(fitting) | Choice::Borrow(fitting) => {
                let ownership = if candidates.named.is_some() { Ownership::User } else { Ownership::Managed };
                info!(address = %identity.name, ?ownership, "the address with our name fits; keeping it");
                return Ok(using(fitting, ownership, wanted.clone()));
            }
            Choice::Promote(target) | Choice::Reserve(target) => target,
        };
        let pinned = if candidates.current.is_some() { target.as_wanted() } else { wanted.clone() };
        let is_secured = second.as_ref().is_some_and(|second| self.secures(&target, second));
        if !is_secured && let Some(users_own) = self.look_further(wanted, &target, candidates, reader).await?
        {
            info!(address = %identity.name, reservation = %users_own.link.name(), "the user has reserved the IP; using that");
            return Ok(using(&users_own, Ownership::User, pinned));
        }

        // An address that is replaced goes only once the new IP is secured under the second name.
        let mut marker = Marker::hold(&identity.owner, &identity.service);
        let mut holder = target.address(identity.link(Kind::Address), &marker);
        let (secured, abandoned) = if is_secured { (second, None) } else { (None, second) };
        let mut writes: Vec<Write> = abandoned.map(Write::Delete).into_iter().collect();
        if let Some(secured) = secured {
            info!(address = %identity.name, "the new IP is under our second name; moving it");
            holder.ip = holder.ip.or(movable_ip(&secured));
            writes.extend(first.into_iter().chain([secured]).map(Write::Delete));
        } else if let Some(stale) = first {
            marker.second_name_of = Some(identity.name.clone());
            let second =
                target.address(identity.region.link(Kind::Address, &identity.second_name()), &marker);
            writes.extend([Write::Reserve(second.clone()), Write::Delete(stale), Write::Delete(second)]);
        } else {
            info!(address = %identity.name, "absent; reserving it");
        }
        writes.push(Write::Reserve(holder.clone()));
        Ok(Plan { writes, holder, ownership: Ownership::Managed, wanted: pinned, shares: None })
    }

    /// Refuses to go on if our address does not fit and may not be given up.
    async fn check_replaceable(&self, wanted: &Wanted, own: &Address) -> Result<(), Error> {
        let (Some(ip), Some(mismatch)) = (own.ip, wanted.staleness(own)) else { return Ok(()) };
        self.check_deletable(own, false).await?;
        if !self.replace {
            return Err(Error::ReplaceNeeded { address: own.link.clone(), ip, mismatch });
        }
        info!(address = %self.identity.name, %ip, %mismatch, "ours is stale; replacing it");
        Ok(())
    }

    /// Whether an address that an earlier run left under the second name proves the target obtainable.
    fn secures(&self, target: &Target, second: &Address) -> bool {
        target.as_wanted().staleness(second).is_none()
            && other_users(second, |rule| self.rules.contains(rule)).is_empty()
    }

    /// Chooses again with the reads that only a new IP needs. Returns the user's reservation of it, if any.
    async fn look_further(
        &self,
        wanted: &Wanted,
        target: &Target,
        candidates: Candidates<'_>,
        reader: Reader<'_>,
    ) -> Result<Option<Address>, Error> {
        let others = reader.others_with_ip(target.ip).await?;
        let candidates = Candidates { with_ip: others.iter().collect(), ..candidates };
        if let Choice::Borrow(users_own) = choose(&self.identity, Requester::Hold, wanted, &candidates)? {
            return Ok(Some(users_own.clone()));
        }
        let Some(link) = &target.subnet else { return Ok(None) };
        let subnet = reader.subnet(link).await?;
        match choose(
            &self.identity,
            Requester::Hold,
            wanted,
            &Candidates { subnet: Some(&subnet), ..candidates },
        ) {
            Ok(_) => Ok(None),
            Err(outside) => Err(in_another_subnet(&others, &subnet, reader).await.unwrap_or(outside)),
        }
    }

    fn held(&self, plan: &Plan, holder: &Address) -> Result<Held, Error> {
        let no_ip =
            || Error::cloud("read", &holder.link, compute::Error::new(ErrorKind::NotReady, "it has no IP"));
        let ip = holder.ip.ok_or_else(no_ip)?;
        let name = holder.link.name().clone();
        if self.wanted.shared && !holder.is_shared() {
            warn!(address = %name, %ip, "not shared, and cannot become so without giving up the IP");
        }
        if let Some(pool) = self.wanted.pool.as_ref().filter(|pool| !pool.contains(ip)) {
            warn!(address = %name, %ip, %pool, "the IP is outside the pool, and stays");
        }
        info!(address = %self.identity.name, %ip, ownership = ?plan.ownership, "held");
        Ok(Held { name, ip, ownership: plan.ownership, shared: holder.is_shared() })
    }
}

/// A clearer error than "outside the subnet", if the IP is reserved elsewhere in the same VPC.
async fn in_another_subnet(others: &[Address], subnet: &Subnetwork, reader: Reader<'_>) -> Option<Error> {
    for other in others {
        let Some(actual) = &other.subnetwork else { continue };
        if reader.subnet(actual).await.is_ok_and(|actual| actual.network == subnet.network) {
            let mismatch = Mismatch::Subnet { expected: subnet.link.clone(), actual: Some(actual.clone()) };
            return Some(Error::Mismatch { address: other.link.clone(), mismatch });
        }
    }
    None
}

/// An external IP that is released goes back to Google's pool, and cannot be asked for again.
fn movable_ip(address: &Address) -> Option<std::net::IpAddr> {
    address.ip.filter(|_| address.effective_type() == AddressType::Internal)
}
