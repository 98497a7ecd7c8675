//! The traits through which the library reaches Compute Engine.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use async_trait::async_trait;

use super::{
    Address, BackendHealth, Endpoint, Error, ErrorKind, Filter, ForwardingRule, GroupMember, HealthCheck,
    Incarnation, Kind, Labels, Link, Listing, ProjectId, Quota, Region, Resource, ResourceId, ResourceName,
    Result, Route, Scope, Subnetwork, Update, if_found,
    incarnation::{expect_id, id_of, id_of_address},
};

/// What an `AddressManager` needs from the cloud. Every [`ComputeService`] is one.
///
/// A write returns once its Operation has finished. If it fails in a way that leaves its effect in
/// doubt, the error must say so with [`Error::with_unknown_outcome`].
#[async_trait]
pub trait AddressService: Send + Sync {
    /// Reads one address.
    async fn get_address(&self, address: &Link) -> Result<Address>;

    /// Lists a region's addresses, from all pages. The filter may be ignored.
    async fn list_addresses(&self, region: &Region, filter: &Filter) -> Result<Vec<Address>>;

    /// Reserves an address, and returns the Operation's `targetId` if it is known.
    async fn insert_address(&self, address: &Address) -> Result<Option<ResourceId>>;

    /// Deletes an address.
    async fn delete_address(&self, address: &Link) -> Result<()>;

    /// Reads a subnet, which may be in another project.
    async fn get_subnetwork(&self, subnetwork: &Link) -> Result<Subnetwork>;

    /// Reads a forwarding rule, to learn whether a balancer is using an address.
    async fn get_forwarding_rule(&self, rule: &Link) -> Result<ForwardingRule>;

    /// Deletes an address only if it has this id, and fails with [`ErrorKind::NotFound`] if not.
    ///
    /// Put the id in the URL, in place of the name. The default reads the address, and then deletes it by name.
    async fn delete_address_by_id(&self, address: &Link, id: ResourceId) -> Result<()> {
        expect_id(address, id, id_of_address(self, address).await?)?;
        self.delete_address(address).await
    }

    /// Replaces the labels of the address that was read as `seen`, on condition of its id and label fingerprint.
    ///
    /// Writers take turns through these labels. The default answers [`LabelWrite::Unsupported`].
    async fn set_address_labels(&self, _seen: &Address, _labels: &Labels) -> Result<LabelWrite> {
        Ok(LabelWrite::Unsupported)
    }

    /// Lists what it can of a region's forwarding rules and VMs, so that a pick from a pool avoids their IPs.
    /// An insert finds out about the rest. The default lists none.
    async fn list_ip_users(&self, _region: &Region) -> Result<Vec<Resource>> {
        Ok(Vec::new())
    }

    /// Reads the forwarding rules that have one of `ips`, so that an address that was deleted just as one began to use
    /// it is put back. The default finds none.
    async fn rules_with_ips(&self, _region: &Region, _ips: &[IpAddr]) -> Result<Vec<ForwardingRule>> {
        Ok(Vec::new())
    }

    /// Lists the routes of the region's project, so that a release spares a next hop. The default lists none.
    async fn list_routes(&self, _region: &Region) -> Result<Vec<Route>> {
        Ok(Vec::new())
    }

    /// Reads the health checks whose description has `address` between quotes, so that a release spares what a
    /// load balancer with no forwarding rule has recorded there. The default finds none.
    async fn health_checks_naming(
        &self,
        _region: &Region,
        _address: &ResourceName,
    ) -> Result<Vec<HealthCheck>> {
        Ok(Vec::new())
    }

    /// Lists a project's unfinished Operations, so that a run waits for those of one that was killed. The default is
    /// `None`, which says that this service cannot tell.
    async fn list_running_operations(&self, _project: &ProjectId) -> Result<Option<RunningOperations>> {
        Ok(None)
    }
}

/// What whole load balancers need from the cloud.
///
/// Writes follow the same contract as those of [`AddressService`].
#[async_trait]
pub trait ComputeService: Send + Sync {
    /// Reads one resource.
    async fn get(&self, link: &Link) -> Result<Resource>;

    /// Lists, from all pages, the resources of one kind in a region and its zones. For a global kind
    /// it lists those of the region's project. The filter may be ignored.
    ///
    /// If any of those places cannot be reached, it fails with [`ErrorKind::Incomplete`].
    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Vec<Resource>>;

    /// Creates a resource at its link, and returns the Operation's `targetId` if it is known.
    async fn insert(&self, resource: &Resource) -> Result<Option<ResourceId>>;

    /// Changes a resource in place.
    async fn update(&self, link: &Link, update: &Update) -> Result<()>;

