//! What the commands do with `[[rule]]` and `[[source]]`.

mod command;
pub mod dry_run;
mod rules;
pub mod status;

use anyhow::Context;
use unstale_capture::{Capture, CaptureConfig, Format, Sources};
use unstale_core::{AlertKind, Alerts};
use unstale_kafka::{Kafka, Role};
use unstale_producer::Store;

pub use self::command::CaptureCommand;
pub use self::rules::RulesCommand;
use crate::servers::wait;
use crate::settings::Settings;

impl Settings {
    /// The decoder of the change topics, if there are any.
    pub fn decoder(&self) -> anyhow::Result<Option<Sources>> {
        Ok((!self.sources.is_empty()).then(|| Sources::new(self.sources.clone(), &self.rules)).transpose()?)
    }

    pub fn capture(&self) -> anyhow::Result<Capture> {
        let url = self
            .database_url
            .as_ref()
            .context("there is no database: set --database-url or UNSTALE_DATABASE_URL")?;
        let mut config = CaptureConfig::new(url.expose());
        (config.name, config.timeout) = (self.capture_name.clone(), self.database_timeout);
        config.groups = self.watched_groups();
        Ok(Capture::new(config, self.rules.clone(), self.kafka()?)?)
    }

    /// Whether the rules can only be meant for capture.
    pub fn expects_capture(&self) -> bool {
        !self.rules.is_empty() && self.sources.is_empty() && self.database_url.is_some()
    }

    /// Whether a change topic may come from the database. Only Debezium reads PostgreSQL, so with another source
    /// that database is just the outbox's.
    pub fn may_be_a_source(&self) -> bool {
        let Some(url) = &self.database_url else { return false };
        let is_postgres = url.expose().starts_with("postgres");
        self.sources.iter().any(|source| source.format == Format::Debezium || !is_postgres)
    }

    /// Refuses rules that don't fit the change topics' database. No delete waits for one that is down.
    pub async fn verify_source_rules(&self) -> anyhow::Result<()> {
        if self.may_be_a_source() {
            match self.capture()?.verify_rules().await {
                Err(error) if error.is_passing() => tracing::warn!("the rules could not be checked: {error}"),
                result => result?,
            }
        }
        Ok(())
    }

    /// Capture, for a team that uses it.
    pub async fn capture_in_use(&self) -> anyhow::Result<Option<Capture>> {
        let may = !self.rules.is_empty() && self.database_url.is_some();
        let is_used = self.expects_capture() || (may && has_run(&self.kafka()?, Role::Capture).await);
        is_used.then(|| self.capture()).transpose()
    }

    /// The outbox. A team with rules may well have a database and yet never use one.
    pub async fn outbox_in_use(&self) -> anyhow::Result<Option<Store>> {
        let Some(outbox) = self.outbox()? else { return Ok(None) };
        let is_used = self.rules.is_empty()
            || has_run(&self.kafka()?, Role::Relay).await
            || outbox.backlog().await.is_ok_and(|backlog| backlog.rows > 0);
        Ok(is_used.then_some(outbox))
    }
}

async fn has_run(kafka: &Kafka, role: Role) -> bool {
    matches!(kafka.pulse(role).last().await, Ok(Some(_)))
}

/// Repeats a call until the database and Kafka have answered.
pub async fn when_up<T>(
    capture: &Capture,
    alerts: &Alerts,
    call: impl AsyncFn() -> Result<T, unstale_capture::Error>,
) -> Result<T, unstale_capture::Error> {
    let alert = (AlertKind::DatabaseUnreachable, capture.server());
    wait::until_up("capture's servers", alert, alerts, call, unstale_capture::Error::is_passing).await
}

/// Adds the way out of a lost log.
pub fn with_advice(error: unstale_capture::Error) -> anyhow::Error {
    match error {
        unstale_capture::Error::LogLost(cause) => anyhow::anyhow!("{cause}; run `unstale capture resume`"),
        error => error.into(),
    }
}
