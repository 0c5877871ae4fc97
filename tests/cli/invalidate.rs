use unstale_harness::{Keyspace, Redis, Unstale};

use crate::site::{Site, as_people_save, assert_one_line, nowhere};

#[tokio::test]
async fn flags_name_keys_fields_prefixes_and_tags() {
    let site = Site::new().await;
    let _consumer = site.consumer().await;
    let targets = ["--key", "-a,b", "--key=c", "--field", "cart", "sku", "--prefix=p*", "--tag=t"];
    for route in [None, Some("--direct")] {
        let gone = ["-a,b", "c", "p*1", "unstale:tag:t"];
        site.redis.fill(gone.into_iter().chain(["p1", "-a"])).await;
        site.redis.run(&["HSET", "cart", "sku", "1"]).await;
        site.ok(["invalidate"].into_iter().chain(route).chain(targets)).await;
        site.redis.wait_gone(gone.into_iter().chain(["cart"])).await;
        assert_eq!(site.redis.present(["p1", "-a"]).await.len(), 2);
    }
    assert_one_line(site.unstale.run(["invalidate", "--prefix="]).await, "empty prefix");
    let unsent =
        site.with("UNSTALE_KAFKA_BROKERS", nowhere()).run(["invalidate", "--key=k", "--kafka-timeout=1s"]);
    assert_one_line(unsent.await, "Kafka");
}

#[tokio::test]
async fn lines_read_the_same_however_they_were_saved() {
    let redis = Redis::start().await;
    let unstale = Unstale::new().env("UNSTALE_REDIS_URL", redis.url());
    for saved in as_people_save("{\"keys\":[\"a\"]}\n{\"keys\":[\"café\"]}\n") {
        redis.fill(["a", "café"]).await;
        let output = unstale.run_with_input(["invalidate", "--direct", "-"], saved).await.expect_success();
        assert!(output.stdout.starts_with("removed 2 keys"), "{output:?}");
    }
}

#[tokio::test]
async fn a_bad_line_is_named_and_costs_no_other() {
    let site = Site::new().await;
    let _consumer = site.consumer().await;
    site.redis.fill(["a", "b"]).await;
    let input = b"{\"keys\":[\"a\"]}\n\n{\"key\":\"x\"}\n{\"keys\":[\"\xff\"]}\n{\"keys\":[\"b\"]}";
    let output = site.unstale.run_with_input(["invalidate", "-"], input).await.expect_failure();
    for expected in ["line 3: unknown field `key`", "line 4: it is not UTF-8", "skipped 2 bad lines"] {
        assert!(output.stderr.contains(expected), "{output:?}");
    }
    site.redis.wait_gone(["a", "b"]).await;
}

#[tokio::test]
async fn an_intent_too_large_for_the_topic_is_split() {
    let site = Site::bare().await;
    site.kafka.create_topic_with(&site.topic, 1, &[("max.message.bytes", "20000")]).await;
    let _consumer = site.consumer().await;
    let keys: Vec<_> = (0..5000).map(|n| format!("user:{n}")).collect();
    site.redis.fill(&keys).await;
    let input = serde_json::json!({"keys": keys}).to_string();
    site.unstale.run_with_input(["invalidate", "-"], input).await.expect_success();
    site.redis.wait_gone(&keys).await;
}

#[tokio::test]
async fn a_key_larger_than_the_clients_queue_is_refused() {
    let site = Site::new().await;
    let input = serde_json::json!({"keys": ["k".repeat(17 << 20)]}).to_string();
    assert_one_line(site.unstale.run_with_input(["invalidate", "-"], input).await, "larger than");
}

#[tokio::test]
async fn a_new_group_can_skip_the_backlog() {
    let site = Site::new().await;
    site.redis.fill(["old", "new"]).await;
    site.ok(["invalidate", "--key=old"]).await;
    let _consumer = site.unstale.spawn(["consume", "--start-from=now", "--max-keys-per-second=100"]);
    site.kafka.wait_committed(&site.group, &site.topic).await;
    site.ok(["invalidate", "--key=new"]).await;
    site.redis.wait_gone(["new"]).await;
    assert!(site.redis.exists("old").await);
}
