//! Everything but a plain hit, for one key or many: rounds of looking, claiming, loading and waiting.

mod load;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use unstale_core::Key;

use self::load::{Job, Purpose};
use crate::cache::Shared;
use crate::claim::{Aim, Claim, Outcome, claim};
use crate::config::LONGEST;
use crate::entry::{self, Entry, Kind, Sight};
use crate::flights::{self, Flight, Waiter};
use crate::key::Name;
use crate::{codec, nesting};

/// After this many rounds a reader loads for itself. Otherwise a key that is written faster than it loads
/// could starve it, and the readers of a key whose load always fails would each wait for all the others.
const MAX_ROUNDS: usize = 12;

/// A key that has been looked at, and needs more than that.
pub(crate) struct Open {
    pub index: usize,
    /// `None` if Redis failed.
    pub sight: Option<Sight>,
    pub wish: Wish,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wish {
    Read,
    /// To load as well, if it is a hit.
    Audit,
    /// To load, whatever is there.
    Refresh,
}

pub(crate) struct Reading<'a, T> {
    shared: &'a Shared,
    names: &'a [Name<'a>],
    ttl: Duration,
    /// By the index of the name.
    values: Vec<Option<T>>,
    /// How many values were loaded but not stored.
    unstored: usize,
}

/// What one round does.
#[derive(Default)]
struct Plan<'a> {
    claims: Vec<Claim<'a>>,
    claimants: Vec<(usize, Wish)>,
    jobs: Vec<Job>,
    waiters: Vec<(usize, Waiter)>,
    /// Leases of other processes that nobody here is watching yet.
    unwatched: Vec<Flight>,
}

impl<'a, T: Serialize + DeserializeOwned> Reading<'a, T> {
    pub fn new(shared: &'a Shared, names: &'a [Name<'a>], ttl: Duration, values: Vec<Option<T>>) -> Self {
        Self { shared, names, ttl: ttl.min(LONGEST), values, unstored: 0 }
    }

    /// Returns every value, and how many of them could not be stored. `load` returns a value for each index
    /// that it is given, and is never given the same index twice.
    pub async fn finish<E, F>(
        mut self,
        mut open: Vec<Open>,
        mut load: impl FnMut(Vec<usize>) -> F,
    ) -> Result<(Vec<T>, usize), E>
    where
        F: Future<Output = Result<Vec<T>, E>>,
    {
        for round in 0.. {
            let mut plan = Plan::default();
            for key in open {
                self.plan(key, round, &mut plan);
            }
            let again = self.play(plan, &mut load).await?;
            if again.is_empty() {
                break;
            }
            let names: Vec<_> = again.iter().map(|(index, _)| self.names[*index]).collect();
            let sights = self.shared.store.look_all(&names).await;
            open = again
                .into_iter()
                .zip(sights)
                .map(|((index, wish), sight)| Open { index, sight, wish })
                .collect();
        }
        let values =
            self.values.into_iter().map(|value| value.expect("a key stays open until it has a value"));
        Ok((values.collect(), self.unstored))
    }

    fn plan(&mut self, Open { index, sight, wish }: Open, round: usize, plan: &mut Plan<'a>) {
        let (name, stats) = (self.names[index], &self.shared.store.stats);
        let unleased = Job { index, purpose: Purpose::Bypass };
        let Some(sight) = sight else { return plan.jobs.push(unleased) };
        let current = sight.current().filter(|_| wish != Wish::Refresh);
        let hit = current.as_ref().filter(|entry| entry.head.kind != Kind::Lease);
        self.values[index] = hit.and_then(|entry| codec::decode(entry.payload));
        let aim = match current {
            Some(entry) if self.values[index].is_some() => {
                if round == 0 { &stats.hits } else { &stats.waits }.increment(1);
                if entry.head.kind == Kind::Reloading {
                    return;
                }
                if entry.time_left(entry::now()).is_some() {
                    let auditor = self.shared.auditor.as_ref().filter(|_| wish == Wish::Audit);
                    let audit = auditor.and_then(|auditor| auditor.begin(name, entry.head));
                    return plan
                        .jobs
                        .extend(audit.map(|audit| Job { index, purpose: Purpose::Audit(audit) }));
                }
                Aim::Reload
            }
            _ if round >= MAX_ROUNDS => return plan.jobs.push(unleased),
            _ if wish == Wish::Refresh => Aim::Seize,
            Some(entry) if nesting::holds(entry.head) => return plan.jobs.push(unleased),
            Some(entry) if entry.head.kind == Kind::Lease => {
                let (waiter, flight) = self.shared.flights.join(name.key, entry.head);
                plan.unwatched.extend(flight);
                return plan.waiters.push((index, waiter));
            }
            current => match Entry::parse(&sight.bytes) {
                // On a Cluster, a lease can be seen before the tag that was sent with it.
                Some(entry) if entry.head.kind == Kind::Lease && sight.tokens.contains(&None) => Aim::Stamp,
                Some(_invalidated) if current.is_none() => Aim::Replace,
                None if sight.bytes.is_empty() => Aim::Replace,
                _ => {
                    stats
                        .unreadable
                        .note(format_args!("{:?} holds a value of another type", Key::from(name.key)));
                    Aim::Replace
                }
            },
        };
        plan.claims.push(Claim { name, sight, aim });
        plan.claimants.push((index, wish));
    }

    /// Returns the keys to look at again.
    async fn play<E, F>(
        &mut self,
        plan: Plan<'a>,
        load: &mut impl FnMut(Vec<usize>) -> F,
    ) -> Result<Vec<(usize, Wish)>, E>
    where
        F: Future<Output = Result<Vec<T>, E>>,
    {
        let (Plan { claims, claimants, mut jobs, waiters, unwatched }, shared) = (plan, self.shared);
        if !unwatched.is_empty() {
            tokio::spawn(flights::watch(shared.store.clone(), unwatched));
        }
        let (mut again, mut leases) = (Vec::new(), None);
        if !claims.is_empty() {
            let (held, outcomes) = claim(shared, &claims, self.ttl).await;
            leases = Some(held);
            for ((index, wish), outcome) in claimants.into_iter().zip(outcomes) {
                match outcome {
                    Outcome::Granted(grant) => jobs.push(Job { index, purpose: Purpose::Fill(grant) }),
                    _ if self.values[index].is_some() => {}
                    Outcome::Overtaken => again.push((index, wish)),
                    Outcome::Failed => jobs.push(Job { index, purpose: Purpose::Bypass }),
                }
            }
        }
        drop(claims);
        // Invariant: no lease is held while waiting, or two batches could each wait for the other's.
        self.load(jobs, leases, load).await?;

        let deadline = Instant::now() + shared.config.max_load + shared.config.lease;
        for (index, waiter) in waiters {
            let payload = timeout_at(deadline, waiter.wait(&shared.store.stats.waiting)).await.ok().flatten();
            self.values[index] = payload.and_then(|payload| codec::decode(&payload));
            match self.values[index] {
                Some(_) => shared.store.stats.waits.increment(1),
                None => again.push((index, Wish::Read)),
            }
        }
        Ok(again)
    }
}
