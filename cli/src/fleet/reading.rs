//! Reads every load balancer file of the input, and collects every mistake.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use lbaddr::{
    address::Owner,
    compute::{ProjectId, ResourceName},
    ilb::Spec,
    internal::{Defaults, Expansion},
};

use super::{
    defaults::{FolderDefaults, is_defaults_file},
    folders::{files_at, real_path},
    mistake::Mistake,
};
use crate::{
    cloud::CloudOptions,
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
    /// Those that have no mistake.
    pub entries: Vec<Entry>,
    pub mistakes: Vec<Mistake>,
}

/// It prints as `FILE:LINE`.
pub(crate) struct Entry {
    pub spec: Spec,
    /// Its own or the command's, if either is known.
    pub project: Option<ProjectId>,
    pub region: Option<ResourceName>,
    file: Arc<Path>,
    line: u64,
}

impl Entry {
    pub(crate) fn mistake(&self, cause: impl ToString) -> Mistake {
        Mistake::new(&self.file, Some(self.line), cause)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", shown(&self.file), self.line)
    }
}

impl Reading {
    /// With an `owner`, an entry that names another has a mistake.
    pub(crate) async fn of(
        paths: &[PathBuf],
        cloud: &CloudOptions,
        owner: Option<Owner>,
    ) -> Result<Self, Failure> {
        // A default that is missing or wrong matters only to an entry that needs it.
        let (paths, project, region) = (paths.to_vec(), cloud.project().ok(), cloud.region_name().ok());
        let read = move || Ok(Reader { project, region, owner, ..Reader::default() }.read_all(&paths));
        in_background(read).await.map_err(Failure::failed)
    }

    /// An input with no load balancer is more likely a wrong path than a wish.
    pub(crate) fn refuse_empty(&mut self, paths: &[PathBuf]) {
        if self.is_empty() {
            self.mistakes.extend(paths.iter().map(|path| no_balancer(path)));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.mistakes.is_empty()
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
    owner: Option<Owner>,
    defaults: FolderDefaults,
    /// Each file with the defaults that it was read with. A link to it from under others makes other entries.
    seen: HashSet<(PathBuf, *const Defaults)>,
    bytes: usize,
    expansion: Expansion,
    /// The position of each load balancer among the entries.
    defined: HashMap<(Option<ProjectId>, Option<ResourceName>, ResourceName), usize>,
    reading: Reading,
}

impl Reader {
    fn read_all(mut self, paths: &[PathBuf]) -> Reading {
        for file in files_at(paths) {
            let Ok(path) = file.map_err(|mistake| self.reading.mistakes.push(mistake)) else { continue };
            let defaults = self.defaults.of_file(&path, &mut self.expansion);
            self.reading.mistakes.append(&mut self.defaults.mistakes);
            if let Some(defaults) = defaults
                && !(is_defaults_file(&path) && path.is_file())
                && self.seen.insert((real_path(&path), Rc::as_ptr(&defaults)))
            {
                self.read(&path, &defaults);
            }
            if let Some(excess) = self.excess() {
                let cause = format!("the input has more than {excess}; the rest was not read");
                self.reading.mistakes.push(Mistake::new(&path, None, cause));
                break;
            }
            if self.expansion.is_past_limit() {
                break;
            }
        }
        self.reading
    }

    fn read(&mut self, path: &Path, defaults: &Defaults) {
        let bytes = match read_limited(path) {
            Ok(bytes) => bytes,
            Err(error) => return self.reading.mistakes.push(Mistake::unreadable(path, error)),
        };
        self.bytes += bytes.len();
        self.reading.files += 1;
        let (file, entries_before) = (defaults.read(&bytes, &mut self.expansion), self.reading.entries.len());
        let mut mistakes = Vec::from_iter(file.mistakes().iter().map(|error| Mistake::in_file(path, error)));
        let shared: Arc<Path> = path.into();
        for (line, spec) in file.into_specs() {
            let project = spec.project().or(self.project.as_ref()).cloned();
            let region = spec.region().or(self.region.as_ref()).cloned();
            mistakes.extend(self.add(Entry { spec, project, region, file: shared.clone(), line }).err());
        }
        // An empty file may be meant. An empty pipe is more likely what a failed command left.
        let is_pipe = path == "-" || !path.is_file();
        if is_pipe && mistakes.is_empty() && self.reading.entries.len() == entries_before {
            mistakes.push(no_balancer(path));
        }
        mistakes.sort_by_key(|mistake| mistake.line.unwrap_or(u64::MAX));
        self.reading.mistakes.extend(mistakes);
    }

    fn add(&mut self, entry: Entry) -> Result<(), Mistake> {
        let (name, entries) = (entry.spec.id().name(), &mut self.reading.entries);
        if let Some((own, commands)) = entry.spec.owner().zip(self.owner.as_ref())
            && own != commands
        {
            return Err(entry.mistake(format!(
                "the owner of {name} is {own:?}, but --owner or LBADDR_OWNER says {commands:?}"
            )));
        }
        let place = (entry.project.clone(), entry.region.clone(), name.clone());
        let first = entries.get(*self.defined.entry(place).or_insert(entries.len()));
        if let Some(first) = first.filter(|first| !is_handover(&first.spec, &entry.spec)) {
            return Err(entry.mistake(format!("load balancer {name} is already defined at {first}")));
        }
        entries.push(entry);
        Ok(())
    }

    fn excess(&self) -> Option<String> {
        if self.bytes > MAX_BYTES {
            Some(format!("{} MiB", MAX_BYTES >> 20))
        } else if self.reading.entries.len() > MAX_BALANCERS {
            Some(counted(MAX_BALANCERS, "load balancer"))
        } else if self.reading.mistakes.len() > MAX_MISTAKES {
            Some(counted(MAX_MISTAKES, "mistake"))
        } else {
            None
        }
    }
}

/// Whether these are two owners' entries for a load balancer that goes from one to the other.
pub(crate) fn is_handover(one: &Spec, other: &Spec) -> bool {
    let takes = |taker: &Spec, giver: &Spec| taker.moved_from() == Some(giver.id().name());
    one.owner().zip(other.owner()).is_some_and(|(one, other)| one != other)
        && (takes(one, other) || takes(other, one))
}

fn no_balancer(path: &Path) -> Mistake {
    let cause = match path.is_dir() {
        true => "the folder has no load balancer in a .yaml, .yml or .json file",
        false => "the file has no load balancer",
    };
    Mistake::new(path, None, cause)
}
