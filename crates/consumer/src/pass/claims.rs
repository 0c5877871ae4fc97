//! The partitions that this replica owns in one group, and every way in which their positions jump:
//! on assignment, after a rollback in Redis, and when Kafka no longer has an offset. Each jump needs answers
//! from the servers, so it is an *errand*, which runs beside the deletes and returns a change to apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use unstale_core::{AlertKind, HookError};
use unstale_kafka::{Edge, Inspector, Partition};

use super::claim::{Checkpoint, Claim};
use super::heal;
use crate::consumer::Shared;

pub(super) type Errand = BoxFuture<'static, Result<Outcome, HookError>>;
pub(super) type Outcome = Box<dyn FnOnce(&mut Claims) + Send>;

pub(super) struct Claims {
    pub owned: BTreeMap<Partition, Claim>,
    /// Assigned, but the position is not known yet.
    unplaced: BTreeSet<Partition>,
    /// Whether Kafka lacks an offset that was to be read. Nothing is read until it is known which.
    pub is_out_of_range: bool,
    /// The partitions whose reading must stop, because they were lost or have jumped.
    pub moved: Vec<Partition>,
    shared: Arc<Shared>,
    group: Arc<str>,
    inspector: Inspector,
}

impl Claims {
    pub fn new(shared: Arc<Shared>, group: Arc<str>, inspector: Inspector) -> Self {
        Self {
            owned: BTreeMap::new(),
            unplaced: BTreeSet::new(),
            is_out_of_range: false,
            moved: Vec::new(),
            shared,
            group,
            inspector,
        }
    }

    pub fn gain(&mut self, partition: Partition) {
        // A source's pattern may match it.
        if *partition.topic != *self.shared.kafka.dead_letter_topic() {
            self.unplaced.insert(partition);
        }
    }

    pub fn lose(&mut self, partition: Partition) {
        self.unplaced.remove(&partition);
        self.owned.remove(&partition);
        self.moved.push(partition);
    }

    /// Looks at Redis's primaries. Call it before acknowledging a delete, which may have gone to a new one.
    pub fn observe(&mut self) -> Vec<Option<u32>> {
        let histories = heal::histories(&self.shared.redis.primaries());
        self.owned.values_mut().for_each(|claim| claim.checkpoint.forget_replaced(&histories));
        histories
    }

    /// The most urgent errand, if any is needed.
    pub fn errand(&self) -> Option<Errand> {
        if self.is_out_of_range {
            Some(self.return_to_range())
        } else if !self.unplaced.is_empty() {
            Some(self.place())
        } else {
            self.heal()
        }
    }

    fn place(&self) -> Errand {
        let (inspector, partitions) = (self.inspector.clone(), Vec::from_iter(self.unplaced.iter().cloned()));
        async move {
            let commits = inspector.committed(&partitions).await?;
            let starts = inspector.offsets(&partitions, Edge::Start).await?;
            let ends = inspector.offsets(&partitions, Edge::End).await?;
            Ok(Box::new(move |claims: &mut Self| {
                let histories = claims.observe();
                for partition in partitions {
                    if claims.unplaced.remove(&partition) {
                        let (start, end) = (starts[&partition], ends[&partition]);
                        let resumed = commits.get(&partition).map(|commit| Claim::resume(commit, &histories));
                        claims.owned.insert(
                            partition.clone(),
                            resumed.unwrap_or_else(|| Claim::fresh(start, &histories)),
                        );
                        claims.keep_within(&partition, start, end);
                    }
                }
                tracing::info!(group = &*claims.group, partitions = claims.owned.len(), "assigned");
            }) as Outcome)
        }
        .boxed()
    }

