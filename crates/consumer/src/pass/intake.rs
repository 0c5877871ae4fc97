//! Reads as much as there is room for, and turns it into jobs.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use unstale_core::unix_millis;
use unstale_kafka::{Error, FetchError, Fetcher, Message, Offsets, Partition};

use super::claim::Claim;
use super::claims::Claims;
use super::worker::Job;
use crate::consumer::Shared;
use crate::{Decoded, Letter};

/// How many bytes of jobs may be under way.
const WINDOW: usize = 4 << 20;
/// How many targets make a batch.
const BATCH: usize = 2000;
/// How much work may wait for the throttle. More would only slow a shutdown or a rebalance.
const THROTTLE_SLACK: Duration = Duration::from_millis(200);

pub(super) struct Intake {
    /// How far each partition may be read. `None` for the first delete, which waits for nothing.
    pub limits: Option<Offsets>,
    /// The weight of the jobs under way.
    pub weight: usize,
    shared: Arc<Shared>,
    group: Arc<str>,
    fetcher: Option<Fetcher>,
    last_progress: Instant,
}

impl Intake {
    pub fn new(shared: Arc<Shared>, group: Arc<str>, is_delayed: bool) -> Self {
        Self {
            limits: is_delayed.then(Offsets::new),
            weight: 0,
            shared,
            group,
            fetcher: None,
            last_progress: Instant::now(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.weight < WINDOW
            && !self.shared.outage.is_paused()
            && self.shared.throttle.backlog() < THROTTLE_SLACK
    }

    pub async fn arrival(&self) {
        match &self.fetcher {
            Some(fetcher) if self.has_room() => fetcher.arrival().await,
            _ => pending().await,
        }
    }

    /// Makes the reading follow the claims. Call it after any change to them or to the limits.
    pub async fn follow(&mut self, claims: &mut Claims) -> Result<(), Error> {
        for partition in claims.moved.drain(..) {
            self.fetcher.iter_mut().for_each(|fetcher| fetcher.stop(&partition));
        }
        if claims.is_out_of_range || claims.owned.is_empty() {
            self.fetcher = None;
            return Ok(());
        }
        let fetcher = match &mut self.fetcher {
            Some(fetcher) => fetcher,
            None => self.fetcher.insert(self.shared.kafka.fetcher(&self.group).await?),
        };
        let idle = claims.owned.iter().filter(|(partition, _)| !fetcher.is_reading(partition));
        let starts = idle.map(|(partition, claim)| (partition.clone(), claim.ledger.next()));
        let starts = starts.filter(|(partition, next)| *next < limit(&self.limits, partition)).collect();
        fetcher.start(&starts)
    }

    /// Takes whatever has arrived, up to a batch, without waiting for more. Also returns whether more may be there.
    pub fn take(&mut self, claims: &mut Claims) -> Result<(Vec<Job>, bool), Error> {
        let (mut jobs, mut room) = (Vec::new(), BATCH.min(self.shared.throttle.step()));
        let Some(fetcher) = self.has_room().then_some(&mut self.fetcher).and_then(Option::as_mut) else {
            return Ok((jobs, false));
        };
        while room > 0 && self.weight < WINDOW {
            let message = match fetcher.try_next() {
                Ok(Some(message)) => message,
                Ok(None) => break,
                Err(FetchError::Failed(error)) => return Err(error),
                Err(FetchError::OutOfRange) => {
                    (claims.is_out_of_range, self.fetcher) = (true, None);
                    break;
                }
            };
            room -= 1;
            let Some(claim) = claims.owned.get_mut(&message.partition) else { continue };
            if message.offset >= limit(&self.limits, &message.partition) {
                // Fetching it again later costs less than holding it, and holds up no other partition.
                claim.ledger.skip_to(message.offset);
                fetcher.stop(&message.partition);
            } else if let Some(job) = begin(&self.shared, claim, message, self.limits.is_none()) {
                room = room.saturating_sub(job.intent.len().saturating_sub(1));
                self.weight += job.weight();
                jobs.push(job);
            }
        }
        Ok((jobs, room == 0))
    }

    /// Steps over what is not a message, and replaces a fetcher that brings nothing though `ends` say there is more.
    pub fn check(&mut self, claims: &mut Claims, ends: &Offsets, has_advanced: bool) {
        let has_room = self.has_room();
        let Some(fetcher) = &self.fetcher else { return self.last_progress = Instant::now() };
        for (partition, position) in fetcher.positions() {
            if let Some(claim) = claims.owned.get_mut(&partition).filter(|_| fetcher.is_reading(&partition)) {
                claim.ledger.skip_to(position);
            }
        }
        let is_owed = |(partition, claim): (&Partition, &Claim)| {
            fetcher.is_reading(partition)
                && ends.get(partition).is_some_and(|end| *end != claim.ledger.next())
        };
        if has_advanced || !has_room || !claims.owned.iter().any(is_owed) {
            self.last_progress = Instant::now();
        } else if self.last_progress.elapsed() > self.shared.kafka.config().timeout {
            // Its successor needs as long again, to connect and fetch.
            (self.fetcher, self.last_progress) = (None, Instant::now());
        }
    }
}

fn limit(limits: &Option<Offsets>, partition: &Partition) -> i64 {
    limits.as_ref().map_or(i64::MAX, |limits| limits.get(partition).copied().unwrap_or(0))
}

/// The job for a message, if it leaves this group anything to do.
fn begin(shared: &Shared, claim: &mut Claim, message: Message, is_first: bool) -> Option<Job> {
    claim.ledger.skip_to(message.offset + 1);
    claim.checkpoint.sent = message.sent.map(unix_millis);
    if message.meta.group.as_ref().is_some_and(|group| *group != shared.config.group) {
        return None;
    }
    let (replayed, is_repeat) =
        (Letter::read(&message).map(Box::new), message.offset < claim.checkpoint.settled);
    let Decoded { intent, problem } = shared.decode(&message, replayed.as_deref());
    // It has had its letter, which a person may have discarded since.
    let has_had_letter = problem.is_some() && (is_repeat || !is_first);
    let (problem, replayed) = if has_had_letter { (None, None) } else { (problem, replayed) };
    if intent.is_empty() && problem.is_none() && replayed.is_none() {
        return None;
    }
    claim.ledger.begin(message.offset);
    Some(Job { message, epoch: claim.epoch, intent, problem, replayed, is_repeat })
}
