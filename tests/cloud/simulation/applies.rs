//! Applies of one balancer or a batch: first with faults, and then mostly again without.

use std::time::Duration;

use ipnet::IpNet;
use lbaddr::{
    address,
    compute::Kind,
    ilb::{Applied, Error, ProvisionerBuilder, Shutdown, Spec},
    internal::Approvals,
};
use lbaddr_fakes::Verb;
use rand::RngExt;
use tokio::time::{sleep, timeout};

use super::{
    faults::LONG_LIFE,
    tally::Seen,
    world::{OWNER, User, World},
};
use crate::{
    promises::Promises,
    support::{SECOND, parse, steps},
    wish::{Wish, provisioner},
};

type Results = Vec<Result<Applied, Error>>;

/// The balancers that one command is given.
struct File {
    indexes: Vec<usize>,
    wishes: Vec<Wish>,
    specs: Vec<Spec>,
    user: User,
    may_interrupt: bool,
    /// Every run of it keeps to these plans, if it was reviewed.
    approvals: Option<Approvals>,
    promises: Promises,
}

impl File {
    async fn apply(&self) -> Results {
        self.apply_until(Shutdown::new()).await
    }

    async fn apply_until(&self, shutdown: Shutdown) -> Results {
        let provisioner = match self.user {
            User::Novice => self.promises.provisioner_with_no_flags(&self.wishes),
            User::Expert if self.may_interrupt => self.promises.provisioner(&self.wishes),
            User::Expert => self.promises.provisioner_without_interruption(&self.wishes),
        };
        let provisioner = self.approvals.iter().cloned().fold(provisioner, ProvisionerBuilder::as_approved);
        let provisioner = provisioner.owner(parse(OWNER)).shutdown(shutdown).build();
        let results = match &self.specs[..] {
            [only] => vec![provisioner.ensure(only).await],
            specs => provisioner.ensure_all(specs).await,
        };
        for (wish, result) in self.wishes.iter().zip(&results) {
            result.iter().for_each(|applied| self.promises.succeeded(*wish, &applied.ips));
        }
        results
    }
}

impl World {
    /// A second process races the create, as equal creates may.
    pub(super) async fn create(&mut self, index: usize) {
        let file = self.write_file(&[index]);
        let (life, lag) = (self.arm_faults(40), Duration::from_millis(self.rng.random_range(0..3000)));
        let has_racer = self.rng.random_bool(0.5);
        let racer = async {
            has_racer.then_some(())?;
            sleep(lag).await;
            timeout(LONG_LIFE, file.apply()).await.ok()
        };
        let (first, second) = tokio::join!(biased; timeout(life, file.apply()), racer);
        if has_racer {
            self.tell(format!("  a racer starts after {lag:?}"));
            self.take_results(&file, second.as_ref());
        }
        self.recover(&file, first.ok(), 0.9).await;
    }

    pub(super) async fn apply(&mut self, indexes: &[usize]) {
        let mut file = self.write_file(indexes);
        if file.may_interrupt && self.rng.random_bool(0.25) {
            self.review(&mut file).await;
        }
        let results = match self.rng.random_bool(0.15) {
            true => Some(self.apply_and_shut_down(&file).await),
            false => timeout(self.arm_faults(40 * indexes.len()), file.apply()).await.ok(),
        };
        self.recover(&file, results, 0.6).await;
    }

    /// As `plan --out` does, it saves nothing unless every balancer has a plan.
    async fn review(&mut self, file: &mut File) {
        let plans = provisioner(&self.cloud).owner(parse(OWNER)).build().plan_all(&file.specs).await;
        if plans.iter().all(Result::is_ok) {
            self.tell("  from a saved plan".into());
            let approvals = file.approvals.insert(Approvals::default());
            plans.iter().flatten().for_each(|plan| approvals.add(plan));
            self.tally.count(Seen::SavedPlan, true);
        }
    }

    /// With no fault, a shutdown leaves no wanted connection without its rule.
    async fn apply_and_shut_down(&mut self, file: &File) -> Results {
        let (shutdown, delay) = (Shutdown::new(), self.rng.random_range(0..8) * SECOND / 2);
        self.tell(format!("  it is shut down after {delay:?}"));
        let down = |promises: &Promises| {
            Vec::from_iter(file.wishes.iter().flat_map(|wish| promises.without_a_rule(wish.name)))
        };
        let down_before = down(&self.promises);
        let request = async {
            sleep(delay).await;
            shutdown.request();
        };
        let (results, ()) = tokio::join!(biased; file.apply_until(shutdown.clone()), request);
        self.promises.settle();
        assert!(
            down(&self.promises).iter().all(|flow| down_before.contains(flow)),
            "{:?}",
            down(&self.promises)
        );
        assert_eq!(shutdown.missing_rules(), []);
        results
    }

