//! Carries out plans. Every write to a load balancer is made here.

mod driver;
mod gcloud;
mod graph;
mod send;
mod shutdown;

pub(crate) use self::{
    gcloud::{firewall_command, shell_word},
    graph::MAX_OPEN_GAPS,
};
pub use self::{graph::Event, shutdown::Shutdown};
