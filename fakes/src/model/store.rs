//! The resources, and the indexes that keep each call's cost apart from their number.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    hash::Hash,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use lbaddr::compute::{Kind, Link, ProjectId};
use tokio::time::Instant;

use super::{Record, meter::Meter};
use crate::ResourceType;

const LISTING_LAG: Duration = Duration::from_secs(3);

pub(super) type Collection = BTreeMap<Link, Arc<Record>>;

#[derive(Clone, Default)]
pub(crate) struct Store {
    collections: BTreeMap<(ProjectId, Kind), Collection>,
    referrers: Index<Link>,
    groups_of_vm: Index<Link>,
    by_ip: Index<IpAddr>,
    usage: HashMap<Meter, u32>,
    lag: Option<Box<Lag>>,
}

/// The store as it was a while ago, and what has been put and taken since.
#[derive(Clone)]
struct Lag {
    past: Store,
    since: VecDeque<(Instant, Link, Option<Arc<Record>>)>,
}

impl Store {
    pub(super) fn collection(&self, project: &ProjectId, kind: &Kind) -> Option<&Collection> {
        self.collections.get(&(project.clone(), kind.clone()))
    }

    pub(super) fn collections_of(&self, project: &ProjectId) -> impl Iterator<Item = &Collection> {
        self.collections
            .iter()
            .filter(move |((owner, _), _)| owner == project)
            .map(|(_, collection)| collection)
    }

    pub(crate) fn get(&self, link: &Link) -> Option<&Arc<Record>> {
        self.collection(link.project(), link.kind())?.get(link)
    }

    pub(crate) fn finished(&self, link: &Link) -> Option<&Arc<Record>> {
        self.get(link).filter(|record| record.is_finished)
    }

    pub(crate) fn typed<T: ResourceType>(&self, link: &Link) -> Option<&T> {
        self.finished(link)?.typed()
    }

    pub(crate) fn finished_in<'a, T: ResourceType + 'a>(
        &'a self,
        project: &ProjectId,
        kind: &Kind,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let records = self.collection(project, kind).into_iter().flat_map(BTreeMap::values);
        records.filter(|record| record.is_finished).filter_map(|record| record.typed())
    }

    pub(crate) fn finished_on_ip<'a, T: ResourceType + 'a>(
        &'a self,
        ip: IpAddr,
    ) -> impl Iterator<Item = &'a T> {
        self.on_ip(ip).filter(|record| record.is_finished).filter_map(|record| record.typed())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.collections.values().flat_map(BTreeMap::values)
    }

    /// What refers to `link`, and so keeps it from being deleted.
    pub(crate) fn referrers(&self, link: &Link) -> impl Iterator<Item = &Arc<Record>> {
        self.referrers.get(link).filter_map(|link| self.get(link))
    }

    pub(super) fn groups_of(&self, vm: &Link) -> impl Iterator<Item = &Arc<Record>> {
        self.groups_of_vm.get(vm).filter_map(|link| self.get(link))
    }

    /// What has or asks for `ip`, in any network.
    pub(crate) fn on_ip(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<Record>> {
        self.by_ip.get(&ip).filter_map(|link| self.get(link))
    }

    pub(super) fn usage(&self, meter: &Meter) -> u32 {
        self.usage.get(meter).copied().unwrap_or(0)
    }

    /// Stores a record, in place of any that has its link.
    pub(crate) fn put(&mut self, record: Record) {
        self.set(record.link().clone(), Some(Arc::new(record)));
    }

    pub(super) fn take(&mut self, link: &Link) {
        self.set(link.clone(), None);
    }

    fn set(&mut self, link: Link, record: Option<Arc<Record>>) {
        if let Some(lag) = &mut self.lag {
            lag.since.push_back((Instant::now(), link.clone(), record.clone()));
        }
        let collection = self.collections.entry((link.project().clone(), link.kind().clone())).or_default();
        let old = match &record {
            Some(record) => collection.insert(link, record.clone()),
            None => collection.remove(&link),
        };
        old.inspect(|old| self.index(old, false));
        record.inspect(|record| self.index(record, true));
    }

    /// The store as listings show it.
    pub(crate) fn listed(&self) -> &Self {
        self.lag.as_ref().map_or(self, |lag| &lag.past)
    }

    pub(crate) fn set_lagging(&mut self, lags: bool) {
        let lag = self.lag.take();
        self.lag =
            lags.then(|| lag.unwrap_or_else(|| Box::new(Lag { past: self.clone(), since: VecDeque::new() })));
    }

    /// Lets listings show what is old enough by now.
    pub(crate) fn catch_up(&mut self) {
        let Some(lag) = &mut self.lag else { return };
        while let Some((_, link, record)) = lag.since.pop_front_if(|(at, ..)| at.elapsed() >= LISTING_LAG) {
            lag.past.set(link, record);
        }
    }

    fn index(&mut self, record: &Record, present: bool) {
        let link = record.link();
        record.references.iter().for_each(|target| self.referrers.set(target, link, present));
        record.members.iter().for_each(|vm| self.groups_of_vm.set(vm, link, present));
        record.ips.iter().for_each(|(_, ip)| self.by_ip.set(ip, link, present));
        if record.is_finished
            && let Some(meter) = Meter::of(&record.resource)
        {
            let usage = self.usage.entry(meter).or_default();
            *usage = if present { *usage + 1 } else { *usage - 1 };
        }
    }
}

/// The links under each key are ordered, so that no answer depends on a hash.
#[derive(Clone)]
struct Index<K>(HashMap<K, BTreeSet<Link>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash> Index<K> {
    fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a Link> + use<'a, K> {
        self.0.get(key).into_iter().flatten()
    }

    fn set(&mut self, key: &K, link: &Link, present: bool) {
        if present {
            self.0.entry(key.clone()).or_default().insert(link.clone());
        } else if self.0.get_mut(key).is_some_and(|links| links.remove(link) && links.is_empty()) {
            self.0.remove(key);
        }
    }
}
