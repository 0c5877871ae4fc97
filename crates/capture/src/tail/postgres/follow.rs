//! Reads the slot.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent};
use tokio::sync::Mutex;
use tokio::time::{Instant, interval, sleep};

use super::pgoutput::{self, Message};
use super::server::Session;
use super::table::Table;
use super::{Wal, catalog};
use crate::Error;
use crate::tail::Sink;
use crate::tail::batch::{Pipe, wait_until_seen};
use crate::tail::thread::nap;

/// PostgreSQL counts from 2000.
const EPOCH: Duration = Duration::from_secs(946_684_800);

const TICK: Duration = Duration::from_millis(100);
/// The messages that begin and end a transaction.
const COMMIT_BYTES: usize = 47;

struct Follower<'a> {
    wal: &'a Wal,
    session: Mutex<Session>,
    snapshot: parking_lot::Mutex<Option<Snapshot>>,
    pipe: Pipe<u32, Lsn>,
    confirmed: AtomicU64,
}

pub(super) async fn follow(wal: &Wal, session: Session, sink: &Sink) -> Result<(), Error> {
    let start = async {
        let mut client = ReplicationClient::connect(wal.server.replication()).await?;
        client.wait_started().await.map(|()| client)
    };
    let start = async { start.await.map_err(|error| wal.server.classify(&error)) };
    let client = wal.context.within(wal.context.timeout, start).await?;
    sink.enter(Ok(true));
    let own = Follower {
        wal,
        session: session.into(),
        snapshot: None.into(),
        pipe: Pipe::new(),
        confirmed: 0.into(),
    };
    let confirm = |lsn: Lsn| _ = own.confirmed.fetch_max(lsn.as_u64(), Ordering::Relaxed);
    // The reader goes first, so that the publisher finds all that has arrived.
    let Err(error) = tokio::select! {
        biased;
        result = own.read(client, sink) => result,
        result = own.pipe.publish(sink, |transactions| own.unseen(transactions), confirm) => result,
        result = own.keep_watch() => result,
    };
    *wal.context.nap.lock() = Duration::ZERO;
    Err(error)
}

