//! Runs the real binary. Tests that need another program are ignored here, and run by `scripts/interop`.

mod support;
mod usage;
