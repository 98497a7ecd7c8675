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

const ROUNDS: usize = 5;

/// Whose the balancers and the holds are.
pub(super) const OWNER: &str = "payments";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum User {
    /// Passes the flags that an edit needs, and writes every key out.
    Expert,
    /// Passes no flags, and makes mistakes.
    Novice,
}

pub(super) struct World {
    pub user: User,
    pub rng: StdRng,
    pub cloud: FakeCloud,
    pub promises: Promises,
    pub balancers: Vec<Balancer>,
    pub wishes: Wishes,
    pub tally: Tally,
    story: Story,
}

impl World {
    pub(super) fn new(seed: u64, user: User) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let (cloud, setting) = project::draw(&mut rng, user);
        let mut story = Story::default();
        story.tell(setting);
        let promises = Promises::watch(&cloud);
        USERS_ADDRESSES.iter().for_each(|name| promises.may_be_shared(name));
        let wishes = hooks::install(&cloud);
        let count = *[1, 1, 2, 2, 3].choose(&mut rng).unwrap();
        let first = if user == User::Novice { edits::first_of_a_novice } else { edits::first };
        let balancers = (0..count).map(|index| Balancer::new(first(&mut rng, index))).collect();
        Self { user, rng, cloud, promises, balancers, wishes, tally: Tally::default(), story }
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
            match self.rng.random_range(0..25) {
                0 | 1 => {
                    let chosen = self.choose_balancers();
                    self.delete(&chosen).await;
                }
                2 | 3 => self.change_the_hold().await,
                4 | 5 => self.take_an_entry_out().await,
                6 | 7 => self.work_around_a_referrer().await,
                8 => self.let_a_colleague_reach_in().await,
                _ => self.edit().await,
            }
            self.promises.assert_kept("after a round");
            self.pause().await;
        }
        self.let_a_colleague_reach_in().await;
        // The hold must stay while a balancer serves on it.
        self.release().await;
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

    pub(super) async fn edit(&mut self) {
        let next = if self.user == User::Novice { edits::next_of_a_novice } else { edits::next };
        let (chosen, count) = (self.choose_balancers(), self.balancers.len());
        for index in &chosen {
            let balancer = &mut self.balancers[*index];
            balancer.wish = next(&mut self.rng, balancer.wish, count);
        }
        self.apply(&chosen).await;
    }
}
