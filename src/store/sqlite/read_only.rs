//! Reads a SQLite file for a user who may not write it.
//!
//! SQLite would create the `-wal` and `-shm` files as that user and could not remove them, after which the file's
//! owner could not write. So a read uses side files that are there already, or else none.

use std::{fs::File, path::Path};

use rusqlite::{Connection, OpenFlags, ffi};
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
};
use url::Url;

/// Runs `work` on a connection of its own. If a writer is in the way, the error is SQLite's "busy".
pub(super) fn read<T, E: From<rusqlite::Error>>(
    path: &Path,
    work: impl FnOnce(&mut Connection) -> Result<T, E>,
) -> Result<T, E> {
    let failure = |code, message| rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message));
    let cannot_open = |error: std::io::Error| failure(ffi::SQLITE_CANTOPEN, error.to_string());
    let busy = || failure(ffi::SQLITE_BUSY, "a writer has the file, or stopped while opening it".into());

    // The side files are beside the file itself, not beside a link to it.
    let path = path.canonicalize().map_err(cannot_open)?;
    let has = |suffix: &str| Path::new(&[path.as_os_str(), suffix.as_ref()].join("".as_ref())).exists();
    // A writer removes the side files only under an exclusive lock, which this one prevents.
    let file = File::open(&path).map_err(cannot_open)?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map_err(|errno| match errno {
        Errno::AGAIN | Errno::ACCESS => busy(),
        errno => cannot_open(errno.into()),
    })?;

    let has_log = has("-wal");
    if has_log && !has("-shm") {
        return Err(busy().into());
    }
    let mut url =
        Url::from_file_path(&path).map_err(|()| cannot_open(std::io::ErrorKind::InvalidInput.into()))?;
    url.set_query(Some(if has_log { "readonly_shm=1" } else { "immutable=1" }));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let mut connection = Connection::open_with_flags(url.as_str(), flags)?;
    let outcome = work(&mut connection);
    // Nothing changes the file without a log, so a log that is still absent proves that the read was whole.
    if has_log || !has("-wal") { outcome } else { Err(busy().into()) }
}
