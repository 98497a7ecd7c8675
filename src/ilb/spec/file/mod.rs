//! The load balancer file. A new key is a row in [`keys`].

mod defaults;
mod entry;
mod field;
mod items;
mod keys;
mod scalar;
mod schema;
mod settings;
mod tree;
mod write;

use std::collections::HashMap;

pub use defaults::{Defaults, Expansion};
use entry::Entry;
pub use settings::Settings;
use tree::Node;

use super::Spec;
use crate::FileError;

const MAX_MISTAKES: usize = 1000;

impl Spec {
    /// Reads a load balancer file: YAML or JSON, with one load balancer, a list, or several YAML documents.
    ///
    /// # Errors
    /// With the line and the cause, if anything in the file is wrong or it has no load balancer.
    /// [`SpecFile`] gives every mistake.
    pub fn parse(file: &[u8]) -> Result<Vec<Self>, FileError> {
        let SpecFile { specs, mistakes } = SpecFile::read(file);
        match mistakes.into_iter().next() {
            Some(mistake) => Err(mistake),
            None if specs.is_empty() => Err(FileError::new(None, "the file has no load balancer")),
            None => Ok(specs.into_iter().map(|(_, spec)| spec).collect()),
        }
    }
}

/// All that a load balancer file says, and all that is wrong with it.
///
/// ```
/// use lbaddr::ilb::SpecFile;
///
/// let file = SpecFile::read(b"name: orders\nprots: [80]\nbackends: {instances: [vm-1]}");
/// let lines: Vec<_> = file.mistakes().iter().map(|mistake| mistake.line()).collect();
/// assert_eq!(lines, [Some(2), Some(3)]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct SpecFile {
    specs: Vec<(u64, Spec)>,
    mistakes: Vec<FileError>,
}

impl SpecFile {
    /// Reads a file as [`Spec::parse`] does, but goes on after a mistake. An empty file has none.
    pub fn read(file: &[u8]) -> Self {
        Defaults::default().read(file, &mut Expansion::default())
    }

    fn of(entries: &[Node], defaults: &Defaults) -> Self {
        let mut file = Self::default();
        let mut lines = HashMap::new();
        for node in entries {
            let entry = Entry::read(node);
            let (line, name) = (entry.line(), entry.name());
            let (spec, mut mistakes) = entry.finish(defaults);
            if let Some(name) = name {
                let place = (spec.project.clone(), spec.region.clone(), name.clone());
                if let Some(first) = lines.get(&place) {
                    let cause = format!("load balancer {name} is already defined on line {first}");
                    mistakes.push(FileError::new(Some(line), cause));
                }
                lines.entry(place).or_insert(line);
            }
            if mistakes.is_empty() {
                file.specs.push((line, spec));
            }
            mistakes.sort_by_key(FileError::line);
            file.mistakes.extend(mistakes);
            if file.mistakes.len() > MAX_MISTAKES {
                file.mistakes.truncate(MAX_MISTAKES);
                let cause = format!("there are more than {MAX_MISTAKES} mistakes; the rest was not read");
                file.mistakes.push(FileError::new(None, cause));
                break;
            }
        }
        file
    }

    /// The mistakes, in the file's order and at most 1,000. What is not YAML or JSON at all has only one.
    pub fn mistakes(&self) -> &[FileError] {
        &self.mistakes
    }

    /// The load balancers that have no mistake, each with the line of its name.
    pub fn into_specs(self) -> impl Iterator<Item = (u64, Spec)> {
        self.specs.into_iter()
    }
}
