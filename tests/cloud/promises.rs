//! Checks the promises from the fake's own record, after every change.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use lbaddr::{
    compute::{Address, Kind, Link, NextHop, Resource, ResourceId, Route},
    ilb::{Event, ProvisionerBuilder},
};
use lbaddr_fakes::{Change, FakeCloud, Origin, Verb};

use crate::{
    promises_access::Access,
    promises_traffic::{Cut, Run, Traffic},
    wish::{Wish, provisioner, provisioner_with_defaults},
    wish_traffic::Flow,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Broken {
    LostIp(IpAddr),
    TouchedOthers(Link),
    Unmarked(Link),
    Leaked(Link),
    NeedlessWrite(String),
    TwoHolders(IpAddr),
    /// The step that made it was not flagged.
    UnflaggedCut(Cut),
    /// No step made it that was of that balancer and had its turn.
    UnplannedCut(Cut),
    /// It is still wanted, and the provisioner was not allowed to interrupt.
    ForbiddenCut(Cut),
    /// It is still wanted, and the step said that all its cuts were asked for.
    UnderstatedCut(Cut),
    /// It is still wanted, and there was a way to keep it.
    AvoidableCut(Cut),
    /// No wish has named this client.
    AdmittedUnasked(Flow),
    UnlistedPortAnswers(Flow),
    /// An apply succeeded, and this connection that it wants does not arrive.
    ReportedButNotSo(Flow),
    /// A forwarding rule was deleted under this route.
    CutRoute(Link),
}

type Fits = Arc<dyn Fn(&Address) -> bool + Send + Sync>;

/// What one holder has been told.
#[derive(Clone)]
struct Guard {
    reported: IpAddr,
    /// IPs that it asked for since, and that proved obtainable.
    proved: BTreeSet<IpAddr>,
    asked: Option<Fits>,
    /// A bare hold lets go of a proved IP for a moment, to move it under its own name.
    may_gap: bool,
}

#[derive(Clone, Default)]
struct Record {
    guards: BTreeMap<String, Guard>,
    ours: HashSet<ResourceId>,
    alive: HashMap<ResourceId, Link>,
    /// The names of the addresses that several may be told they have.
    shared: BTreeSet<String>,
    traffic: Traffic,
    access: Access,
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
        Self::resume(cloud, Record::default())
    }

    /// A copy of the cloud, under a checker that knows what this one does.
    pub(crate) fn fork(&self) -> (FakeCloud, Self) {
        let cloud = self.cloud.fork();
        let promises = Self::resume(&cloud, self.record().clone());
        (cloud, promises)
    }

    fn resume(cloud: &FakeCloud, record: Record) -> Self {
        let record = Arc::new(Mutex::new(record));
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
        let holders = self.cloud.holders(ip);
        let is_on_a_vm = holders.iter().any(|holder| *holder.kind() == Kind::Instance);
        let may_be_shared = holders.iter().any(|holder| record.shared.contains(holder.name().as_str()));
        if is_on_a_vm || !may_be_shared && record.guards.values().any(|other| other.reported == ip) {
            record.broken.push(Broken::TwoHolders(ip));
        }
        let guard = Guard { reported: ip, proved: BTreeSet::new(), asked: None, may_gap: false };
        record.guards.insert(holder.into(), guard);
        record.check_ips(&self.cloud);
    }

    /// The caller now asks for an address that `fits`, instead of whatever it asked for before.
    pub(crate) fn asks_for(&self, holder: &str, fits: impl Fn(&Address) -> bool + Send + Sync + 'static) {
        if let Some(guard) = self.record().guards.get_mut(holder) {
            guard.asked = Some(Arc::new(fits));
        }
    }

    /// Someone names this address on purpose, whoever else has it.
    pub(crate) fn may_be_shared(&self, address: &str) {
        self.record().shared.insert(address.into());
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

    /// A provisioner whose plans are held against what it does to traffic. A balancer that is not among `wishes`
    /// wants none.
    pub(crate) fn provisioner(&self, wishes: &[Wish]) -> ProvisionerBuilder {
        provisioner(&self.cloud).on_progress(self.listener(wishes, true))
    }

    pub(crate) fn provisioner_without_interruption(&self, wishes: &[Wish]) -> ProvisionerBuilder {
        provisioner(&self.cloud).allow_interruption(false).on_progress(self.listener(wishes, false))
    }

    /// As the command line makes one when it is given no flag.
    pub(crate) fn provisioner_with_no_flags(&self, wishes: &[Wish]) -> ProvisionerBuilder {
        provisioner_with_defaults(&self.cloud).replace(false).on_progress(self.listener(wishes, false))
    }

    pub(crate) fn listener(&self, wishes: &[Wish], may_interrupt: bool) -> impl Fn(Event<'_>) + use<> {
        wishes.iter().for_each(|wish| self.record().access.ask(*wish));
        let run = Run { wishes: wishes.to_vec(), may_interrupt };
        let (promises, run) = (self.clone(), self.record().traffic.start_run(run));
        move |event| promises.record().traffic.hear(&promises.cloud, run, event)
    }

    /// Asserts that all that `wish` wants arrives on `ips`. Nobody else may cut it from now on.
    pub(crate) fn delivers(&self, wish: Wish, ips: &[IpAddr]) {
        wish.assert_delivered(&self.cloud, ips);
        self.record().traffic.watch(&self.cloud, wish.name, Some(wish), ips);
        self.succeeded(wish, ips);
    }

    /// An apply of `wish` has succeeded, so it must be so: what it wants arrives, and nothing else does.
    pub(crate) fn succeeded(&self, wish: Wish, ips: &[IpAddr]) {
        let record = &mut *self.record();
        record.broken.extend(wish.undelivered(&self.cloud, ips).map(Broken::ReportedButNotSo));
        record.broken.extend(record.access.shut(&self.cloud, wish, ips));
    }

    /// The balancer is to be deleted. Its unlisted ports stay closed to the end.
    pub(crate) fn deletes(&self, balancer: &str) {
        self.record().access.forget_clients(balancer);
    }

    /// The balancer is to be pruned or swept, which no listener hears of.
    pub(crate) fn gives_up(&self, balancer: &str) {
        self.deletes(balancer);
        self.record().traffic.watch_nothing_of(balancer);
    }

    /// Every run has ended. Ends their operations too, after which their flags excuse nothing.
    pub(crate) fn settle(&self) {
        self.cloud.settle();
        self.record().traffic.forget_plans();
    }

    /// What a balancer served when its last plan was made, still wants, and has no forwarding rule for.
    pub(crate) fn without_a_rule(&self, balancer: &str) -> Vec<Flow> {
        self.record().traffic.without_a_rule(&self.cloud, balancer)
    }

    /// Every cut so far, flagged or not.
    pub(crate) fn cuts(&self) -> Vec<Cut> {
        self.record().traffic.cuts.clone()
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
        if change.verb() == Verb::SetLabels {
            return;
        }
        if let (Origin::Api, Verb::Delete, Resource::ForwardingRule(rule)) =
            (change.origin(), change.verb(), change.resource())
        {
            let routes = cloud
                .all::<Route>()
                .into_iter()
                .filter(|route| route.next_hop_ilb == rule.ip.map(NextHop::Ip));
            self.broken.extend(routes.map(|route| Broken::CutRoute(route.link)));
        }
        // An address that was reserved all along proves obtainable when a new record or rule has it.
        let takes_one = [Kind::HealthCheck, Kind::ForwardingRule].contains(change.link().kind());
        if *change.link().kind() == Kind::Address || takes_one && change.verb() == Verb::Insert {
            self.check_ips(cloud);
        }
        if *change.link().kind() != Kind::Address {
            self.broken.extend(self.traffic.see(cloud, change));
            self.broken.extend(self.access.see(cloud, change));
        }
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
