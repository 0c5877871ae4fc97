use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinHandle;
use unstale_cache::{Cache, CacheConfig, LocalConfig, Redis, RedisConfig, Tagged};
use unstale_core::Intent;
use unstale_harness::{self as harness, Cluster, DEADLINE, Sentinel, eventually, unique};
use unstale_redis::redis::{Cmd, FromRedisValue};
use unstale_redis::{Command, Throttle};
use unstale_tests::MeteredCache;

pub const TTL: Duration = Duration::from_secs(3600);

/// Runs each `async fn(Site)` on standalone Redis, Sentinel and Cluster.
macro_rules! on_every_topology {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::{Site, in_time};

            #[tokio::test]
            async fn standalone() {
                in_time(super::$test(Site::standalone().await)).await
            }

            #[tokio::test]
            async fn sentinel() {
                in_time(super::$test(Site::sentinel().await)).await
            }

            #[tokio::test]
            async fn cluster() {
                in_time(super::$test(Site::cluster().await)).await
            }
        }
    )*};
}

pub async fn in_time<F: Future>(work: F) -> F::Output {
    tokio::time::timeout(2 * DEADLINE, work).await.expect("it should not hang")
}

/// A Redis deployment, and names that no other test uses.
pub struct Site {
    pub url: String,
    pub redis: Redis,
    stem: String,
}

impl Site {
    pub async fn standalone() -> Self {
        static SHARED: OnceCell<harness::Redis> = OnceCell::const_new();
        Self::at(SHARED.get_or_init(harness::Redis::start).await.url())
    }

    pub async fn sentinel() -> Self {
        static SHARED: OnceCell<Sentinel> = OnceCell::const_new();
        Self::behind(SHARED.get_or_init(Sentinel::start).await)
    }

    pub async fn cluster() -> Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        Self::at(SHARED.get_or_init(Cluster::start).await.url())
    }

    pub fn behind(sentinel: &Sentinel) -> Self {
        let addresses = sentinel.addresses();
        let others = addresses[1..].join("&node=");
        Self::at(format!("redis://{}?master={}&node={others}", addresses[0], Sentinel::SERVICE))
    }

    pub fn at(url: String) -> Self {
        let mut config = RedisConfig::new(&url);
        config.timeout = DEADLINE;
        Self { url, redis: Redis::new(config).unwrap(), stem: unique("cache") }
    }

    pub fn name(&self, name: impl std::fmt::Display) -> String {
        format!("{}:{name}", self.stem)
    }

    pub fn key(&self, name: &str, tags: &[&str]) -> Tagged {
        Tagged::new(self.name(name), tags.iter().map(|tag| self.name(tag)))
    }

    pub fn tag_key(&self, tag: &str) -> String {
        format!("unstale:tag:{}", self.name(tag))
    }

    pub fn cache(&self) -> MeteredCache {
        self.cache_with(patient())
    }

    pub fn cache_with(&self, config: CacheConfig) -> MeteredCache {
        MeteredCache::new(&self.url, config)
    }

    pub async fn invalidate(&self, intent: Intent) {
        self.redis.apply(&intent, &Throttle::unlimited()).await.unwrap();
    }

    /// Runs a command whose second word is its key.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let command = Command { key: words[1].as_bytes(), cmd: Cmd::new().arg(words).take() };
        T::from_redis_value(self.redis.query(command).await.unwrap()).unwrap()
    }

    pub async fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.query(&["GET", &self.name(name)]).await
    }

    pub async fn ttl(&self, key: &str) -> Duration {
        Duration::from_millis(self.query(&["PTTL", key]).await)
    }
}

/// Leases that neither run out nor are renewed during a test, so that only a release frees their waiters.
pub fn patient() -> CacheConfig {
    CacheConfig { lease: TTL, max_load: TTL, absent_ttl: TTL, ..Default::default() }
}

pub fn with_local_tier() -> CacheConfig {
    CacheConfig { local: Some(LocalConfig::default()), ..patient() }
}

/// What a loader reads: a version, where 0 is a missing row.
#[derive(Clone, Default)]
pub struct Row {
    version: Arc<AtomicU32>,
    loads: Arc<AtomicUsize>,
}

pub type Loaded = Result<Option<u32>, &'static str>;

impl Row {
    pub fn new(version: u32) -> Self {
        Self { version: Arc::new(version.into()), ..Self::default() }
    }

    pub fn set(&self, version: u32) {
        self.version.store(version, SeqCst);
    }

    pub fn loads(&self) -> usize {
        self.loads.load(SeqCst)
    }

    pub async fn load(&self) -> Loaded {
        self.loads.fetch_add(1, SeqCst);
        Ok(Some(self.version.load(SeqCst)).filter(|version| *version > 0))
    }

    pub async fn read(&self, cache: &Cache, key: &Tagged) -> Option<u32> {
        cache.get_or_load(key, TTL, || self.load()).await.unwrap()
    }

    pub fn spawn_read(&self, cache: &Cache, key: &Tagged) -> JoinHandle<Option<u32>> {
        let (row, cache, key) = (self.clone(), cache.clone(), key.clone());
        tokio::spawn(async move { row.read(&cache, &key).await })
    }

    /// Reads until the local tier answers, and returns that answer.
    pub async fn read_locally(&self, cache: &MeteredCache, key: &Tagged) -> Option<u32> {
        eventually("a local hit", || async {
            let before = cache.count("reads_total", "local_hit");
            let value = self.read(cache, key).await;
            (cache.count("reads_total", "local_hit") > before).then_some(value)
        })
        .await
    }

    /// Starts a read, and returns when it has loaded the row and is held.
    pub async fn hold(&self, cache: &Cache, key: &Tagged) -> Held {
        let (row, cache, key) = (self.clone(), cache.clone(), key.clone());
        let ((has_loaded, loaded), (ending, end)) = (oneshot::channel(), oneshot::channel());
        let load = || async move {
            let value = row.load().await;
            has_loaded.send(()).unwrap();
            match end.await {
                Ok(Ending::Return) => value,
                Ok(Ending::Fail) | Err(_) => Err("the load failed"),
                Ok(Ending::Panic) => panic!("the load panicked, as it was told to"),
                Ok(Ending::Cancel) => std::future::pending().await,
            }
        };
        let task = tokio::spawn(async move { cache.get_or_load(&key, TTL, load).await });
        in_time(loaded).await.expect("the reader should have loaded");
        Held { task, ending }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Return,
    Fail,
    Panic,
    Cancel,
}

pub struct Held {
    task: JoinHandle<Loaded>,
    ending: oneshot::Sender<Ending>,
}

impl Held {
    /// What the read returned, if it did.
    pub async fn end(self, ending: Ending) -> Option<Loaded> {
        self.ending.send(ending).unwrap();
        if ending == Ending::Cancel {
            self.task.abort();
        }
        self.task.await.ok()
    }

    pub async fn go_on(self) -> Option<u32> {
        self.end(Ending::Return).await.unwrap().unwrap()
    }
}

pub async fn wait_waiting(cache: &MeteredCache, readers: usize) {
    eventually("the readers to wait", || async { cache.waiting() == readers }).await;
}
