//! The labels of an address that a Service has given up, and that stays reserved for a while.

use jiff::Timestamp;

use crate::compute::Address;

/// Its value is a Unix time in milliseconds.
pub(crate) const UNUSED_LABEL: &str = "lbaddr-unused-since";
/// The cluster of that Service. No other takes the address meanwhile.
pub(crate) const CLUSTER_LABEL: &str = "lbaddr-cluster";

pub(crate) fn unused_since(address: &Address) -> Option<Timestamp> {
    Timestamp::from_millisecond(address.labels.get(UNUSED_LABEL)?.parse().ok()?).ok()
}
