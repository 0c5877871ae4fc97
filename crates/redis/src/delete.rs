//! Deletes the keys, hash fields and tags of many intents at once.

use std::collections::HashMap;

use redis::{Value, cmd};
use unstale_core::{Intent, Key, tag_key};

use crate::{Command, Failure, Redis, Throttle, slot};

/// How many keys or fields one command names.
const MAX_NAMES: usize = 500;

/// How a batch of deletes went.
#[derive(Debug, Default)]
pub struct Report {
    /// The failures, by the index of the intent. All that could be deleted was, also for these.
    pub failures: HashMap<usize, Failure>,
    /// How many keys and fields were there.
    pub removed: u64,
    /// How many were not.
    pub absent: u64,
}

/// A key, or a field of a hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target<'a> {
    hash: Option<&'a [u8]>,
    pub name: &'a [u8],
}

impl<'a> Target<'a> {
    pub fn key(name: &'a [u8]) -> Self {
        Self { hash: None, name }
    }

    fn redis_key(&self) -> &'a [u8] {
        self.hash.unwrap_or(self.name)
    }
}

impl Redis {
    /// Deletes all that an intent names, and returns how many keys and fields were there.
    pub async fn apply(&self, intent: &Intent, throttle: &Throttle) -> Result<u64, Failure> {
        let named = self.delete(&[intent], throttle).await;
        let scanned = self.delete_matching(&[intent], throttle).await;
        let failure = named.failures.into_values().chain(scanned.failures.into_values()).next();
        failure.map_or(Ok(named.removed + scanned.removed), Err)
    }

    /// Deletes the intents' keys, fields and tags, each once. Prefixes and patterns are left to
    /// [`delete_matching`](Self::delete_matching), which takes far longer.
    pub async fn delete(&self, intents: &[&Intent], throttle: &Throttle) -> Report {
        let tag_keys: Vec<Vec<Key>> =
            intents.iter().map(|intent| intent.tags.iter().map(|tag| tag_key(tag)).collect()).collect();
        let targets_of = |index: usize| {
            let Intent { keys, fields, .. } = intents[index];
            let fields = fields
                .iter()
                .flat_map(|(hash, fields)| fields.iter().map(|name| Target { hash: Some(hash), name }));
            keys.iter().chain(&tag_keys[index]).map(|key| Target::key(key)).chain(fields)
        };
        let mut report = Report::default();
        let failed =
            self.remove((0..intents.len()).flat_map(targets_of).collect(), throttle, &mut report).await;
        if !failed.is_empty() {
            let failure_of = |index| {
                // A refusal ends the retries, so it counts only once nothing else of the intent is in doubt.
                let failures = targets_of(index).filter_map(|target| failed.get(&target));
                failures
                    .min_by_key(|failure| matches!(failure, Failure::Refused(_)))
                    .map(|failure| (index, failure.clone()))
            };
            report.failures = (0..intents.len()).filter_map(failure_of).collect();
        }
        report
    }

    /// Removes the targets, adds to the report's counts, and returns those that failed.
    pub(crate) async fn remove<'a>(
        &self,
        targets: Vec<Target<'a>>,
        throttle: &Throttle,
        report: &mut Report,
    ) -> HashMap<Target<'a>, Failure> {
        if targets.is_empty() {
            return HashMap::new();
        }
        let is_cluster = match self.is_cluster().await {
            Ok(is_cluster) => is_cluster,
            Err(failure) => return targets.into_iter().map(|target| (target, failure.clone())).collect(),
        };
        let slot_of = |target: &Target| if is_cluster { slot(target.redis_key()) } else { 0 };
        let mut targets: Vec<_> = targets.into_iter().map(|target| (slot_of(&target), target)).collect();
        targets.sort_unstable();
        targets.dedup();
        let mut failed = HashMap::new();
        for step in targets.chunks(throttle.step()) {
            throttle.admit(step.len()).await;
            let alike = step.chunk_by(|(a_slot, a), (b_slot, b)| (a_slot, a.hash) == (b_slot, b.hash));
            let mut groups: Vec<_> = alike.flat_map(|group| group.chunks(MAX_NAMES)).collect();
            while !groups.is_empty() {
                let commands: Vec<_> = groups.iter().map(|group| command(group)).collect();
                let results = self.query_all(&commands).await;
                for (group, result) in std::mem::take(&mut groups).into_iter().zip(results) {
                    match result {
                        Ok(reply) => report.count(group.len(), &reply),
                        // One forbidden or migrating key fails its whole command, so each is tried alone.
                        Err(failure)
                            if group.len() > 1 && group[0].1.hash.is_none() && is_selective(&failure) =>
                        {
                            groups.extend(group.chunks(1));
                        }
                        Err(failure) => {
                            failed.extend(group.iter().map(|(_, target)| (*target, failure.clone())))
                        }
                    }
                }
            }
        }
        failed
    }
}

fn is_selective(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(_))
        || matches!(failure, Failure::Interrupted(cause) if cause.contains("TRYAGAIN"))
}

fn command<'a>(group: &[(u16, Target<'a>)]) -> Command<'a> {
    let first = group[0].1;
    // UNLINK frees a large value in the background, where DEL would stop the server.
    let mut cmd = first.hash.map_or_else(|| cmd("UNLINK"), |hash| cmd("HDEL").arg(hash).take());
    for (_, target) in group {
        cmd.arg(target.name);
    }
    Command { key: first.redis_key(), cmd }
}

impl Report {
    fn count(&mut self, named: usize, reply: &Value) {
        let removed = if let Value::Int(removed) = reply { *removed as u64 } else { 0 };
        self.removed += removed;
        self.absent += (named as u64).saturating_sub(removed);
    }
}
