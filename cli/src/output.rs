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

pub(crate) fn json(value: &impl Serialize) -> Result<(), Failure> {
    let document = serde_json::to_string_pretty(value).map_err(Failure::failed)?;
    // JSON escapes only the lowest control characters; the rest can only be inside strings.
    let mut escaped = String::with_capacity(document.len() + 1);
    for character in document.chars().chain(['\n']) {
        if character != '\n' && steers_terminal(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    write(escaped.as_bytes())
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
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
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let layer = match options.log_format {
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
}
