//! Finds the balancers of a batch. Listings find their parts; they may lag, so GETs say how the parts are.

use std::{collections::BTreeSet, slice};

use super::{
    moved::former_name,
    needs::{Answer, Need, Needs, Selection, Source},
    reader::Reader,
    referrers::is_a_referrer,
    snapshot::Snapshot,
    wanted_reads::{
        expected_denials, expected_firewalls, expected_links, firewall_projects, groups_to_look_into,
        instances_to_read, referred_links, unconnected_parts, unreserved_ips,
    },
};
use crate::{
    compute::{self, ComputeService, ErrorKind, Kind, Link, Region, Resource},
    converge::{MAX_SMALL_BATCH, when_settled},
    ilb::{
        Error,
        model::{HeldBy, Names, Removal, Request},
        spec::{Backends, Group},
    },
};

/// One listing of each kind, for any number of requests in one region.
pub(crate) struct Survey<'a> {
    reader: Reader<'a>,
    pub listed: Snapshot,
    /// Whether it has the whole region, so that plans can be made from it.
    pub is_complete: bool,
}

impl<'a> Survey<'a> {
    pub(crate) async fn take(
        cloud: &'a dyn ComputeService,
        region: &Region,
        requests: &[Request<'_>],
    ) -> Result<Self, Error> {
        let keeps_members = requests.iter().all(|request| request.removal != Removal::All);
        let reader = Reader::new(cloud, region).skipping_unreachable_zones(keeps_members);
        let (mut listed, is_complete) = (Snapshot::new(region.clone()), requests.len() > MAX_SMALL_BATCH);
        let list =
            |kind, selection: &Selection| Need::List(kind, region.project().clone(), selection.clone());
        let is_needed = |kind: &Kind| requests.iter().any(|request| request.concerns(kind));
        let (mut marked, groups) = if is_complete {
            (Selection::All, Selection::All)
        } else {
            let groups = named_groups(requests).map(|group| group.name().clone());
            (mentioning(requests, &listed), Selection::Named(groups.collect()))
        };

        let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck, Kind::EndpointGroup];
        let mut needs: Needs =
            kinds.iter().filter(|kind| is_needed(kind)).map(|kind| list(kind.clone(), &marked)).collect();
        if named_groups(requests).next().is_some() {
            needs.extend([list(Kind::EndpointGroup, &groups), list(Kind::InstanceGroup, &groups)]);
        }
        if let Selection::Mentioning(names) = &marked {
            // A move that stopped early shows only in the giver's record, which names its taker.
            let takers = requests.iter().filter(|request| request.spec().is_some() && request.has_a_reader());
            let takers = takers.filter_map(|request| HeldBy::balancer(&request.identity).as_name());
            needs.remove(&list(Kind::HealthCheck, &marked));
            needs.insert(list(
                Kind::HealthCheck,
                &Selection::Mentioning(takers.chain(names.clone()).collect()),
            ));
        }
        reader.require(&mut listed, needs).await?;
        if !is_complete && mentioning(requests, &listed) != marked {
            marked = mentioning(requests, &listed);
            reader.require(&mut listed, kinds.iter().map(|kind| list(kind.clone(), &marked))).await?;
        }
        if is_needed(&Kind::Address) {
            // After the rules: an address is made before its rule, so a rule that is seen here has it too.
            reader.require(&mut listed, [list(Kind::Address, &marked)]).await?;
            let adopted = adopted_frontends(requests, &listed);
            reader.fill(&mut listed, adopted).await;
        }
        let mut needs = Needs::new();
        for request in requests {
            let projects = firewall_projects(request, &listed.owned_before_letting_go(&request.identity));
            needs.extend(
                projects.into_iter().map(|project| Need::List(Kind::Firewall, project, marked.clone())),
            );
        }
        if is_complete {
            needs.extend(referrer_listings(requests, &listed));
        }
        reader.fill(&mut listed, needs).await;
        if is_complete {
            read_surroundings(requests, &mut listed, &reader, None).await;
        }
        Ok(Self { reader, listed, is_complete })
    }

    /// Lists and confirms one request's balancer.
    pub(crate) async fn snapshot_of(
        cloud: &'a dyn ComputeService,
        request: &Request<'_>,
    ) -> Result<Snapshot, Error> {
        let read = || async {
            Self::take(cloud, &request.identity.region, slice::from_ref(request))
                .await?
                .confirm(request)
                .await
        };
        when_settled(read).await
    }

