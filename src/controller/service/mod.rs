//! What a Service asks for, and what its status should say.

mod annotations;
mod fields;
pub(super) mod googles;
pub(super) mod handover;
pub(super) mod key;
pub(super) mod part_annotations;
mod problem;
mod reason;
pub(super) mod role;
mod settings;
mod status;
pub(super) mod translate;

pub(super) use self::{
    annotations::{
        ADDRESSES, CONFIG, GLOBAL_ACCESS, HANDBACK, HANDOVER, SETTINGS, SOURCE_RANGES, SUBNET, TYPE, find,
        is_addressed_to_us, looks_like_ours,
    },
    fields::{is_load_balancer, is_local, is_udp, ports, published_ips, requested_ip},
    handover::{Handover, SetAside, verify_rules},
    key::{Key, is_dns_label},
    part_annotations::{AnnotationChanges, has_part_annotations, is_kept_for_google},
    problem::{Problem, not_shared, within},
    reason::{EventReason, Reason},
    role::{
        CLASS, FINALIZER, Role, class, has_finalizer, is_annotated, is_between_controllers,
        is_stock_finalizer, may_be_ours, rival_finalizer,
    },
    settings::Moves,
    status::{Findings, Report, is_in_place, our_condition, set_annotations, set_finalizer, shown_pause},
    translate::Translator,
};
