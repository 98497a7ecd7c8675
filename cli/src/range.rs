//! `lbaddr range`: named ranges of IPs or ports, and a reader for Kubernetes' own.

use std::{path::PathBuf, process::ExitCode};

use clap::{ArgGroup, Subcommand};
use lbaddr::{
    cluster::ServiceRanges,
    range::{Error, Range, RangeName, Snapshot, StoredAllocator, Value},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    input,
    options::Options,
    output,
    store::Opened,
};

const AFTER_ALLOCATE: &str =
    "values may have been allocated; compare `lbaddr range list` with what is in use";
const AFTER_RELEASE: &str =
    "the release may have landed; before you repeat it, make sure that nobody has allocated the values since";
const SAFE_TO_REPEAT: &str = "it is safe to run the command again";
const BAR_WIDTH: usize = 20;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a range with every value free
    Init {
        /// What to call it
        name: RangeName,
        /// A CIDR, such as 10.0.0.0/24, or ports, such as 30000-32767
        #[arg(value_parser = parse_range)]
        spec: Range,
    },
    /// Widen or shrink a range; every holder keeps its value
    Resize {
        /// The range
        name: RangeName,
        /// The CIDR or ports that it is to be
        #[arg(value_parser = parse_range)]
        spec: Range,
    },
    /// Take a given value, or any that are free, and print them
    Allocate {
        /// The range
        name: RangeName,
        /// The IP or port to take
        value: Option<Value>,
        /// Take this many, or none
        #[arg(long, conflicts_with = "value", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        count: Option<u32>,
    },
    /// Free values; one that is already free is left alone
    Release {
        /// The range
        name: RangeName,
        /// The IPs or ports to free
        #[arg(required = true, value_name = "VALUE")]
        values: Vec<Value>,
    },
    /// Print the allocated values
    List {
        /// The range
        name: RangeName,
    },
    /// Show how full one range is, or all are
    Status {
        /// The range
        name: Option<RangeName>,
    },
    /// Read a Kubernetes RangeAllocation from a file or from the store, changing nothing
    #[command(group(ArgGroup::new("source").required(true)))]
    Inspect {
        /// A file of protobuf or JSON, or - for standard input
        #[arg(group = "source")]
        file: Option<PathBuf>,
        /// A key in the store, such as /registry/ranges/servicenodeports
        #[arg(long, group = "source")]
        key: Option<String>,
        // It has the id of the global `--key`, so it takes that flag's place here and clap passes its value up.
        /// The private key for --cert [default: $ETCDCTL_KEY]
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
}

/// The empty range is valid in Kubernetes, but here it is surely a variable that was not set.
pub(crate) fn parse_range(text: &str) -> Result<Range, String> {
    let range = text.parse::<Range>().map_err(|error| error.to_string())?;
    if range.cidr().is_some() {
        lbaddr::internal::parse_cidr(text.trim()).map_err(|error| error.to_string())?;
    }
    if range.size() == 0 { Err("the range is empty".into()) } else { Ok(range) }
}

#[derive(Serialize)]
struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<RangeName>,
    range: Range,
    used: usize,
    free: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocated: Option<Vec<Value>>,
}

impl Usage {
    fn of(name: Option<RangeName>, snapshot: &Snapshot) -> Self {
        Self { name, range: snapshot.range(), used: snapshot.used(), free: snapshot.free(), allocated: None }
    }

    fn row(&self) -> [String; 5] {
        // Rounded down, so that 100% means that nothing is left.
        let share = |scale: usize| (scale * self.used).checked_div(self.range.size()).unwrap_or(scale);
        let bar = format!("[{:.<BAR_WIDTH$}] {:>3}%", "#".repeat(share(BAR_WIDTH)), share(100));
        let name = self.name.as_ref().map(RangeName::to_string).unwrap_or_default();
        [name, self.range.to_string(), self.used.to_string(), self.free.to_string(), bar]
    }
}

fn table(ranges: &[Usage]) -> Vec<String> {
    output::table(["NAME", "RANGE", "USED", "FREE", "USAGE"], ranges.iter().map(Usage::row))
}

