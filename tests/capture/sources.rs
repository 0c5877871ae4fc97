//! Change topics that exist already.

use serde_json::{Value, json};
use unstale_harness::{Keyspace, Record, unique};

use crate::site::{Site, USERS, assert_has};

fn debezium(op: &str, before: Value, after: Value) -> Record {
    let key = json!({"id": if after.is_null() { &before["id"] } else { &after["id"] }});
    let source = json!({"db": "main", "schema": "shop", "table": "users"});
    Record::new(json!({"op": op, "before": before, "after": after, "source": source}).to_string())
        .with_key(key.to_string())
}

fn maxwell(table: &str, id: u32) -> Record {
    Record::new(
        json!({"database": "shop", "table": table, "type": "insert", "data": {"id": id, "email": null}})
            .to_string(),
    )
}

/// A site with one source of each format, whose topics are returned in this order.
async fn site(rules: &str) -> (Site, [String; 3]) {
    let topics = ["canal", "debezium", "maxwell"].map(unique);
    let [canal, debezium, maxwell] = &topics;
    let site = Site::new(&format!(
        "{}\n[[source]]\ntopic = '{canal}'\nformat = 'canal'\n[[source]]\ntopic = '^{debezium}$'\nformat = 'debezium'\n\
         [[source]]\ntopic = '{maxwell}'\nformat = 'maxwell'",
        rules.replace('@', "shop")
    ))
    .await;
    for topic in &topics {
        site.kafka.create_topic(topic, 1).await;
    }
    (site, topics)
}

#[tokio::test]
async fn three_formats_are_read_beside_the_topic_of_intents() {
    let (site, [of_canal, of_debezium, of_maxwell]) = site(USERS).await;
    site.ok(["setup"]).await;
    let (keys, kept) =
        (["user:1", "email:a", "email:b", "user:2", "email:c", "user:3", "own"], ["user:9", "email:"]);
    site.redis.fill(keys.iter().chain(&kept)).await;
    let update = json!({"database": "shop", "table": "users", "type": "UPDATE", "data": [{"id": "1", "email": "b"}], "old": [{"email": "a"}]});
    let ddl = json!({"database": "shop", "table": "users", "type": "ALTER", "isDdl": true, "sql": "alter table users add x int"});
    site.kafka.produce_all(&of_canal, &[Record::new(ddl.to_string()), Record::new(update.to_string())]).await;
    let quiet = [
        Record::default().with_key("{}"),
        Record::new(r#"{"ts_ms":1}"#),
        Record::new(r#"{"status":"BEGIN"}"#),
    ];
    site.kafka.produce_all(&of_debezium, &[debezium("d", json!({"id": 2, "email": "c"}), Value::Null)]).await;
    site.kafka.produce_all(&of_debezium, &quiet).await;
    site.kafka.produce_all(&of_maxwell, &[maxwell("other", 9), maxwell("users", 3)]).await;
    site.ok(["invalidate", "--key", "own"]).await;

    assert_eq!(site.ok(["status", "--json"]).await.json()["sources"][1]["lag"], 4);
    assert_eq!(site.ok(["why", "email:a", "--json"]).await.json()["state"], "in_kafka");
    let _consumer = site.unstale.spawn(["consume"]);
    site.redis.wait_gone(keys).await;
    for topic in [&of_canal, &of_debezium, &of_maxwell] {
        site.kafka.wait_committed(&site.group, topic).await;
    }
    assert_eq!(site.redis.present(kept).await, kept);
    site.letters(0).await;
    let why = site.ok(["why", "email:a", "--json"]).await.json();
    assert_eq!((&why["state"], &why["origin"]), (&json!("applied"), &json!(of_canal)));
    site.ok(["check"]).await;
    site.kafka.delete_topic(&of_maxwell).await;
    unstale_harness::eventually("check to miss the topic", || async {
        site.unstale.run(["check", "--json"]).await.json()["broken"] == "kafka"
    })
    .await;
}

#[tokio::test]
async fn a_missing_old_value_is_a_letter_and_the_other_keys_go() {
    let (site, [_, topic, _]) = site(USERS).await;
    site.ok(["setup"]).await;
    let _consumer = site.unstale.spawn(["consume"]);
    site.redis.fill(["user:1", "email:b", "user:2", "email:"]).await;
    let events = [
        debezium("u", Value::Null, json!({"id": 1, "email": "b"})),
        debezium("d", json!({"id": 2, "email": ""}), Value::Null),
    ];
    site.kafka.produce_all(&topic, &events).await;
    for letter in site.letters(2).await {
        assert_has(&letter.to_string(), "ALTER TABLE shop.users REPLICA IDENTITY FULL");
    }
    site.redis.wait_gone(["user:1", "email:b", "user:2"]).await;
    assert!(site.redis.exists("email:").await);
}

#[tokio::test]
async fn a_dry_run_shows_a_typo_and_touches_nothing() {
    let (site, [.., topic]) =
        site(&format!("{USERS}[[rule]]\ntable = '@.orders'\nkeys = ['ordre:{{id}}']\n[[rule]]\ntable = '@.itmes'\nkeys = ['a']")).await;
    let keys = ["user:1", "user:2", "order:1"];
    site.redis.fill(keys).await;
    site.kafka
        .produce_all(
            &topic,
            &[maxwell("users", 1), maxwell("users", 2), maxwell("users", 3), maxwell("orders", 1)],
        )
        .await;
    let report = site.ok(["consume", "--dry-run"]).await.stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "shop.users 3 3 2 user:1 shop.orders 1 1 0 ordre:1");
    assert_has(&report, "Is ordre:1 how the application spells it?");
    assert_has(&report, "shop.itmes: no message is for this rule");
    assert_eq!(site.redis.present(keys).await, keys);
    assert_eq!(site.kafka.committed(&site.group, &topic).await, [None]);
}
