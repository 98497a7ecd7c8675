//! Collects the results of a batch of load balancers.

use std::{fmt::Display, process::ExitCode};

use lbaddr::ilb::Error;
use serde::Serialize;

use crate::{failure::Failure, fleet::Subject};

/// One load balancer's result, as an element of a JSON list.
#[derive(Serialize)]
pub(super) struct About<T> {
    #[serde(flatten)]
    pub result: T,
    #[serde(flatten)]
    pub subject: Subject,
}

/// Reports failures as they come, and keeps the exit status that they add up to.
#[derive(Default)]
pub(super) struct Failures {
    status: Option<ExitCode>,
    last: Option<Error>,
}

impl Failures {
    pub(super) fn report(&mut self, failure: &Failure) {
        let reported = failure.report();
        let is_same = self.status.is_none_or(|status| status == reported);
        self.status = Some(if is_same { reported } else { ExitCode::FAILURE });
    }

    pub(super) fn report_error(&mut self, subject: impl Display, error: &Error) {
        // A failed listing gives every load balancer the same error, which is printed once. The caller reports a stop.
        let is_repeat = matches!(error, Error::Cloud { .. }) && self.last.as_ref() == Some(error);
        if !is_repeat && !matches!(error, Error::Stopped { .. }) {
            self.last = Some(error.clone());
            self.report(&Failure::from(error.clone()).about(subject));
        }
    }

    /// Reports the failures, and returns the successes.
    pub(super) fn sort_out<T>(
        &mut self,
        subjects: impl IntoIterator<Item = Subject>,
        results: Vec<Result<T, Error>>,
    ) -> Vec<About<T>> {
        let (mut successes, mut errors) = (Vec::new(), Vec::new());
        for (subject, result) in subjects.into_iter().zip(results) {
            match result {
                Ok(result) => successes.push(About { result, subject }),
                Err(error) => errors.push((subject, error)),
            }
        }
        // An outage is what the reader must see first.
        errors.sort_by_key(|(_, error)| !matches!(error, Error::Down { .. }));
        errors.iter().for_each(|(subject, error)| self.report_error(subject, error));
        successes
    }

    /// The exit status, if there was a failure.
    pub(super) fn status(&self) -> Option<ExitCode> {
        self.status
    }
}
