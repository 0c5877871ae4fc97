//! An outbox full of intents, timed from the relay's start until the last key is gone.

use std::time::Instant;

use unstale_harness::{Ca, Kafka, Keyspace, eventually};
use unstale_tests::workload::Sql;

use super::{Bench, OUTBOX, intent};
use crate::keys::{Counter, populate};
use crate::servers::{self, Database, clear};

/// How a case differs from the first.
#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    SecondDelete,
    KeysAnIntent(u64),
    LongKeys,
    /// 64 partitions, and this many consumers.
    Partitioned(usize),
    ThreeBrokers,
    Cluster,
    Tls,
    MySql,
    OldSnapshot,
}

impl Bench<'_> {
    pub(super) async fn backlogs(&mut self) {
        let keys = self.options.backlog;
        for (name, keys, twist) in [
            // The broker's JVM warms up on this one.
            ("first run", keys, Twist::None),
            ("one short key an intent", keys, Twist::None),
            ("the second delete on", keys, Twist::SecondDelete),
            ("ten times the backlog", keys * 10, Twist::None),
            ("100,000 keys an intent", keys, Twist::KeysAnIntent(100_000)),
            ("10 KB keys", keys / 100, Twist::LongKeys),
            ("64 partitions", keys, Twist::Partitioned(1)),
            ("64 partitions, 4 consumers", keys, Twist::Partitioned(4)),
            ("three brokers", keys, Twist::ThreeBrokers),
            ("Cluster", keys, Twist::Cluster),
            ("TLS to every server", keys, Twist::Tls),
            ("MySQL", keys, Twist::MySql),
            ("an old transaction open", keys, Twist::OldSnapshot),
        ] {
            if self.wants(name) {
                self.backlog(&format!("{name} ({keys} keys)"), keys, twist).await;
            }
        }
    }

    async fn backlog(&mut self, name: &str, keys: u64, twist: Twist) {
        let (ca, broker) = (Ca::new(), Kafka::builder().untuned());
        let own_sql = match twist {
            Twist::MySql => Some(Database::Mysql.start().await),
            Twist::Tls => Some(Sql::Postgres(servers::postgres().tls(&ca).start().await)),
            _ => None,
        };
        let own_kafka = match twist {
            Twist::ThreeBrokers => Some(broker.three_brokers().start().await),
            Twist::Tls => Some(broker.secure(&ca).start().await),
            _ => None,
        };
        let own_redis =
            if twist == Twist::Tls { Some(servers::redis().tls(&ca).start().await) } else { None };
        let cluster = if twist == Twist::Cluster { Some(servers::redis().cluster(0).await) } else { None };
        let sql = own_sql.as_ref().unwrap_or(&self.servers.sql);
        let kafka = own_kafka.as_ref().unwrap_or(&self.servers.kafka);
        let redis = own_redis.as_ref().unwrap_or(&self.servers.redis);

        let (unstale, topic) = self.servers.unstale();
        let second_delete = if twist == Twist::SecondDelete { "1s" } else { "off" };
        let mut unstale = (unstale.env("UNSTALE_SECOND_DELETE", second_delete))
            .env("UNSTALE_DATABASE_URL", sql.url())
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_REDIS_URL", cluster.as_ref().map_or(redis.url(), |cluster| cluster.url()));
        if twist == Twist::Tls {
            unstale = (unstale.env("UNSTALE_KAFKA_BROKERS", kafka.tls_brokers()))
                .env("UNSTALE_KAFKA_PROPERTY_SECURITY_PROTOCOL", "ssl")
                .env("UNSTALE_KAFKA_PROPERTY_SSL_CA_LOCATION", ca.path())
                .env("UNSTALE_REDIS_CA_FILE", ca.path());
        }
        let (partitions, replicas) =
            if let Twist::Partitioned(replicas) = twist { (64, replicas) } else { (1, 1) };
        clear(sql).await;
        kafka.create_topic(&topic, partitions).await;
        unstale.run(["setup"]).await.expect_success();

        // What an old transaction costs is the dead rows that it keeps from vacuum, however long it is open.
        let mut _old = None;
        if let (Twist::OldSnapshot, Sql::Postgres(postgres)) = (twist, sql) {
            let begin = sqlx::raw_sql("begin isolation level repeatable read; select 1");
            begin.execute(_old.insert(postgres.main().connect().await)).await.expect("take a snapshot");
        }
        let prefix = if twist == Twist::LongKeys { "k".repeat(10_000) } else { "key".into() };
        let key = |id| format!("{prefix}:{id}");
        let each = if let Twist::KeysAnIntent(each) = twist { each } else { 1 };
        let firsts = (0..keys).step_by(each as usize);
        sql.insert(OUTBOX, firsts.map(|first| intent("keys", (first..keys.min(first + each)).map(key))))
            .await;
        redis.run(&["FLUSHALL", "SYNC"]).await;
        let mut counter = match &cluster {
            Some(cluster) => {
                cluster.fill((0..keys).map(key)).await;
                Counter::of(cluster.nodes()).await
            }
            // Redis would cut the names that it makes itself at 127 bytes.
            None if twist == Twist::LongKeys => {
                redis.fill((0..keys).map(key)).await;
                Counter::of([redis]).await
            }
            None => {
                populate(redis, &prefix, keys).await;
                Counter::of([redis]).await
            }
        };
        let consumers: Vec<_> = (0..replicas).map(|_| unstale.spawn(["consume"])).collect();
        eventually("the consumers to join", || async { kafka.members(&topic).await == replicas }).await;

        let start = Instant::now();
        let relay = unstale.spawn(["relay"]);
        counter.fall_to(0).await;
        self.add(name, keys, start.elapsed(), consumers.iter().chain([&relay]));
        if twist == Twist::OldSnapshot {
            eventually("the outbox to be empty", || self.servers.sql.outbox_is_empty()).await;
            let time = self.time_one_key(async {}).await;
            self.add("one key behind those dead rows", 1, time, []);
        }
    }

    pub(super) async fn prefixes(&mut self) {
        let many = self.options.backlog;
        for (prefixes, among) in [(1, 10_000), (1, many), (1, many * 10), (1000, many)] {
            let name = format!("{prefixes} × a prefix among {among} keys");
            if !self.wants(&name) {
                continue;
            }
            let (unstale, _) = self.fresh().await;
            let processes = [unstale.spawn(["relay"]), unstale.spawn(["consume"])];
            self.time_one_key(async {}).await;
            let redis = &self.servers.redis;
            populate(redis, "other", among).await;
            // Enough that some lie at the end of the scan.
            let matches = (0..1000).map(|id| format!("search:{}:{id}", id % prefixes));
            let before: u64 = redis.query(&["DBSIZE"]).await;
            redis.fill(matches).await;

            let (mut counter, start) = (Counter::of([redis]).await, Instant::now());
            let intents = (0..prefixes).map(|number| intent("prefixes", [format!("search:{number}:")]));
            self.servers.sql.insert(OUTBOX, intents).await;
            // With room for a position marker that is written meanwhile.
            counter.fall_to(before + 2).await;
            self.add(&name, among, start.elapsed(), &processes);
        }
    }
}
