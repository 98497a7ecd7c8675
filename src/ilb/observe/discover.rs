//! Reads what goals need to know. Listings find the parts; they may lag, so GETs say how the parts are.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    Action, Admits, Backends, Error, Inventory, Observer, Plan, Protocol, Spec, View, Warning,
    admission::Query,
    desired::{groups_to_look_into, instances_to_read},
    goal::Goal,
    ownership::{find_adopted, find_moved},
    parts::{Names, references},
    referrers::sources_of,
};
use crate::{
    address::Identity,
    compute::{
        self, Address, ComputeService, ErrorKind, Filter, ForwardingRule, IpFamily, Kind, Link, ProjectId,
        Region, Resource, User,
    },
    converge::MAX_SMALL_BATCH,
};

/// One listing of each kind, for any number of goals.
pub(super) struct Listed {
    pub inventory: Inventory,
    /// Whether it has the whole region, and all else that planning needs.
    pub is_complete: bool,
}

pub(super) async fn list(
    cloud: &dyn ComputeService,
    region: &Region,
    goals: &[Goal<'_>],
) -> Result<Listed, Error> {
    let mut observer = Observer { cloud, inventory: Inventory::new(region.clone()) };
    if goals.is_empty() {
        return Ok(Listed { inventory: observer.inventory, is_complete: true });
    }
    observer.inventory.removal = goals[0].removal;
    let is_needed = |kind: &Kind| goals.iter().any(|goal| goal.concerns(kind));
    let is_complete = goals.len() > MAX_SMALL_BATCH;
    let narrow = if is_complete { &[] } else { goals };
    let marked = Filter::mentioning(
        narrow
            .iter()
            .flat_map(|goal| [Some(&goal.identity.name), goal.spec().and_then(Spec::moved_from)])
            .flatten()
            .cloned(),
    );
    let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck, Kind::EndpointGroup];
    let mut listings: Vec<_> =
        kinds.into_iter().filter(is_needed).map(|kind| (kind, marked.clone())).collect();
    if named_groups(goals).next().is_some() {
        let named = Filter::all().names(named_groups(narrow).map(|group| group.name().clone()));
        listings.extend((!is_complete).then(|| (Kind::EndpointGroup, named.clone())));
        listings.push((Kind::InstanceGroup, named));
    }
    observer.list(listings).await?;
    // After the rules: an address is made before its rule, so a rule that is seen here has it too.
    observer.list(Vec::from_iter(is_needed(&Kind::Address).then(|| (Kind::Address, marked.clone())))).await?;

    // Adopted rules and addresses have another's marker, and may be all that names a host project.
    let views = narrow.iter().map(|goal| observer.inventory.view_before_letting_go(&goal.identity));
    let adopted = views.filter_map(|view| view.record).flat_map(|record| &record.adopted);
    let adopted = adopted.filter_map(|part| part.link(region)).filter(|link| {
        matches!(link.kind(), Kind::ForwardingRule | Kind::Address) && is_needed(&Kind::Firewall)
    });
    let adopted = adopted.collect();
    observer.get(adopted).await;
    let views = goals.iter().map(|goal| (goal, observer.inventory.view_before_letting_go(&goal.identity)));
    let projects = views.flat_map(|(goal, view)| firewall_projects(goal, &view)).collect();
    observer.list_firewalls(projects, &marked).await;
    let sources =
        goals.iter().flat_map(|goal| referrer_sources(goal, &observer.inventory, is_complete)).collect();
    observer.list_referrers(sources).await;
    if is_complete {
        read_surroundings(&mut observer, goals, None).await;
    }
    Ok(Listed { inventory: observer.inventory, is_complete })
}

