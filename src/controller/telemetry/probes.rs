//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::{net::TcpListener, task::JoinSet};
use tracing::info;

use super::metrics::Metrics;
use crate::controller::error::Error;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A follower is ready too, or a rolling update would wait for ever.
#[derive(Default)]
pub(crate) struct Readiness {
    is_reaching_lease: AtomicBool,
    is_loading: AtomicBool,
}

impl Readiness {
    pub(crate) fn set_reaching_lease(&self, is_reaching: bool) {
        self.is_reaching_lease.store(is_reaching, Relaxed);
    }

    pub(crate) fn set_loading(&self, is_loading: bool) {
        self.is_loading.store(is_loading, Relaxed);
    }

    fn answer(&self) -> (StatusCode, &'static str) {
        match (self.is_reaching_lease.load(Relaxed), self.is_loading.load(Relaxed)) {
            (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "cannot reach the Lease\n"),
            (true, true) => (StatusCode::SERVICE_UNAVAILABLE, "listing Nodes, EndpointSlices and Services\n"),
            (true, false) => (StatusCode::OK, "ok\n"),
        }
    }
}

/// Listens until `tasks` is dropped.
pub(crate) async fn serve(
    address: SocketAddr,
    readiness: Arc<Readiness>,
    metrics: Arc<Metrics>,
    tasks: &mut JoinSet<()>,
) -> Result<(), Error> {
    let listener = TcpListener::bind(address).await.map_err(|cause| Error::Listen { address, cause })?;
    info!(address = %listener.local_addr().unwrap_or(address), "serving probes and metrics");
    let scrape = move || {
        metrics
            .text()
            .map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    };
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || std::future::ready(readiness.answer())))
        .route("/metrics", get(move || std::future::ready(scrape())));
    tasks.spawn(async move { drop(axum::serve(listener, router).await) });
    Ok(())
}
