//! Reads the cloud into a snapshot, and says which of its resources are one load balancer's.

mod admission;
mod adopt;
mod discover;
mod moved;
mod owned;
mod reader;
mod referrers;
mod snapshot;
mod status;
mod transfer;

pub(crate) use self::discover::{check_caught_up, confirm, list, supplement};
pub use self::status::{Balancer, Frontend, VmHealth};
pub(crate) use self::{
    admission::{Query, vms_of},
    adopt::kubernetes_service,
    discover::Listed,
    owned::{Current, Owned, is_retained},
    reader::{Reader, each},
    snapshot::{Members, Snapshot, check_all_zones_seen},
    status::{describe, health},
};
