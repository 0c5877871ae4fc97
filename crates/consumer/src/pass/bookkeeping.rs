//! Tells Kafka, Redis and the operator how far a pass has come.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use metrics::gauge;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use unstale_core::AlertKind;
use unstale_kafka::{LagClock, Member, Offsets, Partition};

use super::claims::Claims;
use super::heal;
use crate::consumer::Shared;

/// At most this much work is repeated after a crash.
const COMMIT_EVERY: Duration = Duration::from_millis(400);

pub(super) struct Books {
    shared: Arc<Shared>,
    group: Arc<str>,
    stored: Vec<(u64, i64)>,
    stored_at: Instant,
    committed_at: Instant,
    marked: (Vec<Option<u32>>, Vec<(String, String)>),
    marking: Option<JoinHandle<()>>,
    lag: LagClock,
}

impl Books {
    pub fn new(shared: Arc<Shared>, group: Arc<str>) -> Self {
        let now = Instant::now();
        let (stored, marked, marking, lag) = Default::default();
        Self { shared, group, stored, stored_at: now, committed_at: now, marked, marking, lag }
    }

    /// Hands the member what it is to commit, if that has changed or a sign of life is due.
    pub fn store(&mut self, claims: &Claims, member: &Member) {
        let positions = claims.owned.values().map(|claim| (claim.epoch, claim.ledger.done())).collect();
        if positions != self.stored || self.stored_at.elapsed() >= self.shared.beat_interval() {
            (self.stored, self.stored_at) = (positions, Instant::now());
            for (partition, claim) in &claims.owned {
                member.store(partition, claim.commit(self.shared.redis.name()));
            }
        }
    }

    pub fn commit_if_due(&mut self, claims: &Claims, member: &Member) {
        if self.committed_at.elapsed() >= COMMIT_EVERY {
            self.committed_at = Instant::now();
            member.commit();
            self.write_markers(claims);
        }
    }

    /// A marker that fails to be written only makes a later healing go back further.
    fn write_markers(&mut self, claims: &Claims) {
        let primaries = self.shared.redis.primaries();
        let histories = heal::histories(&primaries);
        let markers = heal::markers(&claims.owned, &histories);
        let is_new = !markers.is_empty() && (&histories, &markers) != (&self.marked.0, &self.marked.1);
        if is_new && self.marking.as_ref().is_none_or(JoinHandle::is_finished) {
            self.marked = (histories, markers.clone());
            let group = self.group.clone();
            self.marking = Some(tokio::spawn(async move {
                join_all(primaries.iter().flatten().map(|primary| primary.write_markers(&group, &markers)))
                    .await;
            }));
        }
    }

    pub fn report_lag(&mut self, claims: &Claims, ends: &Offsets) {
        let (alerts, group) = (&self.shared.alerts, &self.group);
        let done =
            |partition: &Partition| claims.owned.get(partition).map_or(i64::MAX, |claim| claim.ledger.done());
        let messages: i64 =
            ends.iter().map(|(partition, end)| end.saturating_sub(done(partition)).max(0)).sum();
        let lag = self.lag.lag(ends, done, Instant::now());
        let labels = [("group", group.clone())];
        gauge!("unstale_consumer_partitions", &labels).set(claims.owned.len() as f64);
        gauge!("unstale_consumer_lag_messages", &labels).set(messages as f64);
        gauge!("unstale_consumer_lag_seconds", &labels).set(lag);
        // Whatever holds up the first delete holds up the later ones too, and needs only one alert.
        let is_explained = **group != self.shared.config.group
            && alerts.raised().iter().any(|alert| match alert.kind {
                AlertKind::ConsumerLag => alert.subject == self.shared.config.group,
                kind => kind == AlertKind::RedisUnreachable,
            });
        let is_late = lag > alerts.config().stalled_after && !is_explained;
        let message =
            || format!("group {group} is {}s behind, with {messages} messages waiting", lag.as_secs());
        alerts.report(AlertKind::ConsumerLag, group, is_late.then(message));
    }
}
