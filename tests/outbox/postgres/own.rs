//! What only PostgreSQL has, or needs showing only once.

use metrics_exporter_prometheus::PrometheusBuilder;
use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;
use tracing_subscriber::util::SubscriberInitExt;
use unstale_core::{AlertKind, Intent};
use unstale_harness::{PASSWORD, PgBouncer, Postgres, eventually, unique};
use unstale_producer::{Error, Outbox, Store, pending};

use super::every::Shop;
use crate::relays::{Running, wait_empty};
use crate::topic::{Topic, numbered};

#[tokio::test]
async fn commit_reports_a_transaction_that_has_failed() {
    let shop = Shop::new().await;
    for intent in [Intent::key("k"), Intent::default()] {
        let mut tx = shop.begin().await;
        sqlx::query("select 1 / 0").execute(&mut *tx).await.unwrap_err();
        let result = Outbox::new().commit(tx, intent).await;
        assert!(matches!(result, Err(Error::Transaction(_))), "{result:?}");
    }
    assert_eq!(pending(&shop.pool).await.unwrap(), []);
}

#[tokio::test]
async fn a_commit_that_fails_sends_nothing() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    shop.database.execute("create table once (n int unique deferrable initially deferred)").await;
    let relay = Running::leading(&shop.store, &topic).await;
    let mut tx = shop.begin().await;
    sqlx::query("insert into once values (1), (1)").execute(&mut *tx).await.unwrap();
    relay.outbox.commit(tx, Intent::key("refused")).await.unwrap_err();
    shop.commit(&relay.outbox, "accepted").await;
    relay.stop().await;
    assert_eq!(Vec::from_iter(topic.keys().await.into_keys()), ["accepted"]);
}

#[tokio::test]
async fn the_documented_privileges_are_enough_and_a_missing_one_is_named() {
    let (shop, topic, role) = (Shop::new().await, Topic::new().await, unique("role"));
    let grant = async |what: &str| shop.database.execute(&format!("grant {what} to {role}")).await;
    shop.database.execute(&format!("create role {role} login")).await;
    let pool = PgPool::connect_lazy(&shop.database.url().replace("postgres@", &format!("{role}@"))).unwrap();
    grant("insert on unstale_outbox").await;
    Outbox::new().commit(pool.begin().await.unwrap(), Intent::key("k")).await.unwrap();

    grant("select on unstale_outbox").await;
    grant("select, insert, update, delete on unstale_lease").await;
    let store = Store::from(&pool);
    let error = Running::start(&store, &topic).ended().await.unwrap_err();
    assert!(error.to_string().contains("permission denied for table unstale_outbox"), "{error}");

    grant("delete on unstale_outbox").await;
    assert!(!store.setup().await.unwrap());
    let _relay = Running::start(&store, &topic);
    wait_empty(&store).await;
    topic.wait_for(["k"]).await;
}

