//! Something that is wrong in the input, and where.

use std::{fmt, path::Path};

use lbaddr::FileError;
use serde::Serialize;

use crate::input::shown;

#[derive(Serialize)]
pub(crate) struct Mistake {
    file: String,
    pub line: Option<u64>,
    cause: String,
}

impl Mistake {
    pub(super) fn new(path: &Path, line: Option<u64>, cause: impl ToString) -> Self {
        Self { file: shown(path), line, cause: cause.to_string() }
    }

    pub(super) fn in_file(path: &Path, error: &FileError) -> Self {
        Self::new(path, error.line(), error.cause())
    }

    pub(super) fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(path, None, format!("cannot read it: {cause}"))
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.cause)
    }
}
