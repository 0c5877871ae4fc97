//! What is particular to the WAL.

use std::time::Duration;

use unstale_harness::{Ca, Kafka, Keyspace, PASSWORD, Postgres, eventually};

use crate::site::{Db, Site, USERS, assert_has, logical, shared_postgres};

#[tokio::test]
async fn what_the_log_would_lack_is_refused_with_the_statement_that_fixes_it() {
    let server = Postgres::start().await;
    let db = Db::Postgres(server.main());
    db.execute("create table users (id int primary key, email text); create table notes (text text)").await;
    let site = Site::on(&db, &format!("{USERS}[[rule]]\ntable = 'public.notes'\nkeys = ['notes']")).await;
    let refusal = site.refusal(["setup"]).await;
    assert_has(&refusal, "ALTER SYSTEM SET wal_level = logical;");
    assert_has(&refusal, "ALTER TABLE public.users REPLICA IDENTITY FULL;");
    // Had it been published, this would fail.
    db.execute("update notes set text = ''").await;

    for statement in site.ok(["setup", "--print-sql", "--no-outbox"]).await.stdout.lines() {
        db.execute(statement).await;
        if statement.contains("restart") {
            server.restart().await;
        }
    }
    let _running = (site.ok(["setup"]).await, site.capture().await, site.unstale.spawn(["consume"]));
    site.clears(&db, "insert into notes values ('')", &["notes"]).await;
}

#[tokio::test]
async fn old_values_that_stop_being_logged_are_reported_and_never_invented() {
    let db = Db::postgres().await.with_users().await;
    db.execute("alter table users alter email type text, alter email set storage external").await;
    let site = Site::on(&db, USERS).await;
    let _running = site.start().await;
    let long = format!("email:{}", "x".repeat(5000));
    site.clears(&db, "insert into users values (1, repeat('x', 5000), '')", &[&long]).await;
    // The new row has only a mark in place of the long value.
    site.clears(&db, "update users set name = 'Ann'", &["user:1", &long]).await;
    assert!(site.webhook.bodies().is_empty());

    db.execute("alter table users replica identity default").await;
    site.clears(&db, "update users set name = 'Bo'", &["user:1"]).await;
    site.clears(&db, "update users set email = 'b'", &["user:1", "email:b"]).await;
    site.clears(&db, "delete from users", &["user:1"]).await;
    assert_has(&site.alert("rule_failed").await, "ALTER TABLE public.users REPLICA IDENTITY FULL");
    let mut keys = site.sent_keys().await;
    keys.dedup();
    assert_eq!(keys, ["email:b", &long, "user:1"]);
}

#[tokio::test]
async fn partitions_follow_their_parent_and_a_new_shard_is_noticed() {
    let db = Db::postgres().await;
    db.execute(
        "create table orders (id int primary key) partition by range (id);
         create table low partition of orders for values from (0) to (10);
         create table shard_1 (id int primary key)",
    )
    .await;
    let rules = "[[rule]]\ntable = '@.orders'\nkeys = ['order:{id}']\n[[rule]]\ntable = '@.shard_*'\nkeys = ['s:{id}']";
    let site = Site::on(&db, rules).await.with("UNSTALE_ALERT_STALLED_AFTER", "2s");
    let (capture, _consumer) = site.start().await;
    db.execute("create table high partition of orders for values from (10) to (20)").await;
    site.clears(&db, "insert into orders values (1), (11)", &["order:1", "order:11"]).await;
    site.clears(&db, "truncate high", &["order:11"]).await;

    db.execute("create table shard_2 (id int primary key)").await;
    assert_has(&site.alert("rule_failed").await, "ADD TABLE public.shard_2");
    site.redis.fill(["s:6"]).await;
    db.execute("insert into shard_2 values (6)").await;
    site.ok(["setup", "--no-outbox"]).await;
    site.redis.wait_gone(["s:6"]).await;
    site.clears(&db, "insert into shard_2 values (7)", &["s:7"]).await;
    site.webhook.wait_for_alert("rule_failed", "resolved").await;

    capture.kill();
    db.execute("delete from orders where id = 1").await;
    db.execute("alter table orders detach partition low").await;
    capture.restart();
    site.alert_saying("public.low was dropped or detached").await;
}

#[tokio::test]
async fn a_partitioned_table_with_no_primary_key_is_refused() {
    let db = Db::postgres().await;
    db.execute("create table events (id int) partition by range (id)").await;
    let site = Site::on(&db, "[[rule]]\ntable = '@.events'\nkeys = ['event:{id}']").await;
    assert_has(&site.refusal(["setup"]).await, "is partitioned and has no primary key");
}

#[tokio::test]
async fn a_dropped_slot_is_an_alert_and_one_command_gets_past_it() {
    let database = shared_postgres().await.create_database().await;
    let db = Db::Postgres(database.clone()).with_users().await;
    let site = Site::on(&db, USERS).await;
    let (capture, _consumer) = site.start().await;
    capture.kill();
    site.redis.fill(["user:1", "user:session:1"]).await;
    db.execute("insert into users values (1, 'a', '')").await;
    let slot = format!("from pg_replication_slots where slot_name = 'unstale_{}'", database.name());
    eventually("the slot to be free", || async {
        database.scalar::<bool>(&format!("select not active {slot}")).await
    })
    .await;
    db.execute(&format!("select pg_drop_replication_slot(slot_name) {slot}")).await;

    capture.restart();
    assert_has(&site.alert("log_lost").await, "is gone");
    // A deployment that repeats `setup` must not paper over it.
    assert_has(&site.refusal(["setup"]).await, "unstale capture resume");
    site.ok(["capture", "resume"]).await;
    site.redis.wait_gone(["user:1"]).await;
    site.clears(&db, "delete from users", &["user:1"]).await;
    assert!(site.redis.exists("user:session:1").await);
}

