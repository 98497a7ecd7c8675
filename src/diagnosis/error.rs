//! Why a question could not be answered.

use crate::compute::{self, IpFamily, ResourceName};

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

pub(super) fn failed(step: String) -> impl FnOnce(compute::Error) -> Error {
    |cause| Error::Cloud { step, cause }
}
