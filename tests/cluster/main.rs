//! Ranges, stores and the Service registry, with no other program. The tests on etcd are the command line's.

mod allocator;
mod conformance;
mod range_repair;
mod snapshots;
mod stored;
mod stores;
mod support;
