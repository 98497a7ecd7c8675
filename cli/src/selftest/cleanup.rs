//! Deletes what one run made. It does not use the engine, which may be the very thing that fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::{join_all, try_join_all};
use lbaddr::compute::{
    Client, ComputeService, Error, ErrorKind, Filter, Kind, Link, ProjectId, Region, Resource, Result,
};
use tokio::time::sleep;

use super::{
    heartbeat,
    journal::Journal,
    report::{Check, Log},
    scratch::{PREFIX, RunId},
    site::Site,
};
use crate::output::{self, counted};

/// Each before those that it uses.
const ORDER: [Kind; 9] = [
    Kind::ServiceAttachment,
    Kind::Route,
    Kind::ForwardingRule,
    Kind::Firewall,
    Kind::BackendService,
    Kind::EndpointGroup,
    Kind::InstanceGroup,
    Kind::HealthCheck,
    Kind::Address,
];

const MAX_PASSES: usize = 4;
const PAUSE: Duration = Duration::from_secs(1);
/// How long an insert that got no reply is given to arrive.
const IN_FLIGHT: Duration = Duration::from_secs(3);

/// What cleaning up did not delete, and why.
#[derive(Default)]
pub(super) struct Left {
    pub resources: Vec<Link>,
    pub error: Option<String>,
}

pub(super) struct Cleaner<'a> {
    client: &'a Client,
    region: &'a Region,
    run: RunId,
    /// Where its firewall rules and routes may be.
    hosts: BTreeSet<ProjectId>,
    journal: Option<&'a Journal>,
}

impl<'a> Cleaner<'a> {
    pub(super) fn of_this_run(client: &'a Client, site: &'a Site, run: RunId, journal: &'a Journal) -> Self {
        Self {
            client,
            region: &site.region,
            run,
            hosts: [site.host().clone()].into(),
            journal: Some(journal),
        }
    }

    /// Deletes until a look finds nothing.
    pub(super) async fn run(&self) -> Left {
        if self.journal.is_some_and(Journal::has_unanswered) {
            sleep(IN_FLIGHT).await;
        }
        let mut left = Left::default();
        for _ in 0..MAX_PASSES {
            if left.error.is_some() {
                sleep(PAUSE).await;
            }
            self.await_operations().await;
            let (found, mut errors) = self.find().await;
            if found.is_empty() && errors.is_empty() {
                return Left::default();
            }
            left.resources = self.delete(&found, &mut errors).await;
            left.error = errors.first().map(Error::to_string);
        }
        left.error.get_or_insert("the last look still found something".into());
        left
    }

    /// An insert that is under way may not show yet. If Operations cannot be listed, the next look must do.
    async fn await_operations(&self) {
        for project in BTreeSet::from_iter(self.hosts.iter().chain([self.region.project()])) {
            let is_ours = |target: &Link| RunId::in_name(target.name().as_str()) == Some(self.run);
            while let Ok(Some(running)) = self.client.running_operations(project).await
                && running.targets.iter().any(is_ours)
            {
                sleep(PAUSE).await;
            }
        }
    }

    /// A GET confirms each resource that the journal or a listing names.
    async fn find(&self) -> (Vec<Resource>, Vec<Error>) {
        let mut errors = Vec::new();
        let mut links = self.journal.map(Journal::inserted).unwrap_or_default();
        if self.journal.is_none() {
            match list(self.client, self.region, &self.hosts, &self.run.to_string()).await {
                Ok(listed) => links.extend(listed.iter().map(|resource| resource.link().clone())),
                Err(error) => errors.push(error),
            }
        }
        let mut found = Vec::new();
        for read in join_all(links.iter().map(|link| self.client.get(link))).await {
            match read {
                Ok(resource) if RunId::that_made(&resource, self.region) == Some(self.run) => {
                    found.push(resource)
                }
                Err(error) if !error.is_not_found() => errors.push(error),
                _ => {}
            }
        }
        (found, errors)
    }

