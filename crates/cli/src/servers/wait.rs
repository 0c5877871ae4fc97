//! Waits for a server that is not up yet. A wrong password or setting is an error instead.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use unstale_core::{AlertKind, Alerts};
use unstale_kafka::Kafka;
use unstale_redis::{Failure, Redis};

const PAUSE: Duration = Duration::from_millis(250);
const REMINDER: Duration = Duration::from_secs(30);

/// Repeats a call to Kafka until it is answered.
pub async fn for_kafka<T>(
    kafka: &Kafka,
    alerts: &Alerts,
    call: impl AsyncFn() -> Result<T, unstale_kafka::Error>,
) -> anyhow::Result<T> {
    let is_passing = |error: &_| !matches!(error, unstale_kafka::Error::Misconfigured(_));
    Ok(until_up("Kafka", (AlertKind::KafkaUnreachable, kafka.name()), alerts, call, is_passing).await?)
}

/// Waits until the topic of intents is there, creating it if need be.
pub async fn for_topic(kafka: &Kafka, alerts: &Alerts) -> anyhow::Result<()> {
    for_kafka(kafka, alerts, async || kafka.inspector().ensure_topic(kafka.topic()).await).await.map(drop)
}

/// Repeats a call to the database of this name until it is answered.
pub async fn for_database<T>(
    name: &str,
    alerts: &Alerts,
    call: impl AsyncFn() -> Result<T, unstale_producer::Error>,
) -> anyhow::Result<T> {
    let is_passing = unstale_producer::Error::is_passing;
    Ok(until_up("the database", (AlertKind::DatabaseUnreachable, name), alerts, call, is_passing).await?)
}

/// Waits until some shard takes deletes.
pub async fn for_redis(redis: &Redis, alerts: &Alerts) -> anyhow::Result<()> {
    let call = async || {
        let health = redis.health().await;
        health.failures.into_iter().next().filter(|_| health.working == 0).map_or(Ok(()), Err)
    };
    let is_passing = |failure: &_| !matches!(failure, Failure::Misconfigured(_) | Failure::Refused(_));
    Ok(until_up("Redis", (AlertKind::RedisUnreachable, redis.name()), alerts, call, is_passing).await?)
}

pub async fn until_up<T, E: Display>(
    server: &str,
    (kind, subject): (AlertKind, &str),
    alerts: &Alerts,
    call: impl AsyncFn() -> Result<T, E>,
    is_passing: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let mut next_line = Instant::now();
    loop {
        match call().await {
            Err(error) if is_passing(&error) => {
                if Instant::now() >= next_line {
                    tracing::warn!("waiting for {server}: {error}");
                    next_line = Instant::now() + REMINDER;
                }
                alerts.raise(kind, subject, error);
            }
            result => {
                alerts.clear(kind, subject);
                return result;
            }
        }
        sleep(PAUSE).await;
    }
}
