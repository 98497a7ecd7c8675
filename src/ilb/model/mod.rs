//! The engine's words: the kinds and names of parts, the record, and a request.

mod cluster;
mod confirmed;
mod holder;
mod labels;
mod parts;
mod record;
mod request;

pub use self::{
    cluster::ClusterId,
    request::{Amendment, Intent, Removal, Request, Retention},
};
pub(crate) use self::{
    cluster::{ClusterClaim, Inheritance},
    confirmed::{Confirmed, Version},
    holder::{AdoptedPart, HeldBy},
    labels::{LabelEdit, others_labels, with_notes},
    parts::{Admits, FAMILIES, KINDS, Names, RouteId, family_of, protocol_of, references},
    record::{ROUTES_KEY, Record, SetKeys, admits_routed_traffic},
    request::{FromCluster, Grace},
};
