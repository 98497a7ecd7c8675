//! The library against the fake cloud.

mod audit;
mod audit_projects;
mod audit_simulation;
mod audit_support;
mod golden_plans;
mod hold;
mod hold_batch;
mod hold_faults;
mod hold_scenarios;
mod ilb;
mod ilb_addresses;
mod ilb_figures;
mod ilb_file;
mod ilb_file_tools;
mod ilb_scenarios;
mod ilb_settings;
mod promises;
mod promises_fail;
mod prune;
mod simulation;
mod stored_names;
mod support;
mod sweep;
mod wish;
