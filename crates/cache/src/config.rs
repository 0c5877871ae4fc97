use std::time::Duration;

use unstale_core::{Alerts, Key};

/// Longer times are cut to this, so that adding them up can't overflow, here or in Redis.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// How a [`Cache`](crate::Cache) behaves. No setting can make it store a stale value.
#[derive(Clone)]
pub struct CacheConfig {
    /// The `cache` label of its metrics, and the subject of its alerts. Default: `default`.
    pub name: String,
    /// How long readers wait for a holder that has died. A live one renews its lease three times in this
    /// time, so it should be well above Redis's latency. Default: 3 seconds.
    pub lease: Duration,
    /// When a load loses its lease or its turn, so that one that hangs gives way to another. Default: 60 seconds.
    pub max_load: Duration,
    /// How long `None` is kept, unless the call's TTL is shorter. Default: 30 seconds.
    pub absent_ttl: Duration,
    /// The largest share by which a TTL is shortened at random, so that entries stored together don't
    /// expire together. Default: 0.1.
    pub jitter: f64,
    /// The last share of an entry's life, in which one reader reloads it while the others go on hitting it.
    /// Default: 0.1.
    pub refresh_ahead: f64,
    /// How many loads run at once without a lease, as they do while Redis is down. The others queue.
    /// Default: 16.
    pub max_unleased_loads: usize,
    /// Also keeps hits in this process. Default: off.
    pub local: Option<LocalConfig>,
    /// Checks a sample of hits against the loader. Default: off.
    pub audit: Option<AuditConfig>,
}

impl Default for CacheConfig {
    fn default() -> Self {
        Self {
            name: "default".into(),
            lease: Duration::from_secs(3),
            max_load: Duration::from_secs(60),
            absent_ttl: Duration::from_secs(30),
            jitter: 0.1,
            refresh_ahead: 0.1,
            max_unleased_loads: 16,
            local: None,
            audit: None,
        }
    }
}

/// The tier in this process, which trades read-your-writes for hits that need no round trip.
#[derive(Clone, Debug)]
pub struct LocalConfig {
    /// How long after Redis confirmed a delete the tier may still serve the value, whatever happens to its
    /// connections. It asks Redis for a sign of life four times in this time. Default: 1 second.
    pub max_staleness: Duration,
    /// How much it holds; the entries that are read least make room. Default: 64 MiB.
    pub max_bytes: u64,
    /// Holds only the keys that start with one of these. Redis tells the process of every write to such a
    /// key. Default: none, which stands for all keys.
    pub prefixes: Vec<Key>,
}

impl Default for LocalConfig {
    fn default() -> Self {
        Self { max_staleness: Duration::from_secs(1), max_bytes: 64 << 20, prefixes: Vec::new() }
    }
}

/// The auditor, which finds the writes that forgot their intent.
#[derive(Clone)]
pub struct AuditConfig {
    /// The share of hits that are also loaded. Their callers wait for that load. Default: 0.001.
    pub sample: f64,
    /// How long an entry that differs is given to be deleted by a write that is under way. Default: the
    /// alerts' `stalled_after`.
    pub grace: Duration,
    /// Where stale entries are reported.
    pub alerts: Alerts,
}

impl AuditConfig {
    /// The defaults, reporting to `alerts`.
    pub fn new(alerts: Alerts) -> Self {
        Self { sample: 0.001, grace: alerts.config().stalled_after, alerts }
    }
}

/// A setting that can't work.
#[derive(Debug, thiserror::Error)]
#[error("the cache's `{setting}` must be {rule}")]
pub struct ConfigError {
    setting: &'static str,
    rule: &'static str,
}

impl CacheConfig {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let require = |setting, holds: bool, rule| holds.then_some(()).ok_or(ConfigError { setting, rule });
        let time = |setting, time| {
            let is_sane = (Duration::from_millis(10)..=LONGEST).contains(&time);
            require(setting, is_sane, "between 10 milliseconds and 10 years")
        };
        let share = |setting, share| require(setting, (0.0..1.0).contains(&share), "at least 0 and below 1");
        time("lease", self.lease)?;
        time("max_load", self.max_load)?;
        share("jitter", self.jitter)?;
        share("refresh_ahead", self.refresh_ahead)?;
        require("max_unleased_loads", self.max_unleased_loads > 0, "at least 1")?;
        if let Some(local) = &self.local {
            time("local.max_staleness", local.max_staleness)?;
            require("local.max_bytes", local.max_bytes > 0, "at least 1")?;
        }
        if let Some(audit) = &self.audit {
            require("audit.sample", (0.0..=1.0).contains(&audit.sample), "between 0 and 1")?;
            time("audit.grace", audit.grace)?;
        }
        Ok(())
    }
}

#[test]
fn a_wrong_setting_is_named() {
    let error = |config: CacheConfig| config.validate().unwrap_err().to_string();
    assert!(CacheConfig::default().validate().is_ok());
    assert_eq!(
        error(CacheConfig { jitter: f64::NAN, ..Default::default() }),
        "the cache's `jitter` must be at least 0 and below 1"
    );
    assert!(error(CacheConfig { lease: Duration::ZERO, ..Default::default() }).contains("`lease`"));
    assert!(
        error(CacheConfig { max_unleased_loads: 0, ..Default::default() }).contains("`max_unleased_loads`")
    );
}
