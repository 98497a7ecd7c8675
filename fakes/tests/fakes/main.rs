//! The fake cloud, in process and over HTTP, and lbaddr's client against it and against scripted replies.

mod addresses;
mod balancers;
mod client;
mod conformance;
mod controls;
mod draining;
mod filters;
mod operations;
mod rest;
mod support;
mod trace;
