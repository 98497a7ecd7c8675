//! The fake cloud, in process and over HTTP, and lbaddr's client against it and against scripted replies.

mod addresses;
mod balancers;
mod client;
mod conformance;
mod control_routes;
mod controls;
mod draining;
mod filters;
mod gke;
mod ids;
mod instance_groups;
mod labels;
mod listings;
mod next_hops;
mod operations;
mod publishing;
mod replay;
mod rest;
mod settings;
mod six_methods;
mod support;
mod trace;
