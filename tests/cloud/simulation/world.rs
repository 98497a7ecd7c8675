//! One seed's story: who exists, and what happens next.

use lbaddr_fakes::FakeCloud;
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

use super::{
    balancer::Balancer,
    edits,
    hooks::{self, Wishes},
    project::{self, USERS_ADDRESSES},
    story::Story,
    tally::{Seen, Tally},
};
use crate::promises::Promises;

const ROUNDS: usize = 4;

pub(super) struct World {
    pub rng: StdRng,
    pub cloud: FakeCloud,
    pub promises: Promises,
    pub balancers: Vec<Balancer>,
    pub wishes: Wishes,
    pub tally: Tally,
    story: Story,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let (cloud, setting) = project::draw(&mut rng);
        let mut story = Story::default();
        story.tell(setting);
        let promises = Promises::watch(&cloud);
        USERS_ADDRESSES.iter().for_each(|name| promises.may_be_shared(name));
        let wishes = hooks::install(&cloud);
        let count = *[1, 1, 2, 2, 3].choose(&mut rng).unwrap();
        let balancers = (0..count).map(|index| Balancer::new(edits::first(&mut rng, index))).collect();
        Self { rng, cloud, promises, balancers, wishes, tally: Tally::default(), story }
    }

    /// Adds a line to what is printed if the seed fails.
    pub(super) fn tell(&mut self, line: String) {
        self.story.tell(line);
    }

    pub(super) async fn run(mut self) -> Tally {
        self.wait_a_minute().await;
        self.make_first_holds().await;
        for index in 0..self.balancers.len() {
            self.create(index).await;
        }
        for _ in 0..ROUNDS {
            match self.rng.random_range(0..20) {
                0 | 1 => {
                    let chosen = self.choose_balancers();
                    self.delete(&chosen).await;
                }
                2 | 3 => self.change_the_hold().await,
                _ => self.edit().await,
            }
            self.promises.assert_kept("after a round");
            self.pause().await;
        }
        self.delete_all().await;
        self.release_holds().await;
        self.promises.all_released();
        self.promises.assert_kept("after the last delete");
        for cut in self.promises.cuts() {
            self.tally.count(if cut.is_still_wanted { Seen::CutOfWanted } else { Seen::CutOfUnwanted }, true);
        }
        self.tally
    }

    /// One balancer, or a batch in any order.
    fn choose_balancers(&mut self) -> Vec<usize> {
        let mut indexes = Vec::from_iter(0..self.balancers.len());
        indexes.shuffle(&mut self.rng);
        if self.rng.random_bool(0.7) {
            indexes.truncate(1);
        }
        indexes
    }

    async fn edit(&mut self) {
        let (chosen, count) = (self.choose_balancers(), self.balancers.len());
        for index in &chosen {
            let balancer = &mut self.balancers[*index];
            balancer.wish = edits::next(&mut self.rng, balancer.wish, count);
        }
        self.apply(&chosen).await;
    }
}
