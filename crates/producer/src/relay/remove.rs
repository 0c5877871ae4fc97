//! Removes the rows that Kafka has confirmed, in batches, and measures what is left.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout_at};

use super::RETRY_PAUSE;
use super::health::{Health, Link};
use crate::Error;
use crate::database::{RowKey, Session};
use crate::store::queries::{self, PAGE_ROWS};

/// How long a confirmed row waits for others to share its `DELETE`.
const LINGER: Duration = Duration::from_millis(50);
const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// Counting further would hold up the removals just when they matter.
const MAX_COUNT: i64 = 1_000_000;

pub(super) struct Removal {
    rows: Vec<RowKey>,
    _guard: Box<dyn Send + Sync>,
}

#[derive(Clone)]
pub(super) struct Removals(UnboundedSender<Removal>);

impl Removals {
    pub fn new() -> (Self, UnboundedReceiver<Removal>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }

    /// Invariant: only for rows that Kafka has confirmed. `guard` is dropped once they are gone, which is what
    /// bounds this queue.
    pub fn add(&self, rows: Vec<RowKey>, guard: impl Send + Sync + 'static) {
        if !rows.is_empty() {
            let _ = self.0.send(Removal { rows, _guard: Box::new(guard) });
        }
    }
}

/// Returns when every [`Removals`] is dropped and their rows are gone.
pub(super) async fn run(mut session: Session, mut queue: UnboundedReceiver<Removal>, health: &Health) {
    let mut next_measure = Instant::now();
    loop {
        if Instant::now() >= next_measure {
            let began = Instant::now();
            let backlog = queries::backlog(&mut session, MAX_COUNT).await;
            health.report_database(Link::Remover, backlog.as_ref().err());
            let cost = backlog.map_or(Duration::ZERO, |backlog| {
                health.report_backlog(backlog);
                began.elapsed()
            });
            next_measure = Instant::now() + (cost * 50).clamp(MEASURE_EVERY, MEASURE_EVERY * 10);
        }
        let first = match timeout_at(next_measure, queue.recv()).await {
            Ok(Some(first)) => first,
            Ok(None) => return session.close().await,
            Err(_) => continue,
        };
        let (mut rows, mut batch) = (first.rows.clone(), vec![first]);
        if rows.len() < PAGE_ROWS && queue.is_empty() {
            sleep(LINGER).await;
        }
        while rows.len() < PAGE_ROWS
            && let Ok(more) = queue.try_recv()
        {
            rows.extend(&more.rows);
            batch.push(more);
        }
        rows.sort_unstable();
        // Giving up would have the sweep send these rows again and again.
        while let Err(error) = delete(&mut session, &rows).await {
            health.report_database(Link::Remover, Some(&error));
            sleep(RETRY_PAUSE).await;
        }
        health.report_database(Link::Remover, None);
    }
}

async fn delete(session: &mut Session, rows: &[RowKey]) -> Result<(), Error> {
    let dialect = session.server.dialect;
    let stamp = format!("coalesce(handed_over, {})", dialect.micros("created_at"));
    let delete = dialect.delete(&session.server.outbox(), &stamp, rows);
    session.on_primary(&format!("{}{delete};", dialect.relaxed()), "NULL").await.map(drop)
}
