//! Why an audit or a sweep could not start.

use crate::{address::Owner, compute, ilb};

/// Why an audit or a sweep could not start. Nothing has been deleted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Error {
    /// The owner is `default`.
    #[error("the owner `default` cannot be swept or pruned, because everyone who names no owner shares it")]
    SharedOwner,

    /// A prune was given no load balancer to keep, which is more likely a mistake than a wish.
    #[error("the input has no load balancer, so nothing is pruned")]
    NothingWanted,

    /// A prune would do harm that nobody has consented to.
    #[error(transparent)]
    Refused(ilb::Error),

    /// The list of wanted load balancers belongs to another owner than the one that is swept.
    #[error("the wanted load balancers are those of owner {listed:?}, not {swept:?}")]
    #[non_exhaustive]
    OtherOwner { swept: Owner, listed: Owner },

    /// The cloud could not be read, or a listing was incomplete. `step` says which.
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
