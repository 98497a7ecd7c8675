//! The flags that choose a store, and opening it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use lbaddr::store::{self, ErrorKind, EtcdStore, MemoryStore, SqliteStore, Store};

use crate::{environment, failure::Failure, input};

#[derive(Args)]
#[command(next_help_heading = "Store options (range, service)")]
pub(crate) struct StoreOptions {
    /// A SQLite file, or etcd://HOST:PORT[,HOST:PORT…] [default: $LBADDR_STORE, lbaddr/store.db in your data folder]
    #[arg(long, global = true)]
    store: Option<PathBuf>,

    /// The CA certificates that etcd's must be signed by [default: $ETCDCTL_CACERT]
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,

    /// The client certificate to show to etcd [default: $ETCDCTL_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,

    /// The client certificate's private key [default: $ETCDCTL_KEY]
    #[arg(long = "key", visible_alias = "key-file", global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

/// An open store, and what to call it in a message.
pub(crate) struct Opened {
    pub store: Arc<dyn Store>,
    pub name: String,
}

impl StoreOptions {
    /// Opens the store, and creates its file if it has one.
    pub(crate) async fn create(&self) -> Result<Opened, Failure> {
        self.connect(true).await
    }

    /// Opens the store. A missing file reads as an empty store, so that a mistyped path leaves nothing behind.
    pub(crate) async fn open(&self) -> Result<Opened, Failure> {
        self.connect(false).await
    }

    async fn connect(&self, creates: bool) -> Result<Opened, Failure> {
        let path = or_variable(&self.store, "LBADDR_STORE").map_or_else(default_path, Ok)?;
        let name = path.display().to_string();
        let store: Arc<dyn Store> = match name.split_once("://") {
            Some(("etcd", endpoints)) => Arc::new(self.etcd(endpoints).await?),
            Some(_) => {
                let message = format!("--store {name} is neither a path nor etcd://HOST:PORT");
                return Err(Failure::usage(message).hint("for etcd over TLS, write etcd:// and add --cacert"));
            }
            None if is_host_and_port(&name) || self.cacert.is_some() || self.cert.is_some() => {
                let message =
                    format!("--store {name} would be a file on this machine, but seems meant for etcd");
                return Err(Failure::usage(message)
                    .hint("write etcd://HOST:PORT; for a file, ./NAME with no TLS flags"));
            }
            None if !creates && holds_nothing(&path) => Arc::new(MemoryStore::new()),
            None => {
                if let Some(folder) = path.parent() {
                    fs::create_dir_all(folder).map_err(|error| {
                        Failure::failed(format!("cannot create {}: {error}", folder.display()))
                    })?;
                }
                Arc::new(SqliteStore::open(&path).await?)
            }
        };
        Ok(Opened { store, name })
    }

    async fn etcd(&self, endpoints: &str) -> Result<EtcdStore, Failure> {
        let mut builder = EtcdStore::builder(endpoints.trim_end_matches('/').split(',').map(str::trim));
        if let Some(authority) = &or_variable(&self.cacert, "ETCDCTL_CACERT") {
            builder = builder.ca_certificate(read_pem(authority, "CERTIFICATE").await?);
        }
        match (&or_variable(&self.cert, "ETCDCTL_CERT"), &or_variable(&self.key_file, "ETCDCTL_KEY")) {
            (Some(cert), Some(key)) => {
                let (cert, key) = (read_pem(cert, "CERTIFICATE").await?, read_pem(key, "PRIVATE KEY").await?);
                builder = builder.client_certificate(cert, key);
            }
            (None, None) => {}
            _ => return Err(Failure::usage("--cert and its private key, --key or --key-file, go together")),
        }
        Ok(builder.build()?)
    }
}

fn is_host_and_port(name: &str) -> bool {
    !name.contains(['/', '\\']) && name.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

fn holds_nothing(path: &Path) -> bool {
    fs::metadata(path).map_or_else(
        |error| error.kind() == std::io::ErrorKind::NotFound,
        |file| file.is_file() && file.len() == 0,
    )
}

/// An empty variable counts as unset. Left to clap, it would stop commands that use no store.
fn or_variable(flag: &Option<PathBuf>, variable: &str) -> Option<PathBuf> {
    flag.clone().or_else(|| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from))
}

/// Names the file that is wrong, which the TLS library cannot.
async fn read_pem(path: &Path, label: &str) -> Result<String, Failure> {
    let text = String::from_utf8_lossy(&input::read_file(path).await?).replace('\u{feff}', "");
    if text.contains(&format!("{label}-----")) {
        return Ok(text);
    }
    Err(Failure::usage(format!("{} has no {} in PEM form", path.display(), label.to_lowercase())))
}

fn default_path() -> Result<PathBuf, Failure> {
    let folder = environment::data_folder().ok_or_else(|| {
        Failure::usage("there is no home folder for the default store").hint("pass --store")
    })?;
    Ok(folder.join("lbaddr").join("store.db"))
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::usage(error),
            ErrorKind::Unavailable => {
                Self::failed(error).hint("check --store and, for etcd, --cacert, --cert and --key")
            }
            ErrorKind::Damaged => {
                Self::failed(error).hint("it was left as it is; check --store, or restore a backup")
            }
            _ => Self::failed(error),
        }
    }
}
