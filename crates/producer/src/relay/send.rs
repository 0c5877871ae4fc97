//! Sends rows, and finds out which of them Kafka has confirmed.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use unstale_kafka::{Meta, Publisher, SendError};

use super::health::Health;
use super::pack::pack;
use crate::Row;
use crate::database::RowKey;

/// Kafka counts as down once it has confirmed nothing for this long, well before the messages time out.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Sender {
    publisher: Publisher,
    health: Arc<Health>,
    confirmations: Arc<AtomicU64>,
}

/// A row that is in neither list has failed for now, and is left to the sweep.
#[derive(Default)]
pub(super) struct Sent {
    pub confirmed: Vec<RowKey>,
    /// The ids of those that have a part which Kafka will never take.
    pub stuck: Vec<i64>,
}

impl Sender {
    pub fn new(publisher: Publisher, health: Arc<Health>) -> Self {
        Self { publisher, health, confirmations: Arc::default() }
    }

    /// `path` is the label under which the rows are counted.
    pub async fn send(self, rows: Vec<Row>, path: &'static str) -> Sent {
        let this = &self;
        let deliveries = pack(rows)
            .into_iter()
            .map(|parcel| async move { (this.deliver(parcel.payload, &parcel.meta).await, parcel.rows) });
        let mut sent = Sent::default();
        for (result, rows) in self.watch(join_all(deliveries)).await {
            match result {
                Ok(()) => sent.confirmed.extend(rows),
                Err(SendError::TooLarge) => sent.stuck.extend(rows.iter().map(|row| row.id)),
                Err(_) => metrics::counter!("unstale_relay_send_failures_total").increment(rows.len() as u64),
            }
        }
        if let Some(id) = sent.stuck.first() {
            self.health.report_stuck(*id);
        }
        metrics::counter!("unstale_relay_rows_sent_total", "path" => path)
            .increment(sent.confirmed.len() as u64);
        sent
    }

    async fn watch<T>(&self, deliveries: impl Future<Output = T>) -> T {
        let mut deliveries = pin!(deliveries);
        loop {
            let before = self.confirmations.load(Relaxed);
            match timeout(PATIENCE, &mut deliveries).await {
                Ok(result) => return result,
                Err(_) if self.confirmations.load(Relaxed) == before => {
                    self.health.readiness.set_kafka_is_well(false)
                }
                Err(_) => {}
            }
        }
    }

    async fn deliver(&self, payload: String, meta: &Meta) -> Result<(), SendError> {
        let confirmed = || {
            self.confirmations.fetch_add(1, Relaxed);
            self.health.readiness.set_kafka_is_well(true);
        };
        let result = self.publisher.deliver_intents(&mut vec![payload], meta, confirmed).await;
        // The alert comes from the publisher's own record of it.
        if let Err(SendError::Failed(_)) = result {
            self.health.readiness.set_kafka_is_well(false);
        }
        result
    }
}
