use serde_json::Value;
use unstale_harness::{Answer, Keyspace, Unstale, Webhook};

use crate::site::{Service, Site, nowhere};

/// For the wait that is meant to run out. Those before it are meant not to, even on a busy machine.
const SHORT: &str = "--timeout=5s";
const LONG: &str = "--timeout=80s";

async fn assert_broken(unstale: &Unstale, timeout: &str, hop: &str, words: &str) {
    let output = unstale.run(["check", "--json", timeout]).await.expect_failure();
    let report = output.json();
    assert_eq!(report["broken"], hop, "{report:#}");
    assert!(output.stderr.contains(words), "{output:?}");
    assert!(report["fix"].is_string(), "{report:#}");
}

#[tokio::test]
async fn a_healthy_system_passes_and_keeps_no_trace() {
    let site = Site::new().await;
    let _running = (site.relay().await, site.consumer().await);
    let report = site.ok(["check", "--json", LONG]).await.json();
    assert_eq!(report["broken"], Value::Null);
    let hops = report["hops"].as_array().unwrap();
    assert!(
        hops.len() == 5 && hops.iter().all(|hop| hop["state"] == "ok" && hop["millis"].is_f64()),
        "{report:#}"
    );
    assert_eq!(site.redis.query::<Vec<String>>(&["KEYS", "unstale:check:*"]).await, [""; 0]);

    let no_outbox = site.with("UNSTALE_DATABASE_URL", "").run(["check", LONG]).await.expect_success().stdout;
    assert_eq!(no_outbox.matches("skipped").count(), 2, "{no_outbox}");
}

#[tokio::test]
async fn no_table_and_no_topic_and_servers_that_are_down() {
    let site = Site::bare().await;
    assert_broken(&site.unstale, LONG, "database", "unstale setup").await;
    site.database.execute(&site.ok(["setup", "--print-sql"]).await.stdout).await;
    assert_broken(&site.unstale, LONG, "kafka", "does not exist").await;
    site.ok(["setup"]).await;
    assert_broken(&site.with("UNSTALE_KAFKA_BROKERS", nowhere()), LONG, "kafka", "refused").await;
    site.redis.kill();
    assert_broken(&site.unstale, LONG, "redis", "refused").await;
}

#[tokio::test]
async fn no_relay() {
    let site = Site::new().await;
    let _consumer = site.consumer().await;
    assert_broken(&site.unstale, SHORT, "relay", "no relay").await;
    assert_eq!(site.database.scalar::<i64>("SELECT count(*) FROM unstale_outbox").await, 0);
}

#[tokio::test]
async fn a_relay_that_sends_to_another_topic() {
    let site = Site::new().await;
    let _relay =
        Service::ready(&site.with("UNSTALE_TOPIC", format!("{}.other", site.topic)), ["relay"]).await;
    assert_broken(&site.unstale, SHORT, "relay", "another topic").await;
}

#[tokio::test]
async fn no_consumer() {
    let site = Site::new().await;
    let _relay = site.relay().await;
    assert_broken(&site.unstale, SHORT, "consumer", "no consumer").await;
}

#[tokio::test]
async fn a_consumer_that_points_at_another_redis() {
    let (site, other) = tokio::join!(Site::new(), unstale_harness::Redis::start());
    let _running = (site.relay().await, site.with("UNSTALE_REDIS_URL", other.url()).spawn(["consume"]));
    assert_broken(&site.unstale, LONG, "consumer", &other.address()).await;
}

#[tokio::test]
async fn the_wrong_database_number_shows_in_check_why_and_the_metrics() {
    let site = Site::new().await;
    let _relay = site.relay().await;
    let consumer =
        Service::ready(&site.with("UNSTALE_REDIS_URL", site.redis.url() + "/3"), ["consume"]).await;
    site.redis.fill(["user:1"]).await;
    site.ok(["invalidate", "--key=user:1"]).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    let elsewhere = format!("{}/3", site.redis.address());
    assert_broken(&site.unstale, LONG, "consumer", &elsewhere).await;
    assert!(site.ok(["why", "user:1"]).await.stdout.contains(&elsewhere));
    assert_eq!(consumer.metric("unstale_keys_removed_total").await, 0.0);
    assert_eq!(consumer.metric("unstale_keys_absent_total").await, 2.0);
}

#[tokio::test]
async fn a_user_who_may_not_delete() {
    let site = Site::new().await;
    let url = site.redis_user("reader", "~* +@all -unlink -del").await;
    let _running = (site.relay().await, site.with("UNSTALE_REDIS_URL", url).spawn(["consume"]));
    assert_broken(&site.unstale, LONG, "redis", "NOPERM").await;
    assert_eq!(site.ok(["dlq", "list", "--json"]).await.stdout, "", "the canary's letter is left open");
}

#[tokio::test]
async fn a_test_alert_must_arrive() {
    let (site, webhook) = (Site::new().await, Webhook::start());
    let _running = (site.relay().await, site.consumer().await);
    let args = ["check", "--alert", LONG];
    assert!(site.unstale.run(args).await.expect_failure().stderr.contains("--alert-webhook"));
    let unstale = site.with("UNSTALE_ALERT_WEBHOOK", webhook.url());
    unstale.run(args).await.expect_success();
    let sent: Vec<_> =
        webhook.bodies().iter().map(|body| format!("{} {}", body["kind"], body["state"])).collect();
    assert_eq!(sent, [r#""test" "firing""#, r#""test" "resolved""#]);
    webhook.answer(Answer::Status(302));
    assert!(unstale.run(args).await.expect_failure().stderr.contains("302"));
}
