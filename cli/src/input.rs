//! Reads the files that commands are given.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use lbaddr::{FileError, MAX_FILE_BYTES, ilb::Settings};

use crate::failure::Failure;

/// Reads `path`, or standard input for `-`, and parses it. Errors name the file and the line.
pub(crate) async fn parse_file<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, FileError>,
) -> Result<T, Failure> {
    parse(&read_file(path).await?).map_err(|error| mistake_in(path, &error))
}

/// Reads a cluster's defaults.
pub(crate) async fn read_settings(path: &Path) -> Result<Settings, Failure> {
    let text = read_file(path).await?;
    check_defaults_are_written(&text).map_err(|cause| Failure::usage(format!("{}: {cause}", shown(path))))?;
    Settings::parse(&text).map_err(|error| mistake_in(path, &error))
}

/// A failed export leaves an empty file. To take that for no defaults would drop their sources, and admit everyone.
pub(crate) fn check_defaults_are_written(text: &[u8]) -> Result<(), &'static str> {
    if text.trim_ascii().is_empty() {
        return Err("the file is empty; write `{}` if there are no defaults");
    }
    Ok(())
}

fn mistake_in(path: &Path, error: &FileError) -> Failure {
    let line = error.line().map(|line| format!(":{line}")).unwrap_or_default();
    Failure::usage(format!("{}{line}: {}", shown(path), error.cause()))
}

/// Reads `path`, or standard input for `-`, up to the limit on size.
pub(crate) async fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let source = path.to_owned();
    let bytes = in_background(move || read_limited(&source)).await;
    bytes.map_err(|error| Failure::usage(format!("cannot read {}: {error}", shown(path))))
}

/// Reads on a thread of its own, so that Ctrl-C and the deadline end a read that never returns.
pub(crate) async fn in_background<T: Send + 'static>(
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(read()).is_ok());
    receiver.await.unwrap_or_else(|stopped| Err(io::Error::other(stopped)))
}

pub(crate) fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(path, MAX_FILE_BYTES)
}

pub(crate) fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

pub(crate) fn shown(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { path.display().to_string() }
}
