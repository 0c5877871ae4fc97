use std::ffi::OsString;
use std::io::{Write, stderr};

use anyhow::{Context, anyhow, ensure};
use tokio::sync::mpsc;
use unstale_core::{Intent, Key};
use unstale_kafka::{Meta, Publisher};
use unstale_redis::{Redis, Throttle};

use crate::input::{self, Line};
use crate::output::{self, count};
use crate::settings::Settings;

/// How much input is sent at a time.
const BATCH_LINES: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("targets").required(true).multiple(true))]
pub struct Invalidate {
    /// A key to delete; this and the next three may be repeated
    #[arg(long, group = "targets", allow_hyphen_values = true)]
    key: Vec<OsString>,
    /// A field of a hash to delete
    #[arg(long, group = "targets", num_args = 2, value_names = ["KEY", "FIELD"])]
    field: Vec<OsString>,
    /// Delete every key that starts with this text
    #[arg(long, group = "targets")]
    prefix: Vec<OsString>,
    /// A tag whose cache entries to invalidate
    #[arg(long, group = "targets")]
    tag: Vec<OsString>,
    /// Read intents from standard input, one JSON object a line
    #[arg(value_name = "-", group = "targets", value_parser = dash)]
    stdin: Option<()>,
    /// Delete from --redis-url now, without Kafka: no retries, no second delete, no other group
    #[arg(long)]
    direct: bool,
}

fn dash(word: &str) -> Result<(), &'static str> {
    (word == "-").then_some(()).ok_or("give a key with --key, or a file of intents as `- < FILE`")
}

impl Invalidate {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let named = self.named_intent();
        let mut route = Route::new(self.direct, settings)?;
        let (mut sent, mut bad_lines) = (0, 0);
        if !named.is_empty() {
            named.validate().context("the intent is invalid")?;
            route.send(vec![named]).await?;
            sent += 1;
        }
        let mut lines = self.stdin.map(|()| input::lines(std::io::stdin()));
        while let Some(lines) = &mut lines
            && let Some(batch) = next_batch(lines).await
        {
            let (first, mut intents) =
                (batch.first().and_then(|line| Some(line.as_ref().ok()?.number)), Vec::new());
            for line in batch {
                let read = |Line { number, bytes }| {
                    Intent::from_json(&bytes).map_err(|error| anyhow!("line {number}: {error}"))
                };
                match line.context("the rest of the input can't be read").and_then(read) {
                    Ok(intent) => intents.push(intent),
                    Err(error) => {
                        let _ = writeln!(stderr(), "{error:#}");
                        bad_lines += 1;
                    }
                }
            }
            sent += intents.len();
            let failure = || format!("lines from {} on may not have been sent", first.unwrap_or(1));
            route.send(intents).await.with_context(failure)?;
        }
        output::line(route.summary(sent))?;
        ensure!(bad_lines == 0, "skipped {}", count(bad_lines, "bad line"));
        Ok(())
    }

    fn named_intent(&self) -> Intent {
        let key = |word: &OsString| Key::from(word.as_encoded_bytes());
        (self.key.iter().map(key).map(Intent::key))
            .chain(self.field.as_chunks().0.iter().map(|[hash, field]| Intent::field(key(hash), key(field))))
            .chain(self.prefix.iter().map(key).map(Intent::prefix))
            .chain(self.tag.iter().map(key).map(Intent::tag))
            .collect()
    }
}

/// Whatever has arrived, so that a slow writer's lines don't wait for each other.
async fn next_batch(lines: &mut mpsc::Receiver<std::io::Result<Line>>) -> Option<Vec<std::io::Result<Line>>> {
    let (mut batch, mut bytes) = (vec![lines.recv().await?], 0);
    while batch.len() < BATCH_LINES
        && bytes < BATCH_BYTES
        && let Ok(line) = lines.try_recv()
    {
        bytes += line.as_ref().map_or(0, |line| line.bytes.len());
        batch.push(line);
    }
    Some(batch)
}

enum Route {
    Kafka { publisher: Publisher, topic: String },
    Redis { redis: Redis, throttle: Throttle, removed: u64 },
}

impl Route {
    fn new(is_direct: bool, settings: &Settings) -> anyhow::Result<Self> {
        Ok(if is_direct {
            Self::Redis {
                redis: settings.redis()?,
                throttle: Throttle::new(settings.max_keys_per_second),
                removed: 0,
            }
        } else {
            Self::Kafka { publisher: settings.kafka()?.publisher(), topic: settings.topic.clone() }
        })
    }

    async fn send(&mut self, intents: Vec<Intent>) -> anyhow::Result<()> {
        match self {
            Self::Kafka { publisher, .. } => {
                let mut parts = intents.iter().map(Intent::to_json).collect();
                publisher
                    .deliver_intents(&mut parts, &Meta::from_origin("unstale invalidate"), || ())
                    .await?;
            }
            Self::Redis { redis, throttle, removed } => {
                *removed += redis.apply(&intents.into_iter().collect(), throttle).await?;
            }
        }
        Ok(())
    }

    fn summary(&self, intents: usize) -> String {
        match self {
            Self::Kafka { topic, .. } => format!("sent {} to {topic}", count(intents, "intent")),
            Self::Redis { redis, removed, .. } => {
                format!("removed {} from {}", count(removed, "key"), redis.name())
            }
        }
    }
}
