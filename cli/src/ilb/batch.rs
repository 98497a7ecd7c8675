//! Reports the results of a batch of load balancers.

use std::process::ExitCode;

use lbaddr::ilb::{Error, Id};

use crate::failure::Failure;

/// Reports the failures, and returns the successes with the exit status, if there was a failure.
pub(super) fn sort_out<'a, T>(
    ids: impl IntoIterator<Item = &'a Id>,
    results: Vec<Result<T, Error>>,
) -> (Vec<T>, Option<ExitCode>) {
    let (mut successes, mut status, mut last) = (Vec::new(), None, None);
    for (id, result) in ids.into_iter().zip(results) {
        match result {
            Ok(success) => successes.push(success),
            // A listing that fails, fails them all in the same words.
            Err(error @ Error::Cloud { .. }) if last.as_ref() == Some(&error) => {}
            Err(error) => {
                last = Some(error.clone());
                let reported = Failure::from(error).about(id.name()).report();
                status = Some(if status.is_none_or(|status| status == reported) {
                    reported
                } else {
                    ExitCode::FAILURE
                });
            }
        }
    }
    (successes, status)
}
