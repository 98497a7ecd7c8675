//! Ends a command at Ctrl-C, SIGTERM, SIGHUP or its deadline, without leaving a forwarding rule deleted.

use std::{
    pin::{Pin, pin},
    time::Duration,
};

use lbaddr::ilb::Shutdown;
use tokio::time::{Instant, Sleep, sleep};

use crate::{child::Signals, failure::Failure, output, progress::Progress};

/// What to do after most commands were cut off.
pub(crate) const RUN_AGAIN: &str =
    "a write that was under way may still land, so run the command again to finish";

/// How long a stop waits for work that is not putting a rule back, such as checking a new reservation.
const GRACE: Duration = Duration::from_secs(3);

/// What is left of a default deadline, at least, once the last connections have drained.
const AFTER_DRAINING: Duration = Duration::from_secs(120);

pub(crate) fn timed_out(timeout: Duration) -> String {
    format!("not done within --timeout {}", humantime::format_duration(timeout))
}

/// For when the work is done, and only printing is left. That may wait for a reader for ever.
pub(crate) fn exit_at_next_signal() {
    if let Ok(mut signals) = Signals::catch() {
        tokio::spawn(async move {
            signals.next().await;
            std::process::exit(1)
        });
    }
}

pub(crate) struct Stop {
    signals: Signals,
    timeout: Duration,
    deadline: Pin<Box<Sleep>>,
    shutdown: Shutdown,
    progress: Progress,
    allows_for_drains: bool,
    cause: Option<String>,
    /// What was being waited for at the stop.
    waits: Vec<String>,
}

impl Stop {
    /// The deadline counts from now.
    pub(crate) fn catch(timeout: Duration) -> Result<Self, Failure> {
        let signals = Signals::catch()?;
        Ok(Self {
            signals,
            timeout,
            deadline: Box::pin(sleep(timeout)),
            shutdown: Shutdown::new(),
            progress: Progress::default(),
            allows_for_drains: false,
            cause: None,
            waits: Vec::new(),
        })
    }

    /// Whether the deadline moves out while connections drain, which an entry may give an hour.
    pub(crate) fn allowing_for_drains(self, allows_for_drains: bool) -> Self {
        Self { allows_for_drains, ..self }
    }

    /// Tells the stop what the work is waiting for.
    pub(crate) fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// For the provisioners whose work is given to [`Self::wind_down`].
    pub(crate) fn shutdown(&self) -> Shutdown {
        self.shutdown.clone()
    }

    /// Fails if a stop has been asked for.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.cause.as_deref().map_or(Ok(()), |cause| Err(self.failure(cause)))
    }

    /// Runs work that may be dropped at any point.
    pub(crate) async fn cut_off<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.check()?;
        tokio::select! {
            done = work => done,
            cause = self.asked() => Err(self.failure(&cause)),
        }
    }

    /// Runs a provisioner's work. A stop lets it put back the rules that it deleted, unless another signal comes.
    pub(crate) async fn wind_down<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.check()?;
        let mut work = pin!(work);
        let cause = tokio::select! {
            done = &mut work => return Ok(done),
            cause = self.asked() => cause,
        };
        self.waits = self.progress.waits();
        self.shutdown.request();
        let missing = self.shutdown.missing_rules().len();
        if missing > 0 {
            let rules = output::counted(missing, "forwarding rule");
            output::note(format_args!("{cause}; putting back {rules} first. Another Ctrl-C ends at once"));
        }
        self.cause = Some(cause.clone());
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                () = self.signals.next_deliberate() => break,
                () = sleep(GRACE) => if self.shutdown.missing_rules().is_empty() { break },
            }
        }
        Err(self.failure(&cause))
    }

    /// Completes at a signal or the deadline, and says which it was.
    pub(crate) async fn asked(&mut self) -> String {
        loop {
            tokio::select! {
                () = &mut self.deadline => {}
                _ = self.signals.next() => return "interrupted".into(),
            }
            match self.progress.drained_at().map(|drained| drained + AFTER_DRAINING) {
                Some(later) if self.allows_for_drains && later > Instant::now() => {
                    self.deadline.as_mut().reset(later)
                }
                _ => return timed_out(self.timeout),
            }
        }
    }

    fn failure(&self, cause: &str) -> Failure {
        let missing = self.shutdown.missing_rules();
        if missing.is_empty() {
            return self.waits.iter().fold(Failure::failed(format!("{cause}; {RUN_AGAIN}")), Failure::line);
        }
        let failure = Failure::failed(format!("{cause}, while forwarding rules were being made again"));
        missing
            .iter()
            .fold(failure.hint("run the command again now, since these may be down:"), Failure::line)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lbaddr::ilb::{Provisioner, Spec};
    use lbaddr_fakes::FakeCloud;

    use super::*;
    use crate::fleet::Naming;

    #[tokio::test(start_paused = true)]
    async fn a_long_drain_outlasts_only_a_deadline_that_the_user_set() {
        let media = |vms: &str| {
            let entry = format!(
                "{{name: media, ports: [80], drainingTimeout: 20m, backends: {{instances: [{vms}]}}}}"
            );
            Spec::parse(entry.as_bytes()).unwrap().remove(0)
        };
        for is_default in [true, false] {
            let cloud = FakeCloud::new();
            cloud.set_real_draining(true);
            let builder = Provisioner::builder(Arc::new(cloud.clone()), cloud.region());
            builder.clone().build().ensure(&media("us-central1-a/vm-1, us-central1-b/vm-2")).await.unwrap();

            let mut stop = Stop::catch(Duration::from_secs(600)).unwrap().allowing_for_drains(is_default);
            let provisioner = stop.progress().watch(builder, &Naming::new([&cloud.region()], false)).build();
            let ended = stop.wind_down(provisioner.ensure(&media("us-central1-a/vm-1"))).await;
            assert_eq!(ended.is_ok_and(|applied| applied.is_ok()), is_default);
            assert_eq!(stop.waits.concat().contains("media: waiting up to 1200s"), !is_default);
        }
    }
}