impl Command {
    /// What to tell a user whose command was stopped midway.
    pub(crate) fn if_cut_off(&self) -> &'static str {
        match self {
            Self::Allocate { .. } => AFTER_ALLOCATE,
            Self::Release { .. } => AFTER_RELEASE,
            _ => SAFE_TO_REPEAT,
        }
    }

    pub(crate) async fn run(self, options: &Options) -> Outcome {
        if let Self::Init { name, .. }
        | Self::Resize { name, .. }
        | Self::Allocate { name, .. }
        | Self::Release { name, .. } = &self
            && ServiceRanges::is_reserved(name)
        {
            let refusal =
                Failure::failed(format!("the range {name} belongs to Services, and can only be read here"));
            return Err(match &self {
                Self::Resize { spec, .. } => refusal.hint(format!("run `lbaddr service resize {spec}`")),
                _ => refusal.hint("use `lbaddr service`, or another name"),
            });
        }
        match self {
            Self::Init { name, spec } => init(options, name, spec).await?,
            Self::Resize { name, spec } => resize(options, &name, spec).await?,
            Self::Allocate { name, value, count } => {
                allocate(options, &name, value, count.unwrap_or(1)).await?
            }
            Self::Release { name, values } => release(options, &name, &values).await?,
            Self::List { name } => {
                let values = open(options, &name).await?.values().await?;
                output::result(options, &values, || &values)?;
            }
            Self::Status { name: Some(name) } => show(options, &name, &open(options, &name).await?).await?,
            Self::Status { name: None } => return show_all(options).await,
            Self::Inspect { file: Some(file), .. } => {
                let snapshot = Snapshot::decode(&input::read_file(&file).await?);
                inspect(
                    options,
                    &snapshot.map_err(|error| Failure::usage(format!("{}: {error}", file.display())))?,
                )?;
            }
            Self::Inspect { key, .. } => {
                inspect(options, &read_key(options, &key.unwrap_or_default()).await?)?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn open(options: &Options, name: &RangeName) -> Result<StoredAllocator, Failure> {
    let Opened { store, name: place } = options.store.open().await?;
    StoredAllocator::open(store, name.key()).await.map_err(|error| match error {
        Error::NotInitialized { .. } => {
            Failure::failed(format!("the range {name} is not initialized in {place}"))
                .hint(format!("create it with `lbaddr range init {name} SPEC`"))
        }
        error => error.into(),
    })
}

async fn init(options: &Options, name: RangeName, range: Range) -> Result<(), Failure> {
    let allocator = StoredAllocator::new(options.store.create().await?.store, name.key(), range);
    allocator.initialize().await.map_err(|error| match error {
        Error::MismatchedRange { found, .. } => {
            Failure::failed(format!("the range {name} exists as {found}, not {range}"))
                .hint(format!("run `lbaddr range resize {name} {range}`, or choose another name"))
        }
        error => error.into(),
    })?;
    show(options, &name, &allocator).await
}

async fn resize(options: &Options, name: &RangeName, range: Range) -> Result<(), Failure> {
    let allocator = open(options, name).await?;
    allocator.resize(range).await.map_err(|error| failed_write(name, error, SAFE_TO_REPEAT))?;
    show(options, name, &allocator).await
}

async fn allocate(
    options: &Options,
    name: &RangeName,
    value: Option<Value>,
    count: u32,
) -> Result<(), Failure> {
    let allocator = open(options, name).await?;
    let values = match value {
        Some(value) => allocator.allocate(value).await.map(|()| vec![value]),
        None => allocator.allocate_many(count as usize).await,
    };
    let values = values.map_err(|error| failed_write(name, error, AFTER_ALLOCATE))?;
    output::result(options, &values, || &values).map_err(|failure| {
        values.iter().fold(failure.hint("these were allocated all the same:"), Failure::line)
    })
}

async fn release(options: &Options, name: &RangeName, values: &[Value]) -> Result<(), Failure> {
    let freed = open(options, name).await?.release_many(values.iter().copied()).await;
    let freed = freed.map_err(|error| failed_write(name, error, AFTER_RELEASE))?;
    let was_freed: std::collections::HashSet<_> = freed.iter().collect();
    for value in values.iter().filter(|value| !was_freed.contains(value)) {
        output::note(format_args!("{value} was not allocated in {name}"));
    }
    output::result(options, &freed, Vec::<String>::new)
}

fn failed_write(name: &RangeName, error: Error, if_unknown: &str) -> Failure {
    match error {
        error if error.is_outcome_unknown() => Failure::failed(error).hint(if_unknown),
        Error::Full { .. } => Failure::failed(error)
            .about(name)
            .hint(format!("widen it with `lbaddr range resize {name} SPEC`")),
        Error::AlreadyAllocated(_)
        | Error::NotInRange { .. }
        | Error::InUse { .. }
        | Error::InvalidResize { .. } => Failure::failed(error).about(name),
        error => error.into(),
    }
}

async fn show(options: &Options, name: &RangeName, allocator: &StoredAllocator) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        first: &'a Usage,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        further: &'a [Usage],
    }
    let usage: Vec<_> =
        allocator.snapshots().await?.iter().map(|each| Usage::of(Some(name.clone()), each)).collect();
    output::result(options, &Shown { first: &usage[0], further: &usage[1..] }, || table(&usage))
}

async fn show_all(options: &Options) -> Outcome {
    let opened = options.store.open().await?;
    let (mut ranges, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for (name, snapshot) in RangeName::list(&*opened.store).await? {
        match snapshot {
            Ok(snapshot) => ranges.push(Usage::of(Some(name), &snapshot)),
            Err(error) => status = Failure::from(error).report(),
        }
    }
    if ranges.is_empty() && status == ExitCode::SUCCESS {
        output::note(format_args!("{} has no ranges; create one with `lbaddr range init`", opened.name));
    }
    output::result(options, &ranges, || if ranges.is_empty() { Vec::new() } else { table(&ranges) })?;
    Ok(status)
}

async fn read_key(options: &Options, key: &str) -> Result<Snapshot, Failure> {
    let opened = options.store.open().await?;
    let Some(entry) = opened.store.get(key).await? else {
        return Err(Failure::failed(format!("{} has no key {key}", opened.name)).hint(
            "Kubernetes 1.34 keeps no IP bitmap by default (see `kubectl get ipaddresses`); \
             its node ports are at /registry/ranges/servicenodeports",
        ));
    };
    Snapshot::decode(&entry.value).map_err(|error| Failure::failed(format!("{key}: {error}")))
}

fn inspect(options: &Options, snapshot: &Snapshot) -> Result<(), Failure> {
    let usage = Usage { allocated: Some(snapshot.values().collect()), ..Usage::of(None, snapshot) };
    output::result(options, &usage, || {
        let head = [
            format!("range: {}", usage.range),
            format!("used:  {}", usage.used),
            format!("free:  {}", usage.free),
        ];
        head.into_iter().chain(snapshot.values().map(|value| value.to_string()))
    })
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => error.into(),
            Error::Damaged { .. } => {
                Self::failed(error).hint("it was left as it is; restore it from a backup")
            }
            error => Self::failed(error),
        }
    }
}
