//! Reads what some goals need to know, listing each kind once however many there are.

use std::collections::BTreeSet;

use futures::{StreamExt, future::try_join_all, stream};

use super::{
    Backends, Error,
    inventory::Inventory,
    names::FAMILIES,
    plan::{Aim, Goal, unplaced_instances},
};
use crate::{
    address::name_stem,
    compute::{
        Address, ComputeService, Filter, ForwardingRule, Kind, Link, ProjectId, Region, Resource,
        ResourceName, User, if_found,
    },
};

/// Past this many balancers, listing everything is cheaper than naming each.
const MOST_FILTERED: usize = 4;
const READS_AT_ONCE: usize = 32;

pub(super) async fn observe(
    cloud: &dyn ComputeService,
    region: &Region,
    goals: &[Goal<'_>],
) -> Result<Inventory, Error> {
    let mut observer = Observer { cloud, inventory: Inventory::new(region.clone()) };
    let narrow = if goals.len() <= MOST_FILTERED { goals } else { &[] };
    let stems =
        narrow.iter().fold(Filter::all(), |filter, goal| filter.prefix(name_stem(&goal.identity.name)));

    let mut listings = vec![
        (Kind::ForwardingRule, rule_filter(&observer.inventory, narrow)),
        (Kind::BackendService, stems.clone()),
        (Kind::HealthCheck, stems.clone()),
        (Kind::EndpointGroup, stems.clone().names(group_names(narrow))),
    ];
    if group_names(goals).next().is_some() {
        listings.push((Kind::InstanceGroup, Filter::all().names(group_names(narrow))));
    }
    observer.list(listings).await?;
    // After the rules: an address is made before its rule, so a rule that is seen here has it too.
    observer.list(vec![(Kind::Address, address_filter(&observer.inventory, narrow))]).await?;

    let (mut links, mut groups, mut projects) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    for goal in goals {
        let view = observer.inventory.view(&goal.identity);

        let subnet = goal.subnet(&view);
        if !matches!(goal.aim, Aim::Backends { .. }) {
            projects.extend(view.firewall_projects());
            projects.extend(subnet.iter().map(|subnet| subnet.project().clone()));
        }
        links.extend(subnet);
        if let Some(Backends::Instances(_)) = goal.backends() {
            groups.extend(view.groups().map(|group| group.link.clone()));
        }
        let addresses = view.all::<Address>().chain(view.hold).chain(goal.named_addresses(view.inventory));
        let current = FAMILIES.into_iter().filter_map(|family| view.current(family)?.address);
        links.extend(
            addresses.chain(current).flat_map(|address| &address.users).filter_map(User::as_rule).cloned(),
        );
    }
    observer.get(links).await;
    observer.list_members(groups).await;
    observer.list_firewalls(projects, &stems).await;

    let vms = goals.iter().flat_map(|goal| unplaced_instances(goal, &observer.inventory));
    let vms: BTreeSet<Link> = vms.collect();
    observer.list_instances(vms).await;
    Ok(observer.inventory)
}

/// Adds the other balancers that borrow addresses, unless `goals` were so many that everything was listed.
pub(super) async fn observe_borrowers(
    cloud: &dyn ComputeService,
    inventory: Inventory,
    goals: &[Goal<'_>],
) -> Result<Inventory, Error> {
    let mut observer = Observer { cloud, inventory };
    if goals.len() <= MOST_FILTERED {
        observer.list(vec![(Kind::HealthCheck, Filter::with_marker_key("lbaddr/borrowed"))]).await?;
    }
    Ok(observer.inventory)
}

fn group_names(goals: &[Goal<'_>]) -> impl Iterator<Item = ResourceName> {
    let groups = goals.iter().filter_map(|goal| match goal.backends() {
        Some(Backends::Groups(groups)) => Some(groups),
        _ => None,
    });
    groups.flatten().map(|group| group.name().clone())
}

fn rule_filter(inventory: &Inventory, goals: &[Goal<'_>]) -> Filter {
    goals.iter().fold(Filter::all(), |filter, goal| {
        let rules = inventory.view(&goal.identity).names.rules();
        filter.names(rules.map(|rule| rule.name().clone())).ips(goal.named_ips())
    })
}

fn address_filter(inventory: &Inventory, goals: &[Goal<'_>]) -> Filter {
    goals.iter().fold(Filter::all(), |filter, goal| {
        let view = inventory.view(&goal.identity);
        let own = FAMILIES.into_iter().flat_map(|family| view.names.addresses(family));
        let borrowed = view.memory.into_iter().flat_map(|memory| &memory.borrowed);
        let named = goal.spec().into_iter().flat_map(|spec| &spec.addresses);
        filter
            .names(own.map(|link| link.name().clone()).chain(borrowed.chain(named).cloned()))
            .ips(view.all::<ForwardingRule>().filter_map(|rule| rule.ip).chain(goal.named_ips()))
    })
}

/// Fills an inventory.
pub(crate) struct Observer<'a> {
    pub cloud: &'a dyn ComputeService,
    pub inventory: Inventory,
}

impl Observer<'_> {
    pub(crate) async fn list(&mut self, listings: Vec<(Kind, Filter)>) -> Result<(), Error> {
        let (cloud, region) = (self.cloud, &self.inventory.region);
        let lists = listings.into_iter().map(|(kind, filter)| async move {
            let step = || format!("list the {kind} of {region}");
            cloud.list(&kind, region, &filter).await.map_err(|cause| Error::Cloud { step: step(), cause })
        });
        let lists = try_join_all(lists).await?;
        self.add(lists.into_iter().flatten());
        Ok(())
    }

    /// Reads those of `links` that no listing had.
    pub(crate) async fn get(&mut self, mut links: BTreeSet<Link>) {
        links.retain(|link| self.inventory.resource(link).is_none());
        let cloud = self.cloud;
        for (link, read) in each(links, |link| async move { if_found(cloud.get(&link).await) }).await {
            match read {
                Ok(found) => self.add(found),
                Err(error) => drop(self.inventory.unread.insert(link, error)),
            }
        }
    }

    pub(crate) async fn list_firewalls(&mut self, projects: BTreeSet<ProjectId>, filter: &Filter) {
        let (cloud, region) = (self.cloud, self.inventory.region.name());
        let list = |project| async move {
            cloud.list(&Kind::Firewall, &Region::new(project, region.clone()), filter).await
        };
        for (project, listed) in each(projects, list).await {
            match listed {
                Ok(firewalls) => self.add(firewalls),
                Err(error) => drop(self.inventory.unlisted_firewalls.insert(project, error)),
            }
        }
    }

    async fn list_members(&mut self, groups: Vec<Link>) {
        let cloud = self.cloud;
        for (group, listed) in each(groups, |group| async move { cloud.list_endpoints(&group).await }).await {
            match listed {
                Ok(endpoints) => {
                    let members = endpoints.into_iter().map(|endpoint| endpoint.instance);
                    self.inventory.members.insert(group, members.collect());
                }
                Err(error) => drop(self.inventory.unread.insert(group, error)),
            }
        }
    }

    async fn list_instances(&mut self, vms: BTreeSet<Link>) {
        if vms.is_empty() {
            return;
        }
        let filter = Filter::all().names(vms.iter().map(|vm| vm.name().clone()));
        match self.cloud.list(&Kind::Instance, &self.inventory.region, &filter).await {
            Ok(found) => self.add(found.into_iter().filter(|vm| vms.contains(vm.link()))),
            Err(error) => self.inventory.unread.extend(vms.into_iter().map(|vm| (vm, error.clone()))),
        }
    }

    fn add(&mut self, resources: impl IntoIterator<Item = Resource>) {
        resources.into_iter().for_each(|resource| self.inventory.add(resource));
    }
}

/// Runs `read` for each key, a few at a time.
pub(super) async fn each<K: Clone, F: Future>(
    keys: impl IntoIterator<Item = K>,
    read: impl Fn(K) -> F,
) -> Vec<(K, F::Output)> {
    let keys: Vec<K> = keys.into_iter().collect();
    let reads: Vec<F> = keys.iter().cloned().map(read).collect();
    let results: Vec<F::Output> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
    keys.into_iter().zip(results).collect()
}
