//! The delete that the writer tries itself, straight after its commit.

use std::time::Duration;

use unstale_core::Intent;
use unstale_redis::{Redis, Throttle};

use crate::Deletion;

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_millis(100);

pub(crate) async fn delete(redis: &Redis, intent: &Intent, deadline: Duration) -> Deletion {
    let (redis, own) = (redis.clone(), intent.clone());
    // In a task, because only a call that runs to its own deadline replaces a dead connection.
    let attempt = tokio::spawn(async move { redis.delete(&[&own], &Throttle::unlimited()).await });
    let (outcome, deletion) = match tokio::time::timeout(deadline, attempt).await {
        Ok(Ok(report)) => match report.failures.values().next() {
            // A scan takes too long for a writer to wait for.
            None if intent.needs_scan() => ("scan", Deletion::Queued),
            None => ("confirmed", Deletion::Confirmed),
            Some(failure) => {
                tracing::debug!("the inline delete is left to the consumer: {failure}");
                ("failed", Deletion::Queued)
            }
        },
        Ok(Err(_)) => ("failed", Deletion::Queued),
        Err(_) => ("late", Deletion::Queued),
    };
    metrics::counter!("unstale_inline_deletes_total", "outcome" => outcome).increment(1);
    deletion
}