/// One goal's balancer as it is now: whatever the listings show of it, is expected of it, or is referred to by those.
pub(super) async fn confirm(
    cloud: &dyn ComputeService,
    goal: &Goal<'_>,
    listed: &Listed,
) -> Result<Inventory, Error> {
    let mut observer = Observer { cloud, inventory: Inventory::new(goal.identity.region.clone()) };
    observer.inventory.unlisted_firewalls.clone_from(&listed.inventory.unlisted_firewalls);
    observer.inventory.referrers.clone_from(&listed.inventory.referrers);
    (observer.inventory.removal, observer.inventory.unreachable) =
        (goal.removal, listed.inventory.unreachable.clone());
    let (identity, spec) = (&goal.identity, goal.spec());
    let named = spec
        .into_iter()
        .flat_map(|spec| &spec.addresses)
        .map(|name| identity.region.link(Kind::Address, name));
    let mut links: BTreeSet<Link> = named.collect();
    for balancer in [Some(&identity.name), spec.and_then(Spec::moved_from)].into_iter().flatten() {
        let check = Names { region: &identity.region, balancer }.health_check();
        links.extend([check, identity.region.link(Kind::Address, balancer)]);
        links.extend(listed.inventory.marked_as(balancer).iter().map(|(link, _)| link.clone()));
    }
    let mut asked_ips = BTreeSet::new();
    follow(&mut observer, goal, links).await?;
    // A group cannot say that another balancer has taken it over, but then no service of ours uses it.
    let view = observer.inventory.view(identity);
    let is_idle = |group: &Link| view.parts.iter().all(|part| !references(part).contains(&group));
    let idle =
        view.groups().filter(|group| is_idle(&group.link)).map(|group| group.link.name().clone()).collect();
    observer.find_claimants(idle).await?;
    if let Some(spec) = spec.filter(|_| goal.takes_over()) {
        find_takeover(&mut observer, identity, spec).await?;
    }
    loop {
        let view = observer.inventory.view(identity);
        let ips = &unreserved_ips(goal, &view) - &asked_ips;
        let links = [
            holders(cloud, listed, &ips).await?,
            expected(goal, &view),
            referred_to(goal, &observer.inventory),
        ];
        asked_ips.extend(ips);
        if !follow(&mut observer, goal, links.into_iter().flatten().collect()).await? {
            break;
        }
    }
    let groups =
        named_groups(std::slice::from_ref(goal)).flat_map(|group| group.candidates(&goal.identity.region));
    observer.copy(&listed.inventory, groups.flatten());
    read_surroundings(&mut observer, std::slice::from_ref(goal), Some(&listed.inventory)).await;
    Ok(observer.inventory)
}

/// Reads `links`, and whatever the goal's parts refer to in turn. Returns whether any had not been asked for before.
async fn follow(
    observer: &mut Observer<'_>,
    goal: &Goal<'_>,
    mut links: BTreeSet<Link>,
) -> Result<bool, Error> {
    let mut is_news = false;
    loop {
        links.retain(|link| goal.concerns(link.kind()) && !observer.inventory.was_asked_for(link));
        if links.is_empty() {
            return Ok(is_news);
        }
        observer.require(links).await?;
        (links, is_news) = (referred_to(goal, &observer.inventory).into_iter().collect(), true);
    }
}

/// `adopt` and `movedFrom` act only on a balancer that is not there yet, so that they may stay in a file.
async fn find_takeover(observer: &mut Observer<'_>, identity: &Identity, spec: &Spec) -> Result<(), Error> {
    let rules = || spec.adopt.iter().map(|name| identity.region.link(Kind::ForwardingRule, name));
    if let Some(former) = spec.moved_from() {
        observer
            .find_claimants(
                observer.inventory.marked_as(former).iter().map(|(link, _)| link.name().clone()).collect(),
            )
            .await?;
        observer.inventory.takeover =
            find_moved(&observer.inventory, identity, spec, former)?.unwrap_or_default();
    }
    if spec.adopt.is_empty() {
        return Ok(());
    }
    if !observer.inventory.view(identity).is_built() {
        observer.inventory.takeover = find_adopted(observer, identity, spec).await?;
        return Ok(());
    }
    observer.require(rules().collect()).await?;
    let view = observer.inventory.view(identity);
    let left = rules().filter(|rule| view.inventory.resource(rule).is_some() && !view.owns(rule));
    let warn = |rule: Link| {
        Warning(format!(
            "{} is not adopted, since load balancer {} exists already",
            rule.describe(),
            identity.name
        ))
    };
    let warnings: Vec<_> = left.map(warn).collect();
    observer.inventory.takeover.warnings.extend(warnings);
    Ok(())
}

