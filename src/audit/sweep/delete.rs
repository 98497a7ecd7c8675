//! Carries out a sweep, reading each resource again just before it deletes it.

use std::collections::HashMap;

use futures::{StreamExt, future::join_all, stream};
use tracing::info;

use super::{
    Item, Outcome, Reason,
    item::ResourceVersion,
    select::{BalancerDeletion, Deletion, DeletionPlan},
};
use crate::{
    address::{other_balancers, remaining_users},
    compute::{
        self, Address, ComputeService, ErrorKind, Firewall, Kind, Link, Region, Typed, User, if_found,
    },
    ilb::{
        Action,
        execute::firewall_command,
        observe::{Need, Reader, Snapshot, is_retained},
    },
};

/// Balancers, or bare addresses.
const AT_ONCE: usize = 32;

pub(super) struct Deleter<'a> {
    pub cloud: &'a dyn ComputeService,
    pub region: &'a Region,
    pub include_retained: bool,
    pub report: &'a (dyn Fn(&Item) + Send + Sync),
}

impl Deleter<'_> {
    pub(super) async fn run(&self, deletions: DeletionPlan) -> Vec<Item> {
        deletions.settled.iter().for_each(self.report);
        let balancers = stream::iter(deletions.balancers).map(|balancer| self.balancer(balancer));
        let mut items: Vec<Item> = in_order(balancers).await.into_iter().flatten().collect();

        let done = &outcomes(&items);
        let addresses = stream::iter(deletions.addresses).map(|target| async move {
            let refusal = self.refusal(&target, done).await;
            self.finish(target, refusal).await
        });
        let addresses = in_order(addresses).await;
        items.extend(addresses.into_iter().chain(deletions.settled));
        items
    }

    async fn balancer(&self, BalancerDeletion { check, check_seen, stages }: BalancerDeletion) -> Vec<Item> {
        let mut items = Vec::new();
        // A part that changed means that someone is working on the balancer, so nothing more of it goes.
        let changed = |part: &Link| {
            Outcome::spared(Reason::Changed, format!("{} has changed since it was listed", part.describe()))
        };
        // A move or an abandon shows in the record first, and a listing may not have that yet.
        let mut halt = match if_found(self.cloud.get(&check).await) {
            Ok(now) => {
                now.filter(|now| Some(ResourceVersion::of(now)) != check_seen).map(|_| changed(&check))
            }
            Err(error) => Some(Outcome::Failed { error }),
        };
        for stage in stages {
            let mut refusals = vec![None; stage.len()];
            if halt.is_none() {
                let done = outcomes(&items);
                refusals = join_all(stage.iter().map(|target| self.refusal(target, &done))).await;
                let first = stage.iter().zip(&refusals).find(|(_, refusal)| {
                    matches!(refusal, Some(Outcome::Spared { reason: Reason::Changed, .. }))
                });
                halt = first.map(|(Deletion { item, .. }, _)| changed(&item.resource));
            }
            let ends = stage.into_iter().zip(refusals);
            let ends = ends.map(|(target, refusal)| self.finish(target, refusal.or_else(|| halt.clone())));
            items.extend(join_all(ends).await);
        }
        items
    }

    /// The target's outcome, unless it is to be deleted now.
    async fn refusal(&self, target: &Deletion, done: &HashMap<&Link, &Outcome>) -> Option<Outcome> {
        let is_stuck = |link: &&Link| {
            matches!(
                done.get(link),
                Some(Outcome::Failed { .. } | Outcome::Spared { reason: Reason::Blocked, .. })
            )
        };
        if let Some(stuck) = target.after.iter().chain(&target.users).find(is_stuck) {
            return Some(Outcome::spared(Reason::Blocked, format!("{} must go first", stuck.describe())));
        }
        if let Some(user) = target.users.iter().find(|user| done.get(user) != Some(&&Outcome::Deleted)) {
            return Some(Outcome::used_by([user.describe()]));
        }
        self.read_again(target).await.unwrap_or_else(|error| Some(Outcome::Failed { error }))
    }

    async fn read_again(&self, target: &Deletion) -> compute::Result<Option<Outcome>> {
        let Some(now) = if_found(self.cloud.get(&target.item.resource).await)? else {
            return Ok(Some(Outcome::Deleted));
        };
        if ResourceVersion::of(&now) != target.item.seen {
            return Ok(Some(Outcome::spared(Reason::Changed, "it has changed since it was listed")));
        }
        // The cloud refuses to delete any other kind while it is in use.
        let Some(address) = Address::of(&now) else { return Ok(None) };
        if is_retained(address) && !self.include_retained {
            return Ok(Some(Outcome::retained()));
        }
        let users = remaining_users(self.cloud, address, &target.users).await?;
        let users = if users.is_empty() { self.borrowers(address).await? } else { users };
        Ok((!users.is_empty()).then(|| Outcome::used_by(users)))
    }

    /// The balancers that have begun to rely on it since the listing, and have no forwarding rule just now.
    async fn borrowers(&self, address: &Address) -> compute::Result<Vec<User>> {
        let name = address.link.name();
        let mut snapshot = Snapshot::new(self.region.clone());
        Reader::new(self.cloud, self.region)
            .require(&mut snapshot, [Need::ClaimantsOf(name.clone())])
            .await
            .map_err(|error| {
                error
                    .cloud_error()
                    .cloned()
                    .unwrap_or_else(|| compute::Error::new(ErrorKind::Other, error.to_string()))
            })?;
        Ok(other_balancers(address, snapshot.borrowers(name), |link| *link.kind() == Kind::ForwardingRule))
    }

    async fn finish(&self, Deletion { mut item, .. }: Deletion, refusal: Option<Outcome>) -> Item {
        item.outcome = match refusal {
            Some(outcome) => outcome,
            None => self.delete(&item.resource).await,
        };
        info!(resource = %item.resource, outcome = ?item.outcome, "swept");
        (self.report)(&item);
        item
    }

    async fn delete(&self, link: &Link) -> Outcome {
        let Err(error) = if_found(self.cloud.delete(link).await) else { return Outcome::Deleted };
        if error.is_outcome_unknown() && matches!(if_found(self.cloud.get(link).await), Ok(None)) {
            return Outcome::Deleted;
        }
        match error.kind() {
            ErrorKind::InUse => Outcome::spared(Reason::InUse, error.to_string()),
            ErrorKind::Denied if *link.kind() == Kind::Firewall => {
                let command = firewall_command(Action::Delete, &Firewall::new(link.clone()));
                Outcome::Failed {
                    error: error.with_note(format!("the network's administrator can run: {command}")),
                }
            }
            _ => Outcome::Failed { error },
        }
    }
}

fn outcomes(items: &[Item]) -> HashMap<&Link, &Outcome> {
    items.iter().map(|item| (&item.resource, &item.outcome)).collect()
}

/// Runs a few at a time, where a slow one holds up no other, and returns the results in the order given.
async fn in_order<F: Future>(work: impl futures::Stream<Item = F>) -> Vec<F::Output> {
    let numbered = work.enumerate().map(|(index, work)| async move { (index, work.await) });
    let mut results: Vec<_> = numbered.buffer_unordered(AT_ONCE).collect().await;
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
