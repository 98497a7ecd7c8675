//! The flags that every command accepts, before or after its name.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Options {
    /// How to print the result; markdown is only for `ilb plan`
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Text)]
    pub output: Format,

    /// The deadline of the whole command; for the controller, of each sync
    #[arg(long, global = true, default_value = "10m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Duration,

    #[arg(skip)]
    pub is_timeout_default: bool,

    /// Log each decision, and show all of a plan; twice, log each request too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,

    /// How to write logs
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub cloud: crate::cloud::CloudOptions,

    #[command(flatten)]
    pub store: crate::store::StoreOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