    /// One balancer as it is now: whatever the listings show of it, is expected of it, or is referred to by those.
    pub(crate) async fn confirm(&self, request: &Request<'_>) -> Result<Snapshot, Error> {
        let (identity, region) = (&request.identity, &request.identity.region);
        let mut snapshot = Snapshot::new(region.clone());
        snapshot.unlisted_firewalls.clone_from(&self.listed.unlisted_firewalls);
        snapshot.unreachable.clone_from(&self.listed.unreachable);

        let named = request.spec().into_iter().flat_map(|spec| &spec.addresses);
        let mut links: Vec<Link> = named.map(|name| region.link(Kind::Address, name)).collect();
        for balancer in &balancer_names(request, &self.listed) {
            links.extend([Names { region, balancer }.health_check(), region.link(Kind::Address, balancer)]);
            links.extend(self.listed.marked_as(balancer).iter().map(|(link, _)| link.clone()));
        }
        self.follow(request, &mut snapshot, links.into_iter().map(Need::Get).collect()).await?;
        // A sweep may have found a route or an attachment that no record names.
        let going = request.confirmed.into_iter().flat_map(|confirmed| &confirmed.going);
        self.follow(request, &mut snapshot, going.cloned().map(Need::Get).collect()).await?;
        // A group or a route cannot say that another balancer has taken it over, but then it hangs on nothing of ours.
        let idle = unconnected_parts(&snapshot.owned(identity));
        self.follow(request, &mut snapshot, idle.into_iter().map(Need::ClaimantsOf).collect()).await?;
        // What cannot be resolved is for the planner to refuse, once it is known whether another run is at work.
        while let Ok(answer) = snapshot.resolve(request) {
            let needs = match answer {
                Answer::Needs(needs) => {
                    self.fill(&mut snapshot, needs).await;
                    continue;
                }
                Answer::Ready(owned) => {
                    let links = expected_links(request, &owned)
                        .into_iter()
                        .chain(referred_links(&owned))
                        .chain(expected_denials(&owned))
                        .chain(expected_firewalls(request, &owned));
                    let holders = unreserved_ips(request, &owned).into_iter().map(Need::HoldersOf);
                    links.map(Need::Get).chain(holders).collect()
                }
            };
            if !self.follow(request, &mut snapshot, needs).await? {
                break;
            }
        }
        if request.is_delete() {
            self.check_caught_up(request, &snapshot)?;
        }
        for candidates in named_groups(slice::from_ref(request)).flat_map(|group| group.candidates(region)) {
            candidates.iter().for_each(|link| snapshot.copy(&self.listed, link));
            // One that was made a moment ago may not be listed yet.
            if candidates.iter().all(|link| snapshot.resource(link).is_none()) {
                self.reader.fill(&mut snapshot, candidates.into_iter().map(Need::Get)).await;
            }
        }
        read_surroundings(slice::from_ref(request), &mut snapshot, &self.reader, Some(&self.listed)).await;
        Ok(snapshot)
    }

    /// Reads more into the listing, for plans that rest on it.
    pub(crate) async fn extend(&mut self, needs: Needs) {
        self.reader.fill(&mut self.listed, needs).await;
    }

    /// Reads more into one balancer's snapshot. A complete listing answers searches, so their cost does not add up.
    pub(crate) async fn fill(&self, snapshot: &mut Snapshot, needs: Needs) {
        let mut searches = Needs::new();
        for need in &needs {
            match need {
                Need::Vm(vm) => snapshot.copy(&self.listed, vm),
                Need::HoldersOf(_) | Need::ClaimantsOf(_) if self.is_complete => {
                    searches.insert(need.clone());
                }
                _ => {}
            }
        }
        self.reader.confirm_found(snapshot, searches, Ok(&self.listed)).await;
        self.reader.fill(snapshot, needs).await;
    }

    /// Reads `needs`, and whatever the request's parts refer to in turn. Returns whether any had not been tried before.
    async fn follow(
        &self,
        request: &Request<'_>,
        snapshot: &mut Snapshot,
        mut needs: Needs,
    ) -> Result<bool, Error> {
        let mut has_read = false;
        loop {
            let concerns = |need: &Need| !matches!(need, Need::Get(link) if !request.concerns(link.kind()));
            needs.retain(|need| concerns(need) && !snapshot.has_tried(need));
            if needs.is_empty() {
                return Ok(has_read);
            }
            self.fill(snapshot, needs.clone()).await;
            needs.iter().try_for_each(|need| snapshot.check(need))?;
            let former = former_name(snapshot, request).map(|name| snapshot.identities(&name));
            let balancers = former.iter().flatten().chain([&request.identity]);
            let links =
                balancers.flat_map(|identity| referred_links(&snapshot.owned_before_letting_go(identity)));
            (needs, has_read) = (links.chain(snapshot.rules_on_addresses()).map(Need::Get).collect(), true);
        }
    }