/// Reads what only some plans need to know. Returns whether the plan must be made again.
pub(super) async fn supplement(observer: &mut Observer<'_>, plan: &Plan) -> Result<bool, Error> {
    // The names of groups and of further rules depend on much else, so only the plan tells which to ask for.
    let creates = plan.steps.iter().filter(|step| step.action == Action::Create).map(|step| &step.resource);
    let is_unasked = |link: &&Link| {
        matches!(link.kind(), Kind::EndpointGroup | Kind::ForwardingRule)
            && !observer.inventory.was_asked_for(link)
    };
    let mut found: Vec<Link> = creates.filter(is_unasked).cloned().collect();
    observer.require(found.iter().cloned().collect()).await?;
    found.retain(|link| observer.inventory.resource(link).is_some());
    observer.inventory.admission = plan.query.read(observer.cloud, &observer.inventory.region).await?;
    let deletes = plan.steps.iter().filter(|step| step.action == Action::Delete);
    let released: BTreeSet<_> = plan.deleted_addresses().map(|address| address.name().clone()).collect();
    let sources =
        deletes.filter_map(|step| observer.inventory.get(&step.resource)).flat_map(sources_of).collect();
    let is_outdated = observer.list_referrers(sources).await
        || !found.is_empty()
        || !released.is_empty()
        || plan.query != Query::default();
    observer
        .list_members(found.into_iter().filter(|link| *link.kind() == Kind::EndpointGroup).collect())
        .await;
    observer.find_claimants(released).await?;
    Ok(is_outdated)
}

/// A listing that differs from GETs is behind, and may lack a part that nothing refers to. A delete waits for it.
pub(super) fn check_caught_up(goal: &Goal<'_>, listed: &Listed, confirmed: &Inventory) -> Result<(), Error> {
    let parts = |inventory: &Inventory| -> BTreeSet<_> {
        let marked = inventory.marked_as(&goal.identity.name).iter().map(|(link, _)| link);
        marked
            .map(|link| (link.clone(), inventory.resource(link).and_then(Resource::id).map(|id| id.0)))
            .collect()
    };
    match parts(&listed.inventory).symmetric_difference(&parts(confirmed)).next() {
        Some((link, _)) => {
            let cause =
                compute::Error::new(ErrorKind::NotReady, "the cloud's listings are behind; try again later");
            Err(Error::cloud("confirm the state of", link, cause))
        }
        None => Ok(()),
    }
}

