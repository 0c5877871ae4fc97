//! Where a tail's intents, alerts and metrics go.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::sleep;
use unstale_core::{AlertKind, Alerts, Intent};
use unstale_kafka::{Meta, Publisher, SendError};

use super::Context;
use crate::{Error, Outcome};

/// How many different problems are logged.
const MAX_LOGGED: usize = 1000;

pub(super) struct Sink {
    pub context: Arc<Context>,
    pub publisher: Publisher,
    /// `None` in a command that ends, and so reports by failing.
    alerts: Option<Alerts>,
    /// Whether it is reading or standing by, or else why it is doing neither.
    state: Mutex<Option<Result<bool, Error>>>,
    logged: Mutex<HashSet<String>>,
}

impl Sink {
    pub fn new(context: Arc<Context>, alerts: Option<Alerts>) -> Self {
        // Prometheus sees no increase in a series that begins with its first event.
        metrics::counter!("unstale_capture_problems_total").increment(0);
        Self {
            publisher: context.kafka.publisher(),
            context,
            alerts,
            state: Mutex::default(),
            logged: Mutex::default(),
        }
    }

    pub fn stalled_after(&self) -> Duration {
        self.alerts.as_ref().map(Alerts::config).unwrap_or_default().stalled_after
    }

    pub fn report(&self, kind: AlertKind, subject: &str, problem: Option<String>) {
        self.alerts.iter().for_each(|alerts| alerts.report(kind, subject, problem.as_ref()));
    }

    /// Notes that this copy now reads the log (`true`), stands by, or fails.
    pub fn enter(&self, state: Result<bool, Error>) {
        let Context { server, name, .. } = &*self.context;
        let (mut unreachable, mut lost, mut stalled) = (None, None, None);
        match state.clone() {
            Err(Error::Unreachable(cause)) => unreachable = Some(cause),
            Err(Error::LogLost(cause)) => lost = Some(cause),
            Err(error) => stalled = Some(error.to_string()),
            Ok(_) => {}
        }
        self.report(AlertKind::DatabaseUnreachable, server, unreachable);
        self.report(AlertKind::LogLost, name, lost);
        self.report(AlertKind::CaptureStalled, name, stalled);
        metrics::gauge!("unstale_capture_active").set(u8::from(state == Ok(true)));
        if self.state.lock().replace(state.clone()).as_ref() != Some(&state) {
            match state {
                Ok(true) => tracing::info!("capturing the changes of {server}"),
                Ok(false) => tracing::info!("standing by: another capture named {name} is reading {server}"),
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }

    /// Returns once Kafka has the intent, however long that takes.
    pub async fn send(&self, outcome: Outcome, rows: u64, committed: Option<SystemTime>) {
        outcome.problem.iter().for_each(|problem| self.fail(problem));
        let mut parts = messages(outcome.intent);
        while self.deliver(&mut parts, committed).await.is_err() {
            // The publisher remembers why, for the alert.
            sleep(Duration::from_millis(200)).await;
        }
        let lag = committed.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let late = (lag > self.stalled_after()).then(|| format!("capture is {}s behind", lag.as_secs()));
        self.report(AlertKind::CaptureStalled, &self.context.name, late);
        metrics::gauge!("unstale_capture_lag_seconds").set(lag);
        metrics::counter!("unstale_capture_rows_total").increment(rows);
    }

    /// Sends the delete of every key of every rule.
    pub async fn clear_all(&self) -> Result<(), Error> {
        self.deliver(&mut messages(self.context.rules.clear_all().intent), None).await
    }

    /// Leaves in `parts` what Kafka has not confirmed.
    async fn deliver(&self, parts: &mut Vec<String>, created: Option<SystemTime>) -> Result<(), Error> {
        let mut meta = Meta::from_origin(format!("capture of {}", self.context.server));
        meta.created = created.or(meta.created);
        let confirmed = || metrics::counter!("unstale_capture_intents_total").increment(1);
        match self.publisher.deliver_intents(parts, &meta, confirmed).await {
            Ok(()) => {}
            Err(SendError::Failed(error)) => return Err(error.into()),
            Err(error) => {
                for part in parts.drain(..) {
                    self.fail(&format!("a key of {} bytes was left: {error}", part.len()));
                }
            }
        }
        Ok(())
    }

    fn fail(&self, problem: &str) {
        metrics::counter!("unstale_capture_problems_total").increment(1);
        // An alert that is firing says nothing of a second problem.
        let mut logged = self.logged.lock();
        if logged.len() < MAX_LOGGED && logged.insert(problem.into()) {
            tracing::warn!("{problem}");
        }
        self.alerts
            .iter()
            .for_each(|alerts| alerts.event(AlertKind::RuleFailed, &self.context.name, problem));
    }
}

/// Keys travel apart from what could hold up or spoil their message: a scan is slow, and Redis refuses the fields of
/// a key that is no hash.
fn messages(mut intent: Intent) -> Vec<String> {
    // A hot row, or a template with no column, is named many times in one batch.
    let Intent { keys, prefixes, tags, fields, .. } = &mut intent;
    for list in [keys, prefixes, tags].into_iter().chain(fields.values_mut()) {
        list.sort_unstable();
        list.dedup();
    }
    let (mut fields, mut scans) = (Intent::default(), Intent::default());
    fields.fields = take(&mut intent.fields);
    (scans.prefixes, scans.patterns) = (take(&mut intent.prefixes), take(&mut intent.patterns));
    [intent, fields, scans].iter().filter(|part| !part.is_empty()).map(Intent::to_json).collect()
}
