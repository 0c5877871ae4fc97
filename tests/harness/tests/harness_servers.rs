//! Each kind of server starts, and its helpers do what they say.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use unstale_harness::*;

#[tokio::test]
#[ignore = "slow: starts three servers"]
async fn postgres_crashes_replicates_and_pools() {
    let primary = Postgres::builder().password().tls(&Ca::new()).start().await;
    let database = primary.create_database().await;
    database.execute("create table t as select 1").await;
    primary.restart().await;

    let standby = primary.standby().await;
    let copy = standby.database(database.name());
    standby.pause_replay().await;
    database.execute("insert into t values (2)").await;
    assert_eq!(copy.scalar::<i64>("select count(*) from t").await, 1);
    standby.resume_replay().await;
    standby.wait_caught_up(&primary).await;
    primary.stop().await;
    standby.promote().await;
    copy.execute("insert into t values (3)").await;

    let settings = ["server_tls_sslmode = require", "ignore_startup_parameters = extra_float_digits"];
    let bouncer = PgBouncer::start_with(&standby, &settings).await;
    assert_eq!(bouncer.database(database.name()).scalar::<i64>("select count(*) from t").await, 3);
}

#[tokio::test]
#[ignore = "slow: waits for two failovers"]
async fn sentinel_fails_over() {
    let sentinel = Redis::builder().password().tls(&Ca::new()).sentinel().await;
    let (first, second) = (sentinel.primary().await, sentinel.replica().await);
    sentinel.fill(["key"]).await;
    second.wait_caught_up(first).await;
    first.kill();
    assert_eq!(sentinel.primary().await.port(), second.port());
    assert!(sentinel.exists("key").await);
    first.restart().await;
    first.wait_caught_up(second).await;
    assert_eq!(sentinel.failover().await.port(), first.port());
}

#[tokio::test]
#[ignore = "slow: waits for two failovers"]
async fn cluster_migrates_and_fails_over() {
    let cluster = Redis::builder().password().tls(&Ca::new()).cluster(1).await;
    let keys: Vec<_> = (0..50).flat_map(|n| [format!("{{a}}{n}"), format!("spread{n}")]).collect();
    cluster.fill(&keys).await;

    let target = cluster.owner("b").await;
    assert_ne!(cluster.owner("a").await.port(), target.port());
    let migration = cluster.begin_migration(cluster.slot("a").await, target).await;
    assert_eq!(migration.move_keys(20).await, 20);
    assert_eq!(cluster.present(&keys).await, keys);
    migration.finish().await;
    assert_eq!(cluster.owner("a").await.port(), target.port());

    let promoted = cluster.failover(target).await;
    assert_eq!(cluster.owner("a").await.port(), promoted.port());
    target.wait_caught_up(promoted).await;
    promoted.kill();
    assert_eq!(cluster.failover(promoted).await.port(), target.port());
    assert_eq!(cluster.present(&keys).await, keys);
}

#[tokio::test]
#[ignore = "slow: starts Kafka three times"]
async fn kafka_keeps_any_bytes_until_it_is_wiped() {
    let kafka = Kafka::builder().proxied().start().await;
    kafka.create_topic_with("topic", 2, &[("retention.ms", "-1")]).await;
    let odd = Record::default().with_header(b"\xff", b"\xfe");
    kafka
        .produce_all("topic", &[Record::new("dropped"), odd.clone(), Record::new("b").on_partition(1)])
        .await;
    kafka.configure_topic("topic", &[("max.message.bytes", "20000")]).await;
    assert_eq!(kafka.topic_settings("topic").await.len(), 2);
    assert!(kafka.try_produce_all("topic", &[Record::new([0; 20_001])]).await.is_err());

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", kafka.brokers())
        .set("group.id", "group")
        .create()
        .unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("topic", 1, Offset::Offset(1)).unwrap();
    consumer.commit(&offsets, CommitMode::Sync).unwrap();
    drop(consumer);
    assert!(kafka.proxy().accepted() > 0);

    kafka.restart().await;
    kafka.proxy().cut();
    assert_eq!(kafka.read("topic").await.len(), 3);
    kafka.delete_records("topic", 0, 1).await;
    let records = kafka.read("topic").await;
    assert_eq!((records.len(), &records[0].headers, &records[0].payload), (2, &odd.headers, &None));
    assert_eq!(kafka.committed("group", "topic").await, [None, Some(1)]);
    assert_eq!(kafka.members("group").await, 0);
    kafka.wipe().await;
    assert!(!kafka.topics().await.contains_key("topic"));
}

