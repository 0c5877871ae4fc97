//! What must hold on every database. The module that includes this one says which it is.

mod database_faults;
mod kafka_faults;
mod relaying;
mod rows;
mod starting;
mod writing;

use sqlx::{AssertSqlSafe, Pool, Transaction};
use unstale_core::Intent;
use unstale_producer::{Outbox, Store};

use super as backend;
use super::{Database, Db, Server};

/// A database with an outbox.
pub struct Shop {
    pub database: Database,
    pub pool: Pool<Db>,
    pub store: Store,
}

impl Shop {
    pub async fn new() -> Self {
        Self::on(backend::shared().await).await
    }

    pub async fn on(server: &Server) -> Self {
        let shop = Self::at(server.create_database().await);
        shop.store.setup().await.unwrap();
        shop
    }

    pub fn at(database: Database) -> Self {
        let pool = database.pool();
        Self { store: Store::from(&pool).with_timeout(unstale_harness::DEADLINE), pool, database }
    }

    pub async fn begin(&self) -> Transaction<'static, Db> {
        self.pool.begin().await.unwrap()
    }

    pub async fn commit(&self, outbox: &Outbox, key: &str) {
        outbox.commit(self.begin().await, Intent::key(key)).await.unwrap();
    }

    /// The plain `INSERT`, of any text that has no quote or backslash.
    pub async fn insert_text(&self, text: &str) {
        let sql = format!("INSERT INTO unstale_outbox (intent) VALUES ('{text}')");
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await.unwrap();
    }

    pub async fn insert(&self, key: &str) {
        self.insert_text(&Intent::key(key).to_json()).await;
    }

    /// Inserts a row for each of [`numbered`](crate::topic::numbered)`(prefix, count)`, a million at most.
    pub async fn insert_many(&self, prefix: &str, count: usize) {
        let intent =
            backend::as_json(&format!(r#"concat('{{"keys":["{prefix}', a.n * 1000 + b.n + 1, '"]}}')"#));
        let sql = format!(
            "insert into unstale_outbox (intent) \
             with recursive s (n) as (select 0 union all select n + 1 from s where n < 999) \
             select {intent} from s a, s b where a.n * 1000 < {count} and a.n * 1000 + b.n < {count}"
        );
        self.database.execute(&sql).await;
    }

    /// Gives the lease to a relay that never sweeps, until the guard is dropped.
    pub async fn block_sweeps(&self) -> impl Drop + use<> {
        let now = format!("{} + interval '1' hour", backend::HOUR_AGO);
        self.database.execute(&format!("insert into unstale_lease values (1, 'idle', {now})")).await;
        let (pool, sql) =
            (self.pool.clone(), format!("update unstale_lease set holder = 'idle', renewed_at = {now}"));
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sqlx::raw_sql(AssertSqlSafe(sql.clone())).execute(&pool).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }))
    }
}
