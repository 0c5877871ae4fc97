use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use unstale_harness::Keyspace;

use super::cache::Cache;
use crate::workload::{Sql, key};

/// Dead letters are replayed at least once a minute, so anything later than this is lost.
const PATIENCE: Duration = Duration::from_secs(120);

/// Compares the cache with the database.
#[derive(Default)]
pub(super) struct Ledger {
    seen_gone: HashSet<u64>,
}

pub(super) async fn written(sql: &Sql) -> HashSet<u64> {
    let ids = sql.numbers("select id from users where version > 0").await;
    ids.into_iter().map(i64::cast_unsigned).collect()
}

impl Ledger {
    /// Makes the next check look at every key again, since Redis may have been rolled back.
    pub fn forget(&mut self) {
        self.seen_gone.clear();
    }

    /// Waits for the keys of all users written so far to be gone, and returns those that never go.
    pub async fn stale_keys(&mut self, sql: &Sql, cache: &Cache) -> Vec<String> {
        let deadline = Instant::now() + PATIENCE;
        let written = written(sql).await;
        let mut stale = cache.present(written.difference(&self.seen_gone).copied().map(key)).await;
        while !stale.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(200)).await;
            stale = cache.present(&stale).await;
        }
        self.seen_gone = written;
        stale
    }

    /// The keys that are gone although their user's write was rolled back, or never tried.
    pub async fn wrongly_deleted(sql: &Sql, cache: &Cache, users: u64) -> Vec<String> {
        let written = written(sql).await;
        let mut keys: Vec<_> = (0..users).filter(|id| !written.contains(id)).map(key).collect();
        let present: HashSet<_> = cache.present(&keys).await.into_iter().collect();
        keys.retain(|key| !present.contains(key));
        keys
    }
}
