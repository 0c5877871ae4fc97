//! A partition that this replica owns, and what it commits for it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use unstale_core::unix_millis;
use unstale_kafka::Commit;

use super::ledger::Ledger;

/// Kafka takes 4 KiB of metadata. A history that is left out only causes a needless healing.
const MAX_HISTORIES: usize = 300;

pub(super) struct Claim {
    /// New for each assignment and each jump, so that work begun before one can't acknowledge anything after it.
    pub epoch: u64,
    pub ledger: Ledger,
    pub checkpoint: Checkpoint,
}

/// What is committed with the offset, as JSON.
///
/// Invariant: every message before the offset was applied to the primaries that `histories` names, or has a
/// dead letter. A primary with any other history may have forgotten some.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// When it was committed: the group's sign of life.
    pub beat: i64,
    /// For `unstale check`, and for the other replicas.
    pub redis: String,
    /// Ties the markers in Redis to these offsets, and not to those of a topic or group of the same name.
    pub era: u32,
    /// Where the group began. Healing goes back no further.
    pub floor: i64,
    /// How far the group had come before a rewind. A bad message before it already had its letter.
    pub settled: i64,
    /// When the latest message was sent.
    pub sent: Option<i64>,
    pub histories: Vec<u32>,
    /// How many shards there were; 0 until Redis has been seen.
    pub shards: usize,
}

impl Claim {
    /// For a group that begins at `offset`, with nothing applied yet.
    pub fn fresh(offset: i64, histories: &[Option<u32>]) -> Self {
        let mut checkpoint =
            Checkpoint { era: fastrand::u32(..), floor: offset, settled: offset, ..Checkpoint::default() };
        checkpoint.trust(histories);
        Self { epoch: fastrand::u64(..), ledger: Ledger::starting_at(offset), checkpoint }
    }

    /// An offset with no checkpoint was set at the group's start, or by an operator.
    pub fn resume(commit: &Commit, histories: &[Option<u32>]) -> Self {
        let fresh = Self::fresh(commit.offset, histories);
        Self { checkpoint: serde_json::from_str(&commit.metadata).unwrap_or(fresh.checkpoint), ..fresh }
    }

    /// Starts over at `offset`, forgetting the work under way.
    pub fn jump_to(&mut self, offset: i64) {
        self.checkpoint.settled = self.checkpoint.settled.max(self.ledger.done());
        (self.epoch, self.ledger) = (fastrand::u64(..), Ledger::starting_at(offset));
    }

    pub fn commit(&self, redis: &str) -> Commit {
        let mut checkpoint = Checkpoint {
            beat: unix_millis(SystemTime::now()),
            redis: redis.into(),
            ..self.checkpoint.clone()
        };
        checkpoint.histories.truncate(MAX_HISTORIES);
        Commit {
            offset: self.ledger.done(),
            metadata: serde_json::to_string(&checkpoint).expect("it has only plain fields"),
        }
    }
}

/// `histories` has an entry for each shard, which is `None` where the shard is down.
impl Checkpoint {
    /// Whether the invariant is known to hold for these primaries. A shard that has gone may have rolled
    /// back before it gave its keys to the others.
    pub fn covers(&self, histories: &[Option<u32>]) -> bool {
        !self.has_lost_shard(histories)
            && histories.iter().flatten().all(|history| self.histories.contains(history))
    }

    pub fn has_lost_shard(&self, histories: &[Option<u32>]) -> bool {
        (1..self.shards).contains(&histories.len())
    }

    /// Stops trusting primaries that have been replaced: should one come back, it has missed deletes.
    pub fn forget_replaced(&mut self, histories: &[Option<u32>]) {
        if !histories.is_empty() && !histories.contains(&None) {
            self.histories.retain(|history| histories.contains(&Some(*history)));
        }
    }

    /// Notes that the invariant holds for these primaries.
    pub fn trust(&mut self, histories: &[Option<u32>]) {
        for history in histories.iter().flatten() {
            if !self.histories.contains(history) {
                self.histories.push(*history);
            }
            self.shards = histories.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trusting(histories: &[Option<u32>]) -> Checkpoint {
        Claim::resume(&Claim::fresh(5, histories).commit("r"), &[]).checkpoint
    }

    #[test]
    fn a_new_history_needs_healing_and_a_shard_that_is_down_does_not() {
        let checkpoint = trusting(&[Some(1), Some(2)]);
        assert!(
            checkpoint.covers(&[Some(2), Some(1)])
                && checkpoint.covers(&[Some(1), None])
                && checkpoint.covers(&[])
        );
        assert!(!checkpoint.covers(&[Some(1), Some(3)]) && !checkpoint.covers(&[None, Some(3)]));
        assert!(!checkpoint.covers(&[Some(1)]));
    }

    #[test]
    fn a_primary_that_was_replaced_is_not_trusted_on_its_return() {
        let mut checkpoint = trusting(&[Some(1)]);
        checkpoint.forget_replaced(&[None]);
        assert!(checkpoint.covers(&[Some(1)]));
        checkpoint.forget_replaced(&[Some(2)]);
        assert!(!checkpoint.covers(&[Some(1)]));
    }

    #[test]
    fn the_stored_form_stays_readable() {
        let metadata =
            r#"{"beat":1,"redis":"r","era":2,"floor":3,"settled":4,"sent":5,"histories":[6],"shards":1}"#;
        let Claim { checkpoint, ledger, .. } =
            Claim::resume(&Commit { offset: 9, metadata: metadata.into() }, &[Some(7)]);
        assert_eq!(
            (ledger.done(), checkpoint.era, checkpoint.floor, checkpoint.histories),
            (9, 2, 3, vec![6])
        );
    }

    #[test]
    fn the_largest_cluster_fits_in_a_commit() {
        let histories: Vec<_> = (0..1000).map(|shard| Some(u32::MAX - shard)).collect();
        assert!(Claim::fresh(i64::MAX, &histories).commit(&"r".repeat(300)).metadata.len() < 4096);
    }
}
