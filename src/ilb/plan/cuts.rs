//! Which changes end connections.

use super::change::Change;
use crate::compute::Resource;

pub(super) fn interrupts(change: &Change) -> bool {
    match (&change.from, &change.to) {
        (Some(Resource::ForwardingRule(_) | Resource::Firewall(_)), None) => true,
        (Some(Resource::BackendService(from)), Some(Resource::BackendService(to))) => {
            to.backends.is_empty() && !from.backends.is_empty()
        }
        _ => false,
    }
}
