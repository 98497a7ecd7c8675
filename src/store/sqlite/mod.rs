//! The store in one SQLite file.

#[cfg(unix)]
mod read_only;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior, params};
use tokio::sync::Mutex;

use super::{Contention, Entry, Error, ErrorKind, Result, Store, Version, check_key, check_put};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"lbad");
const FORMAT: i32 = 1;
const SCHEMA: &str = "
    CREATE TABLE entries (key TEXT PRIMARY KEY NOT NULL, value BLOB NOT NULL, version INTEGER NOT NULL, expires_ms INTEGER) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires_ms) WHERE expires_ms IS NOT NULL;
    CREATE TABLE revision (latest INTEGER NOT NULL) STRICT;
    INSERT INTO revision VALUES (0);";
const SELECT_LIVE: &str =
    "SELECT key, value, version, expires_ms - ?1 FROM entries WHERE (expires_ms IS NULL OR expires_ms > ?1)";
/// Short, because a blocked thread cannot be cancelled. The longer wait is asynchronous.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);

/// A [`Store`] in a SQLite file, which the processes of one machine can share.
///
/// A write is on the disk before it returns. A call waits up to a minute for another process's lock. The file
/// must be on a local disk. A user who may only read it can get and list, and leaves no file behind.
#[derive(Debug)]
pub struct SqliteStore {
    path: PathBuf,
    connection: Arc<Mutex<Connection>>,
}

enum Failure {
    BeforeCommit(rusqlite::Error),
    InCommit(rusqlite::Error),
    Refused(Error),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::BeforeCommit(error)
    }
}

impl SqliteStore {
    /// Opens the file, creating it if it is missing.
    ///
    /// Another program's database, or one in a later release's format, is refused and left as it is.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        // SQLite gives `:memory:`, `file:…` and the empty name other meanings; an absolute path has none.
        let path = std::path::absolute(given)
            .map_err(|error| Error::new(ErrorKind::Invalid, format!("{given:?} is not a path: {error}")))?;
        // SQLite takes a file of one byte for an empty database, and would overwrite it.
        if std::fs::metadata(&path).is_ok_and(|file| file.len() == 1) {
            return Err(Error::new(
                ErrorKind::Damaged,
                format!("{}: the file is damaged or is not a store", path.display()),
            ));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let connection =
            Connection::open_with_flags(&path, flags).map_err(|error| explain(&path, error.into()))?;
        let store = Self { path, connection: Arc::new(Mutex::new(connection)) };
        store.run(prepare).await?;
        Ok(store)
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Connection) -> Result<T, Failure> + Send + Sync + 'static,
    ) -> Result<T> {
        let (work, mut contention) = (Arc::new(work), Contention::default());
        loop {
            let (mut connection, work) = (self.connection.clone().lock_owned().await, work.clone());
            let path = self.path.clone();
            let attempt = tokio::task::spawn_blocking(move || attempt(&path, &mut connection, &*work));
            let outcome = attempt.await.map_err(|error| {
                Error::new(ErrorKind::OutcomeUnknown, format!("{}: {error}", self.path.display()))
                    .caused_by(error)
            })?;
            let is_busy = matches!(&outcome, Err(Failure::BeforeCommit(error))
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
            if !is_busy || !contention.try_again().await {
                return outcome.map_err(|failure| explain(&self.path, failure));
            }
        }
    }
}

#[cfg_attr(not(unix), expect(unused_variables, reason = "side files have an owner only on Unix"))]
fn attempt<T>(
    path: &Path,
    connection: &mut Connection,
    work: impl FnOnce(&mut Connection) -> Result<T, Failure>,
) -> Result<T, Failure> {
    #[cfg(unix)]
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return read_only::read(path, work);
    }
    work(connection)
}

fn explain(path: &Path, failure: Failure) -> Error {
    let described = |kind, cause: String| Error::new(kind, format!("{}: {cause}", path.display()));
    match failure {
        Failure::Refused(error) if error.is_conflict() => error,
        Failure::Refused(error) => described(error.kind(), error.to_string()),
        Failure::InCommit(error) => described(ErrorKind::OutcomeUnknown, error.to_string()).caused_by(error),
        Failure::BeforeCommit(error) => match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) | None => {
                described(ErrorKind::Damaged, format!("the file is damaged or is not a store ({error})"))
            }
            Some(ErrorCode::ReadOnly) => described(
                ErrorKind::Unavailable,
                "this user may not write the file, its folder, or the -wal and -shm files beside it".into(),
            ),
            Some(_) => described(ErrorKind::Unavailable, error.to_string()),
        }
        .caused_by(error),
    }
}

