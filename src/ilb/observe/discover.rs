//! Reads what requests need to know. Listings find the parts; they may lag, so GETs say how the parts are.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    admission::Query, adopt::find_adopted, moved::find_moved, owned::Owned, reader::Reader,
    referrers::sources_of, snapshot::Snapshot,
};
use crate::{
    compute::{
        self, Address, ComputeService, ErrorKind, Filter, ForwardingRule, IpFamily, Kind, Link, ProjectId,
        Region, Resource, User,
    },
    converge::MAX_SMALL_BATCH,
    ilb::{
        Error, Warning,
        model::{Admits, Names, Request, references},
        plan::{Action, Plan, groups_to_look_into, instances_to_read},
        spec::{Backends, Group, Protocol, Spec},
    },
};

/// One listing of each kind, for any number of requests.
pub(crate) struct Listed {
    pub snapshot: Snapshot,
    /// Whether it has the whole region, and all else that planning needs.
    pub is_complete: bool,
}

pub(crate) async fn list(
    cloud: &dyn ComputeService,
    region: &Region,
    requests: &[Request<'_>],
) -> Result<Listed, Error> {
    let mut reader = Reader { cloud, snapshot: Snapshot::new(region.clone()) };
    if requests.is_empty() {
        return Ok(Listed { snapshot: reader.snapshot, is_complete: true });
    }
    reader.snapshot.removal = requests[0].removal;
    let is_needed = |kind: &Kind| requests.iter().any(|request| request.concerns(kind));
    let is_complete = requests.len() > MAX_SMALL_BATCH;
    let narrow = if is_complete { &[] } else { requests };
    let marked = Filter::mentioning(
        narrow
            .iter()
            .flat_map(|request| [Some(&request.identity.name), request.spec().and_then(Spec::moved_from)])
            .flatten()
            .cloned(),
    );
    let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck, Kind::EndpointGroup];
    let mut listings: Vec<_> =
        kinds.into_iter().filter(is_needed).map(|kind| (kind, marked.clone())).collect();
    if named_groups(requests).next().is_some() {
        let named = Filter::all().names(named_groups(narrow).map(|group| group.name().clone()));
        listings.extend((!is_complete).then(|| (Kind::EndpointGroup, named.clone())));
        listings.push((Kind::InstanceGroup, named));
    }
    reader.list(listings).await?;
    // After the rules: an address is made before its rule, so a rule that is seen here has it too.
    reader.list(Vec::from_iter(is_needed(&Kind::Address).then(|| (Kind::Address, marked.clone())))).await?;

    // Adopted rules and addresses have another's marker, and may be all that names a host project.
    let balancers = narrow.iter().map(|request| reader.snapshot.owned_before_letting_go(&request.identity));
    let adopted = balancers.filter_map(|owned| owned.record).flat_map(|record| &record.adopted);
    let adopted = adopted.filter_map(|part| part.link(region)).filter(|link| {
        matches!(link.kind(), Kind::ForwardingRule | Kind::Address) && is_needed(&Kind::Firewall)
    });
    let adopted = adopted.collect();
    reader.get(adopted).await;
    let balancers =
        requests.iter().map(|request| (request, reader.snapshot.owned_before_letting_go(&request.identity)));
    let projects = balancers.flat_map(|(request, owned)| firewall_projects(request, &owned)).collect();
    reader.list_firewalls(projects, &marked).await;
    let sources = requests
        .iter()
        .flat_map(|request| referrer_sources(request, &reader.snapshot, is_complete))
        .collect();
    reader.list_referrers(sources).await;
    if is_complete {
        read_surroundings(&mut reader, requests, None).await;
    }
    Ok(Listed { snapshot: reader.snapshot, is_complete })
}

