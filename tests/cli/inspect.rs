//! `status`, `why` and `tail`.

use serde_json::{Value, json};
use unstale_harness::{Keyspace, eventually};

use crate::site::{Site, nowhere};

/// Asserts how far each intent for the key got, and what the answer in words holds.
async fn assert_why(site: &Site, key: &str, states: &[&str], words: &str) {
    let intents = site.ok(["why", key, "--json"]).await.json_lines();
    assert_eq!(Vec::from_iter(intents.iter().map(|intent| &intent["state"])), states, "{intents:#?}");
    let text = site.ok(["why", key]).await.stdout;
    assert!(text.contains(words), "{text}");
}

#[tokio::test]
async fn why_and_status_follow_an_intent_all_the_way() {
    let site = Site::new().await;
    let status = async || site.ok(["status", "--json"]).await.json();
    site.redis.fill(["price:1"]).await;
    site.write("price:2").await;
    assert_why(&site, "price:1", &[], "Never sent").await;

    site.write("price:1").await;
    assert_why(&site, "price:1", &["in_outbox"], "Stuck in the outbox").await;
    let outbox = &status().await["outbox"];
    assert!(
        outbox["rows"] == 2 && outbox["oldest_seconds"].as_f64() > Some(0.0) && outbox["relay"].is_null()
    );

    let _relay = site.relay().await;
    eventually("the outbox to drain", || async { status().await["outbox"]["rows"] == 0 }).await;
    assert_why(&site, "price:1", &["in_kafka"], "Stuck in Kafka").await;
    let consumer = &status().await["consumer"];
    assert!(consumer["lag"] == 2 && consumer["lag_seconds"].as_f64() > Some(0.0), "{consumer}");

    let _consumer = site.consumer().await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    assert_why(&site, "price:1", &["applied"], "not in Redis now").await;
    site.ok(["invalidate", "--prefix=price:"]).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    site.redis.fill(["price:1"]).await;
    assert_why(&site, "price:1", &["applied", "applied"], "Deleted and refilled").await;
    let intents = site.ok(["why", "price:1", "--json"]).await.json_lines();
    assert_eq!([&intents[0]["origin"], &intents[1]["origin"]], ["shop", "unstale invalidate"]);
    assert_eq!(status().await["consumer"]["lag"], 0);

    site.ok(["invalidate", "--field", "price:1", "eur"]).await;
    site.letters(1).await;
    assert_why(&site, "price:1", &["applied", "applied", "dead_letter"], "WRONGTYPE").await;
    assert_eq!(status().await["dead_letters"]["open"], 1);
    site.ok(["dlq", "discard", "--all"]).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    assert_why(&site, "price:1", &["applied", "applied", "discarded"], "Not deleted").await;
}

#[tokio::test]
async fn why_tells_of_an_intent_that_the_group_began_after() {
    let site = Site::new().await;
    site.ok(["invalidate", "--key=price:1"]).await;
    let _consumer = site.with("UNSTALE_START_FROM", "now").spawn(["consume"]);
    site.kafka.wait_committed(&site.group, &site.topic).await;
    assert_why(&site, "price:1", &["skipped"], "Skipped").await;
}

#[tokio::test]
async fn a_message_that_is_no_intent_is_found_by_the_key_in_it() {
    let site = Site::new().await;
    let _consumer = site.consumer().await;
    site.kafka.produce(&site.topic, r#"{"key":"price:1"}"#).await;
    site.letters(1).await;
    assert_why(&site, "price:1", &["dead_letter"], "unknown field").await;
}

#[tokio::test]
async fn they_tell_what_they_can_with_kafka_down_or_no_database() {
    let site = Site::new().await;
    site.write("k").await;
    let no_kafka = site.with("UNSTALE_KAFKA_BROKERS", nowhere());
    let (status, why) = tokio::join!(no_kafka.run(["status", "--json"]), no_kafka.run(["why", "k"]));
    let status = status.expect_failure().json();
    assert!(status["outbox"]["rows"] == 1 && status["consumer"]["error"].is_string(), "{status:#}");
    assert!(why.expect_failure().stdout.contains("Stuck in the outbox"));
    let unknown = no_kafka.run(["why", "other"]).await.expect_failure();
    assert!(!unknown.stdout.contains("Never sent"), "{unknown:?}");

    let no_database = site.with("UNSTALE_DATABASE_URL", "");
    assert_eq!(no_database.run(["status", "--json"]).await.expect_success().json()["outbox"], Value::Null);
    no_database.run(["status"]).await.expect_success();
    no_database.run(["why", "k"]).await.expect_success();
}

#[tokio::test]
async fn tail_shows_intents_as_text() {
    let site = Site::new().await;
    site.ok(["invalidate", "--key=past"]).await;
    let (text, json) =
        (site.unstale.spawn(["tail"]), site.unstale.spawn(["tail", "--json", "--since=1h", "--key=past"]));
    text.wait_for_log("watching").await;
    site.kafka.produce(&site.topic, "\x1b[2J").await;
    site.ok(["invalidate", "--key=a\x1b[2J\nb", "--tag=org"]).await;
    text.wait_for_log(r"unstale invalidate  a\u{1b}[2J\nb, tag org").await;
    text.wait_for_log("not an intent").await;
    assert!(text.interrupt().await.success());
    assert!(!text.log().contains("past") && !text.log().contains('\x1b'));
    json.wait_for_log(&json!({"keys": ["past"]}).to_string()).await;
    assert!(!json.log().contains("org"));
}
