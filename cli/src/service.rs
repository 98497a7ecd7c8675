//! `lbaddr service`: Kubernetes Services, with cluster IPs and node ports from the store.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::Subcommand;
use k8s_openapi::api::core::v1::{Service, ServicePort};
use lbaddr::{
    cluster::{Effect, Error, ErrorKind, Manifests, ObjectName, ServiceRanges, Services, Skipped, Written},
    range::{Range, RangeName, RepairReport},
};
use serde_json::json;

use crate::{
    failure::{Failure, Outcome},
    input,
    options::{Format, Options},
    output,
    range::parse_range,
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create the ranges that Services take their values from
    Init {
        /// The CIDR of cluster IPs; for dual stack, one of each family with the primary first
        #[arg(long, required = true, value_delimiter = ',', value_parser = parse_range)]
        cidr: Vec<Range>,
        /// The node ports
        #[arg(long, default_value = "30000-32767", value_name = "RANGE", value_parser = parse_range)]
        node_ports: Range,
    },
    /// Widen or shrink the node ports, or the CIDR that RANGE overlaps; no Service changes
    Resize {
        /// A CIDR, such as 10.96.0.0/15, or ports, such as 30000-39999
        #[arg(value_parser = parse_range)]
        range: Range,
    },
    /// Add a CIDR for cluster IPs, which is used once the others are nearly full
    AddCidr {
        /// It overlaps no other
        #[arg(value_parser = parse_range)]
        cidr: Range,
    },
    /// Remove a CIDR that no Service has an IP in
    RemoveCidr {
        /// As `lbaddr range status` shows it
        #[arg(value_parser = parse_range)]
        cidr: Range,
    },
    /// Create or update the Services of a manifest
    Apply {
        /// YAML or JSON, a folder of such files, or - for standard input; may be repeated
        #[arg(short, long, required = true, alias = "filename")]
        file: Vec<PathBuf>,
        /// Answer, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show one Service, or all
    Get {
        /// The Service; a name alone is in the namespace `default`
        #[arg(value_name = "NS/NAME")]
        name: Option<ObjectName>,
    },
    /// Delete a Service, and free its values once its finalizers are gone
    Delete {
        /// The Service; a name alone is in the namespace `default`
        #[arg(value_name = "NS/NAME")]
        name: ObjectName,
        /// Answer, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Bring the ranges into line with the stored Services
    Repair {
        /// How long after an earlier run first saw it a leak is freed; 0s is safe only while nothing else writes
        /// [default: 10m]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        grace: Option<Duration>,
    },
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Outcome {
        match self {
            Self::Init { cidr, node_ports } => init(options, &cidr, node_ports).await?,
            Self::Resize { range } => {
                change_ranges(options, async |services| services.resize(range).await).await?
            }
            Self::AddCidr { cidr } => {
                change_ranges(options, async |services| services.add_cidr(cidr).await).await?
            }
            Self::RemoveCidr { cidr } => {
                change_ranges(options, async |services| services.remove_cidr(cidr).await).await?
            }
            Self::Apply { file, dry_run } => return apply(options, &file, dry_run).await,
            Self::Get { name: Some(name) } => {
                let service = [open(options, false).await?.get(&name).await?];
                output::result(options, &service[0], || table(&service))?;
            }
            Self::Get { name: None } => {
                let services = open(options, false).await?.list(None).await?;
                output::result(options, &list(&services), || table(&services))?;
            }
            Self::Delete { name, dry_run } => {
                let written = open(options, dry_run).await?.delete(&name).await?;
                output::result(options, &written.object, || [summary(&written, dry_run)])?;
            }
            Self::Repair { grace } => return repair(options, grace.unwrap_or(Services::DEFAULT_GRACE)).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn open(options: &Options, dry_run: bool) -> Result<Services, Failure> {
    let opened = options.store.open().await?;
    match Services::open(opened.store).await {
        Ok(services) => Ok(if dry_run { services.dry_run() } else { services }),
        Err(error) if error.kind() == ErrorKind::NotInitialized => {
            Err(Failure::failed(format!("{}: {error}", opened.name))
                .hint("run `lbaddr service init --cidr CIDR`"))
        }
        Err(error) => Err(error.into()),
    }
}

async fn init(options: &Options, cidrs: &[Range], node_ports: Range) -> Result<(), Failure> {
    let ranges = ServiceRanges::new(cidrs, node_ports).map_err(Failure::usage)?;
    let services = Services::new(options.store.create().await?.store, ranges);
    services.initialize().await?;
    let stored = services.stored_ranges().await?;
    // Reversed, so that each name is left with its first range.
    output::result(options, &BTreeMap::from_iter(stored.iter().rev().cloned()), || range_table(&stored))
}

async fn change_ranges(
    options: &Options,
    change: impl AsyncFnOnce(&Services) -> Result<bool, Error>,
) -> Result<(), Failure> {
    let services = open(options, false).await?;
    if !change(&services).await? {
        output::note("nothing changed: the ranges were already as asked");
    }
    let stored = services.stored_ranges().await?;
    let listed: Vec<_> = stored.iter().map(|(name, range)| json!({"name": name, "range": range})).collect();
    output::result(options, &listed, || range_table(&stored))
}

fn range_table(ranges: &[(RangeName, Range)]) -> Vec<String> {
    output::table(["NAME", "RANGE"], ranges.iter().map(|(name, range)| [name.to_string(), range.to_string()]))
}

/// As kubectl does, it goes on past a Service that is refused.
async fn apply(options: &Options, paths: &[PathBuf], dry_run: bool) -> Outcome {
    let manifests = read_manifests(paths).await?;
    let (services, count) = (open(options, dry_run).await?, manifests.len());
    let (mut applied, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for manifest in manifests {
        match services.apply(manifest).await {
            Ok(written) => {
                if options.output == Format::Text {
                    output::lines([summary(&written, dry_run)])?;
                }
                applied.push(written.object);
            }
            Err(error) => {
                let is_store_down =
                    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
                status = Failure::from(error).report();
                if is_store_down {
                    break;
                }
            }
        }
    }
    match (options.output, count) {
        (Format::Text | Format::Markdown, _) => {}
        (Format::Json, 1) => applied.iter().try_for_each(output::json)?,
        (Format::Json, _) => output::json(&list(&applied))?,
    }
    Ok(status)
}

/// Reads every file before anything is written. Of two manifests with one name, the later counts.
async fn read_manifests(paths: &[PathBuf]) -> Result<Vec<Service>, Failure> {
    let (mut services, mut position_of, mut has_objects) = (Vec::new(), BTreeMap::new(), false);
    for path in paths {
        let files = files_at(path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        for file in files {
            let manifests = input::parse_file(&file, Manifests::parse).await?;
            has_objects |= manifests != Manifests::default();
            for Skipped { api_version, kind, name, .. } in &manifests.skipped {
                output::note(format_args!(
                    "skipped {kind:.253} {name:.253} ({api_version:.253}): only v1 Services are applied"
                ));
            }
            for service in manifests.services {
                let name = ObjectName::of(&service.metadata);
                let position = *position_of.entry(name.clone()).or_insert(services.len());
                if position < services.len() && !name.name().is_empty() {
                    output::note(format_args!(
                        "{:.317} is given more than once; the last one counts",
                        name.to_string()
                    ));
                    services[position] = service;
                } else {
                    services.push(service);
                }
            }
        }
    }
    if has_objects {
        Ok(services)
    } else {
        Err(Failure::usage("there is nothing to apply: the input has no objects"))
    }
}

fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json"));
    files.sort();
    Ok(files)
}

async fn repair(options: &Options, grace: Duration) -> Outcome {
    let reports = open(options, false).await?.repair(grace).await?;
    let by_name: BTreeMap<_, _> = reports.iter().map(|(name, report)| (name, report)).collect();
    output::result(options, &by_name, || {
        reports.iter().flat_map(|(name, report)| findings(name, report, grace))
    })?;
    if reports.iter().all(|(_, report)| report.duplicates.is_empty() && report.strays.is_empty()) {
        return Ok(ExitCode::SUCCESS);
    }
    Err(Failure::failed("some Services hold a value that is shared or out of range")
        .hint("take in what is out of range with `lbaddr service resize` or `add-cidr`; of Services that share a value, delete all but one and apply them again"))
}

fn findings(name: &RangeName, report: &RepairReport, grace: Duration) -> Vec<String> {
    let waiting = format!(
        "has no Service; a run {} after the first that saw this frees it",
        humantime::format_duration(grace)
    );
    let mut lines = Vec::new();
    for (values, finding) in [
        (&report.restored, "was free but has a Service; restored"),
        (&report.freed, "had leaked; freed"),
        (&report.waiting, &waiting),
    ] {
        lines.extend(values.iter().map(|value| format!("{name}: {value} {finding}")));
    }
    for (holdings, finding) in
        [(&report.duplicates, "is shared by"), (&report.strays, "is out of range, and held by")]
    {
        lines.extend(
            holdings
                .iter()
                .map(|held| format!("{name}: {} {finding} {}", held.value, held.owners.join(", "))),
        );
    }
    if lines.is_empty() { vec![format!("{name}: in order")] } else { lines }
}

fn list(services: &[Service]) -> serde_json::Value {
    json!({"apiVersion": "v1", "kind": "List", "items": services})
}

fn summary(written: &Written<Service>, dry_run: bool) -> String {
    let [name, _, ips, ports] = row(&written.object);
    let what = match written.effect {
        Effect::Created => format!("created {ips} {ports}"),
        Effect::Unchanged => format!("unchanged {ips} {ports}"),
        Effect::Deleted => "deleted".into(),
        Effect::Terminating => {
            format!(
                "terminating, held by {}",
                written.object.metadata.finalizers.clone().unwrap_or_default().join(", ")
            )
        }
        _ => format!("configured {ips} {ports}"),
    };
    format!("{name} {what}{}", if dry_run { " (dry run)" } else { "" })
}

fn table(services: &[Service]) -> Vec<String> {
    output::table(["NAME", "TYPE", "CLUSTER-IP", "PORTS"], services.iter().map(row))
}

fn row(service: &Service) -> [String; 4] {
    let spec = service.spec.clone().unwrap_or_default();
    let entry = |entry: &ServicePort| {
        let node_port = entry.node_port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{node_port}/{}", entry.port, entry.protocol.as_deref().unwrap_or_default())
    };
    let health_check = spec.health_check_node_port.map(|port| format!("health:{port}"));
    let ports = spec.ports.iter().flatten().map(entry).chain(health_check).collect();
    let cell = |parts: Vec<String>| if parts.is_empty() { "<none>".into() } else { parts.join(",") };
    let state = if service.metadata.deletion_timestamp.is_some() { " (terminating)" } else { "" };
    let name = ObjectName::of(&service.metadata).to_string();
    [name, spec.type_.unwrap_or_default() + state, cell(spec.cluster_ips.unwrap_or_default()), cell(ports)]
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let hint = match error.kind() {
            ErrorKind::Full => {
                "widen the range with `lbaddr service resize` or `add-cidr`, or free leaked values with `lbaddr service repair`"
            }
            ErrorKind::MismatchedRange => {
                "pass the ranges that `lbaddr range status` shows, and change one with `lbaddr service resize`"
            }
            ErrorKind::Damaged => "it was left as it is; restore it from a backup",
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => {
                "check --store and run the command again; `lbaddr service repair` frees whatever leaked"
            }
            _ => return Self::failed(error),
        };
        Self::failed(error).hint(hint)
    }
}