#[tokio::test]
#[ignore = "slow: starts three brokers"]
async fn three_brokers_survive_losing_one() {
    let kafka = Kafka::builder().three_brokers().start().await;
    kafka.create_topic_with("topic", 1, &[("min.insync.replicas", "2")]).await;
    let leader = kafka.topics().await["topic"][0][0] as usize;
    kafka.node(leader).kill();
    kafka.produce("topic", "kept").await;
    assert_eq!(kafka.read("topic").await[0].text(), "kept");
    kafka.restart_node(leader).await;
    kafka.delete_topic("topic").await;
}

#[tokio::test]
#[ignore = "slow: starts Kafka and its ACL tool"]
async fn kafka_checks_logins_and_acls() {
    let ca = Ca::new();
    let kafka = Kafka::builder().secure(&ca).acls().untuned().start().await;
    kafka.create_topic("allowed", 1).await;
    kafka.create_topic("denied", 1).await;
    kafka.allow("app", &["Write"], &["--topic", "allowed"]).await;
    let send = async |config: &ClientConfig, topic| {
        let producer: FutureProducer = config.clone().set("message.timeout.ms", "60000").create().unwrap();
        producer.send(FutureRecord::<(), _>::to(topic).payload("x"), Duration::ZERO).await.is_ok()
    };
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] {
        let mut config = ClientConfig::new();
        config.extend(
            kafka.sasl_properties(mechanism, "app").into_iter().map(|(name, value)| (name.into(), value)),
        );
        config.set("bootstrap.servers", kafka.sasl_brokers());
        if mechanism == "OAUTHBEARER" {
            config
                .set("enable.sasl.oauthbearer.unsecure.jwt", "true")
                .set("sasl.oauthbearer.config", "principal=app");
        }
        assert!(send(&config, "allowed").await && !send(&config, "denied").await, "{mechanism}");
    }
    let mut tls = ClientConfig::new();
    tls.set("bootstrap.servers", kafka.tls_brokers()).set("security.protocol", "ssl");
    assert!(send(tls.set("ssl.ca.location", ca.path().to_str().unwrap()), "denied").await);
}

#[tokio::test]
#[ignore = "slow: starts four servers"]
async fn mysql_and_mariadb_replicate_pause_and_survive_a_kill() {
    for builder in [MySql::builder(), MySql::builder().mariadb()] {
        let primary = builder.start().await;
        let database = primary.create_database().await;
        database.execute("create table t (id int primary key); insert into t values (1)").await;
        let replica = primary.replica().await;
        replica.wait_caught_up(&primary).await;
        let copy = replica.database(database.name());

        replica.pause_replay().await;
        database.execute("insert into t values (2)").await;
        primary.restart().await;
        assert_eq!(database.scalar::<i64>("select count(*) from t").await, 2);
        assert_eq!(copy.scalar::<i64>("select count(*) from t").await, 1);

        replica.resume_replay().await;
        replica.wait_caught_up(&primary).await;
        replica.promote().await;
        copy.execute("insert into t values (3)").await;
        assert_eq!(copy.scalar::<i64>("select count(*) from t").await, 3);
    }
}

#[tokio::test]
#[ignore = "slow: starts Kafka Connect"]
async fn debezium_publishes_a_change() {
    let postgres = Postgres::builder().setting("wal_level", "logical").start().await;
    let kafka = Kafka::shared().await;
    postgres.main().execute("create table users (id bigint primary key)").await;
    let debezium = Debezium::postgres(postgres.port(), "postgres", "public.users").start(kafka).await;
    postgres.main().execute("insert into users values (42)").await;
    let event = eventually("an event", || async { kafka.read(debezium.topic()).await.pop() }).await;
    assert!(event.text().contains(r#""after":{"id":42}"#), "{}", event.text());
}
