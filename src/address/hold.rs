//! Decides how to hold an IP, and does it.

use tracing::{info, warn};

use super::{
    AddressManager, Change, Error, Held, HoldPlan, Holder, Marker, Mismatch, Ownership, Patience, Source,
    Standing, Target, Wanted, check_users, delete,
    reader::{Listing, Named, Reader},
    reserve,
    reserve::strangers,
};
use crate::compute::{self, Address, AddressType, ErrorKind, Kind};

/// How often a hold starts over, other than to wait for a running operation.
const ROUNDS: usize = 5;

#[derive(PartialEq)]
enum Step {
    Reserve(Address),
    Delete(Address),
}

/// The writes that end in a held IP.
struct Course {
    steps: Vec<Step>,
    /// The address that holds the IP afterwards: as it is now, or as the last step sends it.
    holder: Address,
    ownership: Ownership,
    /// The request, with what it kept from an address that the steps delete.
    pinned: Option<Wanted>,
}

impl Course {
    fn using(holder: Address, ownership: Ownership, unwanted: impl IntoIterator<Item = Address>) -> Self {
        Self { steps: unwanted.into_iter().map(Step::Delete).collect(), holder, ownership, pinned: None }
    }
}

impl AddressManager {
    pub(super) async fn describe_hold(&self) -> Result<HoldPlan, Error> {
        let course = self.decide(&self.wanted, self.reader(None)).await?;
        let changes = course.steps.iter().map(|step| match step {
            Step::Reserve(address) => Change::reserve(address),
            Step::Delete(address) => Change::delete(address),
        });
        let Course { holder, ownership, .. } = &course;
        let name = holder.link.name().clone();
        Ok(HoldPlan { name, ip: holder.ip, ownership: *ownership, changes: changes.collect() })
    }

    pub(super) async fn hold_with(&self, listing: Option<&Listing>) -> Result<Held, Error> {
        let mut wanted = self.wanted.clone();
        let mut course = self.decide(&wanted, self.reader(listing)).await?;
        // A batch's listing may be minutes old, which is too old to delete by.
        if listing.is_some() && course.steps.iter().any(|step| matches!(step, Step::Delete(_))) {
            course = self.decide(&wanted, self.reader(None)).await?;
        }
        let (mut patience, mut rounds) = (Patience::default(), 0);
        loop {
            let error = match self.carry_out(&course).await {
                Err(error) if error.calls_for_another_look() => error,
                held => return held,
            };
            info!(address = %self.identity.name, %error, "looking again");
            let cause = error.cloud_error();
            let is_busy = cause.is_some_and(compute::Error::suggests_running_operation);
            if is_busy {
                patience.wait_for(&course.holder.link).await.map_err(|_| error.clone())?;
            } else {
                rounds += 1;
            }
            wanted = course.pinned.take().unwrap_or(wanted);
            let next = self.decide(&wanted, self.reader(None)).await?;
            let may_pass = is_busy || cause.is_some_and(compute::Error::is_outcome_unknown);
            if rounds == ROUNDS || (next.steps == course.steps && !may_pass) {
                return Err(error);
            }
            course = next;
        }
    }

    async fn decide(&self, wanted: &Wanted, reader: Reader<'_>) -> Result<Course, Error> {
        let name = &self.identity.name;
        let Named { first, second } = reader.named().await?;
        let Some(first) = first else { return self.obtain(wanted, reader, None, second).await };

        let ownership = match self.identity.standing(&first) {
            Standing::Ours | Standing::OurBalancers => Ownership::Managed,
            Standing::Foreign(Holder::User) => Ownership::User,
            Standing::Foreign(holder) => return Err(Error::NotOurs { address: first.link, holder }),
        };
        let ours = ownership == Ownership::Managed;
        if let (true, Some(ip), Some(mismatch)) = (ours, first.ip, wanted.staleness(&first)) {
            self.check_deletable(&first, false).await?;
            if !self.replace {
                return Err(Error::ReplaceNeeded { address: first.link, ip, mismatch });
            }
            info!(address = %name, %ip, %mismatch, "ours is stale; replacing it");
            return self.obtain(wanted, reader, Some(first), second).await;
        }
        wanted.validate(&first, ours)?;
        check_users(&first, ours)?;
        info!(address = %name, ?ownership, "the address with our name fits; keeping it");
        Ok(Course::using(first, ownership, second))
    }

