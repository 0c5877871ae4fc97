//! Decides when a condition becomes an alert. It is handed the time, so its tests need no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::kind::Patience;
use super::{Alert, AlertKind, AlertState};

/// How long a condition must be gone for its alert to resolve.
const SETTLE: Duration = Duration::from_secs(2);
/// The same for a condition that came back within this time, which limits the rate of a flapping alert.
const FLAP: Duration = Duration::from_secs(30);
/// How long an event's alert stays up: long enough for a metrics scrape to see it.
const EVENT_LIFE: Duration = Duration::from_secs(15);

pub(super) struct Board {
    blip: Duration,
    conditions: BTreeMap<(AlertKind, String), Condition>,
}

struct Condition {
    message: String,
    began: Instant,
    ends: Option<Instant>,
    phase: Phase,
    settle: Duration,
}

#[derive(PartialEq)]
enum Phase {
    Pending,
    Firing,
    /// Kept for a while, to recognise flapping.
    Resolved,
}

impl Board {
    pub fn new(blip: Duration) -> Self {
        Self { blip, conditions: BTreeMap::new() }
    }

    pub fn raise(&mut self, kind: AlertKind, subject: &str, message: String, now: Instant) {
        let fresh = |settle| Condition {
            message: String::new(),
            began: now,
            ends: None,
            phase: Phase::Pending,
            settle,
        };
        let condition = self.conditions.entry((kind, subject.to_owned())).or_insert_with(|| fresh(SETTLE));
        if condition.phase == Phase::Resolved {
            *condition = fresh(FLAP);
        }
        condition.message = message;
        condition.ends = None;
    }

    pub fn clear(&mut self, kind: AlertKind, subject: &str, now: Instant) {
        if let Some(condition) = self.conditions.get_mut(&(kind, subject.to_owned())) {
            condition.ends.get_or_insert(now);
        }
    }

    pub fn event(&mut self, kind: AlertKind, subject: &str, message: String, now: Instant) {
        self.raise(kind, subject, message, now);
        self.clear(kind, subject, now + EVENT_LIFE);
    }

    /// The alerts that fire or resolve now.
    pub fn due(&mut self, now: Instant) -> Vec<Alert> {
        let mut due = Vec::new();
        self.conditions.retain(|(kind, subject), condition| {
            let gone_for = condition.ends.and_then(|ends| now.checked_duration_since(ends));
            let is_ripe = match kind.patience() {
                Patience::None => true,
                Patience::Blip => gone_for.is_none() && now - condition.began >= self.blip,
            };
            let (phase, state) = match condition.phase {
                Phase::Pending if is_ripe => (Phase::Firing, AlertState::Firing),
                // A short respite doesn't restart the wait, or a server that keeps crashing would never be reported.
                Phase::Pending => return gone_for < Some(SETTLE),
                Phase::Firing if gone_for >= Some(condition.settle) => {
                    (Phase::Resolved, AlertState::Resolved)
                }
                Phase::Firing => return true,
                Phase::Resolved => return gone_for < Some(condition.settle + FLAP),
            };
            condition.phase = phase;
            due.push(Alert::new(*kind, state, subject, &condition.message));
            true
        });
        due
    }

    pub fn raised(&self) -> Vec<Alert> {
        (self.conditions.iter().filter(|(_, condition)| condition.ends.is_none()))
            .map(|((kind, subject), condition)| {
                Alert::new(*kind, AlertState::Firing, subject, &condition.message)
            })
            .collect()
    }

    pub fn firing(&self, kind: AlertKind) -> usize {
        self.conditions
            .iter()
            .filter(|((own, _), condition)| *own == kind && condition.phase == Phase::Firing)
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::AlertState::{Firing, Resolved};
    use super::*;

    /// Plays one report a second for ten minutes, and returns the second and state of each alert.
    fn play(kind: AlertKind, holds: impl Fn(u64) -> bool) -> Vec<(u64, AlertState)> {
        let (start, mut board, mut alerts) = (Instant::now(), Board::new(Duration::from_secs(5)), Vec::new());
        for second in 0..600 {
            let now = start + Duration::from_secs(second);
            if holds(second) {
                board.raise(kind, "s", "m".into(), now)
            } else {
                board.clear(kind, "s", now)
            }
            alerts.extend(board.due(now).iter().map(|alert| (second, alert.state)));
        }
        alerts
    }

    #[test]
    fn an_outage_fires_once_and_resolves() {
        assert_eq!(play(AlertKind::RedisUnreachable, |second| second < 100), [(5, Firing), (102, Resolved)]);
    }

    #[test]
    fn a_blip_is_not_reported() {
        assert_eq!(play(AlertKind::RedisUnreachable, |second| second < 4), []);
    }

    #[test]
    fn a_server_that_keeps_crashing_is_reported() {
        assert_eq!(play(AlertKind::RedisUnreachable, |second| second % 4 != 3), [(5, Firing)]);
    }

    #[test]
    fn flapping_fires_twice_at_most() {
        let alerts = play(AlertKind::DeadLetters, |second| second < 300 && second % 10 == 0);
        assert_eq!(alerts, [(0, Firing), (3, Resolved), (10, Firing), (321, Resolved)]);
    }

    #[test]
    fn an_event_fires_at_once_and_resolves_alone() {
        let (now, mut board) = (Instant::now(), Board::new(Duration::from_secs(5)));
        board.event(AlertKind::RollbackHealed, "s", "m".into(), now);
        assert_eq!(board.due(now)[0].state, Firing);
        assert_eq!(board.due(now + EVENT_LIFE), []);
        assert_eq!(board.due(now + EVENT_LIFE + SETTLE)[0].state, Resolved);
    }
}
