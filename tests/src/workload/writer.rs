use sqlx::pool::PoolOptions;
use sqlx::{MySqlPool, PgPool, Pool};
use tokio_util::sync::{CancellationToken, DropGuard};
use unstale_producer::{Intent, Kafka, KafkaConfig, Outbox, Redis, RedisConfig, Relay, Store};

use super::key;

/// What a transaction does after it has updated a user.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    /// Commits.
    Bare,
    /// Runs `SELECT 1`, the least that another statement can cost, and commits.
    Select,
    /// Calls `Outbox::commit`.
    Outbox,
    /// Inserts an intent with plain SQL, and commits.
    Insert,
    /// Rolls back.
    BareRollback,
    /// Inserts an intent with plain SQL, and rolls back.
    InsertRollback,
}

/// Updates users, one a transaction.
pub struct Writer {
    url: String,
    pool: AnyPool,
    outbox: Outbox,
    _relay: Option<DropGuard>,
}

enum AnyPool {
    Postgres(PgPool),
    MySql(MySqlPool),
}

fn pool<DB: sqlx::Database>(url: &str, connections: u32) -> Pool<DB> {
    let options = PoolOptions::new().min_connections(connections).max_connections(connections);
    options.test_before_acquire(false).connect_lazy(url).expect("a valid URL")
}

impl Writer {
    /// With no relay and no inline delete.
    pub fn new(url: &str, connections: u32) -> Self {
        let pool = if url.starts_with("mysql:") {
            AnyPool::MySql(pool(url, connections))
        } else {
            AnyPool::Postgres(pool(url, connections))
        };
        Self { url: url.into(), pool, outbox: Outbox::new(), _relay: None }
    }

    /// Embeds a relay, which stops when the writer is dropped.
    pub fn with_relay(self, brokers: &str, topic: &str) -> Self {
        let config = KafkaConfig::new(brokers).with_topic(topic);
        let store = Store::open(&self.url).expect("a valid URL");
        let relay = Relay::new(store, Kafka::new(config).expect("valid Kafka settings"));
        let (outbox, shutdown) = (self.outbox.with_relay(&relay), CancellationToken::new());
        let _relay = Some(shutdown.clone().drop_guard());
        tokio::spawn(async move { relay.run(shutdown).await.expect("the relay runs") });
        Self { outbox, _relay, ..self }
    }

    /// Turns on the inline delete.
    pub fn with_inline_delete(self, redis_url: &str) -> Self {
        let redis = Redis::new(RedisConfig::new(redis_url)).expect("a valid URL");
        Self { outbox: self.outbox.with_inline_delete(redis), ..self }
    }

    /// Raises the user's `version`.
    pub async fn write(&self, id: u64, write: Write) -> anyhow::Result<()> {
        macro_rules! write_to {
            ($pool:expr, $update:literal, $insert:literal) => {{
                let mut tx = $pool.begin().await?;
                sqlx::query($update).bind(id.cast_signed()).execute(&mut *tx).await?;
                if matches!(write, Write::Insert | Write::InsertRollback) {
                    sqlx::query($insert).bind(Intent::key(key(id)).to_json()).execute(&mut *tx).await?;
                }
                if write == Write::Select {
                    sqlx::query("select 1").execute(&mut *tx).await?;
                }
                match write {
                    Write::Bare | Write::Select | Write::Insert => tx.commit().await?,
                    Write::Outbox => _ = self.outbox.commit(tx, Intent::key(key(id))).await?,
                    Write::BareRollback | Write::InsertRollback => tx.rollback().await?,
                }
            }};
        }
        match &self.pool {
            AnyPool::Postgres(pool) => write_to!(
                pool,
                "update users set version = version + 1 where id = $1",
                "insert into unstale_outbox (intent) values ($1::json)"
            ),
            AnyPool::MySql(pool) => write_to!(
                pool,
                "update users set version = version + 1 where id = ?",
                "insert into unstale_outbox (intent) values (?)"
            ),
        }
        Ok(())
    }
}
