//! Takes scratch load balancers through their life with the engine, and requires an empty plan after each step.

mod actor;
mod stories;

use std::time::Duration;

use futures::future::join_all;
use lbaddr::{address, compute, ilb};
use lbaddr_fakes::Guess;
use tokio::time::Instant;

use self::{actor::Actor, stories::Story};
use super::{
    nat,
    report::{Finding, Log, Verdict},
    scratch::Scratch,
    wire::is_an_answer,
};

/// What only the story with a VM settles.
const NEED_A_BALANCED_VM: [Guess; 2] = [Guess::OneHealthEntry, Guess::DetachOutlastsDrain];

pub(super) async fn run(scratch: &Scratch, log: &Log) {
    let stories = stories::all(scratch);
    log.expect_steps(stories.iter().map(|story| story.steps.len()).sum());
    join_all(stories.into_iter().map(|story| tell(story, scratch, log))).await;
    let why = if scratch.site.backend.is_some() { "a step before it failed" } else { "it needs --backend" };
    NEED_A_BALANCED_VM.into_iter().for_each(|guess| log.settle(guess, Finding::not_probed(why)));
}

/// Tells the one story that takes the NAT subnet, and that [`run`] leaves out.
pub(super) async fn publish(scratch: &Scratch, log: &Log) {
    let story = stories::publishing(scratch);
    log.expect_steps(story.steps.len());
    if scratch.site.nat_subnets.is_empty() {
        for (step, _) in story.steps {
            log.step(story.name, step, Finding::not_probed(nat::MISSING), Duration::ZERO);
        }
    } else {
        tell(story, scratch, log).await;
    }
}

pub(super) fn leave_out(log: &Log) {
    NEED_A_BALANCED_VM
        .into_iter()
        .for_each(|guess| log.settle(guess, Finding::not_probed("it needs the life cycle")));
}

async fn tell(story: Story, scratch: &Scratch, log: &Log) {
    let mut actor = Actor::new(scratch, log, story.name);
    let mut skipped = if story.needs.is_empty() { None } else { scratch.unless_permitted(story.needs).await };
    for (step, action) in story.steps {
        let began = Instant::now();
        let finding = match &skipped {
            Some(why) => why.clone(),
            None => match actor.act(action).await {
                Ok(did) => Finding::of(true, did),
                Err(Setback(finding)) => {
                    skipped = Some(Finding::not_probed("an earlier step failed"));
                    finding
                }
            },
        };
        log.step(story.name, step, finding, began.elapsed());
    }
}

/// Why a step failed.
struct Setback(Finding);

impl Setback {
    fn differs(observed: impl std::fmt::Display) -> Self {
        Self(Finding::new(Verdict::Differs, observed))
    }

    fn unknown(why: impl std::fmt::Display) -> Self {
        Self(Finding::unknown(why))
    }

    /// An outage, a denial or a spent quota says nothing of how the cloud behaves.
    fn of(error: &impl std::fmt::Display, cause: Option<&compute::Error>) -> Self {
        match cause {
            Some(cause) if !is_an_answer(cause) || cause.kind().is_transient() => Self::unknown(error),
            // Another project's attachment may have the NAT subnet, unseen.
            Some(cause) if cause.to_string().contains("natSubnets") => Self::unknown(error),
            _ => Self::differs(error),
        }
    }
}

impl From<compute::Error> for Setback {
    fn from(error: compute::Error) -> Self {
        Self::of(&error, Some(&error))
    }
}

impl From<address::Error> for Setback {
    fn from(error: address::Error) -> Self {
        Self::of(&error, error.cloud_error())
    }
}

impl From<ilb::Error> for Setback {
    fn from(error: ilb::Error) -> Self {
        Self::of(&error, error.cloud_error())
    }
}
