//! The tier in this process.
//!
//! Nothing is ever removed for being stale. Each key and tag hashes to a counter, which goes up when Redis
//! says that it has changed, and an entry is served only while its counters are as they were *before* it was
//! read. So a message that overtakes the read can't be missed, and a tag of any size costs one increment.

mod tracking;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;
use unstale_core::{Intent, Key, tag_key};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::LONGEST;
use crate::key::Name;
use crate::store::Store;
use crate::{LocalConfig, codec};

/// A mebibyte of counters. Keys that share one drop each other, which costs a read from Redis.
const COUNTERS: usize = 1 << 18;
/// About what an entry takes beside its key and payload.
const ENTRY_BYTES: usize = 256;

pub(crate) struct Local {
    tier: Arc<Tier>,
    prefixes: Vec<Key>,
    tracking: AbortHandle,
}

struct Tier {
    entries: moka::sync::Cache<Box<[u8]>, Arc<Held>>,
    counters: Box<[AtomicU32]>,
    /// A counter that every entry has.
    epoch: AtomicU64,
    /// When it stops serving, unless a heartbeat comes first.
    good_until: AtomicU64,
    /// Times are nanoseconds since this.
    start: Instant,
}

struct Held {
    sum: u64,
    until: u64,
    payload: Box<[u8]>,
}

/// The state of a name's counters at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    /// Counters only go up, so their sum is unchanged only if each is.
    sum: u64,
    at: u64,
}

impl Local {
    pub fn start(config: LocalConfig, store: Store) -> Self {
        let weigh = |key: &[u8], held: &Held| u32::try_from(ENTRY_BYTES + key.len() + held.payload.len());
        let entries = moka::sync::Cache::<Box<[u8]>, Arc<Held>>::builder()
            .max_capacity(config.max_bytes)
            .weigher(move |key, held| weigh(key, held).unwrap_or(u32::MAX));
        let tier = Arc::new(Tier {
            entries: entries.build(),
            counters: (0..COUNTERS).map(|_| AtomicU32::new(0)).collect(),
            epoch: AtomicU64::new(0),
            good_until: AtomicU64::new(0),
            start: Instant::now(),
        });
        let prefixes = config.prefixes.clone();
        Self {
            tracking: tokio::spawn(tracking::run(tier.clone(), config, store)).abort_handle(),
            tier,
            prefixes,
        }
    }

    /// `None` if the tier does not hold such keys, or may have missed a message.
    pub fn mark(&self, name: Name) -> Option<Mark> {
        let (tier, at) = (&*self.tier, self.tier.now());
        let is_covered =
            self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.key.starts_with(prefix));
        // Read before the counters, which then include every message that came before the last heartbeat.
        if !is_covered || at >= tier.good_until.load(Acquire) {
            return None;
        }
        // The hashes are part of the sum, so that an entry read under other tags is not served.
        let term = |key: &[u8]| {
            let hash = xxh3_64(key);
            hash.wrapping_add(tier.counter(hash).load(Acquire).into())
        };
        let tags = name.tags.iter().map(|tag| term(tag));
        Some(Mark {
            sum: tags.fold(term(name.key).wrapping_add(tier.epoch.load(Acquire)), u64::wrapping_add),
            at,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &[u8], mark: Mark) -> Option<T> {
        let held = self.tier.entries.get(key).filter(|held| held.sum == mark.sum && mark.at < held.until)?;
        codec::decode(&held.payload)
    }

    /// `mark` must be from before the payload was read.
    pub fn insert(&self, key: &[u8], mark: Mark, payload: &[u8], life: Duration) {
        let until = mark.at + life.min(LONGEST).as_nanos() as u64;
        self.tier
            .entries
            .insert(key.into(), Arc::new(Held { sum: mark.sum, until, payload: payload.into() }));
    }

    pub fn forget(&self, intent: &Intent) {
        intent.keys.iter().for_each(|key| self.tier.forget(key));
        intent.tags.iter().for_each(|tag| self.tier.forget(&tag_key(tag)));
        if intent.needs_scan() {
            self.tier.forget_all();
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.tracking.abort();
    }
}

impl Tier {
    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn counter(&self, hash: u64) -> &AtomicU32 {
        &self.counters[hash as usize % COUNTERS]
    }

    fn forget(&self, key: &[u8]) {
        self.counter(xxh3_64(key)).fetch_add(1, Release);
    }

    fn forget_all(&self) {
        self.epoch.fetch_add(1, Release);
        self.entries.invalidate_all();
    }

    fn serve_until(&self, time: u64) {
        self.good_until.store(time, Release);
    }
}
