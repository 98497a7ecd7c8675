//! Gives Kubernetes Services internal load balancers.
//!
//! [`survey`] tells other tools which load balancers a cluster still wants.

mod annotations;
mod api;
mod error;
mod key;
mod owner;
mod role;
mod survey;

pub use error::Error;
pub use key::balancer_id;
pub use survey::{Survey, survey};
