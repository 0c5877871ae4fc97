//! What happened to a key: every intent that covered it, and how far each got.

mod search;

use std::ffi::OsString;
use std::time::SystemTime;

use serde_json::json;
use unstale_core::Key;
use unstale_redis::redis::{Value, cmd};
use unstale_redis::{Command, Redis};

use self::search::{Search, State, Trace};
use crate::output::{self, ago, clipped, time};
use crate::settings::{Settings, moment};

#[derive(clap::Args)]
pub struct Why {
    /// The Redis key; for a tag, unstale:tag:NAME
    key: OsString,
    /// How far back to look in Kafka: an age, or a time in UTC. What is stuck is found however old
    #[arg(long, value_name = "WHEN", default_value = "24h", value_parser = moment)]
    since: SystemTime,
    /// Print one JSON object for each intent
    #[arg(long)]
    json: bool,
}

impl Why {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (outbox, kafka, redis) = (settings.outbox_in_use().await?, settings.kafka()?, settings.redis()?);
        let key = Key::from(self.key.as_encoded_bytes());
        // In the order that an intent moves, so that one that moves meanwhile is seen further on.
        let mut search = Search::new(&key, settings.decoder()?);
        let in_outbox = search.outbox(outbox).await;
        let in_kafka = search.kafka(&kafka, &settings.group, self.since).await;
        let (traces, is_cached) = (search.finish(), is_cached(&redis, &key).await);
        let cached = is_cached.as_ref().ok().copied();
        let searched = in_outbox.and(in_kafka);

        if self.json {
            traces.iter().try_for_each(|trace| print_json(trace, cached))?;
        } else if let Some(latest) = traces.last() {
            output::table(&["WRITTEN", "BY", "STATE", "WHERE", "INTENT"], traces.iter().map(row))?;
            output::line(format_args!("\n{}", verdict(latest, cached, &redis)))?;
        } else if searched.is_ok() {
            output::line(format_args!(
                "Never sent: no intent has covered {key} since {}. {}Look for a write that names no key, or spells \
                 this one differently; --since looks further back.",
                time(self.since),
                cached.map_or("", |cached| if cached { "It is in Redis. " } else { "It is not in Redis. " }),
            ))?;
        }
        // What capture has not read yet is in no place that can be searched.
        if let Some(capture) = settings.capture_in_use().await?.filter(|_| !self.json) {
            let status = capture.status().await.map_err(crate::capture::with_advice)?;
            if !status.running {
                let (behind, unit) = (status.behind, status.unit);
                output::line(format_args!(
                    "Capture is not running, so a later write may be among the {behind} {unit} of log that it has not read."
                ))?;
            }
        }
        searched.and(is_cached.map(drop))
    }
}

async fn is_cached(redis: &Redis, key: &[u8]) -> anyhow::Result<bool> {
    Ok(redis.query(Command { key, cmd: cmd("EXISTS").arg(key).take() }).await? != Value::Int(0))
}

fn row(trace: &Trace) -> [String; 5] {
    let origin = clipped(trace.origin.as_deref().unwrap_or("-"), 40);
    [time(trace.written), origin, trace.state.name().into(), trace.place.clone(), trace.targets.clone()]
}

fn print_json(trace: &Trace, cached: Option<bool>) -> anyhow::Result<()> {
    let reason = if let State::DeadLetter { reason, .. } = &trace.state { Some(reason) } else { None };
    output::json(&json!({
        "time": time(trace.written),
        "origin": trace.origin,
        "state": trace.state.name(),
        "place": trace.place,
        "reason": reason,
        "targets": trace.targets,
        "traceparent": trace.traceparent,
        "cached": cached,
    }))
}

/// The latest intent decides: a delete after the last write makes up for any before it.
fn verdict(latest: &Trace, cached: Option<bool>, redis: &Redis) -> String {
    let (written, ours) = (ago(latest.written), redis.name());
    match (&latest.state, cached) {
        (State::InOutbox, _) => {
            format!("Stuck in the outbox: no relay has sent the write of {written}. Run `unstale check`.")
        }
        (State::InKafka, _) => {
            format!("Stuck in Kafka: no consumer has finished the write of {written}. Run `unstale check`.")
        }
        (State::DeadLetter { id, reason }, _) => {
            format!("Stuck as a dead letter: {reason}. Run `unstale dlq show {id}`.")
        }
        (State::Discarded, _) => {
            format!(
                "Not deleted: the write of {written} became a dead letter, which someone discarded. Run `unstale invalidate`."
            )
        }
        (State::Skipped, _) => format!(
            "Skipped: the write of {written} lies before where this group began, by --start-from or a reset of \
             its offsets. Run `unstale invalidate`."
        ),
        (State::Applied { redis: Some(theirs) }, Some(true)) if theirs != ours => format!(
            "Deleted from {}, but cached in {ours}. If those are not the same Redis, the consumers point at \
             the wrong one: `unstale check` tells. If they are, it has been refilled.",
            output::printable(theirs),
        ),
        (State::Applied { .. }, Some(true)) if latest.is_partial => {
            format!(
                "Some of its fields were deleted after the write of {written}. The hash itself is in Redis."
            )
        }
        (State::Applied { .. }, Some(true)) => format!(
            "Deleted and refilled: it was deleted after the write of {written}, and is in Redis again. If that \
             value is stale, a later write named no key, or a reader stored what it had loaded before the write \
             or from a lagging replica. Against those, see --second-delete, --replicas and unstale-cache."
        ),
        (State::Applied { .. }, Some(false)) => {
            format!("Deleted after the write of {written}, and not in Redis now.")
        }
        (State::Applied { .. }, None) => format!("Deleted after the write of {written}."),
    }
}
