//! Describes live load balancers, whoever made them, as specs that adopt them.

mod admission;
mod entry;
mod grouping;
mod live;
mod notes;
mod settings;
mod surroundings;

use std::collections::BTreeSet;

use self::{live::Live, surroundings::Surroundings};
use crate::{
    compute::{ComputeService, Kind, Region, ResourceName},
    ilb::{Error, Spec},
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
    /// The forwarding rules that are in no entry, by name.
    pub skipped: Vec<Skipped>,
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
        adopted
            .chain(import.skipped.iter().map(|skipped| &skipped.rule))
            .for_each(|rule| _ = named.remove(rule));
        import.skip(named, &format!("{region} has no {} of that name", Kind::ForwardingRule.noun()));
        Ok(import)
    }

    async fn read(
        cloud: &dyn ComputeService,
        region: &Region,
        is_asked_for: impl Fn(&ResourceName) -> bool,
    ) -> Result<Self, Error> {
        let live = Live::read(cloud, region).await?;
        let (mut import, mut frontends) = (Self::default(), Vec::new());
        for rule in live.rules() {
            match live.frontend(rule) {
                Ok(frontend) => frontends.push(frontend),
                Err(reason) if is_asked_for(rule.link.name()) => {
                    import.skip([rule.link.name().clone()], &reason)
                }
                Err(_) => {}
            }
        }
        let mut balancers = grouping::balancers(frontends);
        balancers.retain(|balancer| balancer.rule_names().any(&is_asked_for));
        let surroundings = Surroundings::read(cloud, region, &balancers).await;
        for balancer in &balancers {
            match entry::describe(&live, &surroundings, balancer) {
                Ok(entry) => import.entries.push(entry),
                Err(error) => {
                    import.skip(balancer.rule_names().cloned(), &format!("no entry can say it: {error}"))
                }
            }
        }
        import.entries.sort_by(|one, other| one.spec.id().cmp(other.spec.id()));
        Ok(import)
    }

    fn skip(&mut self, rules: impl IntoIterator<Item = ResourceName>, reason: &str) {
        for rule in rules {
            let position = self.skipped.partition_point(|skipped| skipped.rule < rule);
            self.skipped.insert(position, Skipped { rule, reason: reason.into() });
        }
    }
}