#[tokio::test]
async fn the_metrics_count_each_way_and_show_the_backlog() {
    let recorder = PrometheusBuilder::new().build_recorder();
    // The relay's tasks run on this thread too.
    let _installed = metrics::set_default_local_recorder(&recorder);
    let shows = async |line: &str| {
        eventually(line, || async { recorder.handle().render().lines().any(|own| own == line) }).await
    };
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let blocked = shop.block_sweeps().await;
    shop.insert_many("k", 3).await;
    let relay = Running::start(&shop.store, &topic);
    relay.wait_ready().await;
    shop.commit(&relay.outbox, "handed over").await;
    shows(r#"unstale_relay_rows_sent_total{path="handover"} 1"#).await;
    shows("unstale_outbox_rows 3").await;
    shows("unstale_relay_sweeping 0").await;
    drop(blocked);
    shows(r#"unstale_relay_rows_sent_total{path="sweep"} 3"#).await;
    shows("unstale_relay_sweeping 1").await;
    shows("unstale_outbox_oldest_age_seconds 0").await;
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_quoted() {
    let server = Postgres::builder().password().start().await;
    let store = Store::open(&server.url().replace(PASSWORD, "hunter2")).unwrap();
    let error = store.setup().await.unwrap_err();
    let is_clear = |text: &str| text.contains("password authentication failed") && !text.contains("hunter2");
    assert!(matches!(&error, Error::Misconfigured(text) if is_clear(text)), "{error}");
}

#[test]
fn an_unknown_parameter_of_the_url_is_not_logged() {
    let folder = unstale_harness::Scratch::new("log");
    let log = tracing_subscriber::fmt().with_writer(std::fs::File::create(folder.join("log")).unwrap());
    let _installed = log.finish().set_default();
    "postgres://host/db?control=shown".parse::<PgConnectOptions>().unwrap();
    Store::open("postgres://host/db?sslpassword=hunter2").unwrap();
    let log = std::fs::read_to_string(folder.join("log")).unwrap();
    assert!(log.contains("shown") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn everything_works_through_pgbouncer_in_transaction_mode() {
    let (server, topic) = (Postgres::shared().await, Topic::new().await);
    let (bouncer, database) = (PgBouncer::start(server).await, server.create_database().await);
    let mut shop = Shop::at(bouncer.database(database.name()));
    shop.store.setup().await.unwrap();
    let options: PgConnectOptions = shop.database.url().parse().unwrap();
    shop.pool = PgPool::connect_lazy_with(options.extra_float_digits(None));
    let (first, second) = (Running::leading(&shop.store, &topic).await, Running::start(&shop.store, &topic));
    let (mut first, keys) = (Some(first), numbered("k", 60));
    for (round, keys) in keys.chunks(6).enumerate() {
        let outboxes =
            [first.as_ref().unwrap_or(&second).outbox.clone(), second.outbox.clone(), Outbox::new()];
        let writes = keys.iter().zip(outboxes.iter().cycle()).map(|(key, outbox)| shop.commit(outbox, key));
        futures_util::future::join_all(writes).await;
        first.take_if(|_| round == 4);
    }
    topic.wait_for(keys).await;
    wait_empty(&shop.store).await;
    // None of the relay's settings reaches the pooler's other clients.
    let changed = "select string_agg(name, ' ') from pg_settings where setting <> reset_val";
    let changed = sqlx::raw_sql(changed).fetch_one(&shop.pool).await.unwrap();
    let changed: String = sqlx::Row::get::<Option<_>, _>(&changed, 0).unwrap_or_default();
    assert!(!["enable_", "timeout", "synchronous"].iter().any(|name| changed.contains(name)), "{changed}");

    let error = Store::open(&bouncer.database("absent").url()).unwrap().setup().await.unwrap_err();
    assert!(matches!(error, Error::Misconfigured(_)), "{error}");
}

#[tokio::test]
#[ignore = "slow: half a million rows"]
async fn an_old_snapshot_stops_nothing_and_the_table_shrinks_afterwards() {
    let server = Postgres::builder().setting("autovacuum_naptime", "1s").start().await;
    let (shop, topic) = (Shop::on(&server).await, Topic::new().await);
    let mut snapshot = shop.pool.begin_with("begin isolation level repeatable read").await.unwrap();
    sqlx::query("select 1").execute(&mut *snapshot).await.unwrap();
    let _relay = Running::leading(&shop.store, &topic).await;
    shop.insert_many("k", 500_000).await;
    wait_empty(&shop.store).await;
    let size = || shop.database.scalar::<i64>("select pg_relation_size('unstale_outbox')");
    assert!(size().await > 20_000_000, "the snapshot pins the removed rows");
    for key in numbered("single", 5) {
        shop.insert(&key).await;
        wait_empty(&shop.store).await;
    }
    assert_eq!(topic.keys().await.len(), 500_005);

    snapshot.rollback().await.unwrap();
    eventually("the table to shrink", || async { size().await < 1_000_000 }).await;
}

#[tokio::test]
#[ignore = "slow: restarts Kafka"]
async fn the_relay_outlives_a_broker_that_is_wiped() {
    let (topic, shop) = (Topic::fragile().await, Shop::new().await);
    let relay = Running::leading(&shop.store, &topic).await;
    shop.commit(&relay.outbox, "before").await;
    wait_empty(&shop.store).await;
    topic.broker.kill();
    shop.commit(&relay.outbox, "handed over").await;
    shop.insert("plain").await;
    relay.wait_raised(AlertKind::KafkaUnreachable).await;
    assert_eq!(shop.store.backlog().await.unwrap().rows, 2);

    topic.broker.wipe().await;
    topic.wait_for(["handed over", "plain"]).await;
    wait_empty(&shop.store).await;
    relay.wait_cleared(AlertKind::KafkaUnreachable).await;
}
