//! Metrics, registered once so that a hit looks nothing up, and warnings that can't flood the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use parking_lot::Mutex;

const WARNING_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Stats {
    pub local_hits: Counter,
    pub hits: Counter,
    pub waits: Counter,
    pub misses: Counter,
    pub bypasses: Counter,
    pub waiting: Gauge,
    pub stored: Counter,
    pub fenced: Counter,
    pub reloads: Counter,
    pub load_seconds: Histogram,
    pub audits_equal: Counter,
    pub audits_overtaken: Counter,
    pub audits_stale: Counter,
    pub local_connected: Gauge,
    pub redis_failures: Trouble,
    pub tracking_failures: Trouble,
    pub unencodable: Trouble,
    pub unreadable: Trouble,
}

impl Stats {
    pub fn new(name: &str) -> Self {
        let count = |metric: &'static str, result: &'static str| counter!(metric, "cache" => name.to_owned(), "result" => result);
        let trouble = |cause: &'static str, effect| Trouble {
            counter: counter!("unstale_cache_errors_total", "cache" => name.to_owned(), "cause" => cause),
            cache: name.to_owned(),
            effect,
            warned: Mutex::default(),
        };
        Self {
            local_hits: count("unstale_cache_reads_total", "local_hit"),
            hits: count("unstale_cache_reads_total", "hit"),
            waits: count("unstale_cache_reads_total", "waited"),
            misses: count("unstale_cache_reads_total", "miss"),
            bypasses: count("unstale_cache_reads_total", "bypass"),
            waiting: gauge!("unstale_cache_waiting", "cache" => name.to_owned()),
            stored: count("unstale_cache_fills_total", "stored"),
            fenced: count("unstale_cache_fills_total", "fenced"),
            reloads: counter!("unstale_cache_refreshes_ahead_total", "cache" => name.to_owned()),
            load_seconds: histogram!("unstale_cache_load_seconds", "cache" => name.to_owned()),
            audits_equal: count("unstale_cache_audits_total", "equal"),
            audits_overtaken: count("unstale_cache_audits_total", "overtaken"),
            audits_stale: count("unstale_cache_audits_total", "stale"),
            local_connected: gauge!("unstale_cache_local_connected", "cache" => name.to_owned()),
            redis_failures: trouble("redis", "reads go to the loader"),
            tracking_failures: trouble("tracking", "the local tier is off until it has reconnected"),
            unencodable: trouble("unencodable", "a value is not cached"),
            unreadable: trouble("unreadable", "an entry is replaced"),
        }
    }
}

/// A fault that callers never see, since their read succeeds all the same.
pub(crate) struct Trouble {
    counter: Counter,
    cache: String,
    effect: &'static str,
    warned: Mutex<Option<Instant>>,
}

impl Trouble {
    pub fn note(&self, cause: impl Display) {
        self.counter.increment(1);
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() >= WARNING_PAUSE) {
            *warned = Some(Instant::now());
            tracing::warn!(cache = self.cache, "{}: {cause}", self.effect);
        }
    }
}
