//! A backlog of one-row transactions, made while the source is frozen.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use unstale_core::Intent;
use unstale_harness::{Record, eventually, unique};
use unstale_kafka::{Kafka, KafkaConfig, Meta};
use unstale_tests::workload::{Sql, key};

use crate::cpu::Usage;
use crate::figures::{Figures, megabytes};
use crate::keys::{Counter, populate};
use crate::servers::Servers;
use crate::stack::Stack;
use crate::{Options, hop};

pub const RATE: &str = "keys a second";
pub const CONSUMER_RATE: &str = "consumer alone";
pub const MEMORY: &str = "peak MB, both";
pub const LARGER_MEMORY: &str = "peak MB, the larger";
pub const ONE_KEY_MESSAGES: &str = "unstale, one key a message";
const BARE_CONSUMER: &str = "bare librdkafka, one key a message";
pub const BARE_UNLINKS: &str = "bare pipelined UNLINKs";

/// Room for the keys that unstale keeps for itself.
const OWN_KEYS: u64 = 10;
const STACKS: [Stack; 5] =
    [Stack::PeerDefault, Stack::PeerTuned, Stack::PeerRoomy, Stack::Insert, Stack::Capture];

pub async fn measure(servers: &Servers, options: &Options) -> Figures {
    let mut figures = Figures::default();
    for stack in options.turns(&STACKS) {
        figures.add(stack, trial(servers, stack, options.backlog).await);
        if stack == Stack::Insert {
            figures.add(BARE_CONSUMER, [(CONSUMER_RATE, bare_consumer(servers, options.backlog).await)]);
            figures
                .add(ONE_KEY_MESSAGES, [(CONSUMER_RATE, one_key_messages(servers, options.backlog).await)]);
        }
        figures.add(BARE_UNLINKS, [(CONSUMER_RATE, bare_unlinks(servers, options.backlog).await)]);
    }
    figures
}

async fn trial(servers: &Servers, stack: Stack, backlog: u64) -> Vec<(&'static str, f64)> {
    let (has_outbox, sample) = (stack == Stack::Insert, backlog / 5);
    servers.reset(backlog + sample).await;
    let mut running = stack.start(servers).await;
    let (source, consumer) = (running.source().expect("a source"), running.consumer().expect("a consumer"));
    let mut counter = Counter::of([&servers.redis]).await;

    // This sample warms a JVM up, and shows what the updates cost with no outbox, which is not our share.
    populate(&servers.redis, "user", if has_outbox { backlog } else { backlog + sample }).await;
    let bare = update(&servers.sql, backlog..backlog + sample, false).await * 5;
    counter.fall_to(backlog + OWN_KEYS).await;

    source.freeze();
    let cpu = update(&servers.sql, 0..backlog, has_outbox).await;
    let recording = if has_outbox { cpu.saturating_sub(bare) } else { Duration::ZERO };

    let before = Usage::now(servers, &running);
    source.thaw();
    let rate = counter.drain_rate(backlog).await;
    if has_outbox {
        eventually("the outbox to be empty", || servers.sql.outbox_is_empty()).await;
        if let Sql::Postgres(_) = servers.sql {
            servers.sql.execute("vacuum unstale_outbox").await;
        }
    }
    let mut after = Usage::now(servers, &running);
    // This process has only watched.
    (after.writer, after.database) = (before.writer, after.database + recording);
    let peaks = [source.peak_rss(), consumer.peak_rss()];

    source.kill();
    consumer.kill();
    populate(&servers.redis, "user", backlog).await;
    running.consume_again(servers);
    let figures = [
        (RATE, rate),
        (CONSUMER_RATE, counter.drain_rate(backlog).await),
        (MEMORY, megabytes(peaks[0] + peaks[1])),
        (LARGER_MEMORY, megabytes(peaks[0].max(peaks[1]))),
    ];
    let recording = ("of the database, INSERT", recording.as_secs_f64() * 1e6 / backlog as f64);
    figures.into_iter().chain(after.columns(before, backlog)).chain([recording]).collect()
}

