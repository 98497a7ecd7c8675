//! Checks the five promises from the fake's own record, after every change.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use lbaddr::compute::{Address, Kind, Link, ResourceId};
use lbaddr_fakes::{Change, FakeCloud, Origin, Verb};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Broken {
    LostIp(IpAddr),
    TouchedOthers(Link),
    Unmarked(Link),
    Leaked(Link),
    NeedlessWrite(String),
    TwoHolders(IpAddr),
}

type Fits = Box<dyn Fn(&Address) -> bool + Send>;

/// What one holder has been told.
struct Guard {
    reported: IpAddr,
    /// IPs that it asked for since, and that proved obtainable.
    proved: BTreeSet<IpAddr>,
    asked: Option<Fits>,
    /// A bare hold lets go of a proved IP for a moment, to move it under its own name.
    may_gap: bool,
}

#[derive(Default)]
struct Record {
    guards: BTreeMap<String, Guard>,
    ours: HashSet<ResourceId>,
    alive: HashMap<ResourceId, Link>,
    broken: Vec<Broken>,
}

#[derive(Clone)]
pub(crate) struct Promises {
    cloud: FakeCloud,
    record: Arc<Mutex<Record>>,
}

impl Promises {
    /// From now on, whatever comes through the API is the work of the code under test.
    pub(crate) fn watch(cloud: &FakeCloud) -> Self {
        let record = Arc::<Mutex<Record>>::default();
        let hooked = record.clone();
        cloud.after_change(move |cloud, change| hooked.lock().unwrap().see(cloud, change));
        Self { cloud: cloud.clone(), record }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    /// The caller was given `ip`.
    pub(crate) fn reported(&self, holder: &str, ip: IpAddr) {
        let record = &mut *self.record();
        record.check_ips(&self.cloud);
        if let Some(earlier) = record.guards.remove(holder)
            && earlier.reported != ip
            && !earlier.proved.contains(&ip)
        {
            record.broken.push(Broken::LostIp(earlier.reported));
        }
        let is_on_a_vm = self.cloud.holders(ip).iter().any(|holder| *holder.kind() == Kind::Instance);
        if is_on_a_vm || record.guards.values().any(|other| other.reported == ip) {
            record.broken.push(Broken::TwoHolders(ip));
        }
        let guard = Guard { reported: ip, proved: BTreeSet::new(), asked: None, may_gap: false };
        record.guards.insert(holder.into(), guard);
        record.check_ips(&self.cloud);
    }

    /// The caller now asks for an address that `fits`, instead of whatever it asked for before.
    pub(crate) fn asks_for(&self, holder: &str, fits: impl Fn(&Address) -> bool + Send + 'static) {
        if let Some(guard) = self.record().guards.get_mut(holder) {
            guard.asked = Some(Box::new(fits));
        }
    }

    pub(crate) fn is_bare_hold(&self, holder: &str) {
        self.record().guards.get_mut(holder).unwrap().may_gap = true;
    }

    pub(crate) fn guards(&self, holder: &str) -> bool {
        self.record().guards.contains_key(holder)
    }

    /// Whether the holder is in the middle of a change of IP.
    pub(crate) fn is_moving(&self, holder: &str) -> bool {
        self.record().guards.get(holder).is_some_and(|guard| !guard.proved.is_empty())
    }

    /// The caller gives up its IP.
    pub(crate) fn releases(&self, holder: &str) {
        self.record().guards.remove(holder);
    }

    /// Repeats work that has succeeded, which must write nothing.
    pub(crate) async fn repeat<T>(&self, work: impl Future<Output = T>) -> T {
        self.cloud.clear_calls();
        let result = work.await;
        self.record()
            .broken
            .extend(self.cloud.writes().iter().map(|call| Broken::NeedlessWrite(call.to_string())));
        result
    }

    /// What the code under test made, and has not deleted.
    pub(crate) fn alive(&self) -> BTreeSet<Link> {
        self.record().alive.values().cloned().collect()
    }

    /// Everything has been released, so nothing that was made may be left.
    pub(crate) fn all_released(&self) {
        self.cloud.settle();
        let left = self.alive();
        self.record().broken.extend(left.into_iter().map(Broken::Leaked));
    }

    pub(crate) fn broken(&self) -> Vec<Broken> {
        let mut broken = self.record().broken.clone();
        broken.dedup();
        broken
    }

    #[track_caller]
    pub(crate) fn assert_kept(&self, context: impl std::fmt::Display) {
        assert_eq!(self.broken(), [], "{context}");
    }
}

impl Record {
    fn see(&mut self, cloud: &FakeCloud, change: &Change) {
        let link = change.link().clone();
        match (change.origin(), change.verb()) {
            (Origin::Api, Verb::Insert) => {
                let marker = serde_json::from_str::<serde_json::Value>(change.resource().description());
                if !marker.is_ok_and(|marker| marker["lbaddr/owner"].is_string()) {
                    self.broken.push(Broken::Unmarked(link.clone()));
                }
                self.ours.insert(change.id());
                self.alive.insert(change.id(), link);
            }
            (Origin::Api, _) if !self.ours.contains(&change.id()) => {
                self.broken.push(Broken::TouchedOthers(link))
            }
            (_, Verb::Delete) => drop(self.alive.remove(&change.id())),
            _ => {}
        }
        self.check_ips(cloud);
    }

    fn check_ips(&mut self, cloud: &FakeCloud) {
        let reservations: Vec<Address> = cloud.all();
        let is_reserved = |ip: &IpAddr| reservations.iter().any(|address| address.ip == Some(*ip));
        for guard in self.guards.values_mut() {
            if let Some(fits) = &guard.asked {
                let fitting =
                    reservations.iter().filter(|address| fits(address)).filter_map(|address| address.ip);
                guard.proved.extend(fitting.filter(|ip| *ip != guard.reported));
            }
            let is_in_gap = guard.may_gap && !guard.proved.is_empty();
            if !is_reserved(&guard.reported) && !guard.proved.iter().any(is_reserved) && !is_in_gap {
                self.broken.push(Broken::LostIp(guard.reported));
            }
        }
    }
}
