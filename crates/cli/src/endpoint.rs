//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use unstale_core::{AlertKind, Alerts};

const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const SIZES: [f64; 6] = [1.0, 10.0, 100.0, 1e3, 1e4, 1e5];
/// Samples pile up until they are sorted into buckets, scraped or not.
const UPKEEP: Duration = Duration::from_secs(1);

/// The conditions under which a process can't do its own work. The others are about its neighbours or its
/// backlog, and must not hold up the rollout that may cure them.
const DISABLING: [AlertKind; 5] = [
    AlertKind::LogLost,
    AlertKind::RedisUnreachable,
    AlertKind::KafkaUnreachable,
    AlertKind::DatabaseUnreachable,
    AlertKind::DeadLetterBlocked,
];

/// What `/readyz` answers from.
#[derive(Clone)]
pub struct Readiness {
    alerts: Alerts,
    has_started: Arc<AtomicBool>,
}

impl Readiness {
    pub fn new(alerts: Alerts) -> Self {
        Self { alerts, has_started: Arc::default() }
    }

    pub fn started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    fn answer(&self) -> (StatusCode, String) {
        let raised = self.alerts.raised();
        let (status, verdict) = if raised.iter().any(|alert| DISABLING.contains(&alert.kind)) {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready")
        } else if self.has_started.load(Ordering::Relaxed) {
            (StatusCode::OK, "ready")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "starting")
        };
        let conditions: String =
            raised.iter().map(|alert| format!("{}: {}\n", alert.kind, alert.message)).collect();
        (status, format!("{verdict}\n{conditions}"))
    }
}

/// `:9464` stands for every interface.
pub fn with_host(listen: &str) -> String {
    if listen.starts_with(':') { format!("0.0.0.0{listen}") } else { listen.into() }
}

/// Starts recording metrics and serving.
pub async fn serve(listen: &str, role: &'static str, readiness: Readiness) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(with_host(listen)).await.context("--listen: can't listen at this HOST:PORT")?;
    tracing::info!("serving /metrics, /healthz and /readyz on {}", listener.local_addr()?);
    let metrics = record(role)?;
    let router = Router::new()
        .route(
            "/metrics",
            get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())),
        )
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(async move || readiness.answer()));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

fn record(role: &'static str) -> anyhow::Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&SIZES)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS)?
        .install_recorder()?;
    let handle = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            handle.run_upkeep();
        }
    });
    metrics::gauge!("unstale_info", "role" => role, "version" => env!("CARGO_PKG_VERSION")).set(1);
    // Prometheus sees no increase in a series that begins with its first event.
    metrics::counter!("unstale_alert_failures_total").increment(0);
    for kind in AlertKind::ALL {
        metrics::gauge!("unstale_alerts_firing", "kind" => kind.name()).set(0);
    }
    Ok(metrics)
}
