use serde_json::Value;
use unstale_harness::{Kafka, Keyspace, Postgres, Proxy, Redis, Unstale, eventually};

use crate::site::{Service, Site, assert_one_line, nowhere};

#[tokio::test]
async fn the_main_job_works_and_ends_cleanly() {
    let site = Site::new().await;
    let again = site.ok(["setup"]).await.stdout;
    assert_eq!(again.matches("is there already").count(), 3, "{again}");
    let relay = Service::ready(&site.unstale, ["relay", "--log-format=json"]).await;
    let consumer = site.consumer().await;
    site.round_trip("user:1").await;
    assert!(relay.terminate().await.success() && consumer.interrupt().await.success());
    for line in relay.log().lines() {
        assert!(serde_json::from_str::<Value>(line).expect(line)["message"].is_string());
    }
    assert!(!consumer.log().contains('\x1b'), "colour outside a terminal");
}

#[tokio::test]
async fn the_printed_sql_makes_an_outbox_in_any_schema() {
    let mut site = Site::bare().await;
    site.unstale = site.with("UNSTALE_SCHEMA", "Cache Ops");
    site.database.execute(&site.ok(["setup", "--print-sql"]).await.stdout).await;
    let _running = (site.relay().await, site.consumer().await);
    site.redis.fill(["k"]).await;
    site.database
        .execute(r#"INSERT INTO "Cache Ops".unstale_outbox (intent) VALUES ('{"keys":["k"]}')"#)
        .await;
    site.redis.wait_gone(["k"]).await;
}

#[tokio::test]
async fn the_database_and_redis_are_waited_for() {
    let site = Site::bare().await;
    let link = Proxy::to(Postgres::shared().await.port());
    let unstale = site.with("UNSTALE_DATABASE_URL", link.reroute(&site.database.url()));
    link.cut();
    site.redis.kill();
    let (setup, consumer) = (unstale.spawn(["setup"]), Service::start(&unstale, ["consume"]));
    setup.wait_for_log("waiting for the database").await;
    consumer.wait_for_log("waiting for Redis").await;
    let health = unstale.clone().env("UNSTALE_LISTEN", consumer.port.address());
    assert_one_line(health.run(["health"]).await, "redis_unreachable");
    health.run(["health", "--live"]).await.expect_success();

    link.resume();
    assert!(setup.wait().await.success());
    link.cut();
    let relay = Service::start(&unstale, ["relay"]);
    relay.wait_for_log("waiting for the database").await;
    relay.wait_for("/readyz", 503).await;
    link.resume();
    site.redis.restart().await;
    site.round_trip("k").await;
    relay.wait_for("/readyz", 200).await;
    eventually("health to pass", || async { health.run(["health"]).await.status.success() }).await;
}

#[tokio::test]
async fn kafka_is_waited_for_until_a_signal() {
    let site = Site::new().await;
    let unstale = site.with("UNSTALE_KAFKA_BROKERS", nowhere());
    let running = ["setup", "relay", "consume"].map(|command| (command, unstale.spawn([command])));
    for (command, process) in running {
        process.wait_for_log("waiting for Kafka").await;
        assert_eq!(process.terminate().await.success(), command != "setup", "{command}");
    }

    let port = Kafka::shared().await.brokers().rsplit_once(':').unwrap().1.parse().unwrap();
    let link = Proxy::to(port);
    link.cut();
    let consumer = site.with("UNSTALE_KAFKA_BROKERS", link.reroute(&site.kafka.brokers())).spawn(["consume"]);
    consumer.wait_for_log("waiting for Kafka").await;
    link.resume();
    let _relay = site.relay().await;
    site.round_trip("k").await;
}

#[tokio::test]
async fn a_wrong_password_ends_the_command() {
    let (site, postgres, redis) = tokio::join!(
        Site::new(),
        Postgres::builder().password().start(),
        Redis::builder().password().start()
    );
    let wrong = |url: String| url.replace('@', "-typo@");
    for command in ["setup", "relay"] {
        assert_one_line(
            site.with("UNSTALE_DATABASE_URL", wrong(postgres.url())).run([command]).await,
            "password",
        );
    }
    assert_one_line(site.with("UNSTALE_REDIS_URL", wrong(redis.url())).run(["consume"]).await, "password");
    assert_one_line(site.with("UNSTALE_LISTEN", redis.address()).run(["consume"]).await, "--listen");
    assert_one_line(Unstale::new().env("UNSTALE_LISTEN", nowhere()).run(["health"]).await, "nothing answers");
}
