//! Deletes of one balancer or a batch, whose addresses others may be using.

use lbaddr::ilb::{Deleted, Error, Id, Retention};
use rand::{RngExt, seq::IndexedRandom};
use tokio::time::timeout;

use super::{
    tally::Seen,
    world::{OWNER, World},
};
use crate::{support::parse, wish::Wish};

impl World {
    pub(super) async fn run_delete(
        &self,
        wishes: &[Wish],
        retention: Retention,
    ) -> Vec<Result<Deleted, Error>> {
        let id = |wish: &Wish| Id::new(parse(wish.name), parse(wish.name));
        let provisioner = self.promises.provisioner(&[]).owner(parse(OWNER)).build();
        match wishes {
            [only] => vec![provisioner.delete(&id(only), retention).await],
            _ => {
                provisioner.delete_all(&Vec::from_iter(wishes.iter().map(|wish| (id(wish), retention)))).await
            }
        }
    }

    /// Runs a delete that meets faults, and returns the wishes that it is for.
    async fn start_delete(&mut self, indexes: &[usize], retention: Retention) -> Vec<Wish> {
        indexes.iter().for_each(|index| self.balancers[*index].release(&self.promises));
        let wishes: Vec<Wish> = indexes.iter().map(|index| self.balancers[*index].wish).collect();
        self.tell(format!("delete {:?}, {retention:?}", Vec::from_iter(wishes.iter().map(|wish| wish.name))));
        let life = self.arm_faults(30 * wishes.len());
        let results = timeout(life, self.run_delete(&wishes, retention)).await;
        self.tell(format!("  {results:?}"));
        self.cloud.clear_faults();
        wishes
    }

    async fn finish_delete(&mut self, wishes: &[Wish], retention: Retention) {
        let results = self.run_delete(wishes, retention).await;
        self.tell(format!("  again without faults: {results:?}"));
        for (wish, result) in wishes.iter().zip(results) {
            match result {
                Ok(deleted) => wish.assert_gone(&self.cloud, &deleted.retained),
                Err(Error::Remains { .. }) => self.tally.count(Seen::AddressKeptForGuest, true),
                Err(error) => panic!("{error}"),
            }
        }
        self.promises.settle();
    }

    /// The next apply of one of these makes it again, now and then from what an unfinished delete left.
    pub(super) async fn delete(&mut self, indexes: &[usize]) {
        let retention =
            *[Retention::ByLabel, Retention::Keep, Retention::Delete].choose(&mut self.rng).unwrap();
        let wishes = self.start_delete(indexes, retention).await;
        if self.rng.random_bool(0.7) {
            self.finish_delete(&wishes, retention).await;
        } else {
            self.wait_a_minute().await;
        }
    }

    pub(super) async fn delete_all(&mut self) {
        let wishes = self.start_delete(&Vec::from_iter(0..self.balancers.len()), Retention::Delete).await;
        self.finish_delete(&wishes, Retention::Delete).await;
        // An address that was kept for a guest can go now that the guest has.
        if wishes.len() > 1 {
            assert!(self.run_delete(&wishes, Retention::Delete).await.iter().all(Result::is_ok));
        }
        let repeated = self.promises.repeat(self.run_delete(&wishes, Retention::Delete)).await;
        assert!(repeated.into_iter().all(|deleted| !deleted.unwrap().changed));
    }
}
