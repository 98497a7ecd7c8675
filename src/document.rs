//! Reads the YAML and JSON files that people write, however their editor saved them.

use serde::de::DeserializeOwned;

/// The largest file that is read, in bytes.
pub const MAX_FILE_BYTES: usize = 8 * 1024 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_DOCUMENTS: usize = 20_000;
const MAX_NODES: usize = 1_000_000;
const MAX_ALIAS_EVENTS: usize = 250_000;

/// Why a file could not be read, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct FileError {
    line: Option<u64>,
    cause: String,
}

impl FileError {
    pub(crate) fn new(line: Option<u64>, cause: impl ToString) -> Self {
        Self { line: line.filter(|line| *line > 0), cause: cause.to_string() }
    }

    /// The line at fault, counted from 1, unless the whole file is.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// What is wrong, without the line.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

/// Parses every document of a file, leaving out the empty ones.
pub(crate) fn parse_all<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, FileError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::new(None, format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = decode(bytes)?;
    serde_saphyr::from_multiple_with_options(&text, options()).map_err(|error| explain(&error))
}

fn options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_documents = MAX_DOCUMENTS;
    budget.max_nodes = MAX_NODES;
    budget.max_events = 2 * MAX_NODES;
    budget.max_total_scalar_bytes = 2 * MAX_FILE_BYTES;
    // Many uses of one anchor are ordinary; the cap on replayed events bounds their cost.
    budget.enforce_alias_anchor_ratio = false;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    options.with_snippet = false;
    options
}

fn explain(error: &serde_saphyr::Error) -> FileError {
    let location = error.location();
    if let Some(limit) = passed_limit(error) {
        return FileError::new(
            location.map(|at| at.line()),
            format!("the file is past the limit of {limit}"),
        );
    }
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let suffix = location.map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let cause = suffix.map_or(message.clone(), |suffix| message.replace(&suffix, ""));
    FileError::new(location.map(|at| at.line()), cause)
}

fn passed_limit(error: &serde_saphyr::Error) -> Option<String> {
    use serde_saphyr::{Error, budget::BudgetBreach};
    Some(match error {
        Error::AliasReplayLimitExceeded { .. } => format!("{MAX_ALIAS_EVENTS} values that aliases expand to"),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => format!("{MAX_DEPTH} levels of nesting"),
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => format!("{MAX_DOCUMENTS} documents"),
        Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("{MAX_NODES} values")
        }
        _ => return None,
    })
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, FileError> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
            FileError::new(Some(line), "the text is neither UTF-8 nor UTF-16; save the file as UTF-8")
        })?,
    };
    // Files that were joined together carry a mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, FileError> {
    let damaged = || FileError::new(None, "the text starts as UTF-16 but is damaged; save the file as UTF-8");
    let (pairs, rest) = bytes.as_chunks::<2>();
    if !rest.is_empty() {
        return Err(damaged());
    }
    char::decode_utf16(pairs.iter().map(|pair| unit(*pair))).collect::<Result<_, _>>().map_err(|_| damaged())
}