fn named_groups<'a>(goals: &'a [Goal<'_>]) -> impl Iterator<Item = &'a super::Group> {
    goals.iter().flat_map(Goal::backends).flat_map(Backends::named_groups)
}

/// What is listed before any plan deletes a rule: routes, to warn a file's author of those that drop their traffic,
/// and for a large batch all referrers at once.
fn referrer_sources(goal: &Goal<'_>, inventory: &Inventory, is_complete: bool) -> Vec<(Kind, ProjectId)> {
    let view = inventory.view(&goal.identity);
    let routes = goal
        .subnet(&view)
        .filter(|_| goal.is_of_a_file())
        .map(|subnet| (Kind::Route, subnet.project().clone()));
    view.all::<ForwardingRule>().filter(|_| is_complete).flat_map(sources_of).chain(routes).collect()
}

fn firewall_projects(goal: &Goal<'_>, view: &View<'_>) -> BTreeSet<ProjectId> {
    if !goal.concerns(&Kind::Firewall) {
        return BTreeSet::new();
    }
    let mut projects = view.firewall_projects();
    projects.extend(goal.subnet(view).map(|subnet| subnet.project().clone()));
    projects
}

/// The names that the goal would use, which a listing may lack or a stranger may have.
fn expected(goal: &Goal<'_>, view: &View<'_>) -> Vec<Link> {
    let names = view.names;
    // Nothing refers to a backend service that has lost its rule.
    let any_service = Protocol::ALL.into_iter().map(Some).chain([None]);
    let Some(spec) = goal.spec() else {
        let is_unfinished = goal.is_delete() && view.check().is_some() && view.services().next().is_none();
        return any_service
            .filter(|_| is_unfinished)
            .map(|protocol| names.backend_service(protocol))
            .collect();
    };
    let carried = if view.check().is_some() { any_service.collect() } else { spec.carried() };
    let mut links: Vec<Link> = carried.into_iter().map(|protocol| names.backend_service(protocol)).collect();
    let mut families: BTreeSet<IpFamily> =
        spec.families.iter().copied().chain(goal.named_ips().map(IpFamily::of)).collect();
    families.extend(view.inventory.resources().filter_map(|resource| match resource {
        Resource::Address(address) => Some(address.family()),
        _ => None,
    }));
    families.extend((families.is_empty()).then_some(IpFamily::V4));
    // The record says `manageFirewall: false` before our rules have gone.
    let has_firewalls = spec.manage_firewall || view.record.is_some();
    let mut projects = firewall_projects(goal, view);
    projects.retain(|project| has_firewalls && !view.inventory.unlisted_firewalls.contains_key(project));
    for family in families {
        links.extend(spec.carried().into_iter().map(|protocol| names.rule(family, protocol)));
        // A change of IP takes the first free name.
        if view
            .current(family)
            .is_none_or(|current| may_move(goal, view, family, current.ip, current.address))
        {
            let taken = names.addresses(family).take_while(|link| view.inventory.resource(link).is_some());
            links.extend(names.addresses(family).take(taken.count() + 1));
        }
        for project in &projects {
            links.extend(
                [Admits::Traffic, Admits::Probes].map(|admits| names.firewall(project, family, admits)),
            );
        }
    }
    links
}

fn may_move(
    goal: &Goal<'_>,
    view: &View<'_>,
    family: IpFamily,
    ip: IpAddr,
    address: Option<&Address>,
) -> bool {
    address.is_none_or(|address| address.subnetwork != goal.subnet(view))
        || goal.named_ips().any(|named| IpFamily::of(named) == family && named != ip)
}

fn referred_to(goal: &Goal<'_>, inventory: &Inventory) -> Vec<Link> {
    let (region, mut links) = (&inventory.region, Vec::new());
    let former =
        goal.spec().and_then(Spec::moved_from).map(|name| inventory.identities(name)).unwrap_or_default();
    let views =
        former.iter().chain([&goal.identity]).map(|identity| inventory.view_before_letting_go(identity));
    for view in views.chain(goal.takes_over().then(|| inventory.view(&goal.identity))) {
        if let Some(record) = view.record {
            links.extend(record.addresses().map(|name| region.link(Kind::Address, name)));
            links.extend(record.adopted.iter().filter_map(|part| part.link(region)));
        }
        let referred = view.parts.iter().flat_map(|part| references(part));
        links.extend(referred.filter(|link| view.names.may_include(link)).cloned());
    }
    for resource in inventory.resources() {
        if let Resource::Address(address) = resource {
            links.extend(address.users.iter().filter_map(User::as_rule).cloned());
        }
    }
    links
}

/// The IPs that the goal names or its rules have, and whose reservation has not been seen.
fn unreserved_ips(goal: &Goal<'_>, view: &View<'_>) -> BTreeSet<IpAddr> {
    let subnet = goal.subnet(view);
    let is_unreserved =
        |ip: &IpAddr| view.inventory.with_ip::<Address>(*ip).all(|address| address.subnetwork != subnet);
    let bare = view.all::<ForwardingRule>().filter(|rule| view.inventory.reservation_of(rule).is_none());
    goal.named_ips().filter(is_unreserved).chain(bare.filter_map(|rule| rule.ip)).collect()
}

/// The addresses and forwarding rules that are listed with these IPs.
async fn holders(
    cloud: &dyn ComputeService,
    listed: &Listed,
    ips: &BTreeSet<IpAddr>,
) -> Result<Vec<Link>, Error> {
    let mut observer = Observer { cloud, inventory: Inventory::new(listed.inventory.region.clone()) };
    if !listed.is_complete && !ips.is_empty() {
        let filter = Filter::all().ips(ips.iter().copied());
        observer.list(vec![(Kind::Address, filter.clone()), (Kind::ForwardingRule, filter)]).await?;
    }
    let inventory = if listed.is_complete { &listed.inventory } else { &observer.inventory };
    Ok(ips.iter().flat_map(|ip| inventory.links_with_ip(*ip)).cloned().collect())
}

/// Subnets, the members of our groups, and the VMs that are in none yet. What `earlier` has of the first and the last
/// is not read again.
async fn read_surroundings(observer: &mut Observer<'_>, goals: &[Goal<'_>], earlier: Option<&Inventory>) {
    let (mut subnets, mut groups) = (BTreeSet::new(), Vec::new());
    for goal in goals {
        let view = observer.inventory.view(&goal.identity);
        subnets.extend(goal.subnet(&view));
        groups.extend(
            view.groups().filter(|group| goal.needs_members_of(&group.link)).map(|group| group.link.clone()),
        );
    }
    earlier.into_iter().for_each(|earlier| observer.copy(earlier, subnets.iter().cloned()));
    observer.get(subnets).await;
    observer.list_members(groups).await;
    let groups = goals.iter().flat_map(|goal| groups_to_look_into(goal, &observer.inventory)).collect();
    observer.list_group_vms(groups).await;
    let vms: BTreeSet<Link> =
        goals.iter().flat_map(|goal| instances_to_read(goal, &observer.inventory)).collect();
    earlier.into_iter().for_each(|earlier| observer.copy(earlier, vms.iter().cloned()));
    observer.list_instances(vms).await;
}
