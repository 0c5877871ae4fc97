//! Moves rows from the outbox to Kafka.
//!
//! ```text
//! Outbox::commit ─▶ handover ─┬─▶ send ─▶ Kafka ─confirmed─▶ remove
//!          table ─▶ sweep ────┘
//! ```

mod cursor;
mod handover;
mod health;
mod lease;
mod pack;
mod remove;
mod send;
mod sweep;

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use unstale_core::{AlertConfig, Alerts};
use unstale_kafka::{Kafka, Publisher, Role};

pub(crate) use self::handover::Handover;
use self::handover::Inbox;
pub use self::health::Readiness;
use self::health::{Health, Link};
use self::remove::Removals;
use self::send::Sender;
use self::sweep::Sweeper;
use crate::database::{Server, Session};
use crate::store::queries;
use crate::{Error, Store};

/// How much the sweep, and likewise the hand-over, may have between the table and its removal.
const IN_FLIGHT_BYTES: usize = 4 << 20;
/// What a row counts for beyond its text.
const ROW_OVERHEAD: usize = 512;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a shutdown waits for Kafka's confirmations and their removals.
const FLUSH_DEADLINE: Duration = Duration::from_secs(5);

/// Sends the outbox to Kafka, and removes each row once Kafka has confirmed it. Any number may run at once.
///
/// ```no_run
/// use unstale_producer::{CancellationToken, Kafka, KafkaConfig, Outbox, Relay};
///
/// # async fn example(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let relay = Relay::new(&pool, Kafka::new(KafkaConfig::new("localhost:9092"))?);
/// let outbox = Outbox::new().with_relay(&relay);
/// let shutdown = CancellationToken::new();
/// let running = tokio::spawn(relay.run(shutdown.clone()));
/// // … serve requests, and then:
/// shutdown.cancel();
/// running.await??;
/// # Ok(()) }
/// ```
pub struct Relay {
    server: Server,
    kafka: Kafka,
    alerts: Option<Alerts>,
    name: String,
    groups: Vec<String>,
    readiness: Readiness,
    handover: Handover,
    inbox: Inbox,
}

impl Relay {
    /// Takes a pool or a [`Store`]. It opens two connections of its own, with the pool's options but without its
    /// hooks, such as `after_connect`.
    pub fn new(store: impl Into<Store>, kafka: Kafka) -> Self {
        let readiness = Readiness::default();
        let (handover, inbox) = Handover::new(readiness.clone());
        let (name, groups) = (format!("pid {}", std::process::id()), vec!["unstale".into()]);
        Self { server: store.into().server, kafka, alerts: None, name, groups, readiness, handover, inbox }
    }

    /// Raises its alerts here. By default they are only logged.
    #[must_use]
    pub fn with_alerts(self, alerts: Alerts) -> Self {
        Self { alerts: Some(alerts), ..self }
    }

    /// Names it in logs and in `unstale status`. Default: the process id.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Raises an alert when one of these consumer groups is dead or late. Default: `unstale`.
    #[must_use]
    pub fn with_groups(self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { groups: groups.into_iter().map(Into::into).collect(), ..self }
    }

    /// A view of whether it is working, for a health check.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    pub(crate) fn schema(&self) -> Option<&str> {
        self.server.schema.as_deref()
    }

    pub(crate) fn handover(&self) -> Handover {
        self.handover.clone()
    }

    /// Runs until `shutdown`, and then for up to five seconds to finish what it has. It waits for a server that is
    /// not up, and outlives any later fault. However it ends, unconfirmed rows stay in the outbox.
    ///
    /// # Errors
    /// Only at the start, for a wrong setting or a missing table. The error is logged too.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { server, kafka, alerts, name, groups, readiness, inbox, .. } = self;
        let alerts = alerts.unwrap_or_else(|| Alerts::start(AlertConfig::default()));
        let name = format!("{name} ({:08x})", random() as u32);
        let health = Health::new(readiness.clone(), alerts.clone(), &server.name);
        metrics::counter!("unstale_relay_send_failures_total").increment(0);
        let publisher = kafka.publisher();
        let sender = Sender::new(publisher.clone(), health.clone());

        let work = async {
            let mut session = Session::new(server.clone());
            let Some(started) = shutdown.run_until_cancelled(wait_for_database(&mut session, &health)).await
            else {
                return Ok(());
            };
            started?;
            let (removals, queue) = Removals::new();
            tokio::join!(
                handover::run(inbox, &sender, removals.clone(), &shutdown),
                Sweeper::new(session, &name, &sender, &health, removals).run(&shutdown),
                remove::run(Session::new(server.clone()), queue, &health),
            );
            Ok(())
        };
        let overtime = async {
            shutdown.cancelled().await;
            sleep(FLUSH_DEADLINE).await;
        };
        let result = tokio::select! {
            result = work => result,
            Err(error) = follow_kafka(&kafka, &publisher, &readiness) => Err(error),
            never = kafka.keep_watch(Role::Relay, &publisher, &groups, &alerts) => never,
            () = overtime => {
                tracing::warn!("the relay stops with rows unconfirmed, which stay in the outbox");
                Ok(())
            }
        };
        // A host that has spawned this may never look at the result.
        result.inspect_err(|error| tracing::error!("the relay can't start: {error}"))
    }
}

/// Returns once the tables are there, and may be read and deleted from.
async fn wait_for_database(session: &mut Session, health: &Health) -> Result<(), Error> {
    let probe =
        format!("{}; DELETE FROM {} WHERE FALSE", queries::probe(&session.server), session.server.outbox());
    loop {
        match session.execute(&probe).await {
            Err(error) if error.is_passing() => health.report_database(Link::Sweeper, Some(&error)),
            result => return result,
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Waits for Kafka to be up. From then on, after each failure, it finds out when sending is worth another try.
async fn follow_kafka(kafka: &Kafka, publisher: &Publisher, readiness: &Readiness) -> Result<!, Error> {
    kafka.wait_ready().await.map_err(|error| Error::Misconfigured(error.to_string()))?;
    loop {
        publisher.warm_up();
        readiness.set_kafka_is_well(true);
        while readiness.kafka_is_well() {
            sleep(RETRY_PAUSE).await;
        }
        // Long enough for another relay, which may be better off, to take the lease.
        sleep(lease::RENEW_EVERY).await;
        let inspector = kafka.inspector();
        while !readiness.kafka_is_well() && inspector.partitions(kafka.topic()).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Seeded by the system, unlike a generator that the host may have seeded alike in each replica.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
