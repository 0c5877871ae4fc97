//! Whether Redis and Kafka work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use unstale_core::AlertKind;
use unstale_redis::{Failure, Health};

use crate::Error;
use crate::consumer::Shared;

#[derive(Default)]
pub(crate) struct Outage {
    is_paused: AtomicBool,
    /// Told when a shard has come back.
    pub recovery: Notify,
}

impl Outage {
    /// Whether intake waits for Redis.
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    /// Notes that a delete found no shard working. What is behind it is better off waiting in Kafka.
    pub fn pause(&self) {
        if !self.is_paused.swap(true, Relaxed) {
            tracing::warn!("Redis is unreachable; intake is paused");
        }
    }

    fn resume(&self) {
        if self.is_paused.swap(false, Relaxed) {
            tracing::info!("Redis is back; intake resumes");
            self.recovery.notify_one();
        }
    }
}

pub(crate) async fn wait_for_redis(shared: &Shared) -> Result<(), Error> {
    let mut has_logged = false;
    loop {
        match probe(shared).await {
            Health { working: 1.., .. } => return Ok(()),
            Health { failures, .. } => match failures.first() {
                Some(Failure::Misconfigured(cause)) => return Err(Error(cause.to_string())),
                Some(failure) if !std::mem::replace(&mut has_logged, true) => {
                    tracing::warn!("waiting for {failure}")
                }
                _ => {}
            },
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// Probes every shard. That also keeps a connection to each, so a restart is noticed with no traffic.
pub(crate) async fn watch_redis(shared: &Shared) -> ! {
    let (mut failing, paused) =
        (0, metrics::gauge!("unstale_consumer_paused", "group" => shared.config.group.clone()));
    loop {
        let health = probe(shared).await;
        if health.working > 0 {
            shared.outage.resume();
        }
        if health.failures.len() < std::mem::replace(&mut failing, health.failures.len()) {
            shared.outage.recovery.notify_one();
        }
        paused.set(u8::from(shared.outage.is_paused()));
        sleep(Duration::from_millis(if failing > 0 { 200 } else { 500 })).await;
    }
}

async fn probe(shared: &Shared) -> Health {
    let health = shared.redis.health().await;
    shared.alerts.report(AlertKind::RedisUnreachable, shared.redis.name(), health.failures.first());
    health
}

/// Also brings back the topic of intents, if that is lost.
pub(crate) async fn watch_kafka(Shared { kafka, alerts, .. }: &Shared) -> ! {
    let inspector = kafka.inspector();
    loop {
        alerts.report(
            AlertKind::KafkaUnreachable,
            kafka.name(),
            inspector.ensure_topic(kafka.topic()).await.err(),
        );
        sleep(Duration::from_secs(1)).await;
    }
}
