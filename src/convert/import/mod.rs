//! Describes live load balancers, whoever made them, as specs that adopt them.

mod admission;
mod entry;
mod notes;
mod referrers;
mod settings;

use std::collections::BTreeSet;

use crate::{
    audit::{keep_referrers, nat_subnet_needs},
    compute::{
        BackendService, ComputeService, ForwardingRule, Kind, Link, Region, ResourceName, Scheme, Typed,
    },
    ilb::{
        Error, Spec,
        model::HeldBy,
        observe::{
            Adoptable, Catalog, Need, Needs, Reader, Snapshot, Source, check_one_balancer, group_rules,
            referrer_needs,
        },
    },
};

/// Live load balancers as specs. Applying one takes its balancer over in place.
///
/// ```
/// use lbaddr::internal::Import;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = lbaddr_fakes::FakeCloud::new();
/// cloud.add_rule("legacy", Some("10.128.0.50"))?;
///
/// let import = Import::all(&cloud, &cloud.region()).await?;
/// assert!(import.entries[0].spec.to_yaml().contains("adopt: [legacy]"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Import {
    /// One for each load balancer, by name.
    pub entries: Vec<Imported>,
    /// The forwarding rules that are in no entry.
    pub skipped: Vec<Skipped>,
    /// What applying all entries changes or deletes, and another tool must let go of first.
    pub taken: BTreeSet<Link>,
}

/// One live load balancer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Imported {
    /// What it is now.
    pub spec: Spec,
    /// What the spec cannot say of it, and what to know before applying that, each as a sentence.
    pub notes: Vec<String>,
}

/// A forwarding rule that no spec can adopt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its name.
    pub rule: ResourceName,
    /// Why.
    pub reason: String,
}

impl Import {
    /// Reads every load balancer of a region, and writes nothing.
    ///
    /// # Errors
    /// If the region cannot be listed.
    pub async fn all(cloud: &dyn ComputeService, region: &Region) -> Result<Self, Error> {
        Self::read(cloud, region, |_| true).await
    }

    /// Reads the load balancers that these forwarding rules belong to, with their other rules.
    ///
    /// # Errors
    /// If the region cannot be listed.
    pub async fn rules(
        cloud: &dyn ComputeService,
        region: &Region,
        rules: impl IntoIterator<Item = ResourceName>,
    ) -> Result<Self, Error> {
        let mut named: BTreeSet<ResourceName> = rules.into_iter().collect();
        let mut import = Self::read(cloud, region, |rule| named.contains(rule)).await?;
        let adopted = import.entries.iter().flat_map(|entry| &entry.spec.adopt);
        for rule in adopted.chain(import.skipped.iter().map(|skipped| &skipped.rule)) {
            named.remove(rule);
        }
        import.skip(named, &format!("{region} has no {} of that name", Kind::ForwardingRule.noun()));
        Ok(import)
    }

    async fn read(
        cloud: &dyn ComputeService,
        region: &Region,
        is_asked_for: impl Fn(&ResourceName) -> bool,
    ) -> Result<Self, Error> {
        let (reader, mut snapshot) = (Reader::new(cloud, region), Snapshot::new(region.clone()));
        reader.list_balancers(&mut snapshot).await?;
        let all_rules = Source::Here(Kind::ForwardingRule, region.project().clone());
        let listings = [Need::all(Kind::EndpointGroup, region.project()), Need::Catalog(all_rules.clone())];
        reader.require(&mut snapshot, listings).await?;
        // A read that fails here costs only what it would have told.
        let needs = surroundings(&snapshot);
        reader.fill(&mut snapshot, needs.clone()).await;
        keep_referrers(&mut snapshot, &needs);
        let rules = snapshot.resources().filter_map(ForwardingRule::of);
        let nat_subnets: Needs = rules.flat_map(|rule| nat_subnet_needs(&snapshot, rule)).collect();
        reader.fill(&mut snapshot, nat_subnets).await;
        Ok(snapshot
            .catalog(&all_rules)
            .map(|around| Self::of(&snapshot, around, is_asked_for))
            .unwrap_or_default())
    }

    fn of(snapshot: &Snapshot, around: &Catalog, is_asked_for: impl Fn(&ResourceName) -> bool) -> Self {
        let (mut import, mut free) = (Self::default(), Vec::new());
        for rule in snapshot.resources().filter_map(ForwardingRule::of) {
            match Adoptable::new(snapshot, &rule.link, None) {
                Ok(_) => free.push(rule),
                Err(error) if is_asked_for(rule.link.name()) => {
                    import.skip([rule.link.name().clone()], &reason(&error))
                }
                Err(_) => {}
            }
        }
        for group in group_rules(snapshot, free) {
            let names: Vec<ResourceName> = group.iter().map(|rule| rule.link.name().clone()).collect();
            if !names.iter().any(&is_asked_for) {
                continue;
            }
            let rules: Vec<_> =
                group.iter().flat_map(|rule| Adoptable::new(snapshot, &rule.link, None)).collect();
            match check_one_balancer(&rules, around).and_then(|()| entry::describe(snapshot, around, &rules))
            {
                Ok((entry, others)) => {
                    let parts = rules.iter().flat_map(|adopted| [&adopted.rule.link, &adopted.service.link]);
                    import.taken.extend(parts.cloned().chain(others));
                    import.entries.push(entry);
                }
                Err(error) => import.skip(names, &reason(&error)),
            }
        }
        import.take_unshared_checks(snapshot);
        import.entries.sort_by(|one, other| one.spec.id().cmp(other.spec.id()));
        import.skipped.sort_by(|one, other| one.rule.cmp(&other.rule));
        import
    }

    /// An adoption deletes the health check that it leaves unused.
    fn take_unshared_checks(&mut self, snapshot: &Snapshot) {
        let services = snapshot.resources().filter_map(BackendService::of);
        let (taken, left): (Vec<_>, Vec<_>) =
            services.partition(|service| self.taken.contains(&service.link));
        let [used, shared] = [taken, left].map(|services| {
            services.iter().flat_map(|service| service.health_checks.clone()).collect::<BTreeSet<Link>>()
        });
        self.taken.extend(&used - &shared);
    }

    fn skip(&mut self, rules: impl IntoIterator<Item = ResourceName>, reason: &str) {
        self.skipped.extend(rules.into_iter().map(|rule| Skipped { rule, reason: reason.into() }));
    }
}

/// Global health checks, which no listing of a region has; the networks' firewall rules; routes and service
/// attachments; and the VMs of the groups that lbaddr has abandoned.
fn surroundings(snapshot: &Snapshot) -> Needs {
    let mut needs = Needs::new();
    let passthrough = snapshot.resources().filter_map(ForwardingRule::of);
    for rule in passthrough.filter(|rule| rule.load_balancing_scheme == Some(Scheme::Internal)) {
        let Some(service) =
            rule.backend_service.as_ref().and_then(|link| snapshot.get::<BackendService>(link))
        else {
            continue;
        };
        needs.extend(service.health_checks.iter().cloned().map(Need::Get));
        needs.extend(rule.network.iter().map(admission::listing).chain(referrer_needs(rule)));
        if HeldBy::in_description(&service.description) == Some(HeldBy::nobody()) {
            needs.extend(
                service.backends.iter().filter_map(|backend| backend.group.clone()).map(Need::GroupVms),
            );
        }
    }
    needs
}

fn reason(error: &Error) -> String {
    match error {
        Error::NotOurs { holder, .. } => format!("lbaddr manages it already: it is {holder}"),
        Error::Invalid { .. } => format!("no entry can say it: {error}"),
        _ => error.to_string(),
    }
}
