//! The servers, and the steps that the races are made of.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use sqlx::{PgPool, Postgres as Pg, Transaction};
use unstale_cache::{Cache, CacheConfig};
use unstale_core::Intent;
use unstale_harness::{Kafka, Keyspace, Postgres, Process, Redis, Unstale, unique};
use unstale_producer::Outbox;

use super::State;
use crate::MeteredCache;

pub const TTL: Duration = Duration::from_secs(3600);
/// The delay of the double delete, and of unstale's second delete.
pub const DELAY: Duration = Duration::from_millis(200);

/// A relay and a consumer, whose second deletes wait for a standby that is paused. The inline delete is off.
/// So each write is followed by one delete, and nothing can clean up after a race that unstale has lost.
pub struct Stage {
    pub redis: Redis,
    pub standby: Postgres,
    pub cache: MeteredCache,
    pub pool: PgPool,
    pub primary: Postgres,
    next_id: AtomicI32,
    _pipeline: [Process; 2],
}

impl Stage {
    pub async fn start() -> Self {
        let (primary, redis, kafka) = tokio::join!(Postgres::start(), Redis::start(), Kafka::shared());
        let schema = "create table items as select id, 1 as version from generate_series(1, 100) id;
            create table orders (number int unique deferrable initially deferred)";
        primary.main().execute(schema).await;
        let standby = primary.standby().await;
        let unstale = Unstale::new()
            .env("UNSTALE_DATABASE_URL", primary.url())
            .env("UNSTALE_REPLICAS", standby.url())
            .env("UNSTALE_SECOND_DELETE", format!("{}ms", DELAY.as_millis()))
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_TOPIC", unique("races"))
            .env("UNSTALE_GROUP", unique("races"))
            .env("UNSTALE_REDIS_URL", redis.url());
        unstale.run(["setup"]).await.expect_success();
        standby.wait_caught_up(&primary).await;
        standby.pause_replay().await;
        Self {
            cache: MeteredCache::new(&redis.url(), CacheConfig::default()),
            pool: primary.pool(),
            next_id: AtomicI32::new(1),
            _pipeline: [unstale.spawn(["relay"]), unstale.spawn(["consume"])],
            redis,
            standby,
            primary,
        }
    }

    /// A row at version 1, which is not cached.
    pub fn item(&self) -> Item<'_> {
        let id = self.next_id.fetch_add(1, Relaxed);
        Item { stage: self, id, key: format!("item:{id}") }
    }
}

pub struct Item<'a> {
    stage: &'a Stage,
    id: i32,
    pub key: String,
}

impl Item<'_> {
    pub async fn load_from(&self, pool: &PgPool) -> sqlx::Result<i32> {
        sqlx::query_scalar("select version from items where id = $1").bind(self.id).fetch_one(pool).await
    }

    pub async fn load(&self) -> i32 {
        self.load_from(&self.stage.pool).await.expect("read the row")
    }

    /// An open transaction that has updated the row.
    pub async fn update(&self, version: i32) -> Transaction<'static, Pg> {
        let mut tx = self.stage.pool.begin().await.expect("begin");
        let update = sqlx::query("update items set version = $1 where id = $2").bind(version).bind(self.id);
        update.execute(&mut *tx).await.expect("update the row");
        tx
    }

    pub async fn state(&self, read: i32) -> State {
        State { read, database: self.load().await }
    }

    // The usual recipes' steps.

    pub async fn commit(&self, version: i32) {
        self.update(version).await.commit().await.expect("commit");
    }

    pub async fn set(&self, version: i32) {
        self.stage.redis.run(&["SET", &self.key, &version.to_string()]).await;
    }

    pub async fn delete(&self) {
        self.stage.redis.run(&["DEL", &self.key]).await;
    }

    pub async fn read_aside_from(&self, pool: &PgPool) -> i32 {
        if let Some(version) = self.stage.redis.query(&["GET", &self.key]).await {
            return version;
        }
        let version = self.load_from(pool).await.expect("read the row");
        self.set(version).await;
        version
    }

    /// Plain cache-aside: get, or else load and set.
    pub async fn read_aside(&self) -> State {
        self.state(self.read_aside_from(&self.stage.pool).await).await
    }

    // unstale's steps.

    /// It names a second key, whose going shows that the delete has happened.
    pub async fn intent(&self) -> Intent {
        self.stage.redis.fill([self.witness()]).await;
        Intent::keys([self.key.clone(), self.witness()])
    }

    pub async fn wait_deleted(&self) {
        self.stage.redis.wait_gone([self.witness()]).await;
    }

    fn witness(&self) -> String {
        format!("{}:witness", self.key)
    }

    /// Commits with an intent, and waits for its delete.
    pub async fn write(&self, version: i32) {
        Outbox::new().commit(self.update(version).await, self.intent().await).await.expect("commit");
        self.wait_deleted().await;
    }

    pub async fn read_from(&self, cache: &Cache, pool: &PgPool) -> State {
        let read = cache.get_or_load(&self.key, TTL, || self.load_from(pool)).await;
        self.state(read.expect("read the row")).await
    }

    pub async fn read(&self) -> State {
        self.read_from(&self.stage.cache, &self.stage.pool).await
    }

    /// A loader that reads the row, and is then held until `meanwhile` has happened.
    pub async fn load_and_stall(&self, meanwhile: impl Future<Output = ()>) -> sqlx::Result<i32> {
        let version = self.load_from(&self.stage.pool).await;
        meanwhile.await;
        version
    }
}