    /// Returns what it did not delete.
    async fn delete(&self, found: &[Resource], errors: &mut Vec<Error>) -> Vec<Link> {
        let anchor = self.run.anchor(self.region);
        // What could not be read may be a forwarding rule or a firewall rule.
        let is_in_doubt = !errors.is_empty();
        let mut left: Vec<Link> = Vec::new();
        for kind in &ORDER {
            let links =
                found.iter().map(Resource::link).filter(|link| link.kind() == kind && **link != anchor);
            let links: Vec<&Link> = links.collect();
            let first = must_wait_for(kind);
            if !first.is_empty() && is_in_doubt || left.iter().any(|link| first.contains(link.kind())) {
                left.extend(links.into_iter().cloned());
                continue;
            }
            for (link, result) in links.iter().zip(join_all(links.iter().map(|link| self.remove(link))).await)
            {
                if let Err(error) = result {
                    errors.push(error);
                    left.push((*link).clone());
                }
            }
        }
        // Last, so that other runs see this one alive for as long as it works.
        if found.iter().any(|resource| *resource.link() == anchor) {
            if !errors.is_empty() {
                left.push(anchor);
            } else if let Err(error) = self.remove(&anchor).await {
                errors.push(error);
                left.push(anchor);
            }
        }
        left
    }

    async fn remove(&self, link: &Link) -> Result<()> {
        match self.client.delete(link).await {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }
}

/// The kinds that must be gone before `kind` is deleted, where the cloud does not enforce that. A deny rule must stay
/// while its forwarding rule does, and no firewall rule or route may outlive the reservation of the IP that it names.
fn must_wait_for(kind: &Kind) -> &'static [Kind] {
    match kind {
        Kind::Firewall => &[Kind::ForwardingRule],
        Kind::Address => &[Kind::Firewall, Kind::Route],
        _ => &[],
    }
}

/// Reports other runs' resources. With `deletes`, it removes those of the runs that are dead.
pub(super) async fn look_for_other_runs(client: &Client, site: &Site, deletes: bool, log: &Log) {
    const NAME: &str = "other runs";
    let hosts = BTreeSet::from([site.host().clone()]);
    let listed = match list(client, &site.region, &hosts, PREFIX).await {
        Ok(listed) => listed,
        Err(error) => return log.check(Check::failed(NAME, format!("cannot look for them: {error}"))),
    };
    let mut runs: BTreeMap<RunId, Vec<Resource>> = BTreeMap::new();
    for resource in listed {
        if let Some(run) = RunId::that_made(&resource, &site.region) {
            runs.entry(run).or_default().push(resource);
        }
    }
    let settle = async |(&run, resources): (&RunId, &Vec<Resource>)| {
        let has = format!("{run} has {}", counted(resources.len(), "resource"));
        if !deletes {
            return Check::passed(NAME, format!("{has}; if it is dead, --yes or --clean-up deletes them"));
        }
        output::note(format_args!("{has}; watching it for up to {:?}", heartbeat::SILENCE));
        match heartbeat::is_alive(client, &site.region, run).await {
            Ok(true) => Check::passed(NAME, format!("{run} is alive, and was left alone")),
            Err(error) => Check::failed(NAME, format!("cannot tell whether {run} is alive: {error}")),
            Ok(false) => {
                let hosts = hosts.iter().cloned().chain(resources.iter().filter_map(host_of)).collect();
                log.cleaned(
                    run,
                    Cleaner { client, region: &site.region, run, hosts, journal: None }.run().await,
                );
                Check::passed(NAME, format!("{run} is dead"))
            }
        }
    };
    if runs.is_empty() {
        log.check(Check::passed(NAME, "none has anything in the region"));
    }
    join_all(runs.iter().map(settle)).await.into_iter().for_each(|check| log.check(check));
}

/// Another run may have worked in another Shared VPC.
fn host_of(resource: &Resource) -> Option<ProjectId> {
    let Resource::Address(address) = resource else { return None };
    Some(address.subnetwork.as_ref()?.project().clone())
}

/// Lists what self-tests have named with `prefix`. If the cloud ignores the filter, other runs' resources come too.
async fn list(
    client: &Client,
    region: &Region,
    hosts: &BTreeSet<ProjectId>,
    prefix: &str,
) -> Result<Vec<Resource>> {
    let prefix = prefix.parse().map_err(|error| Error::new(ErrorKind::Invalid, format!("{error}")))?;
    let filter = Filter::all().prefix(prefix);
    let mut places = Vec::new();
    for kind in &ORDER {
        if matches!(kind, Kind::Route | Kind::Firewall) {
            places.extend(hosts.iter().map(|host| (kind, Region::new(host.clone(), region.name().clone()))));
        } else {
            places.push((kind, region.clone()));
        }
    }
    let listings = try_join_all(places.iter().map(|(kind, place)| client.list(kind, place, &filter))).await?;
    let mut resources = listings.concat();
    resources.retain(|resource| resource.link().name().as_str().starts_with(PREFIX));
    Ok(resources)
}
