//! The keys that a folder sets for its entries, and the limit on what they and aliases add to an input.

use super::{
    Settings, SpecFile,
    keys::Draft,
    tree::{self, Node},
};
use crate::{FileError, MAX_FILE_BYTES, ilb::spec::SpecBuilder};

/// The keys that tell one load balancer from another, or that hand one over.
const FOR_ONE_ENTRY: [&str; 12] = [
    "publish",
    "routes",
    "reclaim",
    "ports",
    "backends",
    "ip",
    "address",
    "adopt",
    "adoptFirewallRules",
    "movedFrom",
    "movedTo",
    "abandon",
];
const MAX_ALIAS_BYTES: usize = MAX_FILE_BYTES;
const MAX_DEFAULTS_BYTES: usize = 4 * MAX_FILE_BYTES;

/// What an entry has for each key that it leaves out.
#[derive(Clone, Debug)]
pub struct Defaults {
    pub(super) builder: SpecBuilder,
    /// Their size if they were written into an entry.
    bytes: usize,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { builder: Draft::default().into_builder(), bytes: 0 }
    }
}

impl Defaults {
    /// These, with the keys of a subfolder's file over them.
    ///
    /// # Errors
    /// The file's first mistake.
    pub fn with(&self, file: &[u8], expansion: &mut Expansion) -> Result<Self, FileError> {
        let bytes = self.bytes + tree::size(&tree::parse(file)?);
        expansion.add(0, bytes)?;
        let settings = Settings::parse_without(file, &FOR_ONE_ENTRY)?;
        Ok(Self { builder: self.builder.clone().settings(&settings), bytes })
    }

    /// Reads a load balancer file that these apply to.
    pub fn read(&self, file: &[u8], expansion: &mut Expansion) -> SpecFile {
        let mut entries = || {
            let documents = tree::parse(file)?;
            let from_aliases = tree::size(&documents).saturating_sub(file.len());
            let entries = Vec::from_iter(documents.into_iter().flat_map(Node::into_entries));
            expansion.add(from_aliases, entries.len().saturating_mul(self.bytes)).map(|()| entries)
        };
        match entries() {
            Ok(entries) => SpecFile::of(&entries, self),
            Err(mistake) => SpecFile { specs: Vec::new(), mistakes: vec![mistake] },
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

/// How many bytes larger the files of one input would be if their aliases and defaults were written out.
#[derive(Debug, Default)]
pub struct Expansion {
    aliases: usize,
    defaults: usize,
}

impl Expansion {
    /// Whether a limit has been passed, so that no further file can be read.
    pub fn is_past_limit(&self) -> bool {
        self.aliases > MAX_ALIAS_BYTES || self.defaults > MAX_DEFAULTS_BYTES
    }

    fn add(&mut self, aliases: usize, defaults: usize) -> Result<(), FileError> {
        self.aliases += aliases;
        self.defaults = self.defaults.saturating_add(defaults);
        let (what, limit) = match self.is_past_limit() {
            false => return Ok(()),
            true if self.aliases > MAX_ALIAS_BYTES => ("aliases", MAX_ALIAS_BYTES),
            true => ("defaults", MAX_DEFAULTS_BYTES),
        };
        let cause = format!("written out, {what} would add more than {} MiB to the input", limit >> 20);
        Err(FileError::new(None, cause))
    }
}
