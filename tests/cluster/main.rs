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
mod resize;
mod service_faults;
mod service_ranges;
mod services;
mod snapshots;
mod stored;
mod stores;
mod support;
