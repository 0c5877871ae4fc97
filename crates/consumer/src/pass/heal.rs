//! Redis forgets deletes when it restarts from a snapshot or fails over to a replica that was behind.
//! Its markers roll back with the rest of its data, and so tell from where to repeat them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use unstale_core::{HookError, from_unix_millis};
use unstale_kafka::{Edge, Inspector, Partition};
use unstale_redis::Primary;

use super::claim::{Checkpoint, Claim};

pub(super) fn histories(primaries: &[Option<Primary>]) -> Vec<Option<u32>> {
    primaries.iter().map(|primary| primary.as_ref().map(Primary::history)).collect()
}

/// The markers to write. Invariant: one is written only where its checkpoint's own invariant holds. On a
/// primary that has rolled back, it would erase the only evidence of how far.
pub(super) fn markers(
    claims: &BTreeMap<Partition, Claim>,
    histories: &[Option<u32>],
) -> Vec<(String, String)> {
    let covered = claims.iter().filter(|(_, claim)| claim.checkpoint.covers(histories));
    covered
        .map(|(partition, claim)| {
            (partition.to_string(), format!("{:x}:{}", claim.checkpoint.era, claim.ledger.done()))
        })
        .collect()
}

/// The offset from which each partition's deletes must be repeated for these primaries.
pub(super) async fn rewind_points(
    inspector: &Inspector,
    group: &str,
    window: Duration,
    primaries: &[Option<Primary>],
    checkpoints: &[(Partition, Checkpoint)],
) -> Result<Vec<i64>, HookError> {
    let mut markers = HashMap::new();
    for primary in primaries.iter().flatten() {
        if checkpoints.iter().any(|(_, checkpoint)| !checkpoint.histories.contains(&primary.history())) {
            markers.insert(primary.history(), primary.read_markers(group).await?);
        }
    }
    let mut points = Vec::new();
    for (partition, checkpoint) in checkpoints {
        let marked = |markers: &HashMap<String, String>| {
            markers
                .get(&partition.to_string())?
                .strip_prefix(&format!("{:x}:", checkpoint.era))?
                .parse::<i64>()
                .ok()
        };
        let suspects = markers.iter().filter(|(history, _)| !checkpoint.histories.contains(history));
        let mut found: Vec<_> = suspects.map(|(_, markers)| marked(markers)).collect();
        if checkpoint.shards == 0 {
            found.push(Some(checkpoint.floor));
        } else if found.contains(&None) || checkpoint.has_lost_shard(&histories(primaries)) {
            found.push(Some(window_start(inspector, partition, checkpoint, window).await?));
        }
        points.push(found.into_iter().flatten().min().unwrap_or(i64::MAX));
    }
    Ok(points)
}

/// The first message within `window` of the latest one that the group has read, however long ago that was.
pub(super) async fn window_start(
    inspector: &Inspector,
    partition: &Partition,
    checkpoint: &Checkpoint,
    window: Duration,
) -> Result<i64, unstale_kafka::Error> {
    let now = SystemTime::now();
    let since = checkpoint
        .sent
        .map_or(now, from_unix_millis)
        .min(now)
        .checked_sub(window)
        .unwrap_or(SystemTime::UNIX_EPOCH);
    let offsets = inspector.offsets(std::slice::from_ref(partition), Edge::Time(since)).await?;
    Ok(offsets[partition].max(checkpoint.floor))
}
