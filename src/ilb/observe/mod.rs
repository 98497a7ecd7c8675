//! Reads the cloud into a snapshot, and says which of its resources are one load balancer's.

mod adopt;
mod adoptable;
mod anchors;
mod catalog;
mod link_pool;
mod lookup;
mod moved;
mod needs;
mod owned;
mod reader;
mod referrers;
mod region;
mod snapshot;
mod status;
mod strangers;
mod survey;
mod transfer;
mod wanted_reads;

pub use self::status::{Balancer, Frontend, VmHealth};
pub(crate) use self::{
    adoptable::{Adoptable, check_firewall, check_one_balancer, is_unset, was_made_with},
    anchors::anchors,
    catalog::{Catalog, Key},
    link_pool::LinkPool,
    lookup::Lookup,
    needs::{Answer, Need, Needs, Source},
    owned::{Current, Owned, check_firewalls_listed, check_own_firewalls_listed, is_retained},
    reader::{Reader, each, vm_beside, vms_of},
    referrers::{leads_to, referrer_needs},
    snapshot::{Members, Snapshot, check_all_zones_seen},
    status::{describe, read_health},
    strangers::{group_rules, kubernetes_service},
    survey::Survey,
};
