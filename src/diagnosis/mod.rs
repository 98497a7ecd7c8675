//! Answers the questions of someone on call: what has this IP, which load balancers are there, and why does one
//! not answer.
//!
//! An [`Inspector`] only reads. It works for any owner's load balancer, and for one that lbaddr did not make.

mod catalog;
mod error;
mod inspector;
mod reading;
mod report;
mod trace;
mod who;

pub use catalog::{Summary, Target};
pub use error::Error;
pub use inspector::{Inspector, Question};
pub use report::{Attachment, Check, Diagnosis, Hop, IncomingRoute, NatSubnet, Path, State};
pub use who::{IpHolder, IpReport};
