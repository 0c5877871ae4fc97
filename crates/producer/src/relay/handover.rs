//! The short way from a commit to Kafka: in memory, with no poll.

use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::health::Readiness;
use super::remove::Removals;
use super::send::Sender;
use super::{IN_FLIGHT_BYTES, ROW_OVERHEAD, random};
use crate::Row;
use crate::store::queries::PAGE_ROWS;

pub(super) type Inbox = UnboundedReceiver<(Row, OwnedSemaphorePermit)>;

/// The writers' end.
#[derive(Clone)]
pub(crate) struct Handover {
    readiness: Readiness,
    /// Bounds the queue, and all that follows until the rows are removed.
    room: Arc<Semaphore>,
    queue: UnboundedSender<(Row, OwnedSemaphorePermit)>,
}

/// The relay's promise to take one row.
pub(crate) struct Slot<'a> {
    /// The row's `handed_over`.
    pub stamp: i64,
    room: OwnedSemaphorePermit,
    handover: &'a Handover,
}

impl Handover {
    pub(super) fn new(readiness: Readiness) -> (Self, Inbox) {
        let (queue, inbox) = unbounded_channel();
        (Self { readiness, room: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)), queue }, inbox)
    }

    /// Never waits. Without a slot the row is an ordinary one, which the sweep sends at once.
    pub fn reserve(&self, bytes: usize) -> Option<Slot<'_>> {
        if !self.readiness.is_ready() || self.queue.is_closed() {
            return None;
        }
        let room = self.room.clone().try_acquire_many_owned((bytes + ROW_OVERHEAD).try_into().ok()?).ok()?;
        Some(Slot { stamp: random() as i64, room, handover: self })
    }
}

impl Slot<'_> {
    /// If the relay has stopped meanwhile, the row stays for another's sweep.
    pub fn send(self, row: Row) {
        let _ = self.handover.queue.send((row, self.room));
    }
}

/// Sends what is handed over. After `shutdown` it takes no more, and returns when all it had is sent.
pub(super) async fn run(mut inbox: Inbox, sender: &Sender, removals: Removals, shutdown: &CancellationToken) {
    let (mut batch, mut sending) = (Vec::new(), JoinSet::new());
    loop {
        tokio::select! {
            count = inbox.recv_many(&mut batch, PAGE_ROWS) => if count == 0 { break },
            () = shutdown.cancelled(), if !inbox.is_closed() => {
                inbox.close();
                continue;
            }
        }
        let (rows, room): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let (sent, removals) = (sender.clone().send(rows, "handover"), removals.clone());
        sending.spawn(async move { removals.add(sent.await.confirmed, room) });
        while sending.try_join_next().is_some() {}
    }
    sending.join_all().await;
}
