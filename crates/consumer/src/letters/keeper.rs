//! The chore of one replica: it reports the open letters, and replays those that Redis caused.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use unstale_core::AlertKind;
use unstale_kafka::{Error, SendError};

use super::{DeadLetters, Letter};
use crate::consumer::Shared;

/// Replays queue with fresh intents, so they go in portions that keep those waiting for a moment at most.
const PORTION_KEYS: usize = 20_000;
const PORTION_BYTES: usize = 4 << 20;

pub(crate) async fn keep(shared: &Shared) -> ! {
    let Shared { kafka, alerts, config, .. } = shared;
    let mut letters = DeadLetters::new(kafka, Some(&config.group));
    let mut last_replay = None::<Instant>;
    loop {
        let result = async {
            letters.refresh().await?;
            report(shared, &letters);
            if last_replay.is_none_or(|at| at.elapsed() >= config.replay_every) {
                replay_all(shared, &letters).await?;
                last_replay = Some(Instant::now());
            }
            Ok(())
        };
        let problem = match result.await {
            Err(Error::NoTopic(_)) => kafka.inspector().ensure_topic(kafka.dead_letter_topic()).await.err(),
            result => result.err(),
        };
        // An outage has an alert of its own.
        alerts.report(
            AlertKind::DeadLetterBlocked,
            &config.group,
            problem.filter(|error| !matches!(error, Error::Unreachable(_))),
        );
        if timeout(Duration::from_secs(1), shared.outage.recovery.notified()).await.is_ok() {
            last_replay = None;
        }
    }
}

pub(crate) fn hand_over(shared: &Shared) {
    report(shared, &DeadLetters::new(&shared.kafka, None));
    shared.alerts.clear(AlertKind::DeadLetterBlocked, &shared.config.group);
}

fn report(shared: &Shared, letters: &DeadLetters) {
    let group = &shared.config.group;
    metrics::gauge!("unstale_dead_letters_open", "group" => group.clone()).set(letters.len() as f64);
    let count = match letters.len() {
        0 => return shared.alerts.clear(AlertKind::DeadLetters, group),
        1 => "1 open dead letter".into(),
        count => format!("{count} open dead letters"),
    };
    let message = format!("group {group} has {count}; the latest failure was: {}", letters.latest_reason());
    shared.alerts.raise(AlertKind::DeadLetters, group, message);
}

async fn replay_all(shared: &Shared, letters: &DeadLetters) -> Result<(), Error> {
    let max_keys =
        shared.config.max_keys_per_second.map_or(PORTION_KEYS, |rate| PORTION_KEYS.min(rate.get() as usize));
    let (mut open, mut portion, mut keys, mut bytes) = (letters.open_for_replay(), Vec::new(), 0, 0);
    while !shared.outage.is_paused()
        && let Some(letter) = open.next().await?
    {
        // A letter for a shard that is still down would only come straight back.
        let Some(intent) =
            letter.intent().filter(|intent| letter.replays_itself() && shared.redis.reaches(intent))
        else {
            continue;
        };
        (keys, bytes) = (keys + intent.len(), bytes + letter.payload.len() + size_of::<Letter>());
        portion.push(letter);
        if keys >= max_keys || bytes >= PORTION_BYTES {
            replay(shared, letters, &std::mem::take(&mut portion)).await?;
            (keys, bytes) = (0, 0);
        }
    }
    replay(shared, letters, &portion).await
}

/// Replays letters, and waits until the group has dealt with them or the next round would be due.
async fn replay(shared: &Shared, letters: &DeadLetters, portion: &[Letter]) -> Result<(), Error> {
    if portion.is_empty() {
        return Ok(());
    }
    for result in letters.replay(portion).await {
        if let Err(SendError::Failed(error)) = result {
            return Err(error);
        }
    }
    let group = &shared.config.group;
    metrics::counter!("unstale_dead_letters_replayed_total", "group" => group.clone())
        .increment(portion.len() as u64);
    tracing::info!(letters = portion.len(), "replayed dead letters");

    let (inspector, began) = (shared.kafka.group_inspector(group), Instant::now());
    let then = inspector.progress(shared.kafka.topic()).await?;
    while began.elapsed() < shared.config.replay_every {
        sleep(Duration::from_millis(100)).await;
        let now = inspector.progress(shared.kafka.topic()).await?;
        if now.iter().zip(&then).all(|(now, then)| now.next() >= then.end.min(now.end)) {
            break;
        }
    }
    Ok(())
}
