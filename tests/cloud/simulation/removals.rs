//! An entry is taken out of the file, and a prune or a sweep follows.

use std::sync::Arc;

use lbaddr::{
    audit::{Error, Pruner, Selection},
    compute::Resource,
};
use rand::RngExt;
use tokio::time::timeout;

use super::{
    tally::Seen,
    world::{OWNER, World},
};
use crate::{
    audit_support::{file, sweeper},
    support::parse,
    wish::Wish,
    wish_parts::parts_of,
};

impl World {
    /// The entry comes back with its next edit.
    pub(super) async fn take_an_entry_out(&mut self) {
        let index = self.rng.random_range(0..self.balancers.len());
        let (name, way) = (self.balancers[index].wish.name, self.prune_or_sweep());
        self.wait_a_minute().await;
        self.tell(format!("{name} is taken out, and is to be {way:?}"));
        self.balancers[index].release(&self.promises);
        self.promises.gives_up(name);
        let life = self.arm_faults(40);
        let first = timeout(life, self.remove_without(index, way)).await;
        self.tell(format!("  {first:?}"));
        self.cloud.clear_faults();
        self.wait_a_minute().await;
        self.remove_without(index, way).await.unwrap();
        self.wait_a_minute().await;

        // An address stays if it is retained, or for a guest.
        let mut left = parts_of::<Resource>(&self.cloud, name);
        left.retain(|part| !matches!(part, Resource::Address(_)));
        assert!(left.is_empty(), "{:?}", Vec::from_iter(left.iter().map(Resource::link)));
        self.tally.count(way, true);
    }

    /// A prune needs an entry that stays.
    pub(super) fn prune_or_sweep(&mut self) -> Seen {
        if self.balancers.len() > 1 && self.rng.random_bool(0.6) { Seen::Pruned } else { Seen::Swept }
    }

    /// Prunes or sweeps by a file that has every entry but the one at `index`.
    pub(super) async fn remove_without(&self, index: usize, way: Seen) -> Result<(), Error> {
        let mut others: Vec<Wish> = self.balancers.iter().map(|balancer| balancer.wish).collect();
        others.remove(index);
        if way == Seen::Pruned {
            let wanted = others.iter().map(|wish| (self.cloud.region(), wish.spec()));
            let pruner = Pruner::new(Arc::new(self.cloud.clone()), parse(OWNER), wanted)?;
            pruner.run(&pruner.plan().await?).await.map(drop)
        } else {
            let (sweeper, selection) = (sweeper(&self.cloud, OWNER), Selection::Except(file(OWNER, &others)));
            sweeper.run(&selection, &sweeper.plan(&selection).await?).await.map(drop)
        }
    }
}
