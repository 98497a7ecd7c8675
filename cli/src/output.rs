//! Results go to stdout, and everything else to stderr. Other people's text reaches neither unescaped.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub(crate) use crate::terminal::note;
use crate::{
    failure::Failure,
    options::{Format, LogFormat, Options},
    streams,
    terminal::{harmless, steers_terminal},
};

/// Prints a result: `value` as one JSON document, or else the lines that `text` makes.
pub(crate) fn result<L: IntoIterator<Item: Display>>(
    options: &Options,
    value: &impl Serialize,
    text: impl FnOnce() -> L,
) -> Result<(), Failure> {
    match options.output {
        Format::Json => json(value),
        Format::Text | Format::Markdown => lines(text()),
    }
}

pub(crate) fn lines(lines: impl IntoIterator<Item: Display>) -> Result<(), Failure> {
    write(lines.into_iter().map(|line| harmless(&line.to_string()) + "\n").collect::<String>().as_bytes())
}

/// It is written as it is made, because the text of a large report takes more memory than the report.
pub(crate) fn json(value: &impl Serialize) -> Result<(), Failure> {
    let mut stdout = io::BufWriter::with_capacity(64 << 10, streams::Stdout);
    let written = serde_json::to_writer_pretty(HarmlessJson(&mut stdout), value).map_err(io::Error::from);
    written.and_then(|()| stdout.write_all(b"\n")).map_err(|error| unwritten(&error))
}

/// JSON escapes only the lowest control characters; the rest can only be inside strings.
struct HarmlessJson<'a>(&'a mut dyn Write);

impl Write for HarmlessJson<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // serde_json writes whole characters.
        let text = str::from_utf8(bytes).map_err(io::Error::other)?;
        let mut written = 0;
        for (at, found) in text.match_indices(|character| character != '\n' && steers_terminal(character)) {
            self.0.write_all(&bytes[written..at])?;
            found.chars().try_for_each(|character| write!(self.0, "\\u{:04x}", u32::from(character)))?;
            written = at + found.len();
        }
        self.0.write_all(&bytes[written..]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) fn write(bytes: &[u8]) -> Result<(), Failure> {
    streams::to_stdout(bytes.into());
    Ok(())
}

/// Waits for the result's reader, and fails if any of the result could not be written.
pub(crate) fn finish() -> Result<(), Failure> {
    streams::finish_stdout().map_err(unwritten)
}

fn unwritten(error: &io::Error) -> Failure {
    Failure::failed(format!("cannot write the result: {error}"))
}

pub(crate) fn spaced(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// As in `1 step` and `2 steps`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lines up rows under a header.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = rows.into_iter().map(|row| row.map(|cell| harmless(&cell)));
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}", width = width.min(80)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Logs only our own crates: an HTTP library's debug output could show a token.
pub(crate) fn start_logging(options: &Options, quietest: Level) {
    let asked = [Level::WARN, Level::INFO, Level::DEBUG][usize::from(options.verbose.min(2))];
    let targets = Targets::new().with_target("lbaddr", asked.max(quietest));
    let layer = tracing_subscriber::fmt::layer().with_writer(|| streams::Stderr).with_target(false);
    let layer = match options.log_format {
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
}
