//! Carries intents from the reader of a log to Kafka. The publisher takes all that has gathered whenever it
//! is free, so a lone row never waits and a backlog goes in large messages.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use unstale_core::AlertKind;

use super::Sink;
use crate::{Error, Outcome};

/// The reader waits once a batch has this many rows, or was made from this much of the log.
const MAX_ROWS: u64 = 4000;
const MAX_LOG_BYTES: usize = 4 << 20;
const BATCHES_IN_FLIGHT: usize = 3;

pub(super) struct Batch<T, P> {
    pub outcome: Outcome,
    pub rows: u64,
    /// Includes what no rule names, or a long run of that would keep the publisher from its turn.
    pub log_bytes: usize,
    /// When the first of its transactions committed.
    pub committed: Option<SystemTime>,
    /// What queries must be able to see before the intent may go.
    transactions: Vec<T>,
    /// Where to go on from once Kafka has it.
    pub position: Option<P>,
}

impl<T, P> Default for Batch<T, P> {
    fn default() -> Self {
        let (outcome, transactions) = Default::default();
        Self { outcome, rows: 0, log_bytes: 0, committed: None, transactions, position: None }
    }
}

impl<T: PartialEq + Clone, P> Batch<T, P> {
    /// Notes that the outcome has a share of this transaction.
    pub fn waits_for(&mut self, transaction: &T, committed: SystemTime) {
        if self.transactions.last() != Some(transaction) {
            self.transactions.push(transaction.clone());
            self.committed.get_or_insert(committed);
        }
    }
}

pub(super) struct Pipe<T, P> {
    batch: Mutex<Batch<T, P>>,
    filled: Notify,
    emptied: Notify,
}

impl<T, P> Pipe<T, P> {
    pub fn new() -> Self {
        Self { batch: Mutex::default(), filled: Notify::new(), emptied: Notify::new() }
    }

    /// Adds to the batch, and waits while it is full.
    pub async fn add<R>(&self, add: impl FnOnce(&mut Batch<T, P>) -> R) -> R {
        let result = add(&mut self.batch.lock());
        self.filled.notify_one();
        while self.is_full() {
            self.emptied.notified().await;
        }
        result
    }

    fn is_full(&self) -> bool {
        let batch = self.batch.lock();
        batch.rows >= MAX_ROWS
            || batch.log_bytes >= MAX_LOG_BYTES
            || batch.transactions.len() >= MAX_ROWS as usize
    }

    async fn take(&self) -> Batch<T, P> {
        self.filled.notified().await;
        self.emptied.notify_one();
        std::mem::take(&mut self.batch.lock())
    }

    /// Publishes batches as they fill. `unseen` is given transactions and returns those that queries can't
    /// see yet; `confirm` is given positions, in order.
    pub async fn publish<F: Future<Output = Result<Vec<T>, Error>>>(
        &self,
        sink: &Sink,
        unseen: impl Fn(Vec<T>) -> F,
        confirm: impl Fn(P),
    ) -> Result<!, Error> {
        let mut sent = FuturesOrdered::new();
        let mut next = pin!(self.take_visible(sink, &unseen));
        loop {
            tokio::select! {
                biased;
                // Invariant: the position moves only after Kafka has confirmed everything before it.
                Some(position) = sent.next() => Option::into_iter(position).for_each(&confirm),
                batch = &mut next, if sent.len() < BATCHES_IN_FLIGHT => {
                    let Batch { outcome, rows, committed, position, .. } = batch?;
                    sent.push_back(async move {
                        sink.send(outcome, rows, committed).await;
                        position
                    });
                    next.set(self.take_visible(sink, &unseen));
                }
            }
        }
    }

    async fn take_visible<F: Future<Output = Result<Vec<T>, Error>>>(
        &self,
        sink: &Sink,
        unseen: &impl Fn(Vec<T>) -> F,
    ) -> Result<Batch<T, P>, Error> {
        let mut batch = self.take().await;
        // Invariant: a delete starts after its commit is visible, or a reader could refill the old value.
        wait_until_seen(sink, std::mem::take(&mut batch.transactions), unseen).await?;
        Ok(batch)
    }
}

pub(super) async fn wait_until_seen<T, F: Future<Output = Result<Vec<T>, Error>>>(
    sink: &Sink,
    mut transactions: Vec<T>,
    unseen: &impl Fn(Vec<T>) -> F,
) -> Result<(), Error> {
    let start = Instant::now();
    while !transactions.is_empty() {
        // A commit is usually microseconds from done, and the shortest sleep takes a millisecond.
        let waited = start.elapsed();
        if waited > Duration::from_millis(2) {
            tokio::time::sleep((waited / 8).min(Duration::from_millis(50))).await;
        }
        if waited > sink.stalled_after() {
            let cause =
                "a commit is in the log, but queries can't see it yet; is a synchronous standby down?";
            sink.report(AlertKind::CaptureStalled, &sink.context.name, Some(cause.into()));
        }
        transactions = unseen(transactions).await?;
    }
    Ok(())
}
