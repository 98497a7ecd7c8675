//! The settings of each kind of part: their values, their setters on the builder, and their checks.
//!
//! `None` is a key that is left out. [`SetKeys`](crate::ilb::model::SetKeys) says what that does to its field.

mod balancing;
mod firewall;
mod frontend;
mod health_check;
mod publish;
mod routes;

use std::{ops::RangeInclusive, time::Duration};

pub use balancing::LogFields;
pub(crate) use balancing::{Balancing, hashes_ports};
pub use firewall::AccountEmail;
pub(crate) use firewall::{FirewallSettings, LAST_PRIORITY};
pub(crate) use frontend::FrontendSettings;
pub use frontend::OtherProtocol;
pub(crate) use health_check::{DEFAULT_PROBE_SECONDS, Payload, ProbeKind, ProbeSettings};

pub use publish::Publish;
pub(crate) use publish::{Accept, DEFAULT_CONNECTION_LIMIT};
pub(crate) use routes::DEFAULT_ROUTE_PRIORITY;
pub use routes::StaticRoute;

use super::{Spec, check::Mistakes};
use crate::compute::SessionAffinity;

/// Gives a value that can be said in two ways only one.
pub(crate) fn tidy(spec: &mut Spec) {
    spec.balancing.affinity.take_if(|affinity| *affinity == SessionAffinity::None);
    // Only beside routes does it differ from leaving the key out.
    spec.global_access.take_if(|allow| !*allow && spec.routes.is_empty());
    publish::tidy(&mut spec.publish);
}

pub(crate) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    health_check::check(spec, mistakes);
    balancing::check(spec, mistakes);
    firewall::check(spec, mistakes);
    frontend::check(spec, mistakes);
    publish::check(spec, mistakes);
    routes::check(spec, mistakes);
}

/// A checked duration, as the API takes it.
pub(crate) fn seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

fn check_seconds(
    key: &'static str,
    duration: Option<Duration>,
    range: RangeInclusive<u64>,
    mistakes: &mut Mistakes,
) {
    if duration.is_some_and(|duration| duration.subsec_nanos() > 0 || !range.contains(&duration.as_secs())) {
        mistakes.add(&[key], format!("it must be whole seconds, from {} to {}", range.start(), range.end()));
    }
}

/// The API's enums are open, so code can give a value that we cannot check or write.
fn check_known(key: &'static str, is_other: bool, mistakes: &mut Mistakes) {
    if is_other {
        mistakes.add(&[key], "this release does not know that value");
    }
}
