//! Why a question could not be answered.

use crate::{
    compute::{self, IpFamily, ResourceName},
    ilb,
};

/// Why a question could not be answered.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Error {
    /// The client is of a family in which the load balancer has no IP, or not of that of the IP that was named.
    #[error("an {client} client cannot connect to this IP of load balancer {balancer}")]
    #[non_exhaustive]
    OtherFamily { balancer: ResourceName, client: IpFamily },

    /// The cloud could not be read. `step` says what.
    #[error("cannot {step}: {cause}")]
    #[non_exhaustive]
    Cloud {
        step: String,
        #[source]
        cause: compute::Error,
    },
}

impl From<ilb::Error> for Error {
    fn from(error: ilb::Error) -> Self {
        let (step, cause) = error.into_step_and_cause();
        Self::Cloud { step, cause }
    }
}
