//! How a command ends.

use std::{fmt::Display, process::ExitCode};

use serde::Serialize;

use crate::terminal::note;

/// A command's exit status, or why it stopped.
pub(crate) type Outcome = Result<ExitCode, Failure>;

/// The status of a command that was asked, with `--exit-code`, whether anything is left to do.
pub(crate) fn pending_if(pending: bool) -> ExitCode {
    ExitCode::from(if pending { 3 } else { 0 })
}

/// A message for the user, and the exit status that goes with it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Failure {
    #[serde(skip)]
    status: u8,
    #[serde(rename = "error")]
    message: String,
    hint: Option<String>,
    #[serde(skip)]
    lines: Vec<String>,
}

impl Failure {
    /// The work failed or was refused.
    pub(crate) fn failed(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string(), hint: None, lines: Vec::new() }
    }

    /// The arguments or the input are wrong.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: 2, ..Self::failed(message) }
    }

    /// Adds what to do next.
    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Adds a line below the hint, such as a command to copy.
    pub(crate) fn line(mut self, line: impl Display) -> Self {
        self.lines.push(line.to_string());
        self
    }

    /// Says which of several things failed.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn next_step(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub(crate) fn report(&self) -> ExitCode {
        note(format_args!("error: {}", self.message));
        if let Some(hint) = &self.hint {
            note(format_args!("hint: {hint}"));
        }
        self.lines.iter().for_each(|line| note(format_args!("  {line}")));
        ExitCode::from(self.status)
    }
}
