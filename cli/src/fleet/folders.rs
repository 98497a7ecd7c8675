//! Finds the files that paths stand for.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::mistake::Mistake;

pub(super) const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_FILES: usize = 20_000;
const MAX_DEPTH: usize = 32;
const MAX_VISITS: usize = 200_000;

/// The files, a folder's in order of name. Past a limit, it gives only the mistake that says so.
pub(super) fn files_at(paths: &[PathBuf]) -> Vec<Result<PathBuf, Mistake>> {
    let (mut found, mut folders, mut visits) = (Vec::new(), HashSet::new(), 0);
    for path in paths {
        if path == "-" || !path.is_dir() {
            found.push(Ok(path.clone()));
            continue;
        }
        let mut is_wanted = |entry: &DirEntry| {
            if entry.depth() > 0 && is_hidden(entry.path()) {
                return false;
            }
            // Links can lead into one folder by very many ways, with no loop.
            !entry.file_type().is_dir() || folders.insert(real_path(entry.path()))
        };
        for entry in
            WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(&mut is_wanted)
        {
            visits += 1;
            let depth = entry.as_ref().map_or(0, DirEntry::depth);
            match entry {
                Ok(entry) => found.extend(file_to_read(entry)),
                // A link is followed before the filter sees it, and editors leave hidden ones that lead nowhere.
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
                Err(error) => found.push(Err(unreadable(&error, path))),
            }
            if let Some(cause) = excess(visits, depth, found.len()) {
                return vec![Err(Mistake::unreadable(path, cause))];
            }
        }
    }
    found
}

fn excess(visits: usize, depth: usize, files: usize) -> Option<String> {
    if visits > MAX_VISITS {
        Some(format!("the input has more than {MAX_VISITS} files and folders"))
    } else if depth > MAX_DEPTH {
        Some(format!("it is more than {MAX_DEPTH} folders deep"))
    } else if files > MAX_FILES {
        Some(format!("the input has more than {MAX_FILES} load balancer files"))
    } else {
        None
    }
}

pub(super) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|ours| extension.eq_ignore_ascii_case(ours)))
}

fn file_to_read(entry: DirEntry) -> Option<Result<PathBuf, Mistake>> {
    if entry.file_type().is_dir() || !has_extension(entry.path()) {
        return None;
    }
    // Reading a named pipe could wait for ever.
    Some(match entry.file_type().is_file() {
        true => Ok(entry.into_path()),
        false => Err(Mistake::unreadable(entry.path(), "it is not a regular file")),
    })
}

fn unreadable(error: &walkdir::Error, root: &Path) -> Mistake {
    let cause = match (error.loop_ancestor(), error.io_error()) {
        (Some(folder), _) => format!("it is a link that loops back to {}", folder.display()),
        (_, Some(cause)) => cause.to_string(),
        _ => error.to_string(),
    };
    Mistake::unreadable(error.path().unwrap_or(root), cause)
}
