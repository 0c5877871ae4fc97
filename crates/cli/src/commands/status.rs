//! Each part is asked for itself, so that a server that is down hides nothing about the others.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use unstale_consumer::DeadLetters;
use unstale_kafka::{Kafka, PartitionProgress};
use unstale_producer::Store;
use unstale_redis::Redis;

use crate::capture;
use crate::output::{self, ago, count, span};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The same facts for people and for programs.
pub struct Part {
    pub text: String,
    pub json: Value,
}

impl Status {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (store, kafka, client) = (settings.outbox_in_use().await?, settings.kafka()?, settings.redis()?);
        let (outbox, capture, sources, consumer, letters, redis) = tokio::join!(
            outbox(store, settings),
            capture::status::capture(settings),
            capture::status::sources(settings),
            consumer(&kafka, &settings.group),
            dead_letters(&kafka, &settings.group),
            redis(&client)
        );
        let optional = [("capture", capture), ("sources", sources)].into_iter();
        let parts = [("outbox", outbox)]
            .into_iter()
            .chain(optional.filter_map(|(name, part)| Some((name, part.transpose()?))))
            .chain([("consumer", consumer), ("dead_letters", letters), ("redis", redis)]);
        let (mut rows, mut members, mut result) = (Vec::new(), Map::new(), Ok(()));
        for (name, part) in parts {
            let Part { text, json } = part.unwrap_or_else(|error| {
                let part =
                    Part { text: format!("error: {error}"), json: json!({"error": error.to_string()}) };
                result = std::mem::replace(&mut result, Ok(())).and(Err(error));
                part
            });
            rows.push([name.replace('_', " "), text]);
            members.insert(name.into(), json);
        }
        if self.json { output::json(&members) } else { output::table(&[], rows) }.and(result)
    }
}

async fn outbox(store: Option<Store>, settings: &Settings) -> anyhow::Result<Part> {
    let Some(store) = store else {
        let text =
            if settings.database_url.is_some() { "not in use" } else { "none: there is no --database-url" };
        return Ok(Part { text: text.into(), json: Value::Null });
    };
    let (backlog, relay) = (store.backlog().await?, store.lease_holder().await?);
    store.close().await;
    let oldest = backlog.oldest.map(|age| format!(", the oldest for {}", span(age))).unwrap_or_default();
    let sweeper = relay.as_ref().map_or("no relay".into(), |relay| format!("the relay {relay}"));
    Ok(Part {
        text: format!("{} waiting{oldest}; {sweeper} is sweeping", count(backlog.rows, "row")),
        json: json!({"rows": backlog.rows, "oldest_seconds": seconds(backlog.oldest.unwrap_or_default()), "relay": relay}),
    })
}

async fn consumer(kafka: &Kafka, group: &str) -> anyhow::Result<Part> {
    let inspector = kafka.group_inspector(group);
    let progress = inspector.progress(kafka.topic()).await?;
    let (lag, oldest) = (
        progress.iter().map(PartitionProgress::lag).sum::<u64>(),
        inspector.oldest_unfinished(&progress).await?,
    );
    let seen = progress.iter().filter_map(|own| own.beat).max();
    let redis: BTreeSet<_> = progress.iter().filter_map(|own| own.redis.as_deref()).collect();

    let mut text = format!("group {group} is {} behind", count(lag, "message"));
    text += &oldest.map(|time| format!(", the oldest from {}", ago(time))).unwrap_or_default();
    text += &seen.map_or("; no consumer has run".into(), |time| format!("; last seen {}", ago(time)));
    if !redis.is_empty() {
        text += &format!(", deleting from {}", Vec::from_iter(redis.iter().copied()).join(" and "));
    }
    let age = |time: SystemTime| seconds(time.elapsed().unwrap_or_default());
    let json = json!({
        "group": group,
        "lag": lag,
        "lag_seconds": oldest.map_or(0.0, age),
        "last_seen_seconds": seen.map(age),
        "redis": redis,
    });
    Ok(Part { text, json })
}

async fn dead_letters(kafka: &Kafka, group: &str) -> anyhow::Result<Part> {
    let mut letters = DeadLetters::new(kafka, Some(group));
    letters.refresh().await?;
    Ok(Part { text: format!("{} open", letters.len()), json: json!({"open": letters.len()}) })
}

async fn redis(redis: &Redis) -> anyhow::Result<Part> {
    let health = redis.health().await;
    health.failures.into_iter().next().map_or(Ok(()), Err)?;
    let text = format!("{} is up, with {}", redis.name(), count(health.working, "shard"));
    Ok(Part { text, json: json!({"name": redis.name(), "shards": health.working}) })
}

fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1e3
}