/// One request's balancer as it is now: whatever the listings show of it, is expected of it, or is referred to by those.
pub(crate) async fn confirm(
    cloud: &dyn ComputeService,
    request: &Request<'_>,
    listed: &Listed,
) -> Result<Snapshot, Error> {
    let mut reader = Reader { cloud, snapshot: Snapshot::new(request.identity.region.clone()) };
    reader.snapshot.unlisted_firewalls.clone_from(&listed.snapshot.unlisted_firewalls);
    reader.snapshot.referrers.clone_from(&listed.snapshot.referrers);
    (reader.snapshot.removal, reader.snapshot.unreachable) =
        (request.removal, listed.snapshot.unreachable.clone());
    let (identity, spec) = (&request.identity, request.spec());
    let named = spec
        .into_iter()
        .flat_map(|spec| &spec.addresses)
        .map(|name| identity.region.link(Kind::Address, name));
    let mut links: BTreeSet<Link> = named.collect();
    for balancer in [Some(&identity.name), spec.and_then(Spec::moved_from)].into_iter().flatten() {
        let check = Names { region: &identity.region, balancer }.health_check();
        links.extend([check, identity.region.link(Kind::Address, balancer)]);
        links.extend(listed.snapshot.marked_as(balancer).iter().map(|(link, _)| link.clone()));
    }
    let mut asked_ips = BTreeSet::new();
    follow(&mut reader, request, links).await?;
    // A group cannot say that another balancer has taken it over, but then no service of ours uses it.
    let owned = reader.snapshot.owned(identity);
    let is_idle = |group: &Link| owned.parts.iter().all(|part| !references(part).contains(&group));
    let idle =
        owned.groups().filter(|group| is_idle(&group.link)).map(|group| group.link.name().clone()).collect();
    reader.find_claimants(idle).await?;
    if let Some(spec) = spec.filter(|_| request.takes_over()) {
        find_transfer(&mut reader, request, spec).await?;
    }
    loop {
        let owned = reader.snapshot.owned(identity);
        let ips = &unreserved_ips(request, &owned) - &asked_ips;
        let links = [
            holders(cloud, listed, &ips).await?,
            expected(request, &owned),
            referred_to(request, &reader.snapshot),
        ];
        asked_ips.extend(ips);
        if !follow(&mut reader, request, links.into_iter().flatten().collect()).await? {
            break;
        }
    }
    let groups = named_groups(std::slice::from_ref(request))
        .flat_map(|group| group.candidates(&request.identity.region));
    reader.copy(&listed.snapshot, groups.flatten());
    read_surroundings(&mut reader, std::slice::from_ref(request), Some(&listed.snapshot)).await;
    Ok(reader.snapshot)
}

/// Reads `links`, and whatever the request's parts refer to in turn. Returns whether any had not been asked for before.
async fn follow(
    reader: &mut Reader<'_>,
    request: &Request<'_>,
    mut links: BTreeSet<Link>,
) -> Result<bool, Error> {
    let mut is_news = false;
    loop {
        links.retain(|link| request.concerns(link.kind()) && !reader.snapshot.was_asked_for(link));
        if links.is_empty() {
            return Ok(is_news);
        }
        reader.require(links).await?;
        (links, is_news) = (referred_to(request, &reader.snapshot).into_iter().collect(), true);
    }
}

/// `adopt` and `movedFrom` act only on a balancer that is not there yet, so that they may stay in a file.
async fn find_transfer(reader: &mut Reader<'_>, request: &Request<'_>, spec: &Spec) -> Result<(), Error> {
    let identity = &request.identity;
    let rules = || spec.adopt.iter().map(|name| identity.region.link(Kind::ForwardingRule, name));
    if let Some(former) = spec.moved_from() {
        reader
            .find_claimants(
                reader.snapshot.marked_as(former).iter().map(|(link, _)| link.name().clone()).collect(),
            )
            .await?;
        reader.snapshot.transfer = find_moved(&reader.snapshot, request, former)?.unwrap_or_default();
    }
    if spec.adopt.is_empty() {
        return Ok(());
    }
    if !reader.snapshot.owned(identity).is_built() {
        reader.snapshot.transfer = find_adopted(reader, identity, spec).await?;
        return Ok(());
    }
    reader.require(rules().collect()).await?;
    let owned = reader.snapshot.owned(identity);
    let left = rules().filter(|rule| owned.snapshot.resource(rule).is_some() && !owned.owns(rule));
    let warn = |rule: Link| {
        Warning(format!(
            "{} is not adopted, since load balancer {} exists already",
            rule.describe(),
            identity.name
        ))
    };
    let warnings: Vec<_> = left.map(warn).collect();
    reader.snapshot.transfer.warnings.extend(warnings);
    Ok(())
}

