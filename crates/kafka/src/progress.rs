//! How far a group has come, and when it last showed a sign of life.

use std::time::SystemTime;

use serde::Deserialize;
use unstale_core::from_unix_millis;

use crate::{Commit, Edge, Error, Inspector, Partition};

/// One partition, as one group has left it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionProgress {
    /// Which partition.
    pub partition: Partition,
    /// Its oldest message.
    pub start: i64,
    /// Where its next message will go.
    pub end: i64,
    /// The group's first unfinished message, if it has committed.
    pub committed: Option<i64>,
    /// Where the group began, or was last put by an operator, if it has committed.
    pub began: Option<i64>,
    /// When its owner last committed, by that machine's clock. A running one does every few seconds.
    pub beat: Option<SystemTime>,
    /// The Redis that its owner deletes from, without credentials.
    pub redis: Option<String>,
}

/// The part of a commit's metadata that others read.
#[derive(Default, Deserialize)]
pub(crate) struct Signs {
    pub beat: Option<i64>,
    redis: Option<String>,
    floor: Option<i64>,
}

impl Signs {
    pub fn of(commit: Option<&Commit>) -> Self {
        commit.and_then(|commit| serde_json::from_str(&commit.metadata).ok()).unwrap_or_default()
    }
}

impl PartitionProgress {
    /// The first message that the group has yet to finish.
    pub fn next(&self) -> i64 {
        self.committed.unwrap_or(self.start).max(self.start).min(self.end)
    }

    /// How many messages it has yet to finish.
    pub fn lag(&self) -> u64 {
        self.end.abs_diff(self.next())
    }
}

impl Inspector {
    /// The group's progress in each partition of a topic, or of those that match a pattern.
    pub async fn progress(&self, topic: &str) -> Result<Vec<PartitionProgress>, Error> {
        let partitions = self.partitions(topic).await?;
        let commits = self.committed(&partitions).await?;
        let starts = self.offsets(&partitions, Edge::Start).await?;
        let ends = self.offsets(&partitions, Edge::End).await?;
        let progress = starts.into_iter().zip(ends.into_values()).map(|((partition, start), end)| {
            let commit = commits.get(&partition);
            let Signs { beat, redis, floor } = Signs::of(commit);
            let committed = commit.map(|commit| commit.offset);
            let (began, beat) = (floor.or(committed), beat.map(from_unix_millis));
            PartitionProgress { partition, start, end, committed, began, beat, redis }
        });
        Ok(progress.collect())
    }

    /// When the oldest message that the group has yet to finish was sent. It reads that message.
    pub async fn oldest_unfinished(
        &self,
        progress: &[PartitionProgress],
    ) -> Result<Option<SystemTime>, Error> {
        let firsts = |ahead| {
            progress.iter().map(|own| (own.partition.clone(), own.end.min(own.next() + ahead))).collect()
        };
        // A transaction's marker takes an offset too.
        let (mut scan, mut times) = (self.kafka.scan(firsts(0), Some(firsts(2))), Vec::new());
        while let Some(message) = scan.next().await? {
            times.extend(message.sent);
        }
        Ok(times.into_iter().min())
    }
}
