//! Finds the files that paths stand for.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_FILES: usize = 20_000;
const MAX_DEPTH: usize = 32;
/// Links can lead into one folder by very many ways, with no loop.
const MAX_VISITS: usize = 200_000;

/// Something that was not read, and why.
pub(super) struct Unreadable {
    pub path: PathBuf,
    pub cause: String,
}

/// The files, each once and a folder's in order of name. Past a limit, it ends with what is unreadable for that.
pub(super) fn files_at(paths: &[PathBuf]) -> Vec<Result<PathBuf, Unreadable>> {
    let (mut found, mut seen, mut visits) = (Vec::new(), HashSet::new(), 0);
    let mut is_new = |file: &Path| seen.insert(file.canonicalize().unwrap_or_else(|_| file.into()));
    for path in paths {
        if path == "-" || !path.is_dir() {
            found.extend(is_new(path).then(|| Ok(path.clone())));
            continue;
        }
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
            visits += 1;
            let excess = match &entry {
                _ if visits > MAX_VISITS => {
                    Some(format!("the input has more than {MAX_VISITS} files and folders"))
                }
                Ok(entry) if entry.depth() > MAX_DEPTH => {
                    Some(format!("it is more than {MAX_DEPTH} folders deep"))
                }
                _ => None,
            };
            match entry {
                Ok(entry) => {
                    found.extend(file_to_read(entry).filter(|file| file.as_deref().map_or(true, &mut is_new)))
                }
                // A link is followed before the filter sees it, and editors leave hidden ones that lead nowhere.
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
                Err(error) => found.push(Err(unreadable(&error, path))),
            }
            let too_many = || format!("the input has more than {MAX_FILES} load balancer files");
            if let Some(cause) = excess.or_else(|| (found.len() > MAX_FILES).then(too_many)) {
                return vec![Err(Unreadable { path: path.clone(), cause })];
            }
        }
    }
    found
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn file_to_read(entry: DirEntry) -> Option<Result<PathBuf, Unreadable>> {
    let extension = entry.path().extension()?;
    if entry.file_type().is_dir() || !EXTENSIONS.iter().any(|ours| extension.eq_ignore_ascii_case(ours)) {
        return None;
    }
    // Reading a named pipe could wait for ever.
    Some(match entry.file_type().is_file() {
        true => Ok(entry.into_path()),
        false => Err(Unreadable { path: entry.into_path(), cause: "it is not a regular file".into() }),
    })
}

fn unreadable(error: &walkdir::Error, root: &Path) -> Unreadable {
    let cause = match (error.loop_ancestor(), error.io_error()) {
        (Some(folder), _) => format!("it is a link that loops back to {}", folder.display()),
        (_, Some(cause)) => cause.to_string(),
        _ => error.to_string(),
    };
    Unreadable { path: error.path().unwrap_or(root).into(), cause }
}
