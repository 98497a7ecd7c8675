//! A strict fake of the parts of Compute Engine that internal load balancers use.
//!
//! Start at [`FakeCloud`]. It implements lbaddr's service traits in process, and serves the same cloud as the
//! REST API for any client. [`sample`] has resources to set a test up with, and [`Fault`] and [`Quirk`] list
//! what can be made to go wrong. [`FakeCloud::trace`] says whether a connection would arrive.

mod assumption;
mod call;
mod change;
mod cloud;
pub mod conformance;
mod error;
mod fault;
mod filter;
mod http;
mod model;
mod quirk;
mod resource_type;
pub mod sample;
mod trace;

pub use assumption::{Assumption, Guess, Quirk};
pub use call::{Call, Verb};
pub use change::{Change, Origin};
pub use cloud::FakeCloud;
pub use error::ApiError;
pub use fault::Fault;
pub use filter::ListFilter;
pub use http::Emulator;
pub use model::{Departure, Metric};
pub use resource_type::ResourceType;
pub use trace::{Connection, Hop, Member, Source, Trace, Verdict};