    /// Deletes a resource.
    async fn delete(&self, link: &Link) -> Result<()>;

    /// Lists the members of a network endpoint group, from all pages.
    async fn list_endpoints(&self, group: &Link) -> Result<Vec<Endpoint>>;

    /// Reads the health of one group's VMs, as a backend service sees it.
    async fn backend_health(&self, service: &Link, group: &Link) -> Result<Vec<BackendHealth>>;

    /// Reads a region's quotas.
    async fn quotas(&self, region: &Region) -> Result<Vec<Quota>>;

    /// Lists the members of an instance group, from all pages.
    async fn list_instances(&self, group: &Link) -> Result<Vec<GroupMember>>;

    /// Lists, from all pages, the resources of a regional or zonal kind wherever in the project they are, and
    /// for health checks the global ones too. The filter may be ignored.
    ///
    /// If any place cannot be reached, it fails with [`ErrorKind::Incomplete`].
    async fn list_in_project(
        &self,
        kind: &Kind,
        project: &ProjectId,
        filter: &Filter,
    ) -> Result<Vec<Resource>>;

    /// Changes a resource only if it has this id, and fails with [`ErrorKind::NotFound`] if not.
    ///
    /// It is called for every kind that the library writes, except endpoint groups. Put the id in the URL, in place
    /// of the name. The default reads the resource, and then changes it by name.
    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> Result<()> {
        expect_id(link, id, id_of(self, link).await?)?;
        self.update(link, update).await
    }

    /// Deletes a resource only if it has this id, in the way of [`Self::update_by_id`].
    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> Result<()> {
        expect_id(link, id, id_of(self, link).await?)?;
        self.delete(link).await
    }

    /// Lists a project's unfinished Operations, be they zonal, regional or global. The default is `None`, which
    /// says that this service cannot tell.
    async fn running_operations(&self, _project: &ProjectId) -> Result<Option<RunningOperations>> {
        Ok(None)
    }

    /// Like [`Self::list`], but a zone that cannot be reached, or a stranger's resource that does not parse, is named
    /// and fails nothing. The default is `list`.
    async fn list_reachable(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        Ok(Listing { resources: self.list(kind, region, filter).await?, ..Listing::default() })
    }

    /// Reads the quotas that span a project. The default knows of none.
    async fn project_quotas(&self, _project: &ProjectId) -> Result<Vec<Quota>> {
        Ok(Vec::new())
    }
}

/// What a project's unfinished Operations are writing to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunningOperations {
    /// Their targets.
    pub targets: BTreeSet<Link>,
    /// The ids of their targets. An Operation that was asked for by id may show its target only here.
    pub target_ids: BTreeSet<ResourceId>,
    /// The places that were out of reach, where more may be running.
    pub unreachable: BTreeSet<Scope>,
}

/// What came of [`AddressService::set_address_labels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum LabelWrite {
    /// The labels are set.
    Done,
    /// This service cannot set labels, and sent nothing.
    Unsupported,
}

/// One of the structs that a [`Resource`] can hold.
pub(crate) trait Typed: TryFrom<Resource, Error = Resource> {
    const KIND: Kind;

    fn of(resource: &Resource) -> Option<&Self>;
}

fn typed<T: Typed>(resource: Resource) -> Result<T> {
    T::try_from(resource).map_err(|other| {
        Error::new(ErrorKind::Other, format!("expected a {}, but got {}", T::KIND.noun(), other.link()))
    })
}

async fn get<T: Typed>(cloud: &(impl ComputeService + ?Sized), link: &Link) -> Result<T> {
    typed(cloud.get(link).await?)
}

async fn list<T: Typed>(
    cloud: &(impl ComputeService + ?Sized),
    region: &Region,
    filter: &Filter,
) -> Result<Vec<T>> {
    cloud.list(&T::KIND, region, filter).await?.into_iter().map(typed).collect()
}

#[async_trait]
impl<T: ComputeService + ?Sized> AddressService for T {
    async fn get_address(&self, address: &Link) -> Result<Address> {
        get(self, address).await
    }

    async fn list_addresses(&self, region: &Region, filter: &Filter) -> Result<Vec<Address>> {
        // One that does not parse can be passed over: the cloud refuses a second reservation of its IP.
        let listing = self.list_reachable(&Kind::Address, region, filter).await?;
        listing.resources.into_iter().map(typed).collect()
    }

    async fn insert_address(&self, address: &Address) -> Result<Option<ResourceId>> {
        self.insert(&address.clone().into()).await
    }

    async fn delete_address(&self, address: &Link) -> Result<()> {
        self.delete(address).await
    }

