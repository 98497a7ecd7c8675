//! Finds the defaults of a file: those of its folder, and of each folder above it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use lbaddr::internal::{Defaults, Expansion};

use super::{folders::EXTENSIONS, mistake::Mistake};
use crate::input::{check_defaults_are_written, read_limited};

const STEM: &str = "_defaults";

pub(super) fn is_defaults_file(path: &Path) -> bool {
    let has_extension = |ours: &&str| path.extension().is_some_and(|extension| extension == *ours);
    path.file_stem().is_some_and(|stem| stem == STEM) && EXTENSIONS.iter().any(has_extension)
}

/// The defaults of each folder that has been asked about. They are `None` below a file with a mistake.
#[derive(Default)]
pub(super) struct FolderDefaults {
    none: Rc<Defaults>,
    folders: HashMap<PathBuf, Option<Rc<Defaults>>>,
    /// Those that have not been reported yet.
    pub mistakes: Vec<Mistake>,
}

impl FolderDefaults {
    /// They depend on where the file is, and not on which folder `-f` names.
    pub(super) fn of_file(&mut self, file: &Path, expansion: &mut Expansion) -> Option<Rc<Defaults>> {
        if file == "-" || !file.is_file() {
            return Some(self.none.clone());
        }
        let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        match folder.canonicalize() {
            Ok(folder) => self.of_folder(&folder, expansion),
            Err(error) => {
                self.mistakes.push(Mistake::unreadable(folder, error));
                None
            }
        }
    }

    fn of_folder(&mut self, folder: &Path, expansion: &mut Expansion) -> Option<Rc<Defaults>> {
        if let Some(known) = self.folders.get(folder) {
            return known.clone();
        }
        let is_top = folder.join(".git").exists();
        let inherited = match folder.parent() {
            Some(parent) if !is_top && !is_everyones(parent) => self.of_folder(parent, expansion),
            _ => Some(self.none.clone()),
        };
        let defaults = inherited.and_then(|inherited| {
            with_own_file(inherited, folder, expansion).map_err(|mistake| self.mistakes.push(mistake)).ok()
        });
        self.folders.insert(folder.into(), defaults.clone());
        defaults
    }
}

fn with_own_file(
    inherited: Rc<Defaults>,
    folder: &Path,
    expansion: &mut Expansion,
) -> Result<Rc<Defaults>, Mistake> {
    let mut files = Vec::from(EXTENSIONS.map(|extension| folder.join(STEM).with_extension(extension)));
    files.retain(|file| file.symlink_metadata().is_ok());
    match files.as_slice() {
        [] => misnamed_file(folder).map_or(Ok(inherited), |file| {
            Err(Mistake::new(
                &file,
                None,
                format!("a folder's defaults are read only from {STEM}.yaml; rename it"),
            ))
        }),
        [file] if !file.is_file() => Err(Mistake::unreadable(file, "it is not a regular file")),
        [file] => {
            let bytes = read_limited(file).map_err(|error| Mistake::unreadable(file, error))?;
            check_defaults_are_written(&bytes).map_err(|cause| Mistake::new(file, None, cause))?;
            inherited.with(&bytes, expansion).map(Rc::new).map_err(|error| Mistake::in_file(file, &error))
        }
        [first, second, ..] => {
            Err(Mistake::new(second, None, format!("{} has this folder's defaults already", first.display())))
        }
    }
}

/// Some editors add `.txt`. To pass over such a file would drop its sources, and admit everyone.
fn misnamed_file(folder: &Path) -> Option<PathBuf> {
    let endings = ["", "txt", "yaml.txt", "yml.txt", "json.txt"];
    endings.into_iter().map(|ending| folder.join(STEM).with_extension(ending)).find(|file| file.is_file())
}

/// Anyone may put a file into such a folder as /tmp, so it sets nothing for those below it.
#[cfg(unix)]
fn is_everyones(folder: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    const STICKY: u32 = 0o1000;
    folder.metadata().is_ok_and(|folder| folder.permissions().mode() & STICKY != 0)
}

#[cfg(not(unix))]
fn is_everyones(_: &Path) -> bool {
    false
}
