use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use unstale_harness::{Kafka, MySql, Postgres, PostgresBuilder, Redis, RedisBuilder, Unstale, unique};
use unstale_tests::workload::Sql;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Database {
    Postgres,
    Mysql,
}

/// What every stack runs on.
pub struct Servers {
    pub sql: Sql,
    pub kafka: Kafka,
    pub redis: Redis,
}

/// Commits wait for the disk. A log reader may stay frozen while a backlog builds up.
pub fn postgres() -> PostgresBuilder {
    (Postgres::builder().durable())
        .setting("wal_level", "logical")
        .setting("wal_sender_timeout", "0")
        .setting("shared_buffers", "512MB")
        .setting("min_wal_size", "1GB")
        .setting("max_wal_size", "8GB")
        .setting("wal_keep_size", "0")
}

pub fn redis() -> RedisBuilder {
    Redis::builder().config("save \"\"")
}

impl Database {
    pub async fn start(self) -> Sql {
        match self {
            Self::Postgres => Sql::Postgres(postgres().start().await),
            Self::Mysql => {
                let builder = MySql::builder().durable().setting("innodb-buffer-pool-size", "512M");
                Sql::MySql(builder.setting("net-write-timeout", "3600").start().await)
            }
        }
    }
}

impl Servers {
    pub async fn start(database: Database) -> Self {
        let (sql, kafka, redis) =
            tokio::join!(database.start(), Kafka::builder().untuned().start(), redis().start());
        Self { sql, kafka, redis }
    }

    /// Removes what the last trial left, and creates this many users.
    pub async fn reset(&self, users: u64) {
        self.redis.run(&["FLUSHALL", "SYNC"]).await;
        clear(&self.sql).await;
        self.sql.create_users(users).await;
        if let Sql::Postgres(_) = self.sql {
            // Its upkeep is the same for every stack, and would only add noise.
            self.sql.execute("alter table users set (autovacuum_enabled = off)").await;
            self.sql.execute("vacuum analyze users").await;
        }
    }

    /// The binary, with a new topic and group, and their name.
    pub fn unstale(&self) -> (Unstale, String) {
        let name = unique("bench");
        let unstale = Unstale::new()
            .env("UNSTALE_DATABASE_URL", self.sql.url())
            .env("UNSTALE_KAFKA_BROKERS", self.kafka.brokers())
            .env("UNSTALE_REDIS_URL", self.redis.url())
            .env("UNSTALE_TOPIC", &name)
            .env("UNSTALE_GROUP", &name);
        (unstale, name)
    }
}

/// Empties the main database.
pub async fn clear(sql: &Sql) {
    sql.execute(match sql {
        Sql::Postgres(_) => {
            "select pg_terminate_backend(active_pid, 10000) from pg_replication_slots;
             select pg_drop_replication_slot(slot_name) from pg_replication_slots;
             do $$ declare name text; begin
               for name in select pubname from pg_publication loop execute format('drop publication %I', name); end loop;
             end $$;
             drop schema public cascade;
             create schema public"
        }
        Sql::MySql(_) => "drop database main; create database main character set utf8mb4",
    })
    .await;
}

pub fn describe_machine() -> String {
    let details = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(details.with_memory(MemoryRefreshKind::everything()))
        .expect("a known system");
    let (cpus, memory) = (system.cpus(), system.total_memory() >> 30);
    let build =
        if cfg!(debug_assertions) { "a debug build, whose figures mean nothing" } else { "a release build" };
    format!("{} cores of {}, {memory} GiB, {build}.", cpus.len(), cpus[0].brand())
}
