//! Wires the parts together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use unstale_core::{AlertConfig, Alerts};
use unstale_kafka::{Kafka, Publisher};
use unstale_redis::{Redis, Throttle};

use crate::health::{self, Outage};
use crate::{ConsumerConfig, Decoder, Gate, letters, pass, senders, start};

/// One replica. Those of a group share its partitions, and take over from each other.
pub struct Consumer {
    kafka: Kafka,
    redis: Redis,
    config: ConsumerConfig,
    alerts: Option<Alerts>,
    decoder: Option<Box<dyn Decoder>>,
    gate: Option<Box<dyn Gate>>,
}

/// A setting, password or permission that keeps the consumer from starting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// What all of a replica's tasks use.
pub(crate) struct Shared {
    pub kafka: Kafka,
    pub publisher: Publisher,
    pub redis: Redis,
    pub config: ConsumerConfig,
    pub alerts: Alerts,
    pub decoder: Option<Box<dyn Decoder>>,
    pub gate: Option<Box<dyn Gate>>,
    pub throttle: Throttle,
    pub outage: Outage,
    /// Whether this replica has the first partition, and with it the chores that one replica does for all.
    /// Two may do them at once for a moment, which only makes duplicates.
    pub has_chores: watch::Sender<bool>,
}

impl Consumer {
    /// A consumer whose alerts are only logged.
    pub fn new(kafka: Kafka, redis: Redis, config: ConsumerConfig) -> Self {
        Self { kafka, redis, config, alerts: None, decoder: None, gate: None }
    }

    /// Raises its alerts here, and so sends them to these hooks.
    #[must_use]
    pub fn with_alerts(self, alerts: Alerts) -> Self {
        Self { alerts: Some(alerts), ..self }
    }

    /// Also reads the decoder's topics.
    #[must_use]
    pub fn with_decoder(self, decoder: impl Decoder) -> Self {
        Self { decoder: Some(Box::new(decoder)), ..self }
    }

    /// Holds each second delete until the gate lets it through, as well as for its delay.
    #[must_use]
    pub fn with_gate(self, gate: impl Gate) -> Self {
        Self { gate: Some(Box::new(gate)), ..self }
    }

    /// Waits for Kafka and Redis, and deletes until `shutdown`. It then finishes what it can within a few
    /// seconds, commits, and leaves its groups. Once it has started, no fault ends it.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { kafka, redis, config, alerts, decoder, gate } = self;
        config.validate()?;
        if gate.is_some() && config.second_deletes.is_empty() {
            return Err(Error("waiting for replicas needs the second delete, which is off".into()));
        }
        let shared = Arc::new(Shared {
            publisher: kafka.publisher(),
            alerts: alerts.unwrap_or_else(|| Alerts::start(AlertConfig::default())),
            throttle: Throttle::new(config.max_keys_per_second),
            outage: Outage::default(),
            has_chores: watch::Sender::new(false),
            kafka,
            redis,
            config,
            decoder,
            gate,
        });
        let ready = async { tokio::try_join!(start::place_groups(&shared), health::wait_for_redis(&shared)) };
        if shutdown.run_until_cancelled(ready).await.transpose()?.is_none() {
            return Ok(());
        }
        let Shared { kafka, redis, config, .. } = &*shared;
        tracing::info!(group = config.group, topic = kafka.topic(), redis = redis.name(), "consuming");
        zero_rare_counters(&config.group);

        let later = config.second_groups().into_iter().map(|(group, delay)| (group, Some(delay)));
        let passes = [(config.group.clone(), None)].into_iter().chain(later);
        tokio::select! {
            result = try_join_all(passes.map(|(group, delay)| pass::run(&shared, group, delay, &shutdown))) => {
                result.map(drop)
            }
            never = health::watch_redis(&shared) => never,
            never = health::watch_kafka(&shared) => never,
            never = pass::rivals::watch(&shared) => never,
            never = shared.do_chores() => never,
        }
    }
}

/// Prometheus sees no increase in a series that begins with its first event.
fn zero_rare_counters(group: &str) {
    let group = ("group", group.to_owned());
    for name in ["dead_letters_replayed", "intents_lost", "rollbacks_healed"] {
        metrics::counter!(format!("unstale_{name}_total"), std::slice::from_ref(&group)).increment(0);
    }
    for cause in crate::Cause::ALL {
        metrics::counter!("unstale_dead_letters_total", &[group.clone(), ("cause", cause.name().into())])
            .increment(0);
    }
}

impl Shared {
    /// The topics and patterns to read.
    pub fn topics(&self) -> Vec<String> {
        let others = self.decoder.iter().flat_map(|decoder| decoder.topics());
        [self.kafka.topic().to_owned()].into_iter().chain(others).collect()
    }

    /// How often to show, and to look for, signs of life.
    pub fn beat_interval(&self) -> Duration {
        (self.alerts.config().stalled_after / 4).min(Duration::from_secs(2))
    }

    async fn do_chores(&self) -> ! {
        let mut has_chores = self.has_chores.subscribe();
        loop {
            let _ = has_chores.wait_for(|has| *has).await;
            tokio::select! {
                never = letters::keep(self) => never,
                never = senders::watch(self) => never,
                _ = has_chores.wait_for(|has| !*has) => {}
            }
            // The next owner raises them again if they still hold.
            letters::hand_over(self);
            senders::hand_over(self);
        }
    }
}
