//! A change of hands that is about to start, or is under way.

use crate::{
    compute::Link,
    ilb::{Warning, model::HeldBy},
};

/// What one balancer is about to take over. Its plan treats these parts as its own, and records them first.
#[derive(Default)]
pub(crate) struct Transfer {
    pub taker: Option<HeldBy>,
    pub parts: Vec<Link>,
    /// Whom their labels may still name.
    pub from: Option<HeldBy>,
    /// The health check of the balancer that moves, which must record that it lets go.
    pub former_check: Option<Link>,
    pub warnings: Vec<Warning>,
}
