//! Reads the YAML and JSON files that people write, however their editor saved them.

use serde::de::DeserializeOwned;

use crate::text::excerpt;

/// The largest file that is read, in bytes.
pub const MAX_FILE_BYTES: usize = 8 * 1024 * 1024;
const MAX_DEPTH: usize = 32;
pub(crate) const MAX_DOCUMENTS: usize = 20_000;
const MAX_NODES: usize = 1_000_000;
const MAX_ALIAS_EVENTS: usize = 250_000;
const MAX_ANCHORS: usize = 50_000;
const MAX_TEXT_BYTES: usize = 2 * MAX_FILE_BYTES;

/// Why a file could not be read, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct FileError {
    line: Option<u64>,
    cause: String,
}

impl FileError {
    pub(crate) fn new(line: Option<u64>, cause: impl ToString) -> Self {
        Self { line: line.filter(|line| *line > 0), cause: excerpt(cause) }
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

/// Parses every document of text that [`decode`] gave, leaving out the empty ones.
#[cfg(feature = "cluster")]
pub(crate) fn parse_text<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, FileError> {
    serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| explain(&error, text))
}

fn options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_documents = MAX_DOCUMENTS;
    budget.max_nodes = MAX_NODES;
    budget.max_events = 2 * MAX_NODES;
    budget.max_total_scalar_bytes = MAX_TEXT_BYTES;
    budget.max_anchors = MAX_ANCHORS;
    budget.max_aliases = MAX_ALIAS_EVENTS;
    budget.max_merge_keys = MAX_ALIAS_EVENTS;
    // Many uses of one anchor are ordinary; the cap on replayed events bounds their cost.
    budget.enforce_alias_anchor_ratio = false;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    options.with_snippet = false;
    options
}

/// The text of a file and its documents, for a reader that takes the spelling of numbers from their spans.
pub(crate) fn parse_with_source<T: DeserializeOwned>(bytes: &[u8]) -> Result<(String, Vec<T>), FileError> {
    let text = decode(bytes)?;
    let mut options = options();
    // `123e4567` is too large for a float, but makes a good label.
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::PassThrough;
    let documents =
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| explain(&error, &text))?;
    Ok((text, documents))
}

fn explain(error: &serde_saphyr::Error, text: &str) -> FileError {
    let location = error.location();
    if let Some(limit) = passed_limit(error) {
        return FileError::new(
            location.map(|at| at.line()),
            format!("the file is past the limit of {limit}"),
        );
    }
    if let Some(line) = location.and_then(|at| no_break_space_near(at.line(), text)) {
        return FileError::new(
            Some(line),
            "it has a no-break space (U+00A0), which YAML takes for a letter; type a plain space",
        );
    }
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let suffix = location.map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let cause = suffix.map_or(message.clone(), |suffix| message.replace(&suffix, ""));
    FileError::new(location.map(|at| at.line()), cause)
}

/// Text that is copied from a web page has them. The parser may notice one only on the next line.
fn no_break_space_near(line: u64, text: &str) -> Option<u64> {
    let mut near = (1..=line).zip(text.lines()).skip_while(|(number, _)| number + 1 < line);
    let is_for_a_blank =
        |text: &str| text.contains(":\u{a0}") || text.trim_start_matches([' ', '-']).starts_with('\u{a0}');
    near.find(|(_, text)| is_for_a_blank(text)).map(|(number, _)| number)
}

fn passed_limit(error: &serde_saphyr::Error) -> Option<String> {
    use serde_saphyr::{Error, ExternalMessageSource, budget::BudgetBreach, granit_parser::ErrorKind};
    let aliases = format!("{MAX_ALIAS_EVENTS} values that aliases expand to");
    let nesting = format!("{MAX_DEPTH} levels of nesting");
    Some(match error {
        Error::AliasError { error, .. } => return passed_limit(error),
        Error::AliasReplayLimitExceeded { .. } | Error::AliasExpansionLimitExceeded { .. } => aliases,
        Error::AliasReplayStackDepthExceeded { .. } => nesting,
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(scan)
                if matches!(scan.kind(), ErrorKind::RecursionLimitExceeded) =>
            {
                nesting
            }
            _ => return None,
        },
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Aliases { .. } | BudgetBreach::MergeKeys { .. } => aliases,
            BudgetBreach::Anchors { .. } => format!("{MAX_ANCHORS} anchors"),
            BudgetBreach::Depth { .. } => nesting,
            BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                format!("{} MiB of text with its aliases written out", MAX_TEXT_BYTES >> 20)
            }
            // The rest count the values too, such as once more for each anchor that they are under.
            _ => format!("{MAX_NODES} values"),
        },
        _ => return None,
    })
}

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, FileError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::new(None, format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The YAML parser would take a NUL for the end of the file.
    if let Some(at) = text.find(|next| next == '\0' || is_malformed && next == char::REPLACEMENT_CHARACTER) {
        let line = text[..at].matches('\n').count() as u64 + 1;
        let cause = "the text is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8";
        return Err(FileError::new(Some(line), cause));
    }
    // Files that were joined together carry a mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}