    /// Plans for an IP that our name does not hold yet. `stale` goes only once that IP is secured.
    async fn obtain(
        &self,
        wanted: &Wanted,
        reader: Reader<'_>,
        stale: Option<Address>,
        second: Option<Address>,
    ) -> Result<Course, Error> {
        let identity = &self.identity;
        let target = wanted.resolve(&identity.region, stale.as_ref().or(second.as_ref()))?;
        let pinned = (stale.is_some() || second.is_some()).then(|| target.as_wanted());
        let (secured, abandoned) = match second {
            Some(second) if self.secures(&target, &second) => (Some(second), None),
            second => (None, second),
        };
        if secured.is_none()
            && let Some(users_own) = self.find_source(&target, reader).await?
        {
            wanted.validate(&users_own, false)?;
            check_users(&users_own, false)?;
            info!(address = %identity.name, reservation = %users_own.link.name(), "the user has reserved the IP; using that");
            return Ok(Course {
                pinned,
                ..Course::using(users_own, Ownership::User, abandoned.into_iter().chain(stale))
            });
        }

        let mut marker = Marker::hold(&identity.owner, &identity.service);
        let mut holder = target.address(identity.link(Kind::Address), &marker);
        let mut steps: Vec<Step> = abandoned.map(Step::Delete).into_iter().collect();
        if let Some(secured) = secured {
            info!(address = %identity.name, "the new IP is under our second name; moving it");
            holder.ip = holder.ip.or(movable_ip(&secured));
            steps.extend(stale.into_iter().chain([secured]).map(Step::Delete));
        } else if let Some(stale) = stale {
            marker.second_name_of = Some(identity.name.clone());
            let second =
                target.address(identity.region.link(Kind::Address, &identity.second_name()), &marker);
            steps.extend([Step::Reserve(second.clone()), Step::Delete(stale), Step::Delete(second)]);
        } else {
            info!(address = %identity.name, "absent; reserving it");
        }
        steps.push(Step::Reserve(holder.clone()));
        Ok(Course { steps, holder, ownership: Ownership::Managed, pinned })
    }

    /// Whether an address that an earlier run left under the second name proves the target obtainable.
    fn secures(&self, target: &Target, second: &Address) -> bool {
        target.as_wanted().staleness(second).is_none() && strangers(second, &self.rules).is_empty()
    }

    /// Finds the user's reservation of the target's IP, or else checks that we could make our own.
    async fn find_source(&self, target: &Target, reader: Reader<'_>) -> Result<Option<Address>, Error> {
        let found = match target.ip {
            Some(ip) => reader.with_ip(ip).await?,
            None => Vec::new(),
        };
        let is_foreign = |address: &&Address| matches!(self.identity.standing(address), Standing::Foreign(_));
        let others: Vec<&Address> = found.iter().filter(is_foreign).collect();
        if let Source::Borrow(address) = target.source(&self.identity, &others)? {
            return Ok(Some(address.clone()));
        }
        let Some(link) = &target.subnet else { return Ok(None) };
        let subnet = reader.subnet(link).await?;
        let Err(outside) = target.check_range(&subnet) else { return Ok(None) };
        for other in others {
            let Some(actual) = &other.subnetwork else { continue };
            if reader.subnet(actual).await.is_ok_and(|actual| actual.network == subnet.network) {
                let mismatch = Mismatch::Subnet { expected: link.clone(), actual: Some(actual.clone()) };
                return Err(Error::Mismatch { address: other.link.clone(), mismatch });
            }
        }
        Err(outside)
    }

    async fn carry_out(&self, course: &Course) -> Result<Held, Error> {
        let mut reserved: Option<Address> = None;
        for step in &course.steps {
            match step {
                Step::Delete(address) => delete(&*self.cloud, &address.link).await?,
                Step::Reserve(body) => {
                    let mut body = body.clone();
                    body.ip = body.ip.or(reserved.as_ref().and_then(movable_ip));
                    reserved = Some(reserve(&*self.cloud, &body, &self.rules).await?);
                }
            }
        }
        let holder = reserved.as_ref().unwrap_or(&course.holder);
        let no_ip =
            || Error::cloud("read", &holder.link, compute::Error::new(ErrorKind::NotReady, "it has no IP"));
        let ip = holder.ip.ok_or_else(no_ip)?;
        let name = holder.link.name().clone();
        if self.wanted.shared && !holder.is_shared() {
            warn!(address = %name, %ip, "not shared, and cannot become so without giving up the IP");
        }
        info!(address = %self.identity.name, %ip, ownership = ?course.ownership, "held");
        Ok(Held { name, ip, ownership: course.ownership, shared: holder.is_shared() })
    }
}

/// An external IP that is released goes back to Google's pool, and cannot be asked for again.
fn movable_ip(address: &Address) -> Option<std::net::IpAddr> {
    address.ip.filter(|_| address.effective_type() == AddressType::Internal)
}
