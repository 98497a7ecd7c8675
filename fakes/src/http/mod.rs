//! Serves the fake as Compute Engine's REST API.

mod batch;
mod boot;
mod control;
mod fields;
mod handler;
mod listing;
mod operation;
mod parameters;
mod permissions;
mod places;
mod reply;
mod route;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{
    Router,
    routing::{any, post},
    serve::ListenerExt,
};
use lbaddr::compute::{BaseUrl, Client, RateLimit};
use serde_json::Value;
use tokio::{net::TcpSocket, sync::watch};

use crate::{FakeCloud, sample};

/// Room for a client that opens a thousand connections at once.
const BACKLOG: u32 = 4096;

/// A [`FakeCloud`] on HTTP. Dropping it stops the server, and breaks off the requests that are under way.
///
/// ```
/// use lbaddr::compute::AddressService;
/// use lbaddr_fakes::{FakeCloud, sample};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = FakeCloud::new();
/// let emulator = cloud.serve_on_free_port().await?;
/// emulator.client()?.insert_address(&sample::internal_address("orders", None)).await?;
/// assert_eq!(cloud.calls().len(), 2, "the insert, and one wait");
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Emulator {
    address: SocketAddr,
    endpoint: BaseUrl,
    _running: watch::Sender<()>,
}

#[derive(Clone)]
struct Server {
    cloud: FakeCloud,
    running: watch::Receiver<()>,
}

impl Server {
    async fn stopped(&self) {
        self.running.clone().changed().await.ok();
    }
}

impl FakeCloud {
    /// Serves this cloud on `address`, from the current tokio runtime. Port 0 means a free one.
    ///
    /// It asks for no credentials, and so listens only on loopback.
    ///
    /// # Errors
    /// If the address is not on loopback, or cannot be bound.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<Emulator> {
        if !address.ip().is_loopback() {
            let message = "the emulator asks for no credentials, so it listens only on loopback";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let endpoint = format!("http://{address}/compute/v1/").parse().map_err(io::Error::other)?;

        let (sender, running) = watch::channel(());
        let server = Server { cloud: self.clone(), running };
        let api = Router::new()
            .route("/compute/{version}/projects/{*path}", any(handler::api))
            .route("/v1/projects/{target}", post(permissions::test))
            .fallback(handler::elsewhere)
            .with_state(server.clone());
        let router = api.clone().route("/batch/compute/{version}", post(batch::serve).with_state(api));
        let router = router.nest("/emulator", control::router(self.clone()));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serving =
            axum::serve(listener, router).with_graceful_shutdown(async move { server.stopped().await });
        tokio::spawn(serving.into_future());
        Ok(Emulator { address, endpoint, _running: sender })
    }

    /// Makes the write that a REST request asks for, with any field of the API. `path` starts at `projects/`.
    ///
    /// ```
    /// use lbaddr_fakes::{FakeCloud, sample};
    ///
    /// let cloud = FakeCloud::new();
    /// let firewall = cloud.add(sample::firewall("web"))?.link.to_string();
    /// cloud.write_json("PATCH", &firewall, &serde_json::json!({ "logConfig": { "enable": true } }))?;
    /// # Ok::<(), lbaddr::compute::Error>(())
    /// ```
    ///
    /// # Errors
    /// Whatever the request or its Operation would fail with.
    pub fn write_json(&self, method: &str, path: &str, body: &Value) -> lbaddr::compute::Result<()> {
        let write = route::direct_write(&self.lock().world, method, path, body)?;
        self.write_directly(&write).map(drop)
    }

    /// Serves this cloud on a free port of 127.0.0.1.
    ///
    /// # Errors
    /// If no port can be bound.
    pub async fn serve_on_free_port(&self) -> io::Result<Emulator> {
        self.serve((Ipv4Addr::LOCALHOST, 0).into()).await
    }
}

impl Emulator {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL to give a client, such as `http://127.0.0.1:40000/compute/v1/`.
    pub fn endpoint(&self) -> BaseUrl {
        self.endpoint.clone()
    }

    /// A client of this server, with no rate limit.
    ///
    /// # Errors
    /// If HTTP cannot be set up.
    pub fn client(&self) -> lbaddr::compute::Result<Client> {
        Client::builder().endpoint(self.endpoint()).rate_limit(RateLimit::unlimited()).build()
    }

    /// The environment variables that point lbaddr, gcloud and OpenTofu at this server, and
    /// `LBADDR_EMULATOR`, the URL of its controls.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let region = sample::region();
        let settings = [
            (
                ["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "GOOGLE_COMPUTE_CUSTOM_ENDPOINT"],
                self.endpoint.to_string(),
            ),
            (["CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"], "emulator".into()),
            (["CLOUDSDK_CORE_PROJECT", "GOOGLE_PROJECT"], region.project().to_string()),
            (["CLOUDSDK_COMPUTE_REGION", "GOOGLE_REGION"], region.name().to_string()),
        ];
        // Both tools ask the metadata server even when they have a token. Here they get a 404.
        let metadata = ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"];
        let pairs = settings.into_iter().flat_map(|(names, value)| names.map(|name| (name, value.clone())));
        let controls = ("LBADDR_EMULATOR", format!("http://{}/emulator", self.address));
        pairs.chain(metadata.map(|name| (name, self.address.to_string()))).chain([controls]).collect()
    }
}
