//! What capture does alike on all three databases.

use unstale_harness::{Keyspace, Proxy, eventually};

use crate::site::{Db, Site, USERS, assert_has};

macro_rules! on_every_database {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test] $(#[$attribute])*
            async fn postgres() { super::$test(super::Db::postgres().await.with_users().await).await }
            #[tokio::test] $(#[$attribute])*
            async fn mysql() { super::$test(super::Db::mysql().await.with_users().await).await }
            #[tokio::test] $(#[$attribute])*
            async fn mariadb() { super::$test(super::Db::mariadb().await.with_users().await).await }
        }
    )*};
}

on_every_database! {
    each_kind_of_change_deletes_its_keys_and_no_others,
    truncate_spares_the_neighbours,
    keys_travel_apart_from_fields_and_scans,
    a_batch_too_large_for_the_topic_is_split,
    a_wrong_rule_is_refused_at_start,
    a_reader_with_other_rules_is_found,
    #[ignore = "slow: waits out timeouts"] a_standby_copy_takes_over,
    #[ignore = "slow: waits out timeouts"] a_link_that_goes_silent_is_replaced,
    #[ignore = "slow: a million rows"] a_huge_transaction_takes_little_memory,
}

async fn each_kind_of_change_deletes_its_keys_and_no_others(db: Db) {
    db.execute("create table other (id int primary key)").await;
    let site = Site::on(&db, USERS).await;
    let _running = site.start().await;
    site.clears(
        &db,
        "insert into users values (1, 'a', 'Ann'), (2, null, 'Bo')",
        &["user:1", "email:a", "user:2"],
    )
    .await;
    site.clears(&db, "update users set email = 'b' where id = 1", &["user:1", "email:a", "email:b"]).await;
    db.execute(
        "begin; insert into users values (9, 'rolled back', ''); rollback; insert into other values (9)",
    )
    .await;
    site.clears(&db, "update users set id = 3 where id = 2", &["user:2", "user:3"]).await;
    // The columns move, and one changes its type.
    let retype =
        if db.is_postgres() { "alter id type bigint" } else { "modify id bigint, add age int first" };
    db.execute(&format!("alter table users drop name, {retype}")).await;
    site.clears(
        &db,
        "update users set id = 5000000000 where id = 1",
        &["user:1", "user:5000000000", "email:b"],
    )
    .await;
    site.clears(&db, "delete from users where id = 3", &["user:3"]).await;

    let mut keys = site.sent_keys().await;
    keys.dedup();
    assert_eq!(keys, ["email:a", "email:b", "user:1", "user:2", "user:3", "user:5000000000"]);
    assert_eq!(site.webhook.bodies(), [] as [serde_json::Value; 0]);

    db.execute("alter table users rename column email to address").await;
    site.clears(&db, "delete from users", &["user:5000000000"]).await;
    assert_has(&site.alert("rule_failed").await, "the column email is not in the");
}

async fn truncate_spares_the_neighbours(db: Db) {
    let site = Site::on(&db, &format!("{USERS}[[rule]]\ntable = '@.users'\nkeys = ['{{id}}']")).await;
    let _running = site.start().await;
    let neighbours = ["user:session:9", "user:settings", "users:1", "7"];
    site.redis.fill(neighbours).await;
    site.clears(&db, "truncate table users", &["user:1", "user:-20", "email:a:b"]).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    assert_eq!(site.redis.present(neighbours).await, neighbours);
    assert_has(&site.alert("rule_failed").await, "{id} is too loose");
}

async fn keys_travel_apart_from_fields_and_scans(db: Db) {
    let rules = format!("{USERS}prefixes = ['search:{{id}}:']\nfields = {{ names = ['{{id}}'] }}");
    let site = Site::on(&db, &rules).await;
    let _running = site.start().await;
    site.clears(&db, "insert into users values (1, 'a', 'Ann')", &["user:1", "search:1:x"]).await;
    let records = site.kafka.read(&site.topic).await.into_iter();
    let sent: Vec<_> = records.map(|record| String::from_utf8(record.payload.unwrap()).unwrap()).collect();
    let apart = [
        r#"{"keys":["email:a","user:1"]}"#,
        r#"{"fields":{"names":["1"]}}"#,
        r#"{"prefixes":["search:1:"]}"#,
    ];
    assert_eq!(sent, apart);
}

async fn a_batch_too_large_for_the_topic_is_split(db: Db) {
    let site = Site::on(&db, USERS).await;
    site.kafka.create_topic_with(&site.topic, 1, &[("max.message.bytes", "4000")]).await;
    let _running = site.start().await;
    let rows: Vec<_> = (0..2000).map(|id| format!("({id}, '{id}', '')")).collect();
    let keys: Vec<_> = (0..2000).flat_map(|id| [format!("user:{id}"), format!("email:{id}")]).collect();
    site.redis.fill(&keys).await;
    db.execute(&format!("insert into users values {}", rows.join(","))).await;
    site.redis.wait_gone(&keys).await;
}

