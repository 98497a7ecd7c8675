//! Looks things up around a balancer, and notes what is yet to be read. No I/O.

use std::{cell::RefCell, collections::BTreeSet, net::IpAddr};

use super::{
    catalog::{Catalog, Key},
    needs::{Answer, Need, Needs, Source},
    owned::Owned,
    snapshot::Snapshot,
};
use crate::{
    compute::{Firewall, Instance, Kind, Link, ProjectId, ingress},
    ilb::Error,
};

/// An answer of `None` means that something has not been read, or may not be. The caller goes on and assumes the
/// worst; [`Lookup::answer`] then says whether its result stands.
pub(crate) struct Lookup<'a> {
    snapshot: &'a Snapshot,
    unread: RefCell<Needs>,
    passing_failure: RefCell<Option<Error>>,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, unread: RefCell::default(), passing_failure: RefCell::default() }
    }

    /// `result`, if it rests on all that it asked for. A failure that may pass must not shape it.
    pub(crate) fn answer<T>(self, result: T) -> Result<Answer<T>, Error> {
        if let Some(error) = self.passing_failure.into_inner() {
            return Err(error);
        }
        let unread = self.unread.into_inner();
        Ok(if unread.is_empty() { Answer::Ready(result) } else { Answer::Needs(unread) })
    }

    /// Whether all of `needs` were read with success.
    pub(crate) fn has(&self, needs: impl IntoIterator<Item = Need>) -> bool {
        let mut has_all = true;
        for need in needs {
            if let Err(error) = self.snapshot.check(&need) {
                has_all = false;
                if error.cloud_error().is_some_and(|cause| cause.kind().is_transient()) {
                    self.passing_failure.replace(Some(error));
                }
            } else if !self.snapshot.has_tried(&need) {
                has_all = false;
                self.unread.borrow_mut().insert(need);
            }
        }
        has_all
    }

    /// The same, where nothing can be planned without them.
    pub(crate) fn require(&self, needs: impl IntoIterator<Item = Need>) -> Result<bool, Error> {
        let needs: Vec<Need> = needs.into_iter().collect();
        needs.iter().try_for_each(|need| self.snapshot.check(need))?;
        Ok(self.has(needs))
    }

    pub(crate) fn catalog(&self, source: Source) -> Option<&'a Catalog> {
        self.has([Need::Catalog(source.clone())]);
        self.snapshot.catalog(&source)
    }

    /// Those of `listed` that are not the balancer's own. A listing may lag, so one that a GET finds gone is left out.
    pub(crate) fn strangers<'l>(
        &self,
        owned: &Owned<'_>,
        listed: impl IntoIterator<Item = &'l Link>,
    ) -> Vec<&'l Link> {
        let is_there = |link: &Link| {
            let get = Need::Get(link.clone());
            self.has([get.clone()]);
            self.snapshot.resource(link).is_some() || self.snapshot.failure(&get).is_some()
        };
        listed.into_iter().filter(|link| !owned.owns(link) && is_there(link)).collect()
    }

    /// Everyone's firewall rules for traffic to `ip`.
    pub(crate) fn firewalls(&self, network: &Link, ip: IpAddr) -> Option<Vec<&'a Firewall>> {
        let catalog = self.catalog(Source::Here(Kind::Firewall, network.project().clone()))?;
        let rules = catalog.find_typed(&Key::Ip(ip)).chain(catalog.find_typed(&Key::ManyIps));
        Some(rules.filter(|rule| ingress::covers_destination(rule, network, ip)).collect())
    }

    /// The VMs that have `ip`, in any network.
    pub(crate) fn vms_with_ip(&self, project: &ProjectId, ip: IpAddr) -> Option<Vec<&'a Instance>> {
        let catalog = self.catalog(Source::Here(Kind::Instance, project.clone()))?;
        Some(catalog.find_typed(&Key::Ip(ip)).collect())
    }

    /// `backends`, with each group's VMs in its place.
    pub(crate) fn vm_links(&self, backends: impl IntoIterator<Item = Link>) -> Option<BTreeSet<Link>> {
        let (mut vms, groups): (BTreeSet<_>, BTreeSet<_>) =
            backends.into_iter().partition(|backend| *backend.kind() == Kind::Instance);
        if !self.has(groups.iter().cloned().map(Need::GroupVms)) {
            return None;
        }
        vms.extend(groups.iter().filter_map(|group| self.snapshot.group_vms.get(group)).flatten().cloned());
        Some(vms)
    }

    /// The VMs among `backends` and in their groups, as far as they exist.
    pub(crate) fn vms(&self, backends: impl IntoIterator<Item = Link>) -> Option<Vec<&'a Instance>> {
        let vms = self.vm_links(backends)?;
        if !self.has(vms.iter().cloned().map(Need::Vm)) {
            return None;
        }
        Some(vms.iter().filter_map(|vm| self.snapshot.get(vm)).collect())
    }
}
