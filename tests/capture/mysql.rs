//! What is particular to the binlog.

use sqlx::Executor;
use unstale_harness::{Ca, Keyspace, MySql, MySqlBuilder, PASSWORD, Proxy, eventually};

use crate::site::{Db, Site, USERS, assert_has};

fn both() -> [MySqlBuilder; 2] {
    [MySql::builder(), MySql::builder().mariadb()]
}

#[tokio::test]
async fn a_minimal_image_is_reported_and_a_statement_clears_the_table() {
    for db in [Db::mysql().await, Db::mariadb().await] {
        let db = db.with_users().await;
        let site = Site::on(&db, USERS).await;
        let _running = site.start().await;
        site.clears(&db, "insert into users values (1, 'a', '')", &["user:1"]).await;
        site.clears(
            &db,
            "set binlog_row_image = minimal; update users set email = 'b'",
            &["user:1", "email:b"],
        )
        .await;
        assert_has(&site.alert("rule_failed").await, "binlog_row_image = 'FULL'");
        site.clears(&db, "set binlog_format = statement; delete from users", &["user:1", "email:b"]).await;
    }
}

#[tokio::test]
async fn compressed_transactions_partial_json_and_tagged_gtids_are_read() {
    let db = Db::mysql().await.with_users().await;
    db.execute(r#"alter table users add settings json first; insert into users values ('{"a": "long enough to patch"}', 1, 'a', '')"#).await;
    let site = Site::on(&db, USERS).await;
    let (capture, _consumer) = site.start().await;
    let sql = "set binlog_row_value_options = partial_json; update users set settings = json_set(settings, '$.a', 'b'), email = 'b'";
    site.clears(&db, sql, &["user:1", "email:a", "email:b"]).await;
    site.clears(
        &db,
        "set binlog_transaction_compression = on; insert into users values (null, 2, 'c', repeat('x', 999))",
        &["user:2"],
    )
    .await;
    site.clears(&db, "set gtid_next = 'automatic:batch'; delete from users where id = 2", &["user:2"]).await;
    site.ok(["check"]).await;
    capture.restart();
    site.clears(&db, "delete from users", &["user:1"]).await;
    assert!(site.webhook.bodies().is_empty());
}

#[tokio::test]
async fn a_prepared_transaction_counts_when_it_commits_also_after_a_restart() {
    for db in [Db::mysql().await, Db::mariadb().await] {
        let db = db.with_users().await;
        let site = Site::on(&db, USERS).await;
        let (capture, _consumer) = site.start().await;
        let (Db::MySql(database), name) = (&db, db.schema()) else { unreachable!() };
        let mut writer = database.connect().await;
        let sql = format!(
            "xa start '{name}'; insert into users values (1, null, ''); xa end '{name}'; xa prepare '{name}'"
        );
        writer.execute(sqlx::AssertSqlSafe(sql)).await.unwrap();
        site.clears(&db, "insert into users values (2, null, '')", &["user:2"]).await;
        assert_eq!(site.sent_keys().await, ["user:2"]);
        let check = site.unstale.run(["check", "--json", "--timeout=2s"]).await.json();
        assert_eq!(check["broken"], "relay", "the position must stay before it");

        capture.restart();
        site.redis.fill(["user:1"]).await;
        writer.execute(sqlx::AssertSqlSafe(format!("xa commit '{name}'"))).await.unwrap();
        site.redis.wait_gone(["user:1"]).await;
        let sql = format!(
            "xa start '{name}'; delete from users where id = 2; xa end '{name}'; xa commit '{name}' one phase"
        );
        site.clears(&db, &sql, &["user:2"]).await;
        site.ok(["check"]).await;
    }
}

#[tokio::test]
async fn a_cascade_is_in_the_binlog_or_found_at_start_with_the_rule_that_covers_it() {
    let rules = "[[rule]]\ntable = '@.orders'\nkeys = ['order:{id}', 'orders-of:{buyer}']\n";
    let mut refusals = 0;
    for db in [Db::mysql().await, Db::mariadb().await] {
        let db = db.with_users().await;
        db.execute(
            "create table orders (id int primary key, buyer int, foreign key (buyer) references users (id) on delete cascade);
             insert into users values (1, 'a', ''); insert into orders values (7, 1)",
        )
        .await;
        let name = db.schema();
        db.execute(&format!(
            "create user {name}; grant select on {name}.* to {name};
             grant replication slave, replication client on *.* to {name}"
        ))
        .await;
        let url = db.url().replace("root@", &format!("{name}@"));
        let mut site = Site::on(&db, rules).await.with("UNSTALE_DATABASE_URL", url);
        let setup = site.unstale.run(["setup", "--no-outbox"]).await;
        if !setup.status.success() {
            refusals += 1;
            assert_has(&setup.stderr, "keys = [\"orders-of:{id}\"]\nprefixes = [\"order:\"]");
            site =
                Site::on(&db, &format!("{rules}{}", &setup.stderr[setup.stderr.find("[[rule]]").unwrap()..]))
                    .await;
        }
        let _running = site.start().await;
        site.clears(&db, "delete from users", &["order:7", "orders-of:1"]).await;
    }
    assert!(refusals > 0, "MariaDB logs no cascade");
}

#[tokio::test]
#[ignore = "slow: needs servers of its own"]
async fn settings_are_refused_with_their_fix_and_a_purged_binlog_is_an_alert() {
    for builder in both() {
        let server = builder
            .setting("binlog-row-metadata", "MINIMAL")
            .setting("binlog-row-image", "MINIMAL")
            .start()
            .await;
        let db = Db::MySql(server.main()).with_users().await;
        let site = Site::on(&db, USERS).await;
        let refusal = site.refusal(["setup"]).await;
        assert_has(&refusal, "binlog_row_metadata = 'FULL';");
        assert_has(&refusal, "binlog_row_image = 'FULL';");
        db.execute(&site.ok(["setup", "--print-sql", "--no-outbox"]).await.stdout).await;
        let (capture, _consumer) = site.start().await;

        capture.kill();
        site.redis.fill(["user:1", "user:session:1"]).await;
        db.execute("insert into users values (1, 'a', ''); flush binary logs").await;
        eventually("the binlog to be purged", || async {
            // A file stays while the dead reader's thread, or MariaDB's checkpoint, holds it.
            let purge = "purge binary logs before now() + interval 1 day";
            let _ = server.main().connect().await.execute(purge).await;
            site.unstale.run(["status"]).await.stderr.contains("unstale capture resume")
        })
        .await;
        capture.restart();
        site.alert("log_lost").await;
        site.ok(["capture", "resume"]).await;
        site.redis.wait_gone(["user:1"]).await;
        site.clears(&db, "delete from users", &["user:1"]).await;
        assert!(site.redis.exists("user:session:1").await);
    }
}

#[tokio::test]
#[ignore = "slow: needs servers of its own"]
async fn follows_a_replica_and_keeps_its_place_when_moved_to_another_server() {
    for builder in both() {
        let primary = builder.start().await;
        let (db, replica) = (Db::MySql(primary.main()).with_users().await, primary.replica().await);
        replica.wait_caught_up(&primary).await;
        let link = Proxy::to(replica.port());
        let site = Site::on(&db, USERS).await.with("UNSTALE_DATABASE_URL", link.reroute(&replica.url()));
        let site =
            site.with("UNSTALE_ALERT_STALLED_AFTER", "5s").with("UNSTALE_ALERT_UNREACHABLE_AFTER", "1s");
        let _running = site.start().await;
        site.clears(&db, "insert into users values (1, null, '')", &["user:1"]).await;
        // A new file, so that MariaDB's offsets start again.
        replica.main().execute("flush no_write_to_binlog binary logs").await;
        site.clears(&db, "insert into users values (2, null, '')", &["user:2"]).await;
        site.wait_caught_up().await;

        replica.pause_replay().await;
        site.alert_saying("replication has stopped").await;
        assert_eq!(site.unstale.run(["check", "--json"]).await.json()["broken"], "relay");
        site.redis.fill(["user:3"]).await;
        db.execute("insert into users values (3, null, '')").await;
        link.retarget(primary.port());
        replica.kill();
        site.redis.wait_gone(["user:3"]).await;
        assert_eq!(site.sent_keys().await, ["user:1", "user:2", "user:3"]);
    }
}

#[tokio::test]
#[ignore = "slow: needs servers of its own"]
async fn the_second_delete_waits_until_a_replica_has_the_gtid() {
    for builder in both() {
        let primary = builder.start().await;
        let (db, replica) = (Db::MySql(primary.main()).with_users().await, primary.replica().await);
        let site = Site::on(&db, USERS).await.with("UNSTALE_REPLICAS", replica.url());
        let site = site.with("UNSTALE_SECOND_DELETE", "200ms").with("UNSTALE_ALERT_STALLED_AFTER", "3s");
        let _running = site.start().await;
        replica.pause_replay().await;
        site.clears(&db, "insert into users values (1, null, '')", &["user:1"]).await;
        // A reader caches what the replica still says.
        site.redis.fill(["user:1"]).await;
        site.alert("replica_behind").await;
        assert!(site.redis.exists("user:1").await, "the second delete did not wait");
        replica.resume_replay().await;
        site.redis.wait_gone(["user:1"]).await;
    }
}

/// Semi-synchronous replication with no replica holds a commit after the binlog has it.
#[tokio::test]
#[ignore = "slow: needs servers of its own"]
async fn a_delete_waits_until_queries_can_see_its_commit() {
    for builder in both() {
        let server = builder.start().await;
        let (db, main) = (Db::MySql(server.main()).with_users().await, server.main());
        let (name, prepare) = match server.is_mariadb() {
            true => ("master", "set global rpl_semi_sync_master_wait_point = after_sync"),
            false => ("source", "install plugin rpl_semi_sync_source soname 'semisync_source.so'"),
        };
        db.execute(prepare).await;
        let site = Site::on(&db, USERS)
            .await
            .with("UNSTALE_ALERT_STALLED_AFTER", "1s")
            .with("UNSTALE_ALERT_UNREACHABLE_AFTER", "1ms");
        let _running = site.start().await;
        db.execute(&format!(
            "set global rpl_semi_sync_{name}_timeout = 999000, global rpl_semi_sync_{name}_enabled = on"
        ))
        .await;

        site.redis.fill(["user:1"]).await;
        let watch = async {
            site.alert_saying("can't see it yet").await;
            assert_eq!(main.scalar::<i64>("select count(*) from users").await, 0);
            assert!(site.sent_keys().await.is_empty());
            db.execute(&format!("set global rpl_semi_sync_{name}_enabled = off")).await;
        };
        tokio::join!(db.execute("insert into users values (1, 'a', '')"), watch);
        site.redis.wait_gone(["user:1"]).await;
    }
}

#[tokio::test]
#[ignore = "slow: needs a server of its own"]
async fn a_user_with_the_documented_grants_logs_in_over_tls() {
    let server = MySql::builder().tls(&Ca::new()).start().await;
    let db = Db::MySql(server.main()).with_users().await;
    db.execute(&format!("create user unstale identified by '{PASSWORD}'; grant select on main.* to unstale"))
        .await;
    let url = db.url().replace("root@", &format!("unstale:{PASSWORD}@"));
    let site = Site::on(&db, USERS).await.with("UNSTALE_DATABASE_URL", &url);
    let refusal = site.refusal(["setup", "--no-outbox"]).await;
    db.execute(&refusal[refusal.find("GRANT REPLICATION").expect(&refusal)..]).await;
    let (capture, _consumer) = site.start().await;
    site.clears(&db, "insert into users values (1, 'a', '')", &["user:1"]).await;
    site.ok(["check"]).await;

    let site = site.with("UNSTALE_DATABASE_URL", url.split_once("&ssl-ca").unwrap().0);
    let refusal = site.refusal(["capture"]).await;
    assert_has(&refusal, "certificate");
    assert!(!(refusal + &capture.log()).contains(PASSWORD));
}
