//! Finds and sends every row that nobody handed over, or that was left behind.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cursor::{Cursor, Read};
use super::health::{Health, Link};
use super::remove::Removals;
use super::send::Sender;
use super::{IN_FLIGHT_BYTES, RETRY_PAUSE, ROW_OVERHEAD, lease};
use crate::Error;
use crate::database::Session;
use crate::store::queries;

/// How long a row that was handed over is left to its writer.
const GRACE: Duration = Duration::from_secs(1);
/// How long a row that can't be sent is passed over. Shorter than its alert lives.
const STUCK_PAUSE: Duration = Duration::from_secs(10);
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const STANDBY_PAUSE: Duration = Duration::from_millis(100);

/// A page on its way: it lives until its rows are removed, or known to be unsent.
struct Claim {
    ids: Vec<i64>,
    bytes: usize,
}

pub(super) struct Sweeper<'a> {
    session: Session,
    name: &'a str,
    sender: &'a Sender,
    health: &'a Health,
    removals: Removals,
    cursor: Cursor,
    claims: Vec<Weak<Claim>>,
    /// Each gives the ids of its rows that can't be sent.
    sending: JoinSet<Vec<i64>>,
    stuck: Vec<(i64, Instant)>,
    wants_lease: bool,
    holds_lease: bool,
    next_renewal: Instant,
}

impl<'a> Sweeper<'a> {
    pub fn new(
        session: Session,
        name: &'a str,
        sender: &'a Sender,
        health: &'a Health,
        removals: Removals,
    ) -> Self {
        let now = Instant::now();
        Self {
            session,
            name,
            sender,
            health,
            removals,
            cursor: Cursor::new(now),
            claims: Vec::new(),
            sending: JoinSet::new(),
            stuck: Vec::new(),
            wants_lease: false,
            holds_lease: false,
            next_renewal: now,
        }
    }

    /// After `shutdown` it sends one last page, and frees the lease for another relay.
    pub async fn run(mut self, shutdown: &CancellationToken) {
        while !shutdown.is_cancelled() {
            let pause = self.step().await.unwrap_or_else(|error| {
                self.health.report_database(Link::Sweeper, Some(&error));
                self.set_holds_lease(false);
                self.next_renewal = Instant::now();
                RETRY_PAUSE
            });
            if !pause.is_zero() {
                shutdown.run_until_cancelled(sleep(pause)).await;
            }
        }
        if self.holds_lease && self.health.kafka_is_well() {
            self.cursor.sweep_now(Instant::now());
            let _ = self.poll().await;
        }
        self.set_holds_lease(false);
        // A successor that starts before the rows are removed sends them again.
        while self.sending.join_next().await.is_some() {}
        while self.claims.iter().any(|claim| claim.strong_count() > 0) {
            sleep(BUSY_PAUSE).await;
        }
        let _ = lease::settle(&mut self.session, self.name, false).await;
        self.session.close().await;
    }

    /// Returns how long to pause.
    async fn step(&mut self) -> Result<Duration, Error> {
        // A relay that is cut off from Kafka leaves the work to one that is not.
        let wants_lease = self.health.kafka_is_well();
        if Instant::now() >= self.next_renewal || wants_lease != self.wants_lease {
            let holds_lease = lease::settle(&mut self.session, self.name, wants_lease).await?;
            self.set_holds_lease(holds_lease);
            self.wants_lease = wants_lease;
            self.next_renewal = Instant::now() + lease::RENEW_EVERY;
        }
        let pause = if self.holds_lease { self.poll().await? } else { STANDBY_PAUSE };
        self.health.report_database(Link::Sweeper, None);
        Ok(pause.min(self.next_renewal.saturating_duration_since(Instant::now())))
    }

    fn set_holds_lease(&mut self, holds_lease: bool) {
        if holds_lease != self.holds_lease {
            tracing::info!(
                relay = self.name,
                "{} the outbox",
                if holds_lease { "sweeping" } else { "no longer sweeping" }
            );
        }
        self.holds_lease = holds_lease;
        metrics::gauge!("unstale_relay_sweeping").set(u8::from(holds_lease));
    }

    async fn poll(&mut self) -> Result<Duration, Error> {
        let now = Instant::now();
        let read = self.cursor.next(now);
        let Some(skipped) = self.ids_to_skip(&read, now) else { return Ok(BUSY_PAUSE) };
        let sql = self.select(&read, &skipped);
        let page = queries::page(&mut self.session, &sql)
            .await
            .inspect_err(|_| self.cursor.failed(&read, Instant::now()))?;
        let pause = self.cursor.advance(&read, &page, Instant::now());
        if !page.rows.is_empty() {
            let ids: Vec<_> = page.rows.iter().map(|row| row.id).collect();
            let claim = Arc::new(Claim { bytes: page.bytes + ids.len() * ROW_OVERHEAD, ids });
            self.claims.push(Arc::downgrade(&claim));
            let (sent, removals) = (self.sender.clone().send(page.rows, "sweep"), self.removals.clone());
            self.sending.spawn(async move {
                let sent = sent.await;
                removals.add(sent.confirmed, claim);
                sent.stuck
            });
        }
        Ok(pause)
    }

    /// The rows within reach of `read` that are on their way or stuck, or `None` if enough are on their way.
    fn ids_to_skip(&mut self, read: &Read, now: Instant) -> Option<Vec<i64>> {
        while let Some(stuck) = self.sending.try_join_next() {
            self.stuck.extend(stuck.into_iter().flatten().map(|id| (id, now + STUCK_PAUSE)));
        }
        self.stuck.retain(|(_, until)| now < *until);
        let claims: Vec<_> = self.claims.iter().filter_map(Weak::upgrade).collect();
        self.claims.retain(|claim| claim.strong_count() > 0);
        let has_room = claims.iter().map(|claim| claim.bytes).sum::<usize>() < IN_FLIGHT_BYTES;
        let ids = claims.iter().flat_map(|claim| &claim.ids).chain(self.stuck.iter().map(|(id, _)| id));
        has_room.then(|| ids.copied().filter(|id| Some(*id) > read.after).collect())
    }

    fn select(&self, read: &Read, skipped: &[i64]) -> String {
        let server = &self.session.server;
        let age = queries::age(server, "created_at");
        // A row from the future, as after a failover, would otherwise wait for the clock.
        let is_due = format!("(handed_over IS NULL OR abs({age}) > {})", GRACE.as_micros());
        // Rows that are not due are read once, with no intent, so that the cursor keeps up with them.
        let mut condition = format!("(id > {} OR {is_due})", read.new_after);
        if !skipped.is_empty() {
            condition += &format!(" AND {}", server.dialect.id_not_in(skipped));
        }
        queries::select(
            server,
            read.after,
            &format!("CASE WHEN {is_due} THEN intent END"),
            &condition,
            read.limit,
        )
    }
}
