//! One call to the API server: with a deadline, and an error that names the step.

use std::{fmt::Display, iter, time::Duration};

use crate::controller::error::Error;

const DEADLINE: Duration = Duration::from_secs(30);

pub(crate) async fn call<T>(
    step: impl Display,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let (status, cause) = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(kube::Error::Api(refusal))) => (Some(refusal.code), refusal.message),
        Ok(Err(error)) => (None, format!("no answer from the API server: {}", root_cause(&error))),
        Err(_) => (None, format!("no answer from the API server within {DEADLINE:?}")),
    };
    Err(Error::Kubernetes { step: step.to_string(), status, cause })
}

/// kube's outer messages name only the layers that an error passed through.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