    /// A listing that differs from GETs is behind, and may lack a part that nothing refers to. A delete waits for it.
    fn check_caught_up(&self, request: &Request<'_>, confirmed: &Snapshot) -> Result<(), Error> {
        let projects = firewall_projects(request, &self.listed.owned_before_letting_go(&request.identity));
        let parts = |snapshot: &Snapshot| -> BTreeSet<_> {
            let marked = snapshot.marked_as(&request.identity.name).iter().map(|(link, _)| link);
            // Attachments and routes are found through the record, so the listing need not have them. Nor has it
            // the firewall rules of a host project that no listed part names.
            marked
                .filter(|link| !is_a_referrer(link.kind()) && projects.contains(link.project()))
                .map(|link| (link.clone(), snapshot.resource(link).and_then(Resource::id).map(|id| id.0)))
                .collect()
        };
        let (listed, confirmed) = (parts(&self.listed), parts(confirmed));
        let Some((link, _)) = listed.symmetric_difference(&confirmed).next() else { return Ok(()) };
        let cause =
            compute::Error::new(ErrorKind::NotReady, "the cloud's listings are behind; try again later");
        Err(Error::cloud("confirm the state of", link, cause))
    }
}

/// The request's balancer, and the one that it moves from.
fn balancer_names(request: &Request<'_>, listed: &Snapshot) -> Vec<compute::ResourceName> {
    [request.identity.name.clone()].into_iter().chain(former_name(listed, request)).collect()
}

fn mentioning(requests: &[Request<'_>], listed: &Snapshot) -> Selection {
    Selection::Mentioning(requests.iter().flat_map(|request| balancer_names(request, listed)).collect())
}

fn named_groups<'r>(requests: &'r [Request<'_>]) -> impl Iterator<Item = &'r Group> {
    requests.iter().flat_map(Request::backends).flat_map(Backends::named_groups)
}

/// The listings that spare a large batch a GET of each attachment and route that its records name.
fn referrer_listings(requests: &[Request<'_>], listed: &Snapshot) -> Needs {
    let names = requests.iter().flat_map(|request| balancer_names(request, listed));
    let balancers = names.flat_map(|name| listed.identities(&name));
    let links = balancers.flat_map(|identity| listed.owned_before_letting_go(&identity).recorded_referrers());
    links.map(|link| Need::all(link.kind().clone(), link.project())).collect()
}

/// Adopted rules and addresses have another's marker, and may be all that names a host project.
fn adopted_frontends(requests: &[Request<'_>], listed: &Snapshot) -> Needs {
    let records =
        requests.iter().filter_map(|request| listed.owned_before_letting_go(&request.identity).record);
    let adopted = records.flat_map(|record| &record.adopted).filter_map(|part| part.link(&listed.region));
    adopted
        .filter(|link| matches!(link.kind(), Kind::ForwardingRule | Kind::Address))
        .map(Need::Get)
        .collect()
}

/// Subnets, routes, the members of our groups, and the VMs that are in none yet, unless `listed` has those.
async fn read_surroundings(
    requests: &[Request<'_>],
    snapshot: &mut Snapshot,
    reader: &Reader<'_>,
    listed: Option<&Snapshot>,
) {
    let mut needs = Needs::new();
    for request in requests {
        let owned = snapshot.owned_for(request);
        if let Some(subnet) = owned.subnet_for(request) {
            // A file's author is told of routes that drop their traffic.
            if request.has_a_reader() {
                needs.insert(Need::Catalog(Source::Here(Kind::Route, subnet.project().clone())));
            }
            needs.insert(Need::Get(subnet));
            let nat_subnets = request.spec().and_then(|spec| owned.nat_subnets(spec.publish()?).ok());
            needs.extend(nat_subnets.into_iter().flatten().map(Need::Get));
        }
        let groups = owned.groups().map(|group| &group.link).filter(|group| request.needs_members_of(group));
        needs.extend(groups.cloned().map(Need::Members));
    }
    reader.fill(snapshot, needs).await;

    let groups: Vec<Link> =
        requests.iter().flat_map(|request| groups_to_look_into(request, snapshot)).collect();
    reader.fill(snapshot, groups.into_iter().map(Need::GroupVms)).await;

    let vms: Vec<Link> = requests.iter().flat_map(|request| instances_to_read(request, snapshot)).collect();
    if let Some(listed) = listed {
        vms.iter().for_each(|vm| snapshot.copy(listed, vm));
    }
    reader.fill(snapshot, vms.into_iter().map(Need::Vm)).await;
}
