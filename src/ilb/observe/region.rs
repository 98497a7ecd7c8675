//! What it takes to read a whole region, and every owner's load balancers in it. Audit, diagnosis and import share it.

use std::collections::BTreeSet;

use super::{
    needs::{Need, Needs, Selection},
    owned::Owned,
    reader::Reader,
    snapshot::Snapshot,
};
use crate::{
    address::Identity,
    compute::{Kind, Link, ProjectId, Resource},
    ilb::{Error, model::HeldBy},
};

impl Need {
    /// All resources of one kind.
    pub(crate) fn all(kind: Kind, project: &ProjectId) -> Self {
        Self::List(kind, project.clone(), Selection::All)
    }
}

impl Reader<'_> {
    /// Lists what tells the region's load balancers, and whose they are.
    pub(crate) async fn list_balancers(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let project = snapshot.region.project().clone();
        let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck];
        self.require(snapshot, kinds.map(|kind| Need::all(kind, &project))).await?;
        // After the rules: an address is made before its rule, so a rule that is seen here has it too.
        self.require(snapshot, [Need::all(Kind::Address, &project)]).await
    }
}

impl Snapshot {
    /// The subnets and networks that its resources are in. In Shared VPC they are of the host project.
    pub(crate) fn places(&self) -> BTreeSet<&Link> {
        let mut places = BTreeSet::new();
        for resource in self.resources() {
            match resource {
                Resource::Address(address) => places.extend(&address.subnetwork),
                Resource::ForwardingRule(rule) => places.extend(&rule.subnetwork),
                Resource::BackendService(service) => places.extend(&service.network),
                Resource::EndpointGroup(group) => places.extend(&group.network),
                Resource::Instance(vm) => {
                    places.extend(vm.network_interfaces.iter().flat_map(|nic| &nic.subnetwork))
                }
                _ => {}
            }
        }
        places
    }

    /// The firewall rules of the region's project, and of every project whose network is used.
    pub(crate) fn firewall_needs(&self) -> Needs {
        let projects = self.places().into_iter().map(Link::project).chain([self.region.project()]);
        projects.map(|project| Need::all(Kind::Firewall, project)).collect()
    }

    /// Every owner's load balancers of which a part exists, by name.
    pub(crate) fn balancers(&self) -> Vec<Identity> {
        let mut identities: Vec<_> = self.balancer_names().flat_map(|name| self.identities(name)).collect();
        // One that has moved or was abandoned leaves its markers behind.
        identities.retain(|identity| !self.attributed_to(identity).parts.is_empty());
        identities.sort_by(|one, other| one.name.cmp(&other.name));
        identities
    }

    /// Its parts, with those that it has let go of in a move and that nobody has taken yet.
    pub(crate) fn attributed_to<'a>(&'a self, identity: &'a Identity) -> Owned<'a> {
        let owned = self.owned(identity);
        if !owned.parts.is_empty() {
            return owned;
        }
        let before = self.owned_before_letting_go(identity);
        let is_moving =
            before.record.and_then(|record| record.held_by.as_ref()).and_then(HeldBy::name).is_some();
        let is_untaken = |part: &&Resource| {
            *part.link().kind() != Kind::HealthCheck && self.claimants(part).next().is_none()
        };
        if is_moving && before.parts.iter().any(is_untaken) { before } else { owned }
    }
}
