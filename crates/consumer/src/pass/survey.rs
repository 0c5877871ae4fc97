//! Looks at the ends of the owned partitions, and decides how far a second delete may read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use unstale_core::{AlertKind, HookError, async_trait};
use unstale_kafka::{Edge, Error, Inspector, Offsets, Partition};

use crate::consumer::Shared;

const GATE_DEADLINE: Duration = Duration::from_secs(15);
const MAX_NOTES: usize = 1000;

/// Holds second deletes until the database's replicas have the writes that they are for.
///
/// Errors are logged and go into alerts, so they must hold no credential.
#[async_trait]
pub trait Gate: Send + Sync + 'static {
    /// A position that includes every commit so far, such as the primary's LSN.
    async fn position(&self) -> Result<String, HookError>;

    /// Succeeds if every replica has replayed `position`, and otherwise says which has not.
    async fn check(&self, position: &str) -> Result<(), HookError>;
}

pub(super) struct Survey {
    /// As last seen.
    pub ends: Offsets,
    /// Whether the last look found an end that had moved back.
    pub has_shrunk: bool,
    /// Why the last look found nothing. Until one succeeds, no second delete is released and no lag is seen.
    pub failure: Option<Error>,
    /// The ends that were noted long enough ago.
    pub released: Offsets,
    shared: Arc<Shared>,
    group: Arc<str>,
    delay: Option<Duration>,
    inspector: Inspector,
    notes: VecDeque<Note>,
    noted: Offsets,
    /// Since when the gate's position could not be had.
    blind_since: Option<Instant>,
}

/// Every message before `ends` is for a write that had been committed by `at`, and by `position`.
/// No two clocks are compared, and a restart only makes the wait begin again.
struct Note {
    ends: Offsets,
    at: Instant,
    position: String,
}

impl Survey {
    pub fn new(shared: Arc<Shared>, group: Arc<str>, delay: Option<Duration>, inspector: Inspector) -> Self {
        let (ends, released, noted) = Default::default();
        Self {
            ends,
            has_shrunk: false,
            failure: None,
            released,
            shared,
            group,
            delay,
            inspector,
            notes: VecDeque::new(),
            noted,
            blind_since: None,
        }
    }

    /// Waits until the next look is due, and takes it.
    pub async fn look(mut self, partitions: Vec<Partition>) -> Self {
        let second = Duration::from_secs(1);
        sleep(self.delay.map_or(second, |delay| (delay / 5).clamp(second / 50, second))).await;
        (self.has_shrunk, self.failure) = (false, None);
        match self.inspector.offsets(&partitions, Edge::End).await {
            Ok(ends) => {
                self.has_shrunk = ends.iter().any(|(partition, end)| self.ends.get(partition) > Some(end));
                self.ends = ends;
            }
            Err(error) => self.failure = Some(error),
        }
        if let Some(delay) = self.delay {
            let (noted, released) = (self.note(delay).await, self.release(delay).await);
            let patience = self.shared.alerts.config().stalled_after;
            let hold = [released, noted]
                .into_iter()
                .filter_map(Result::err)
                .find(|(since, _)| since.elapsed() > patience);
            let problem = hold.map(|(since, cause)| {
                format!("second deletes have waited {}s: {cause}", since.elapsed().as_secs())
            });
            self.shared.alerts.report(AlertKind::ReplicaBehind, &self.group, problem);
        }
        self
    }

    /// An error says since when, and why, the gate has held things up.
    async fn note(&mut self, delay: Duration) -> Result<(), (Instant, HookError)> {
        // Spaced out, so that the notes of a long delay fit in `MAX_NOTES`.
        let is_too_soon = self.notes.back().is_some_and(|note| note.at.elapsed() < delay / 100);
        if is_too_soon || self.ends == self.noted {
            return Ok(());
        }
        let position = match &self.shared.gate {
            Some(gate) => ask(gate.position())
                .await
                .map_err(|cause| (*self.blind_since.get_or_insert_with(Instant::now), cause))?,
            None => String::new(),
        };
        if self.notes.len() == MAX_NOTES {
            self.notes.pop_back();
        }
        (self.noted, self.blind_since) = (self.ends.clone(), None);
        self.notes.push_back(Note { ends: self.ends.clone(), at: Instant::now(), position });
        Ok(())
    }

    async fn release(&mut self, delay: Duration) -> Result<(), (Instant, HookError)> {
        while let Some(note) = self.notes.front().filter(|note| note.at.elapsed() >= delay) {
            if let Some(gate) = &self.shared.gate {
                ask(gate.check(&note.position)).await.map_err(|cause| (note.at + delay, cause))?;
            }
            self.released.extend(self.notes.pop_front().into_iter().flat_map(|note| note.ends));
        }
        Ok(())
    }
}

async fn ask<T>(question: impl Future<Output = Result<T, HookError>>) -> Result<T, HookError> {
    timeout(GATE_DEADLINE, question).await.unwrap_or_else(|_| Err("the database gave no answer".into()))
}