    async fn delete_address_by_id(&self, address: &Link, id: ResourceId) -> Result<()> {
        self.delete_by_id(address, id).await
    }

    async fn set_address_labels(&self, seen: &Address, labels: &Labels) -> Result<LabelWrite> {
        let update = Update::labels(labels.clone(), seen.label_fingerprint.clone());
        Incarnation::new(&seen.link, seen.id).update(self, &update).await?;
        Ok(LabelWrite::Done)
    }

    async fn get_subnetwork(&self, subnetwork: &Link) -> Result<Subnetwork> {
        get(self, subnetwork).await
    }

    async fn get_forwarding_rule(&self, rule: &Link) -> Result<ForwardingRule> {
        get(self, rule).await
    }

    async fn list_ip_users(&self, region: &Region) -> Result<Vec<Resource>> {
        let visible = async |kind| match self.list_reachable(&kind, region, &Filter::all()).await {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Incomplete) => Ok(Vec::new()),
            listing => listing.map(|listing| listing.resources),
        };
        let (rules, vms) = tokio::try_join!(visible(Kind::ForwardingRule), visible(Kind::Instance))?;
        Ok(rules.into_iter().chain(vms).collect())
    }

    async fn rules_with_ips(&self, region: &Region, ips: &[IpAddr]) -> Result<Vec<ForwardingRule>> {
        let listed = self
            .list_reachable(&Kind::ForwardingRule, region, &Filter::all().ips(ips.iter().copied()))
            .await?;
        let (ips, mut rules) = (BTreeSet::from_iter(ips), Vec::new());
        // A listing may lag, and show a rule that has since been deleted.
        for rule in listed.resources.iter().filter_map(ForwardingRule::of) {
            if rule.ip.is_some_and(|ip| ips.contains(&ip)) {
                rules.extend(if_found(get(self, &rule.link).await)?);
            }
        }
        Ok(rules)
    }

    async fn list_routes(&self, region: &Region) -> Result<Vec<Route>> {
        list(self, region, &Filter::all()).await
    }

    async fn health_checks_naming(
        &self,
        region: &Region,
        address: &ResourceName,
    ) -> Result<Vec<HealthCheck>> {
        let listed = list::<HealthCheck>(self, region, &Filter::mentioning([address.clone()])).await?;
        let (quoted, mut checks) = (format!("\"{address}\""), Vec::new());
        // A listing may lag, and show a record that has since let go of the address.
        for check in listed.iter().filter(|check| check.description.contains(&quoted)) {
            checks.extend(if_found(get(self, &check.link).await)?);
        }
        Ok(checks)
    }

    async fn list_running_operations(&self, project: &ProjectId) -> Result<Option<RunningOperations>> {
        self.running_operations(project).await
    }
}

#[async_trait]
impl<T: ComputeService + ?Sized> ComputeService for Arc<T> {
    async fn get(&self, link: &Link) -> Result<Resource> {
        (**self).get(link).await
    }

    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Vec<Resource>> {
        (**self).list(kind, region, filter).await
    }

    async fn insert(&self, resource: &Resource) -> Result<Option<ResourceId>> {
        (**self).insert(resource).await
    }

    async fn update(&self, link: &Link, update: &Update) -> Result<()> {
        (**self).update(link, update).await
    }

    async fn delete(&self, link: &Link) -> Result<()> {
        (**self).delete(link).await
    }

    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> Result<()> {
        (**self).update_by_id(link, id, update).await
    }

    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> Result<()> {
        (**self).delete_by_id(link, id).await
    }

    async fn running_operations(&self, project: &ProjectId) -> Result<Option<RunningOperations>> {
        (**self).running_operations(project).await
    }

    async fn list_endpoints(&self, group: &Link) -> Result<Vec<Endpoint>> {
        (**self).list_endpoints(group).await
    }

    async fn backend_health(&self, service: &Link, group: &Link) -> Result<Vec<BackendHealth>> {
        (**self).backend_health(service, group).await
    }

    async fn quotas(&self, region: &Region) -> Result<Vec<Quota>> {
        (**self).quotas(region).await
    }

    async fn list_instances(&self, group: &Link) -> Result<Vec<GroupMember>> {
        (**self).list_instances(group).await
    }

    async fn list_reachable(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        (**self).list_reachable(kind, region, filter).await
    }

    async fn list_in_project(
        &self,
        kind: &Kind,
        project: &ProjectId,
        filter: &Filter,
    ) -> Result<Vec<Resource>> {
        (**self).list_in_project(kind, project, filter).await
    }

    async fn project_quotas(&self, project: &ProjectId) -> Result<Vec<Quota>> {
        (**self).project_quotas(project).await
    }
}
