//! Runs the real binary. Tests that need another program are ignored here, and run by `scripts/interop`.

mod loopback;
mod range;
mod range_etcd;
mod support;
mod usage;