async fn a_wrong_rule_is_refused_at_start(db: Db) {
    db.execute("create table prices (id int primary key, price float)").await;
    let rules = "[[rule]]\ntable = '@.user'\nkeys = ['a']\n[[rule]]\ntable = '@.users'\nkeys = ['u:{emial}']\n\
                 [[rule]]\ntable = '@.prices'\nkeys = ['p:{price}']";
    let site = Site::on(&db, rules).await;
    let with_source =
        Site::on(&db, &format!("{rules}\n[[source]]\ntopic = 'cdc'\nformat = 'debezium'")).await;
    for (site, command) in [(&site, "setup"), (&site, "capture"), (&with_source, "consume")] {
        let refusal = site.refusal([command]).await;
        assert_has(&refusal, &format!("the table {}.user, which does not exist", db.schema()));
        assert_has(&refusal, "the column emial");
        assert_has(&refusal, "can't be part of a key");
    }
    assert_has(&Site::on(&db, USERS).await.refusal(["capture"]).await, "`unstale setup`");
}

async fn a_reader_with_other_rules_is_found(db: Db) {
    let old = Site::on(&db, USERS).await;
    let (capture, _consumer) = old.start().await;
    let new = Site::on(&db, &format!("{USERS}tags = ['name:{{name}}']")).await;
    let new = (new.with("UNSTALE_TOPIC", &old.topic).with("UNSTALE_GROUP", &old.group))
        .with("UNSTALE_REDIS_URL", old.redis.url())
        .with("UNSTALE_ALERT_STALLED_AFTER", "2s")
        .with("UNSTALE_ALERT_UNREACHABLE_AFTER", "1ms");
    let check = new.unstale.run(["check"]).await.expect_failure();
    assert_has(&check.stdout, "has other rules");
    let successor = new.unstale.spawn(["capture"]);
    new.alert_saying("has other rules").await;

    capture.terminate().await;
    successor.wait_for_log("capturing").await;
    new.ok(["check"]).await;
}

async fn a_standby_copy_takes_over(db: Db) {
    let site = Site::on(&db, USERS).await.with("UNSTALE_DATABASE_TIMEOUT", "2s");
    let (first, _consumer) = site.start().await;
    let second = site.unstale.spawn(["capture"]);
    second.wait_for_log("standing by").await;
    assert_has(&site.refusal(["capture", "resume"]).await, "none of it is lost");

    first.kill();
    site.clears(&db, "insert into users values (1, 'a', '')", &["user:1"]).await;
    first.restart();
    first.wait_for_log("standing by").await;
    // Its connections stay open.
    second.freeze();
    site.clears(&db, "insert into users values (2, 'b', '')", &["user:2"]).await;
    second.thaw();
    assert!(first.terminate().await.success());
    site.clears(&db, "insert into users values (3, 'c', '')", &["user:3"]).await;
}

async fn a_link_that_goes_silent_is_replaced(db: Db) {
    let link = Proxy::to(db.port());
    let site = Site::on(&db, USERS).await.with("UNSTALE_DATABASE_URL", link.reroute(&db.url()));
    let site = site.with("UNSTALE_DATABASE_TIMEOUT", "2s");
    let _running = site.start().await;
    site.clears(&db, "insert into users values (1, 'a', '')", &["user:1"]).await;
    link.stall_open();
    site.clears(&db, "insert into users values (2, 'b', '')", &["user:2"]).await;
}

async fn a_huge_transaction_takes_little_memory(db: Db) {
    const ROWS: usize = 1_000_000;
    let site = Site::on(&db, "[[rule]]\ntable = '@.users'\nkeys = ['user:{id}']").await;
    site.ok(["setup", "--no-outbox"]).await;
    let capture = site.capture().await;
    let idle = capture.peak_rss();
    db.execute(
        "create table digits (n int); insert into digits values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         create table numbers as select a.n * 100 + b.n * 10 + c.n as n from digits a, digits b, digits c;
         insert into users (id) select a.n * 1000 + b.n from numbers a, numbers b order by 1;
         insert into users (id) values (-1)",
    )
    .await;
    eventually("the last row", || async {
        // It sorts first in its message.
        site.kafka.read(&site.topic).await.last().is_some_and(|last| last.text().contains("user:-1"))
    })
    .await;
    let mut keys = site.sent_keys().await;
    keys.dedup();
    assert_eq!(keys.len(), ROWS + 1);
    // The keys alone would take 50 MB.
    let growth = capture.peak_rss() - idle;
    assert!(growth < 20 << 20, "{growth} bytes");
}
