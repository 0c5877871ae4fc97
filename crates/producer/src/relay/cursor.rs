//! Decides which part of the outbox to read next, and when. It does no I/O and is handed the time.
//!
//! Reading from the head is always right, but slow while an old snapshot pins removed rows. So polls start near
//! the last id seen, and a sweep from the head, every few seconds, finds whatever committed later still.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::queries::{PAGE_BYTES, PAGE_ROWS, Page};

/// How far behind the last id a poll starts, since transactions don't commit in the order of their ids.
const LOOK_BACK: i64 = 1000;
/// In effect the timer's next tick, a millisecond away at most.
const BUSY_PAUSE: Duration = Duration::from_micros(100);
const IDLE_PAUSE: Duration = Duration::from_millis(25);
const MIN_SWEEP_PAUSE: Duration = Duration::from_secs(1);
const MAX_SWEEP_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Cursor {
    last_id: i64,
    /// The last page was full, so the next follows straight on.
    is_behind: bool,
    limit: usize,
    next_sweep: Instant,
    last_found: Instant,
}

pub(super) struct Read {
    /// Where to start, or `None` for the head.
    pub after: Option<i64>,
    /// Rows above this id have not been seen.
    pub new_after: i64,
    pub limit: usize,
    began: Instant,
}

impl Cursor {
    pub fn new(now: Instant) -> Self {
        Self { last_id: 0, is_behind: false, limit: PAGE_ROWS, next_sweep: now, last_found: now }
    }

    pub fn sweep_now(&mut self, now: Instant) {
        self.next_sweep = now;
    }

    pub fn next(&self, now: Instant) -> Read {
        let look_back = if self.is_behind { 0 } else { LOOK_BACK };
        let after = (now < self.next_sweep).then(|| self.last_id.saturating_sub(look_back));
        Read { after, new_after: self.last_id, limit: self.limit, began: now }
    }

    /// Takes note of what `read` found, and returns how long to pause.
    pub fn advance(&mut self, read: &Read, page: &Page, now: Instant) -> Duration {
        let cost = now - read.began;
        if read.after.is_none() {
            self.next_sweep = now + (cost * 20).clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE);
        }
        // This also moves back, as it must when ids start again lower.
        self.last_id = page.last_id.unwrap_or(self.last_id);
        self.is_behind = page.seen >= read.limit || page.bytes >= PAGE_BYTES;
        if !page.rows.is_empty() {
            self.last_found = now;
            // Aims below the size at which a page is cut off, since that costs a connection.
            let fitting = PAGE_BYTES / 2 / (page.bytes / page.rows.len()).max(1);
            self.limit = fitting.min(self.limit * 2).clamp(1, PAGE_ROWS);
        }
        if self.is_behind {
            return Duration::ZERO;
        }
        // Polls that have become dear are spaced out too.
        let longest =
            if read.after.is_some() { (cost * 4).clamp(IDLE_PAUSE, MIN_SWEEP_PAUSE) } else { IDLE_PAUSE };
        ((now - self.last_found) / 32).clamp(BUSY_PAUSE, longest)
    }

    /// A read that failed may have been too large for its deadline.
    pub fn failed(&mut self, read: &Read, now: Instant) {
        self.limit = self.limit.div_ceil(4);
        // The next server may have lower ids. But a sweep that keeps timing out must leave room for polls.
        self.next_sweep = if read.after.is_some() { now } else { now + MAX_SWEEP_PAUSE };
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::Row;

    fn page(ids: std::ops::Range<i64>, row_bytes: usize) -> Page {
        let row = |id| Row {
            id,
            intent: String::new(),
            created: UNIX_EPOCH,
            origin: None,
            traceparent: None,
            stamp: 0,
        };
        let rows: Vec<_> = ids.clone().map(row).collect();
        Page { seen: rows.len(), bytes: rows.len() * row_bytes, last_id: ids.last(), rows }
    }

    fn step(cursor: &mut Cursor, now: Instant, page: Page) -> (Option<i64>, Duration) {
        let read = cursor.next(now);
        (read.after, cursor.advance(&read, &page, now))
    }

    #[test]
    fn follows_a_backlog_then_looks_back_then_sweeps() {
        let now = Instant::now();
        let mut cursor = Cursor::new(now);
        assert_eq!(step(&mut cursor, now, page(5001..7001, 20)), (None, Duration::ZERO));
        assert_eq!(step(&mut cursor, now, page(7001..7002, 20)), (Some(7000), BUSY_PAUSE));
        assert_eq!(step(&mut cursor, now, page(0..0, 20)), (Some(6001), BUSY_PAUSE));
        let later = now + MIN_SWEEP_PAUSE;
        assert_eq!(step(&mut cursor, later, page(0..0, 20)), (None, IDLE_PAUSE));
        assert_eq!(cursor.next(later).after, Some(6001));
    }

    #[test]
    fn follows_ids_that_start_again() {
        let now = Instant::now();
        let mut cursor = Cursor::new(now);
        step(&mut cursor, now, page(90_000..90_001, 20));
        step(&mut cursor, now + MIN_SWEEP_PAUSE, page(1..2, 20));
        assert!(cursor.next(now + MIN_SWEEP_PAUSE).after.unwrap() < 1);
    }

    #[test]
    fn a_failed_poll_is_followed_by_a_sweep_and_a_failed_sweep_by_polls() {
        let now = Instant::now();
        let mut cursor = Cursor::new(now);
        cursor.failed(&cursor.next(now), now);
        assert!(cursor.next(now).after.is_some());
        cursor.failed(&cursor.next(now), now);
        assert!(cursor.next(now).after.is_none());
    }

    #[test]
    fn pages_shrink_to_fit_large_rows_and_grow_again() {
        let now = Instant::now();
        let mut cursor = Cursor::new(now);
        assert_eq!(step(&mut cursor, now, page(1..9, PAGE_BYTES / 8)).1, Duration::ZERO);
        assert_eq!(cursor.next(now).limit, 4);
        step(&mut cursor, now, page(9..13, 20));
        assert_eq!(cursor.next(now).limit, 8);
    }
}
