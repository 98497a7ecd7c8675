//! Reads every load balancer file of the input, and collects every mistake.

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt, io,
    path::{Path, PathBuf},
};

use lbaddr::{
    compute::{ProjectId, ResourceName},
    ilb::{Spec, SpecFile},
};
use serde::Serialize;

use super::folders::{Unreadable, files_at};
use crate::{
    failure::Failure,
    input::{in_background, read_limited, shown},
    output::counted,
};

const MAX_BYTES: usize = 32 << 20;
const MAX_BALANCERS: usize = 100_000;
const MAX_MISTAKES: usize = 10_000;

#[derive(Default)]
pub(crate) struct Reading {
    pub files: usize,
    /// The entries that have no mistake.
    pub specs: Vec<Spec>,
    pub mistakes: Vec<Mistake>,
}

#[derive(Serialize)]
pub(crate) struct Mistake {
    file: String,
    line: Option<u64>,
    cause: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.cause)
    }
}

impl Reading {
    /// `project` and `region` are those of an entry that names none, if they are known.
    pub(crate) async fn of(
        paths: &[PathBuf],
        project: Option<ProjectId>,
        region: Option<ResourceName>,
    ) -> Result<Self, Failure> {
        let paths = paths.to_vec();
        let reader = Reader { project, region, ..Reader::default() };
        in_background(move || Ok(reader.read_all(&paths))).await.map_err(Failure::failed)
    }

    /// Reports the mistakes, and fails if there is one.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match self.mistakes.as_slice() {
            [] => Ok(()),
            [only] => Err(Failure::usage(only)),
            several => {
                several.iter().for_each(|mistake| _ = Failure::usage(mistake).report());
                Err(Failure::usage(format!("the input has {}", counted(several.len(), "mistake"))))
            }
        }
    }
}

#[derive(Default)]
struct Reader {
    project: Option<ProjectId>,
    region: Option<ResourceName>,
    bytes: usize,
    /// Where each load balancer is defined, as `FILE:LINE`.
    defined: HashMap<(Option<ProjectId>, Option<ResourceName>, ResourceName), String>,
    reading: Reading,
}

impl Reader {
    fn read_all(mut self, paths: &[PathBuf]) -> Reading {
        for file in files_at(paths) {
            let (path, cause) = match file {
                Ok(path) => (path.clone(), self.read(&path).err().map(|error| error.to_string())),
                Err(Unreadable { path, cause }) => (path, Some(cause)),
            };
            if let Some(cause) = cause {
                self.note(&path, None, format!("cannot read it: {cause}"));
            }
            if let Some(excess) = self.excess() {
                self.note(&path, None, format!("the input has more than {excess}; the rest was not read"));
                break;
            }
        }
        if self.reading.specs.is_empty() && self.reading.mistakes.is_empty() {
            paths.iter().for_each(|path| self.note(path, None, no_balancer(path)));
        }
        self.reading
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        let bytes = read_limited(path)?;
        self.bytes += bytes.len();
        self.reading.files += 1;
        let file = SpecFile::read(&bytes);
        let before = (self.reading.specs.len(), self.reading.mistakes.len());
        file.mistakes().iter().for_each(|mistake| self.note(path, mistake.line(), mistake.cause()));
        file.into_specs().for_each(|(line, spec)| self.add(path, line, spec));
        self.reading.mistakes[before.1..].sort_by_key(|mistake| mistake.line.unwrap_or(u64::MAX));
        // An empty file may be meant. An empty pipe is more likely what a failed command left.
        if before == (self.reading.specs.len(), self.reading.mistakes.len())
            && (path == "-" || !path.is_file())
        {
            self.note(path, None, no_balancer(path));
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, line: u64, spec: Spec) {
        let name = spec.id().name();
        let project = spec.project().or(self.project.as_ref()).cloned();
        let region = spec.region().or(self.region.as_ref()).cloned();
        match self.defined.entry((project, region, name.clone())) {
            Entry::Occupied(first) => {
                let cause = format!("load balancer {name} is already defined at {}", first.get());
                self.note(path, Some(line), cause);
            }
            Entry::Vacant(place) => {
                place.insert(format!("{}:{line}", shown(path)));
                self.reading.specs.push(spec);
            }
        }
    }

    fn excess(&self) -> Option<String> {
        if self.bytes > MAX_BYTES {
            Some(format!("{} MiB", MAX_BYTES >> 20))
        } else if self.reading.specs.len() > MAX_BALANCERS {
            Some(counted(MAX_BALANCERS, "load balancer"))
        } else {
            (self.reading.mistakes.len() > MAX_MISTAKES).then(|| counted(MAX_MISTAKES, "mistake"))
        }
    }

    fn note(&mut self, path: &Path, line: Option<u64>, cause: impl ToString) {
        self.reading.mistakes.push(Mistake { file: shown(path), line, cause: cause.to_string() });
    }
}

fn no_balancer(path: &Path) -> &'static str {
    if path.is_dir() {
        "the folder has no load balancer in a .yaml, .yml or .json file"
    } else {
        "the file has no load balancer"
    }
}
