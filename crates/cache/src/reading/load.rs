//! Calls the loader, and stores what it returns.

use std::time::{Duration, Instant};

use serde::Serialize;
use unstale_core::Key;
use unstale_redis::Command;

use super::Reading;
use crate::audit::Audit;
use crate::claim::Grant;
use crate::entry::{self, Entry, Head, Kind};
use crate::leases::Leases;
use crate::store::is_done;
use crate::{codec, commands, nesting};

/// A key to load.
pub(super) struct Job {
    pub index: usize,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Fill(Grant),
    Audit(Audit),
    /// Only to answer the caller: without a lease, nothing is stored.
    Bypass,
}

impl<'a, T: Serialize> Reading<'a, T> {
    pub(super) async fn load<E, F>(
        &mut self,
        jobs: Vec<Job>,
        mut leases: Option<Leases>,
        load: &mut impl FnMut(Vec<usize>) -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<Vec<T>, E>>,
    {
        if jobs.is_empty() {
            return Ok(());
        }
        let (shared, stats) = (self.shared, &*self.shared.store.stats);
        for Job { purpose, .. } in &jobs {
            match purpose {
                Purpose::Fill(grant) if grant.head.kind == Kind::Lease => stats.misses.increment(1),
                Purpose::Fill(_) => stats.reloads.increment(1),
                Purpose::Bypass => stats.bypasses.increment(1),
                Purpose::Audit(_) => {}
            }
        }
        let indices = jobs.iter().map(|job| job.index).collect();
        let is_unleased = jobs.iter().any(|job| matches!(job.purpose, Purpose::Bypass));
        let held = leases.as_ref().map(Leases::heads).unwrap_or_default();
        let timed = async {
            let start = Instant::now();
            // Boxed, since each future around it would otherwise hold a copy or two.
            let result = nesting::run(held, async { Box::pin(load(indices)).await }).await;
            stats.load_seconds.record(start.elapsed());
            result
        };
        let loaded = match if is_unleased { shared.limit.run(timed).await } else { timed.await } {
            Ok(loaded) => loaded,
            // A hit stays a hit, even if its reload or audit fails.
            Err(_) if jobs.iter().all(|job| self.values[job.index].is_some()) => return Ok(()),
            Err(error) => return Err(error),
        };

        let (mut fills, mut heads) = (Vec::new(), Vec::new());
        for (Job { index, purpose }, value) in jobs.into_iter().zip(loaded) {
            match purpose {
                Purpose::Fill(grant) => match self.encode(index, &value) {
                    Some(payload) => {
                        shared.flights.share(grant.head, &payload);
                        fills.push(self.fill(index, &grant, &payload));
                        heads.push(grant.head);
                    }
                    None => self.unstored += 1,
                },
                Purpose::Audit(audit) => {
                    // Encoded anew, since a field that the type has lost since is no difference.
                    let cached = self.values[index].as_ref().and_then(|cached| self.encode(index, cached));
                    if let (Some(cached), Some(loaded)) = (cached, self.encode(index, &value)) {
                        audit.compare(&cached, &loaded);
                    }
                }
                Purpose::Bypass => self.unstored += 1,
            }
            self.values[index] = Some(value);
        }
        if fills.is_empty() {
            return Ok(());
        }
        for (head, reply) in heads.into_iter().zip(shared.store.run(&fills).await) {
            let is_stored = reply.as_ref().map(is_done);
            self.unstored += usize::from(is_stored != Some(true));
            if let (Some(is_stored), Some(leases)) = (is_stored, &mut leases) {
                if is_stored { &stats.stored } else { &stats.fenced }.increment(1);
                leases.forget(head);
            }
        }
        Ok(())
    }

    fn encode(&self, index: usize, value: &T) -> Option<Vec<u8>> {
        let note = |error: &_| {
            self.shared
                .store
                .stats
                .unencodable
                .note(format_args!("{:?}: {error}", Key::from(self.names[index].key)))
        };
        codec::encode(value).inspect_err(note).ok()
    }

    fn fill(&self, index: usize, grant: &Grant, payload: &[u8]) -> Command<'a> {
        let config = &self.shared.config;
        let ttl = if payload == codec::ABSENT { self.ttl.min(config.absent_ttl) } else { self.ttl };
        let life: Duration = ttl.mul_f64(1.0 - config.jitter * fastrand::f64());
        let due = entry::now() + life.mul_f64(1.0 - config.refresh_ahead).as_millis() as i64;
        let entry =
            Entry { head: Head { kind: Kind::Value, ..grant.head }, due, stamp: &grant.stamp, payload };
        commands::fill(self.names[index].key, grant.head, &entry, life)
    }
}