/// Reads what only some plans need to know. Returns whether the plan must be made again.
pub(crate) async fn supplement(reader: &mut Reader<'_>, plan: &Plan) -> Result<bool, Error> {
    // The names of groups and of further rules depend on much else, so only the plan tells which to ask for.
    let creates = plan.steps.iter().filter(|step| step.action == Action::Create).map(|step| &step.resource);
    let is_unasked = |link: &&Link| {
        matches!(link.kind(), Kind::EndpointGroup | Kind::ForwardingRule)
            && !reader.snapshot.was_asked_for(link)
    };
    let mut found: Vec<Link> = creates.filter(is_unasked).cloned().collect();
    reader.require(found.iter().cloned().collect()).await?;
    found.retain(|link| reader.snapshot.resource(link).is_some());
    reader.snapshot.admission = plan.query.read(reader.cloud, &reader.snapshot.region).await?;
    let deletes = plan.steps.iter().filter(|step| step.action == Action::Delete);
    let released: BTreeSet<_> = plan.deleted_addresses().map(|address| address.name().clone()).collect();
    let sources =
        deletes.filter_map(|step| reader.snapshot.get(&step.resource)).flat_map(sources_of).collect();
    let is_outdated = reader.list_referrers(sources).await
        || !found.is_empty()
        || !released.is_empty()
        || plan.query != Query::default();
    reader.list_members(found.into_iter().filter(|link| *link.kind() == Kind::EndpointGroup).collect()).await;
    reader.find_claimants(released).await?;
    Ok(is_outdated)
}

/// A listing that differs from GETs is behind, and may lack a part that nothing refers to. A delete waits for it.
pub(crate) fn check_caught_up(
    request: &Request<'_>,
    listed: &Listed,
    confirmed: &Snapshot,
) -> Result<(), Error> {
    let parts = |snapshot: &Snapshot| -> BTreeSet<_> {
        let marked = snapshot.marked_as(&request.identity.name).iter().map(|(link, _)| link);
        marked
            .map(|link| (link.clone(), snapshot.resource(link).and_then(Resource::id).map(|id| id.0)))
            .collect()
    };
    match parts(&listed.snapshot).symmetric_difference(&parts(confirmed)).next() {
        Some((link, _)) => {
            let cause =
                compute::Error::new(ErrorKind::NotReady, "the cloud's listings are behind; try again later");
            Err(Error::cloud("confirm the state of", link, cause))
        }
        None => Ok(()),
    }
}

