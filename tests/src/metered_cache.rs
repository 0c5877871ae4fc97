//! A cache whose metrics can be read.

use std::ops::Deref;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use unstale_cache::{Cache, CacheConfig, Redis, RedisConfig};
use unstale_harness::{DEADLINE, eventually};

/// A [`Cache`] with connections and metrics of its own, as another process would have.
#[derive(Clone)]
pub struct MeteredCache {
    cache: Cache,
    metrics: PrometheusHandle,
}

impl MeteredCache {
    /// With a timeout that a busy machine does not reach.
    pub fn new(url: &str, config: CacheConfig) -> Self {
        Self::with_timeout(url, config, DEADLINE)
    }

    /// With this deadline for each call to Redis.
    pub fn with_timeout(url: &str, config: CacheConfig, timeout: Duration) -> Self {
        let mut settings = RedisConfig::new(url);
        settings.timeout = timeout;
        Self::with_settings(settings, config)
    }

    /// With any settings for Redis, such as certificates.
    pub fn with_settings(settings: RedisConfig, config: CacheConfig) -> Self {
        let (redis, recorder) =
            (Redis::new(settings).expect("a valid URL"), PrometheusBuilder::new().build_recorder());
        let cache =
            metrics::with_local_recorder(&recorder, || Cache::new(redis, config)).expect("valid settings");
        Self { cache, metrics: recorder.handle() }
    }

    /// All its metrics, as Prometheus reads them.
    pub fn metrics(&self) -> String {
        self.metrics.render()
    }

    /// The value of `unstale_cache_{name}`, for the series that has a label with this value.
    pub fn count(&self, name: &str, label: &str) -> usize {
        let (metrics, name, label) =
            (self.metrics(), format!("unstale_cache_{name}{{"), format!("\"{label}\""));
        let series = metrics.lines().find(|line| line.starts_with(&name) && line.contains(&label));
        series
            .and_then(|line| line.rsplit(' ').next()?.parse().ok())
            .unwrap_or_else(|| panic!("no {name}{label}}}"))
    }

    /// How many readers are waiting for another's load.
    pub fn waiting(&self) -> usize {
        self.count("waiting", "default")
    }

    /// Waits until the local tier is, or is not, hearing from Redis.
    pub async fn wait_connected(&self, is_connected: bool) {
        let expected = usize::from(is_connected);
        eventually("the local tier's link to change", || async {
            self.count("local_connected", "default") == expected
        })
        .await;
    }
}

impl Deref for MeteredCache {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.cache
    }
}
