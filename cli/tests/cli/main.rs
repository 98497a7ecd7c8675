//! Runs the real binary. Tests that need another program are ignored here, and run by `scripts/interop`.

mod audit;
mod audit_interop;
mod cloud;
#[cfg(unix)]
mod controller;
mod emulator;
mod emulator_interop;
mod examples;
mod export;
mod fleet;
mod folder_defaults;
#[path = "../../../fakes/tests/fakes/gke/mod.rs"]
mod gke;
mod google_tools;
mod hints;
mod hold;
mod host_bits;
mod ilb;
mod import;
mod input_limits;
mod interruption;
mod loopback;
#[cfg(unix)]
mod manual;
mod migration;
mod on_call;
mod owner;
mod pool;
mod prune;
mod range;
mod range_etcd;
mod range_resize;
mod referrers_interop;
mod regions;
mod repository;
mod saved_plans;
#[cfg(unix)]
mod selftest;
mod service;
mod service_parity;
mod settings;
#[cfg(unix)]
mod signals;
mod support;
mod sweep;
mod tutorial;
mod upgrade;
mod usage;
mod writers;