#[tokio::test]
async fn a_delete_waits_until_queries_can_see_its_commit() {
    let primary = logical().start().await;
    let (db, main) = (Db::Postgres(primary.main()), primary.main());
    db.execute(
        "create table orders (id int primary key) partition by range (id);
         create table low partition of orders for values from (0) to (10)",
    )
    .await;
    let site = Site::on(&db, "[[rule]]\ntable = '@.orders'\nkeys = ['order:{id}']")
        .await
        .with("UNSTALE_ALERT_STALLED_AFTER", "1s")
        .with("UNSTALE_ALERT_UNREACHABLE_AFTER", "1ms");
    let (standby, (capture, _consumer)) = (primary.standby().await, site.start().await);
    let set_standbys = async |names: &str| {
        db.execute(&format!("alter system set synchronous_standby_names = '{names}'")).await;
        db.execute("select pg_reload_conf()").await;
    };
    set_standbys("walreceiver").await;
    let sql = "select exists (select from pg_stat_replication where sync_state = 'sync')";
    eventually("the standby to count", || main.scalar::<bool>(sql)).await;

    // First a partition that only its own transaction can see yet, and then one that capture knows.
    let create = "create table high partition of orders for values from (10) to (20);";
    for (id, first) in [(11, create), (12, "")] {
        capture.restart();
        site.clears(
            &db,
            &format!("insert into orders values ({})", id - 10),
            &[&format!("order:{}", id - 10)],
        )
        .await;
        if first.is_empty() {
            site.clears(&db, "insert into orders values (19)", &["order:19"]).await;
        }
        let (key, alerts) = (format!("order:{id}"), site.webhook.bodies().len());
        site.redis.fill([&key]).await;
        standby.freeze();
        let watch = async {
            eventually("the wait", || async {
                let bodies = site.webhook.bodies().split_off(alerts);
                bodies
                    .iter()
                    .any(|alert| alert["state"] == "firing" && alert.to_string().contains("can't see it yet"))
            })
            .await;
            assert!(!site.sent_keys().await.contains(&key));
            standby.thaw();
        };
        let write = format!("{first} insert into orders values ({id})");
        tokio::join!(db.execute(&write), watch);
        site.redis.wait_gone([&key]).await;
    }

    set_standbys("*").await;
    assert_has(&site.refusal(["capture"]).await, "name the standbys");
}

#[tokio::test]
#[ignore = "slow: writes 500 MB"]
async fn an_idle_slot_keeps_up_with_a_busy_neighbour() {
    let server = logical().start().await;
    let (db, main) = (Db::Postgres(server.create_database().await).with_users().await, server.main());
    let site = Site::on(&db, USERS).await;
    let _running = site.start().await;
    main.execute(
        "select pg_logical_emit_message(false, 'noise', repeat('x', 1000000)) from generate_series(1, 500)",
    )
    .await;
    eventually("the slot to let go of the log", || async {
        // Which the server does by itself every 15 seconds.
        main.execute("checkpoint").await;
        main.scalar::<bool>("select pg_current_wal_lsn() - restart_lsn < 1e6 from pg_replication_slots").await
    })
    .await;
}

#[tokio::test]
#[ignore = "slow: needs a Kafka of its own"]
async fn the_position_waits_for_kafka() {
    let kafka = Kafka::start().await;
    for db in [Db::postgres().await, Db::mysql().await] {
        let db = db.with_users().await;
        let site = Site::on(&db, USERS)
            .await
            .with("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .with("UNSTALE_KAFKA_TIMEOUT", "2s");
        let site = site.with("UNSTALE_ALERT_UNREACHABLE_AFTER", "1s");
        site.ok(["setup", "--no-outbox"]).await;
        // Only messages are refused, so a position could still be stored.
        kafka.configure_topic(&site.topic, &[("cleanup.policy", "compact")]).await;
        eventually("the topic to refuse", || async {
            kafka
                .try_produce_all(&site.topic, &[unstale_harness::Record::new(r#"{"keys":["x"]}"#)])
                .await
                .is_err()
        })
        .await;
        let capture = site.capture().await;
        site.redis.fill(["user:1"]).await;
        db.execute("insert into users values (1, 'a', '')").await;
        site.alert("kafka_unreachable").await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        capture.kill();

        kafka.configure_topic(&site.topic, &[("cleanup.policy", "delete")]).await;
        let _running = (site.capture().await, site.unstale.spawn(["consume"]));
        site.redis.wait_gone(["user:1"]).await;
    }
}

#[tokio::test]
async fn logs_in_with_a_password_over_tls() {
    let server = logical().password().tls(&Ca::new()).start().await;
    let db = Db::Postgres(server.main()).with_users().await;
    let site = Site::on(&db, USERS).await;
    let (capture, _consumer) = site.start().await;
    site.clears(&db, "insert into users values (1, 'a', '')", &["user:1"]).await;
    let wrong = format!("{}&sslpassword={PASSWORD}", db.url().replace(PASSWORD, &format!("{PASSWORD}x")));
    let site = site.with("UNSTALE_DATABASE_URL", wrong);
    let refusal = site.refusal(["capture"]).await;
    assert_has(&refusal, "password authentication failed");
    assert!(!(refusal + &capture.log()).contains(PASSWORD));
}
