//! Whole internal passthrough load balancers.
//!
//! Describe one with a [`Spec`], in code or in a file, and give it to a [`Provisioner`]. That reads the
//! cloud, works out a [`Plan`] with no further I/O, and carries it out.

mod apply;
mod backends;
mod check;
mod error;
mod export;
mod file;
mod gcloud;
mod inventory;
mod names;
mod observe;
mod plan;
mod ports;
mod provisioner;
mod spec;
mod status;
mod step;

pub use apply::Event;
pub use backends::{Backends, Group, Vm};
pub use error::Error;
pub use export::Terraform;
pub use file::{Settings, SpecFile};
pub use ports::{Port, Protocol};
pub use provisioner::{Applied, Deleted, Provisioner, ProvisionerBuilder, Retention};
pub use spec::{Id, RETAIN_LABEL, Spec, SpecBuilder};
pub use status::{Balancer, Frontend, VmHealth};
pub use step::{Action, FieldChange, Plan, Step};

pub(crate) use gcloud::{firewall_command, shell_word};
pub(crate) use inventory::{Inventory, View, is_retained};
pub(crate) use names::{Admits, FAMILIES};
pub(crate) use observe::Observer;
pub(crate) use plan::{family_of, plan_teardown};