    fn return_to_range(&self) -> Errand {
        let (inspector, window) = (self.inspector.clone(), self.shared.config.heal_window);
        let checkpoints = self.checkpoints(|_| true);
        async move {
            let partitions = Vec::from_iter(checkpoints.iter().map(|(partition, _)| partition.clone()));
            let starts = inspector.offsets(&partitions, Edge::Start).await?;
            let ends = inspector.offsets(&partitions, Edge::End).await?;
            let mut window_starts = Vec::new();
            for (partition, checkpoint) in &checkpoints {
                window_starts.push(heal::window_start(&inspector, partition, checkpoint, window).await?);
            }
            Ok(Box::new(move |claims: &mut Self| {
                claims.is_out_of_range = false;
                let strayed =
                    partitions.iter().filter(|own| claims.keep_within(own, starts[own], ends[own])).count();
                if strayed == 0 {
                    // A log was cut short and has grown again, so some offsets now hold messages that were not read.
                    for (partition, start) in partitions.iter().zip(window_starts) {
                        claims.rewind(partition, start);
                    }
                }
            }) as Outcome)
        }
        .boxed()
    }

    fn heal(&self) -> Option<Errand> {
        let primaries = self.shared.redis.primaries();
        let histories = heal::histories(&primaries);
        let checkpoints = Some(self.checkpoints(|checkpoint| !checkpoint.covers(&histories)))
            .filter(|all| !all.is_empty())?;
        let (inspector, group, window) =
            (self.inspector.clone(), self.group.clone(), self.shared.config.heal_window);
        let errand = async move {
            let points = heal::rewind_points(&inspector, &group, window, &primaries, &checkpoints).await?;
            Ok(Box::new(move |claims: &mut Self| {
                // Only errands add claims, one at a time, so a partition that is still owned is the same claim.
                let mut repeated = 0;
                for ((partition, _), point) in checkpoints.iter().zip(points) {
                    repeated += claims.rewind(partition, point);
                    claims
                        .owned
                        .get_mut(partition)
                        .into_iter()
                        .for_each(|claim| claim.checkpoint.trust(&histories));
                }
                claims.report_healing(repeated);
            }) as Outcome)
        };
        Some(errand.boxed())
    }

    fn checkpoints(&self, is_wanted: impl Fn(&Checkpoint) -> bool) -> Vec<(Partition, Checkpoint)> {
        let wanted = self.owned.iter().filter(|(_, claim)| is_wanted(&claim.checkpoint));
        wanted.map(|(partition, claim)| (partition.clone(), claim.checkpoint.clone())).collect()
    }

    /// Repeats everything from `offset` on, and the work under way. Returns how many finished messages that is.
    fn rewind(&mut self, partition: &Partition, offset: i64) -> u64 {
        let Some(claim) = self.owned.get_mut(partition) else { return 0 };
        let done = claim.ledger.done();
        claim.jump_to(offset.min(done));
        self.moved.push(partition.clone());
        done.abs_diff(claim.ledger.done())
    }

    /// Moves a partition whose next offset Kafka does not have, and returns whether it did.
    fn keep_within(&mut self, partition: &Partition, start: i64, end: i64) -> bool {
        let histories = self.observe();
        let Some(claim) = self.owned.get_mut(partition) else { return false };
        let (next, group) = (claim.ledger.next(), &self.group);
        let message = if next < start {
            claim.ledger.skip_to(start);
            metrics::counter!("unstale_intents_lost_total", "group" => group.clone())
                .increment(start.abs_diff(next));
            format!(
                "Kafka removed offsets {next} to {} of {partition} before group {group} had read them",
                start - 1
            )
        } else if next > end {
            *claim = Claim::fresh(start, &histories);
            format!(
                "{partition} was replaced or cut back from offset {next} to {end}; group {group} reads it anew"
            )
        } else {
            return false;
        };
        self.moved.push(partition.clone());
        self.shared.alerts.event(AlertKind::IntentsLost, &format!("{group} {partition}"), message);
        true
    }

    fn report_healing(&self, repeated: u64) {
        let (redis, group) = (self.shared.redis.name(), &self.group);
        if repeated > 0 {
            metrics::counter!("unstale_rollbacks_healed_total", "group" => group.clone()).increment(1);
            let message = format!(
                "Redis at {redis} may have forgotten deletes, so group {group} repeats {repeated} messages"
            );
            self.shared.alerts.event(AlertKind::RollbackHealed, redis, message);
        }
    }
}
