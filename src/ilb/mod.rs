//! Whole internal passthrough load balancers.
//!
//! Describe one with a [`Spec`], in code or in a file, and give it to a [`Provisioner`]. That reads the
//! cloud, works out a [`Plan`] with no further I/O, and carries it out.

mod error;
pub(crate) mod execute;
mod harm;
pub(crate) mod model;
pub(crate) mod observe;
pub(crate) mod plan;
mod provisioner;
pub(crate) mod spec;

pub use error::Error;
pub use execute::{Applied, Event, Shutdown, Wait};
pub(crate) use harm::Harm;
pub use harm::{Cut, Warning};
pub use model::{ClusterId, Retention};
pub use observe::{Balancer, Frontend, VmHealth};
pub use plan::{Action, Drift, FieldChange, Plan, Step};
pub use provisioner::{Deleted, Provisioner, ProvisionerBuilder};
pub use spec::{
    AccountEmail, Backends, Forwarding, Group, Id, LogFields, OtherProtocol, Port, Protocol, Publish,
    RETAIN_LABEL, Settings, Spec, SpecBuilder, SpecFile, StaticRoute, Vm,
};
