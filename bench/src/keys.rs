//! Fills Redis, and watches it empty.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use unstale_harness::Redis;

/// A stack that deletes nothing for this long is broken.
const PATIENCE: Duration = Duration::from_secs(120);

/// Sets `PREFIX:0` and so on, but for those that exist.
pub async fn populate(redis: &Redis, prefix: &str, count: u64) {
    redis.run(&["DEBUG", "POPULATE", &count.to_string(), prefix]).await;
}

/// Counts keys, leaving out the few that unstale keeps for itself.
pub struct Counter(Vec<MultiplexedConnection>);

impl Counter {
    pub async fn of(primaries: impl IntoIterator<Item = &Redis>) -> Self {
        Self(futures_util::future::join_all(primaries.into_iter().map(Redis::connection)).await)
    }

    /// Exact once few are left.
    async fn count(&mut self) -> u64 {
        let mut total = 0;
        for node in &mut self.0 {
            let mut size: u64 = redis::cmd("DBSIZE").query_async(node).await.expect("DBSIZE");
            if size < 500 {
                let keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query_async(node).await.expect("KEYS");
                size = keys.iter().filter(|key| !key.starts_with(b"unstale:")).count() as u64;
            }
            total += size;
        }
        total
    }

    /// Waits until at most `limit` keys are left, and returns how many are.
    pub async fn fall_to(&mut self, limit: u64) -> u64 {
        let (mut lowest, mut progress) = (u64::MAX, Instant::now());
        loop {
            let count = self.count().await;
            if count <= limit {
                return count;
            }
            if count < lowest {
                (lowest, progress) = (count, Instant::now());
            }
            assert!(progress.elapsed() < PATIENCE, "{count} keys are not being deleted");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Keys a second while the last four fifths of `total` go, which leaves out starting up.
    pub async fn drain_rate(&mut self, total: u64) -> f64 {
        let left = self.fall_to(total / 5 * 4).await;
        let start = Instant::now();
        self.fall_to(0).await;
        left as f64 / start.elapsed().as_secs_f64()
    }
}
