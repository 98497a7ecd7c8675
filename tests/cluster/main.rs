//! Ranges, stores and the Service registry, with no other program. The tests on etcd are the command line's.

mod allocator;
mod apply;
mod conformance;
mod endpoints;
mod formats;
mod manifests;
mod master;
mod plane;
mod range_repair;
mod registry;
mod service_faults;
mod services;
mod snapshots;
mod stored;
mod stores;
mod support;