/// Commits an update of each user, inside the server and without waiting for the disk. Returns its CPU time.
async fn update(sql: &Sql, users: Range<u64>, with_intent: bool) -> Duration {
    let (first, last, before) = (users.start, users.end - 1, sql.cpu_time());
    let json = r#"concat('{"keys":["user:', i, '"]}')"#;
    let body = |cast: &str| {
        let insert = format!("insert into unstale_outbox (intent) values ({json}{cast});");
        format!(
            "update users set version = version + 1 where id = i; {}",
            if with_intent { &insert } else { "" }
        )
    };
    match sql {
        Sql::Postgres(_) => {
            let body = body("::json");
            sql.execute(&format!(
                "do $$ begin
                   set synchronous_commit = off;
                   for i in {first}..{last} loop {body} commit; end loop;
                 end $$"
            ))
            .await;
        }
        Sql::MySql(_) => {
            let body = body("");
            sql.execute(&format!(
                "set sql_log_bin = 0;
                 drop procedure if exists fill;
                 create procedure fill() begin
                   declare i bigint default {first};
                   while i <= {last} do start transaction; {body} commit; set i = i + 1; end while;
                 end;
                 set sql_log_bin = 1;
                 set global sync_binlog = 0, innodb_flush_log_at_trx_commit = 0;
                 call fill();
                 set global sync_binlog = 1, innodb_flush_log_at_trx_commit = 1"
            ))
            .await;
        }
    }
    let cpu = sql.cpu_time().saturating_sub(before);
    // So that writing the backlog to disk is not charged to draining it.
    sql.execute(if let Sql::Postgres(_) = sql { "checkpoint" } else { "flush engine logs" }).await;
    cpu
}

/// A topic that filled while only the consumer was down. A backlog in the database makes far fewer messages.
async fn one_key_messages(servers: &Servers, count: u64) -> f64 {
    let (unstale, topic) = servers.unstale();
    servers.kafka.create_topic(&topic, 1).await;
    unstale.run(["setup"]).await.expect_success();
    let mut config = KafkaConfig::new(servers.kafka.brokers());
    config.topic = topic;
    let (publisher, meta) =
        (Kafka::new(config).expect("valid settings").publisher(), Meta::from_origin("bench"));
    for first in (0..count).step_by(10_000) {
        let intents = (first..count.min(first + 10_000)).map(|id| Intent::key(key(id)).to_json());
        publisher.deliver_intents(&mut intents.collect(), &meta, || ()).await.expect("fill the topic");
    }
    populate(&servers.redis, "user", count).await;
    let _consumer = unstale.env("UNSTALE_SECOND_DELETE", "off").spawn(["consume"]);
    Counter::of([&servers.redis]).await.drain_rate(count).await
}

/// The most that the Kafka library allows there: no headers, no JSON and no offsets to keep.
async fn bare_consumer(servers: &Servers, count: u64) -> f64 {
    let topic = Arc::<str>::from(unique("bare"));
    let records: Vec<_> = (0..count).map(|id| Record::new(key(id))).collect();
    servers.kafka.create_topic(&topic, 1).await;
    servers.kafka.produce_all(&topic, &records).await;
    populate(&servers.redis, "user", count).await;
    hop::consume(servers, &topic);
    Counter::of([&servers.redis]).await.drain_rate(count).await
}

/// The most that Redis itself allows: commands that are encoded beforehand and never wait for a reply.
async fn bare_unlinks(servers: &Servers, count: u64) -> f64 {
    populate(&servers.redis, "user", count).await;
    let mut pipeline = redis::pipe();
    for first in (0..count).step_by(1000) {
        pipeline.cmd("UNLINK").arg((first..count.min(first + 1000)).map(key).collect::<Vec<_>>()).ignore();
    }
    let mut connection = servers.redis.connection().await;
    let mut counter = Counter::of([&servers.redis]).await;
    let deleting = tokio::spawn(async move { pipeline.exec_async(&mut connection).await.expect("UNLINK") });
    let rate = counter.drain_rate(count).await;
    deleting.await.expect("the deletes");
    rate
}