    fn write_file(&mut self, indexes: &[usize]) -> File {
        let wishes: Vec<Wish> = indexes.iter().map(|index| self.balancers[*index].wish).collect();
        let may_interrupt = self.rng.random_bool(0.7) && self.user == User::Expert;
        self.tell(format!("apply {wishes:?}{}", if may_interrupt { "" } else { " with no interruption" }));
        self.wishes.lock().unwrap().extend(&wishes);
        indexes.iter().for_each(|index| self.balancers[*index].ask(self.user, &self.cloud, &self.promises));
        let specs = wishes.iter().map(Wish::spec).collect();
        File {
            indexes: indexes.to_vec(),
            wishes,
            specs,
            user: self.user,
            may_interrupt,
            approvals: None,
            promises: self.promises.clone(),
        }
    }

    /// Follows a run that met faults. Unless it is `finished` now, the next edit meets what it left.
    async fn recover(&mut self, file: &File, results: Option<Results>, finished: f64) {
        self.cloud.clear_faults();
        self.take_results(file, results.as_ref());
        let is_interrupted = results.as_ref().is_none_or(|results| results.iter().any(is_unfinished));
        self.tally.count(Seen::InterruptedRun, is_interrupted);
        // A rerun may start while the dead run's operations are still under way.
        if self.rng.random_bool(0.2) {
            self.tell("  again at once".into());
            let rerun = file.apply().await;
            self.take_results(file, Some(&rerun));
        }
        self.promises.settle();

        if self.rng.random_bool(finished) {
            self.apply_without_faults(file).await;
            self.maybe_delete_something_by_hand().await;
        } else if is_interrupted {
            self.wait_a_minute().await;
        }
    }

    fn take_results(&mut self, file: &File, results: Option<&Results>) {
        let Some(results) = results else { return self.tell("  it is killed".into()) };
        for (index, result) in file.indexes.iter().zip(results) {
            match result {
                Ok(Applied { name, ips, .. }) => {
                    self.tell(format!("  {name} is on {ips:?}"));
                    let has_moved = self.balancers[*index].report(ips, &self.promises);
                    self.tally.count(Seen::ChangeOfIp, has_moved);
                    let wish = self.balancers[*index].wish;
                    let is_in_pool = wish.pool.is_some_and(|pool| parse::<IpNet>(pool).contains(&ips[0]));
                    self.tally.count(Seen::IpFromPool, is_in_pool);
                }
                Err(error) => self.tell(format!("  {} fails: {error}", self.balancers[*index].wish.name)),
            }
        }
    }

    async fn apply_without_faults(&mut self, file: &File) {
        self.wait_until_idle_groups_are_listed().await;
        self.tell("  again without faults".into());
        self.cloud.clear_calls();
        let results = file.apply().await;
        self.take_results(file, Some(&results));
        let is_alone = results.len() == 1;
        for (index, result) in file.indexes.iter().zip(&results) {
            match result {
                Ok(applied) => self.check_success(*index, applied, is_alone),
                Err(error) => self.check_refusal(*index, error),
            }
        }
        // In a batch, one balancer's move can free what another then deletes or takes.
        if let [Ok(applied)] = &results[..]
            && self.rng.random_bool(0.5)
        {
            assert_eq!(self.promises.repeat(file.apply()).await.remove(0).unwrap().ips, applied.ips);
        }
    }

    fn check_success(&mut self, index: usize, Applied { ips, .. }: &Applied, is_alone: bool) {
        let wish = self.balancers[index].wish;
        if is_alone {
            wish.assert_served(&self.cloud, ips);
        } else {
            wish.assert_parts(&self.cloud, ips);
        }
        self.promises.delivers(wish, ips);
        self.balancers[index].last_met = Some(wish);
        self.tally.count(if is_alone { Seen::ServedEdit } else { Seen::ServedInBatch }, true);
        let sharers = self.balancers.iter().filter(|balancer| balancer.ips.contains(&ips[0]));
        self.tally.count(Seen::SharedIp, sharers.count() > 1);
    }

    fn check_refusal(&mut self, index: usize, error: &Error) {
        self.tally.count(Seen::RefusedInterruption, matches!(error, Error::WouldInterrupt { .. }));
        self.tally.count(Seen::RefusedEveryone, matches!(error, Error::WouldAdmitEveryone { .. }));
        self.tally.count(
            Seen::RefusedOtherIp,
            matches!(error, Error::ReplaceNeeded { .. } | Error::Retained { .. }),
        );
        let balancer = &mut self.balancers[index];
        let writes = steps(&self.cloud);
        let mut written = writes.iter().filter_map(|call| call.link.as_ref());
        let has_written = written.any(|link| link.name().as_str().starts_with(balancer.wish.name));
        // Only an insert can show that a VM has the IP, or an address that listings do not show yet.
        let needs_an_insert = match error {
            Error::Address(address::Error::IpInUse { .. }) => true,
            Error::Address(address::Error::Taken { .. }) | Error::IpOfAnother { .. } => {
                !has_written || writes.iter().any(|call| call.is(Verb::Insert, Kind::Address))
            }
            _ => false,
        };
        assert!(needs_an_insert || error.cloud_error().is_none() && !has_written, "{error}");
        if let Some(earlier) = balancer.last_met.filter(|_| self.rng.random_bool(0.7)) {
            balancer.wish = earlier;
        }
    }
}

fn is_unfinished(result: &Result<Applied, Error>) -> bool {
    result
        .as_ref()
        .is_err_and(|error| error.cloud_error().is_some() || matches!(error, Error::Stopped { .. }))
}