impl Follower<'_> {
    async fn read(&self, mut client: ReplicationClient, sink: &Sink) -> Result<!, Error> {
        let Wal { server, context } = self.wal;
        let unreadable = || Error::LogLost(context.says("it sent a change that can't be read"));
        let mut tables = HashMap::new();
        let mut transaction: Option<u32> = None;
        let mut last_commit = SystemTime::now();
        let (mut tick, mut last_heard, mut heard) = (interval(TICK), Instant::now(), 0);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                biased;
                _ = tick.tick() => {
                    client.update_applied_lsn(Lsn(self.confirmed.load(Ordering::Relaxed)));
                    let lag = last_commit.elapsed().unwrap_or_default();
                    *context.nap.lock() = nap(f64::from(heard) / TICK.as_secs_f64(), lag);
                    if std::mem::take(&mut heard) > 0 {
                        last_heard = Instant::now();
                    } else if last_heard.elapsed() > context.patience() {
                        return Err(Error::Unreachable(context.says("the log's connection has gone silent")));
                    }
                    continue;
                }
                event = client.recv() => event.map_err(|error| server.classify(&error))?,
            };
            heard += 1;
            match event.ok_or_else(|| Error::Unreachable(context.says("it closed the connection")))? {
                ReplicationEvent::Begin { xid, commit_time_micros, .. } => {
                    last_commit =
                        UNIX_EPOCH + EPOCH + Duration::from_micros(commit_time_micros.max(0) as u64);
                    transaction = Some(xid);
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    transaction = None;
                    let added = self.pipe.add(|batch| {
                        (batch.position, batch.log_bytes) = (Some(end_lsn), batch.log_bytes + COMMIT_BYTES);
                    });
                    added.await;
                }
                // All before this place has been sent. Confirming it keeps an idle slot from holding the log.
                ReplicationEvent::KeepAlive { wal_end, .. } if transaction.is_none() => {
                    self.pipe.add(|batch| batch.position = batch.position.max(Some(wal_end))).await;
                }
                ReplicationEvent::XLogData { data, .. } => match pgoutput::parse(&data)
                    .ok_or_else(unreadable)?
                {
                    Message::Relation(relation) => {
                        // The catalogue is asked whose partition it is, which this very transaction may have changed.
                        let open = transaction.into_iter().collect();
                        wait_until_seen(sink, open, &|transactions| self.unseen(transactions)).await?;
                        let id = relation.id;
                        tables.insert(
                            id,
                            Table::new(relation, context, &mut *self.session.lock().await).await?,
                        );
                    }
                    Message::Other => {}
                    message => {
                        let xid = transaction.ok_or_else(unreadable)?;
                        let added = self.pipe.add(|batch| {
                            batch.waits_for(&xid, last_commit);
                            (batch.rows, batch.log_bytes) = (batch.rows + 1, batch.log_bytes + data.len());
                            apply(&message, &tables, &mut batch.outcome)
                        });
                        added.await.ok_or_else(unreadable)?;
                    }
                },
                _ => {}
            }
        }
    }

    /// What one snapshot sees, every later one does, so a backlog needs hardly any queries.
    async fn unseen(&self, mut transactions: Vec<u32>) -> Result<Vec<u32>, Error> {
        let mut pass_over_seen = || {
            self.snapshot.lock().iter().for_each(|snapshot| transactions.retain(|&xid| !snapshot.sees(xid)));
            transactions.is_empty()
        };
        if !pass_over_seen() {
            let text: String = self.session.lock().await.value("select pg_current_snapshot()::text").await?;
            *self.snapshot.lock() = Snapshot::parse(&text);
            pass_over_seen();
        }
        Ok(transactions)
    }

    async fn keep_watch(&self) -> Result<!, Error> {
        loop {
            sleep(Duration::from_secs(2)).await;
            let mut session = self.session.lock().await;
            catalog::refuse_synchronous(&mut session).await?;
            metrics::gauge!("unstale_capture_behind")
                .set(self.wal.slot(&mut session).await?.bytes_behind as f64);
            // Ids wrap around, so an old snapshot would in the end seem to see new transactions.
            *self.snapshot.lock() = None;
        }
    }
}

fn apply(message: &Message, tables: &HashMap<u32, Table>, outcome: &mut crate::Outcome) -> Option<()> {
    match message {
        Message::Change { relation, old, new } => tables.get(relation)?.change(old, new.as_deref(), outcome),
        Message::Truncate(relations) => {
            for relation in relations {
                tables.get(relation)?.truncate(outcome);
            }
        }
        Message::Relation(_) | Message::Other => {}
    }
    Some(())
}

/// `pg_visible_in_snapshot`, for the 32-bit ids in the log.
struct Snapshot {
    next: u32,
    running: Vec<u32>,
}

impl Snapshot {
    fn parse(text: &str) -> Option<Self> {
        let mut ids =
            text.split([':', ',']).skip(1).filter_map(|id| id.parse::<u64>().ok()).map(|id| id as u32);
        Some(Self { next: ids.next()?, running: ids.collect() })
    }

    fn sees(&self, xid: u32) -> bool {
        self.next.wrapping_sub(xid).cast_signed() > 0 && !self.running.contains(&xid)
    }
}

#[test]
fn a_snapshot_sees_what_has_ended_also_across_the_wrap() {
    let snapshot = Snapshot::parse("4294967290:4294967306:4294967290,4294967301").unwrap();
    let seen = [u32::MAX - 6, u32::MAX - 5, u32::MAX, 5, 9, 10].map(|xid| snapshot.sees(xid));
    assert_eq!(seen, [true, false, true, false, true, false]);
}
