//! Whole internal passthrough load balancers.
//!
//! Describe one with a [`Spec`], in code or in a file, and give it to a [`Provisioner`]. That reads the
//! cloud, works out a [`Plan`] with no further I/O, and carries it out.

mod admission;
mod apply;
mod backends;
mod check;
mod desired;
mod error;
mod export;
mod file;
mod gcloud;
mod goal;
mod import;
mod inventory;
mod observe;
mod observer;
mod ownership;
mod parts;
mod plan;
mod port_set;
mod ports;
mod preflight;
mod provisioner;
mod reconcile;
mod record;
mod referrers;
mod removal;
mod send;
mod settings;
mod shutdown;
mod spec;
mod status;
mod step;
mod view;
mod write;

pub use apply::Event;
pub use backends::{Backends, Group, Vm};
pub use error::Error;
pub use export::Terraform;
pub use file::{Settings, SpecFile};
pub use import::{Import, Imported, Skipped};
pub use ownership::ClusterId;
pub use ports::{Forwarding, Port, Protocol};
pub use preflight::warn_of_quotas;
pub use provisioner::{Applied, Deleted, Provisioner, ProvisionerBuilder, Retention};
pub use settings::{AccountEmail, LogFields, OtherProtocol};
pub use shutdown::Shutdown;
pub use spec::{Id, RETAIN_LABEL, Spec, SpecBuilder};
pub use status::{Balancer, Frontend, VmHealth};
pub use step::{Action, Cut, FieldChange, Plan, Step, Warning};

#[cfg(feature = "controller")]
pub(crate) use self::{
    ownership::{ClusterClaim, kubernetes_service},
    parts::Names,
    record::Record,
};
pub(crate) use admission::vms_of;
pub(crate) use gcloud::{firewall_command, shell_word};
pub(crate) use inventory::Inventory;
pub(crate) use observer::Observer;
pub(crate) use ownership::HeldBy;
pub(crate) use parts::{Admits, FAMILIES, KINDS, family_of, references};
pub(crate) use plan::plan_teardown;
pub(crate) use preflight::quota_metric;
pub(crate) use removal::Removal;
pub(crate) use status::describe;
pub(crate) use view::{View, is_retained};
