//! What kind of caller a spec comes from.

use serde::{Deserialize, Serialize};

/// What made a load balancer. It is recorded at creation, and again when the balancer changes hands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Maker {
    File,
    Program,
    Controller,
}

/// Where a spec came from. Two specs that say the same are equal, wherever they came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(pub Maker);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Origin {}