fn named_groups<'a>(requests: &'a [Request<'_>]) -> impl Iterator<Item = &'a Group> {
    requests.iter().flat_map(Request::backends).flat_map(Backends::named_groups)
}

/// What is listed before any plan deletes a rule: routes, to warn a file's author of those that drop their traffic,
/// and for a large batch all referrers at once.
fn referrer_sources(request: &Request<'_>, snapshot: &Snapshot, is_complete: bool) -> Vec<(Kind, ProjectId)> {
    let owned = snapshot.owned(&request.identity);
    let routes = owned
        .subnet_for(request)
        .filter(|_| request.is_of_a_file())
        .map(|subnet| (Kind::Route, subnet.project().clone()));
    owned.all::<ForwardingRule>().filter(|_| is_complete).flat_map(sources_of).chain(routes).collect()
}

fn firewall_projects(request: &Request<'_>, owned: &Owned<'_>) -> BTreeSet<ProjectId> {
    if !request.concerns(&Kind::Firewall) {
        return BTreeSet::new();
    }
    let mut projects = owned.firewall_projects();
    projects.extend(owned.subnet_for(request).map(|subnet| subnet.project().clone()));
    projects
}

/// The names that the request would use, which a listing may lack or a stranger may have.
fn expected(request: &Request<'_>, owned: &Owned<'_>) -> Vec<Link> {
    let names = owned.names;
    // Nothing refers to a backend service that has lost its rule.
    let any_service = Protocol::ALL.into_iter().map(Some).chain([None]);
    let Some(spec) = request.spec() else {
        let is_unfinished =
            request.is_delete() && owned.check().is_some() && owned.services().next().is_none();
        return any_service
            .filter(|_| is_unfinished)
            .map(|protocol| names.backend_service(protocol))
            .collect();
    };
    let carried = if owned.check().is_some() { any_service.collect() } else { spec.carried() };
    let mut links: Vec<Link> = carried.into_iter().map(|protocol| names.backend_service(protocol)).collect();
    let mut families: BTreeSet<IpFamily> =
        spec.families.iter().copied().chain(request.named_ips().map(IpFamily::of)).collect();
    families.extend(owned.snapshot.resources().filter_map(|resource| match resource {
        Resource::Address(address) => Some(address.family()),
        _ => None,
    }));
    families.extend((families.is_empty()).then_some(IpFamily::V4));
    // The record says `manageFirewall: false` before our rules have gone.
    let has_firewalls = spec.manage_firewall || owned.record.is_some();
    let mut projects = firewall_projects(request, owned);
    projects.retain(|project| has_firewalls && !owned.snapshot.unlisted_firewalls.contains_key(project));
    for family in families {
        links.extend(spec.carried().into_iter().map(|protocol| names.rule(family, protocol)));
        // A change of IP takes the first free name.
        if owned
            .current(family)
            .is_none_or(|current| may_move(request, owned, family, current.ip, current.address))
        {
            let taken = names.addresses(family).take_while(|link| owned.snapshot.resource(link).is_some());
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
    request: &Request<'_>,
    owned: &Owned<'_>,
    family: IpFamily,
    ip: IpAddr,
    address: Option<&Address>,
) -> bool {
    address.is_none_or(|address| address.subnetwork != owned.subnet_for(request))
        || request.named_ips().any(|named| IpFamily::of(named) == family && named != ip)
}

fn referred_to(request: &Request<'_>, snapshot: &Snapshot) -> Vec<Link> {
    let (region, mut links) = (&snapshot.region, Vec::new());
    let former =
        request.spec().and_then(Spec::moved_from).map(|name| snapshot.identities(name)).unwrap_or_default();
    let balancers =
        former.iter().chain([&request.identity]).map(|identity| snapshot.owned_before_letting_go(identity));
    for owned in balancers.chain(request.takes_over().then(|| snapshot.owned(&request.identity))) {
        if let Some(record) = owned.record {
            links.extend(record.addresses().map(|name| region.link(Kind::Address, name)));
            links.extend(record.adopted.iter().filter_map(|part| part.link(region)));
        }
        let referred = owned.parts.iter().flat_map(|part| references(part));
        links.extend(referred.filter(|link| owned.names.may_include(link)).cloned());
    }
    for resource in snapshot.resources() {
        if let Resource::Address(address) = resource {
            links.extend(address.users.iter().filter_map(User::as_rule).cloned());
        }
    }
    links
}

/// The IPs that the request names or its rules have, and whose reservation has not been seen.
fn unreserved_ips(request: &Request<'_>, owned: &Owned<'_>) -> BTreeSet<IpAddr> {
    let subnet = owned.subnet_for(request);
    let is_unreserved =
        |ip: &IpAddr| owned.snapshot.with_ip::<Address>(*ip).all(|address| address.subnetwork != subnet);
    let bare = owned.all::<ForwardingRule>().filter(|rule| owned.snapshot.reservation_of(rule).is_none());
    request.named_ips().filter(is_unreserved).chain(bare.filter_map(|rule| rule.ip)).collect()
}

/// The addresses and forwarding rules that are listed with these IPs.
async fn holders(
    cloud: &dyn ComputeService,
    listed: &Listed,
    ips: &BTreeSet<IpAddr>,
) -> Result<Vec<Link>, Error> {
    let mut reader = Reader { cloud, snapshot: Snapshot::new(listed.snapshot.region.clone()) };
    if !listed.is_complete && !ips.is_empty() {
        let filter = Filter::all().ips(ips.iter().copied());
        reader.list(vec![(Kind::Address, filter.clone()), (Kind::ForwardingRule, filter)]).await?;
    }
    let snapshot = if listed.is_complete { &listed.snapshot } else { &reader.snapshot };
    Ok(ips.iter().flat_map(|ip| snapshot.links_with_ip(*ip)).cloned().collect())
}

/// Subnets, the members of our groups, and the VMs that are in none yet. What `earlier` has of the first and the last
/// is not read again.
async fn read_surroundings(reader: &mut Reader<'_>, requests: &[Request<'_>], earlier: Option<&Snapshot>) {
    let (mut subnets, mut groups) = (BTreeSet::new(), Vec::new());
    for request in requests {
        let owned = reader.snapshot.owned(&request.identity);
        subnets.extend(owned.subnet_for(request));
        groups.extend(
            owned
                .groups()
                .filter(|group| request.needs_members_of(&group.link))
                .map(|group| group.link.clone()),
        );
    }
    earlier.into_iter().for_each(|earlier| reader.copy(earlier, subnets.iter().cloned()));
    reader.get(subnets).await;
    reader.list_members(groups).await;
    let groups = requests.iter().flat_map(|request| groups_to_look_into(request, &reader.snapshot)).collect();
    reader.list_group_vms(groups).await;
    let vms: BTreeSet<Link> =
        requests.iter().flat_map(|request| instances_to_read(request, &reader.snapshot)).collect();
    earlier.into_iter().for_each(|earlier| reader.copy(earlier, vms.iter().cloned()));
    reader.list_instances(vms).await;
}
