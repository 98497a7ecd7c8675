//! Which replica leads, and under which owner.

mod elector;
mod fence;
mod leader_settings;
mod lease;
mod owner;

pub(super) use self::{
    elector::{Elector, holder},
    fence::Fence,
    leader_settings::LeaderSettings,
    lease::{Leases, SYSTEM_NAMESPACE},
    owner::find_owner,
};
