//! What the relay's parts know about the servers, and the alerts that follow from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use unstale_core::{AlertKind, Alerts};

use crate::{Backlog, Error};

/// Whether a [`Relay`](super::Relay) is working. Clones share their state.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Flags>);

#[derive(Default)]
struct Flags {
    kafka: AtomicBool,
    database: AtomicBool,
}

impl Readiness {
    /// Whether it is running, is connected to a primary, and had its latest messages confirmed by Kafka.
    pub fn is_ready(&self) -> bool {
        self.kafka_is_well() && self.0.database.load(Relaxed)
    }

    pub(super) fn kafka_is_well(&self) -> bool {
        self.0.kafka.load(Relaxed)
    }

    pub(super) fn set_kafka_is_well(&self, is_well: bool) {
        self.0.kafka.store(is_well, Relaxed);
    }
}

/// One of the relay's two connections.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Sweeper,
    Remover,
}

/// Lives as long as the relay runs.
pub(super) struct Health {
    pub readiness: Readiness,
    alerts: Alerts,
    database: String,
    /// By [`Link`]: `None` until it has been tried.
    links: Mutex<[Option<Result<(), String>>; 2]>,
}

impl Health {
    pub fn new(readiness: Readiness, alerts: Alerts, database: &str) -> Arc<Self> {
        Arc::new(Self { readiness, alerts, database: database.into(), links: Mutex::default() })
    }

    pub fn kafka_is_well(&self) -> bool {
        self.readiness.kafka_is_well()
    }

    /// The database is well only while it works for both connections.
    pub fn report_database(&self, link: Link, error: Option<&Error>) {
        let (mut links, state) =
            (self.links.lock(), Some(error.map_or(Ok(()), |error| Err(error.to_string()))));
        if links[link as usize] == state {
            return;
        }
        let was_failing = links.iter().flatten().any(Result::is_err);
        links[link as usize] = state;
        let problem = links.iter().flatten().find_map(|state| state.as_ref().err());
        if let Some(problem) = problem.filter(|_| !was_failing) {
            tracing::warn!("waiting for the database: {problem}");
        }
        self.readiness.0.database.store(links.iter().all(|state| *state == Some(Ok(()))), Relaxed);
        self.alerts.report(AlertKind::DatabaseUnreachable, &self.database, problem);
    }

    pub fn report_backlog(&self, backlog: Backlog) {
        let oldest = backlog.oldest.unwrap_or_default();
        metrics::gauge!("unstale_outbox_rows").set(backlog.rows as f64);
        metrics::gauge!("unstale_outbox_oldest_age_seconds").set(oldest);
        let problem = (oldest > self.alerts.config().stalled_after).then(|| {
            format!("the oldest of {} rows in the outbox has waited for {}s", backlog.rows, oldest.as_secs())
        });
        self.alerts.report(AlertKind::OutboxOld, &self.database, problem);
    }

    /// The row is met again before the alert ends, for as long as it is there.
    pub fn report_stuck(&self, id: i64) {
        let message = format!("row {id} of the outbox is too large for Kafka and can't be split");
        self.alerts.event(AlertKind::OutboxRowStuck, &self.database, message);
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        self.readiness.0.database.store(false, Relaxed);
    }
}