fn prepare(connection: &mut Connection) -> Result<(), Failure> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")?;
    if is_blank(connection)? {
        connection.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have been quicker.
        if is_blank(&transaction)? {
            transaction.execute_batch(&format!(
                "{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
            ))?;
            transaction.commit()?;
        }
    }
    Ok(())
}

/// Whether the database is still empty. Fails unless it is that, or a store in our format.
fn is_blank(connection: &Connection) -> Result<bool, Failure> {
    const HEADER: &str = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let header: (i32, i32, i64) = connection.query_row(HEADER, [], |row| row.try_into())?;
    let (kind, cause) = match header {
        (0, 0, 0) => return Ok(true),
        (APPLICATION_ID, FORMAT, _) => return Ok(false),
        (APPLICATION_ID, format, _) if format > FORMAT => (
            ErrorKind::NewerFormat,
            format!("the store has format {format}, and this release knows only {FORMAT}; upgrade lbaddr"),
        ),
        _ => (ErrorKind::Damaged, "this SQLite database is not an lbaddr store".to_owned()),
    };
    Err(Failure::Refused(Error::new(kind, cause)))
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn entry(row: &Row) -> rusqlite::Result<Entry> {
    let (key, value, version, left_ms): (String, _, i64, Option<i64>) = row.try_into()?;
    let ttl = left_ms.map(|left| Duration::from_millis(left.unsigned_abs()));
    Ok(Entry::new(key, value, Version(version.cast_unsigned()), ttl))
}

/// Runs `change` under the write lock if `key` has the expected version, and passes it the next version.
fn swap(
    connection: &mut Connection,
    key: &str,
    expected: Option<Version>,
    change: impl FnOnce(&Connection, i64) -> rusqlite::Result<usize>,
) -> Result<Version, Failure> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // A later release may have converted the file since we opened it.
    is_blank(&transaction)?;
    transaction.execute("DELETE FROM entries WHERE expires_ms <= ?1", [now_ms()])?;
    let current: Option<i64> = transaction
        .query_row("SELECT version FROM entries WHERE key = ?1", [key], |row| row.get(0))
        .optional()?;
    if current.map(|version| Version(version.cast_unsigned())) != expected {
        return Err(Failure::Refused(Error::conflict(key)));
    }
    let next: i64 =
        transaction
            .query_row("UPDATE revision SET latest = latest + 1 RETURNING latest", [], |row| row.get(0))?;
    change(&transaction, next)?;
    transaction.commit().map_err(Failure::InCommit)?;
    Ok(Version(next.cast_unsigned()))
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        check_key(key)?;
        let (key, query) = (key.to_owned(), format!("{SELECT_LIVE} AND key = ?2"));
        self.run(move |connection| {
            Ok(connection.query_row(&query, params![now_ms(), key], entry).optional()?)
        })
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        // No UTF-8 text has the byte 0xff, so this bound follows every key with the prefix.
        let query = format!("{SELECT_LIVE} AND key >= ?2 AND key < (?2 || x'ff') ORDER BY key");
        let prefix = prefix.to_owned();
        self.run(move |connection| {
            let mut statement = connection.prepare(&query)?;
            Ok(statement.query_map(params![now_ms(), prefix], entry)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version> {
        let ttl_ms = check_put(key, value, ttl)?.map(|ttl| ttl.as_nanos().div_ceil(1_000_000) as i64);
        let (key, value) = (key.to_owned(), value.to_owned());
        self.run(move |connection| {
            swap(connection, &key, expected, |connection, version| {
                let row = params![key, value, version, ttl_ms.map(|ttl| now_ms() + ttl)];
                connection.execute("REPLACE INTO entries VALUES (?1, ?2, ?3, ?4)", row)
            })
        })
        .await
    }

    async fn delete(&self, key: &str, expected: Version) -> Result<()> {
        check_key(key)?;
        let key = key.to_owned();
        self.run(move |connection| {
            let delete =
                |connection: &Connection, _| connection.execute("DELETE FROM entries WHERE key = ?1", [&key]);
            swap(connection, &key, Some(expected), delete).map(drop)
        })
        .await
    }
}
