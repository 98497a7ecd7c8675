//! The load balancers that an owner still wants.

use std::{collections::HashSet, fmt, net::IpAddr, path::PathBuf, sync::Arc};

use crate::{
    address::{Owner, Pool},
    compute::{Address, ResourceName},
    ilb::{ClusterId, Id, Spec, observe::Owned, spec::Maker},
};

/// The load balancers that one owner still wants.
///
/// A list speaks only for the load balancers that could have been on it. One owner may have both a file and
/// a controller, and neither list makes the other's load balancers unwanted.
#[derive(Clone)]
pub struct Expected {
    pub(super) owner: Owner,
    ids: Arc<HashSet<Id>>,
    covers: Arc<dyn Fn(&Owned<'_>) -> bool + Send + Sync>,
    /// The reservations and IPs that the entries name, which they may not be using yet.
    addresses: HashSet<ResourceName>,
    ips: HashSet<IpAddr>,
    pub(super) pools: Vec<Pool>,
    pub(super) files: Option<Vec<PathBuf>>,
    cluster: Option<ClusterId>,
}

/// What a list says of one load balancer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict<'a> {
    InFile(&'a [PathBuf]),
    Listed,
    Unwanted,
    /// It could not have been on the list.
    Unknown,
}

impl Verdict<'_> {
    pub(super) fn is_wanted(self) -> bool {
        matches!(self, Self::InFile(_) | Self::Listed)
    }
}

impl Expected {
    /// The entries of a load balancer file. It speaks for the load balancers that a file made.
    /// `path` is not read, only named in suggested commands.
    pub fn file(owner: Owner, path: impl Into<PathBuf>, specs: &[Spec]) -> Self {
        Self::files(owner, [path], specs)
    }

    /// The same, for entries that come from several files or folders.
    pub fn files(owner: Owner, paths: impl IntoIterator<Item: Into<PathBuf>>, specs: &[Spec]) -> Self {
        // Until an entry has taken it over, the balancer that it moves from is the one that serves.
        let former = specs.iter().filter_map(|spec| spec.moved_from().cloned().map(Id::from));
        let ids = specs.iter().map(|spec| spec.id().clone()).chain(former);
        Self {
            addresses: specs.iter().flat_map(|spec| &spec.addresses).cloned().collect(),
            ips: specs.iter().flat_map(|spec| &spec.ips).copied().collect(),
            pools: specs.iter().filter_map(|spec| Pool::union(&spec.pools)).collect(),
            files: Some(paths.into_iter().map(Into::into).collect()),
            covers: Arc::new(|owned| owned.maker() == Maker::File),
            ..Self::new(owner, ids, |_| false)
        }
    }

    /// Any other list, such as a cluster's Services. It speaks for the load balancers that `covers` accepts.
    ///
    /// `ids` must be complete: a load balancer that is covered and missing from them is unwanted.
    pub fn new(
        owner: Owner,
        ids: impl IntoIterator<Item = Id>,
        covers: impl Fn(&Id) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            owner,
            ids: Arc::new(ids.into_iter().collect()),
            covers: Arc::new(move |owned| covers(&id_of(owned))),
            addresses: HashSet::new(),
            ips: HashSet::new(),
            pools: Vec::new(),
            files: None,
            cluster: None,
        }
    }

    /// Says which cluster's Services these are. It then does not speak for what another cluster holds.
    #[must_use]
    pub fn of_cluster(mut self, cluster: ClusterId) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// The other cluster that holds a load balancer, if one does.
    pub(super) fn other_cluster<'v>(&self, owned: &'v Owned<'_>) -> Option<&'v ClusterId> {
        owned.cluster().filter(|holder| self.cluster.as_ref().is_some_and(|ours| ours != *holder))
    }

    pub(super) fn verdict(&self, owned: &Owned<'_>) -> Verdict<'_> {
        if owned.identity.owner != self.owner {
            Verdict::Unknown
        } else if self.ids.contains(&id_of(owned)) {
            self.files.as_deref().map_or(Verdict::Listed, Verdict::InFile)
        } else if (self.covers)(owned) && self.other_cluster(owned).is_none() {
            Verdict::Unwanted
        } else {
            Verdict::Unknown
        }
    }

    /// Whether an entry asks for this address, by its name or by its IP.
    pub(super) fn asks_for(&self, address: &Address) -> bool {
        self.addresses.contains(address.link.name()) || address.ip.is_some_and(|ip| self.ips.contains(&ip))
    }

    /// What people call one item of the list.
    pub(super) fn item(&self) -> &'static str {
        if self.files.is_some() { "file entry" } else { "Service" }
    }
}

fn id_of(owned: &Owned<'_>) -> Id {
    Id::new(owned.identity.name.clone(), owned.identity.service.clone())
}

impl fmt::Debug for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expected").field("owner", &self.owner).field("ids", &self.ids).finish_non_exhaustive()
    }
}
