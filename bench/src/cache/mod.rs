//! The cache's reads, each beside the least that could do the same job.
//!
//! The client has one thread, and Redis its own, so that every instruction that the cache adds counts.

mod contest;
mod local;
mod remote;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use unstale_cache::{Cache, CacheConfig, Redis, RedisConfig};

use self::contest::Contest;

const KEYS: usize = 10_000;
const TTL: Duration = Duration::from_secs(3600);

/// About 150 bytes when encoded.
#[derive(Clone, Serialize, Deserialize)]
struct User {
    id: usize,
    name: String,
    email: String,
    roles: Vec<String>,
    balance: f64,
    is_active: bool,
}

impl User {
    fn new(id: usize) -> Self {
        Self {
            id,
            name: format!("User number {id} of the shop"),
            email: format!("user.{id}@mail.example.com"),
            roles: vec!["customer".into(), "reviewer".into()],
            balance: id as f64 / 3.0,
            is_active: true,
        }
    }

    async fn load_all(ids: Vec<usize>) -> Result<impl Iterator<Item = (usize, Self)>, !> {
        Ok(ids.into_iter().map(|id| (id, Self::new(id))))
    }
}

/// The loader wherever only hits are measured.
async fn no_load<T>() -> Result<T, &'static str> {
    Err("a miss")
}

fn keys(prefix: &str) -> Vec<String> {
    (0..KEYS).map(|id| format!("{prefix}:{id}")).collect()
}

fn client(url: &str) -> Redis {
    Redis::new(RedisConfig::new(url)).expect("a valid URL")
}

/// With a real recorder, as in a service.
fn cache(url: &str, config: CacheConfig) -> Cache {
    Cache::clone(&unstale_tests::MeteredCache::with_timeout(url, config, RedisConfig::new(url).timeout))
}

/// Prints a table. Each side of each row is measured for `duration`.
pub async fn measure(duration: Duration) {
    let cases = move || {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().expect("start a runtime");
        runtime.block_on(async {
            let contest = Contest::new(duration);
            remote::standalone(&contest).await;
            remote::cluster(&contest).await;
            local::measure(&contest).await;
        });
    };
    tokio::task::spawn_blocking(cases).await.expect("the cases ran");
}
