//! Holds one IP under one name, and knows whose every address is.
//!
//! Start at [`AddressManager`].

mod batch;
mod choose;
mod dependents;
mod error;
mod hold;
mod identity;
pub(crate) mod lock;
mod manager;
mod marker;
mod plan;
mod pool;
mod reader;
mod release;
mod reserve;
mod sharing;
mod turn;
mod unused;
mod users;
mod wanted;

pub use batch::hold_all;
pub use error::{Error, Holder, Mismatch};
pub use manager::{AddressManager, AddressManagerBuilder};
pub use marker::{Marker, MarkerKind, Owner, ServiceName};
pub use plan::{Change, Held, HoldPlan, Ownership};
pub use pool::{Occupant, Pool};

pub(crate) use choose::{Candidates, Choice, Requester, check_settled, choose, is_unsettled};
pub(crate) use identity::{Identity, Standing};
pub(crate) use marker::{HOLDER_LABEL, NO_HOLDER, holder_name};
pub(crate) use pool::{Occupants, Picker};
pub(crate) use reserve::{delete, delete_if_unused, reserve, restore_if_used};
pub(crate) use sharing::{MAX_SHARES, is_share_label, is_shared_with, share_labels};
pub(crate) use unused::{CLUSTER_LABEL, UNUSED_LABEL, unused_since};
pub(crate) use users::{check_only_rules_use, other_balancers};
pub(crate) use wanted::{Target, Wanted};
