//! A Kafka that loses messages, or can't be reached.

use unstale_core::Intent;
use unstale_harness::{Kafka, Keyspace, Proxy, Redis};

use crate::scene::{ENDLESS_TRIES, Scene, keys};

#[tokio::test]
async fn retention_that_removes_unread_messages_is_reported() {
    let redis = Redis::start().await;
    let (scene, all) = (Scene::new(&redis.url()).await, keys("key", 0..10));
    redis.fill(&all).await;
    let consumer = scene.consume(&[]).await;
    scene.send_each(&all[..2]).await;
    scene.wait_committed().await;
    consumer.terminate().await;

    scene.send_each(&all[2..]).await;
    scene.kafka.delete_records(&scene.topic, 0, 7).await;
    let _consumer = scene.consume(&[]).await;
    let alert = scene.alert("intents_lost", "firing").await;
    assert!(alert.contains(&format!("offsets 2 to 6 of {}:0", scene.topic)), "{alert}");
    scene.wait_committed().await;
    assert_eq!(redis.present(&all).await, all[2..7]);
}

#[tokio::test]
async fn retention_that_overtakes_a_running_consumer_is_reported() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::new(&link.reroute(&redis.url())).await;
    let consumer = scene.consume(&ENDLESS_TRIES).await;
    redis.fill(["first", "last"]).await;
    link.cut();
    scene.send(Intent::key("first")).await;
    consumer.wait_metric("unstale_consumer_paused", 1.0).await;

    // More than it reads ahead.
    scene.send_each(&keys(&"x".repeat(100_000), 0..60)).await;
    scene.send(Intent::key("last")).await;
    scene.kafka.delete_records(&scene.topic, 0, 61).await;
    link.resume();
    assert!(scene.alert("intents_lost", "firing").await.contains("to 60 of"));
    redis.wait_gone(["first", "last"]).await;
    scene.wait_committed().await;
}

#[tokio::test]
async fn a_topic_that_is_deleted_is_made_again_and_read_from_its_beginning() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let _consumer = scene.consume(&["--kafka-timeout", "3s"]).await;
    scene.send_each(&keys("old", 0..50)).await;
    scene.wait_committed().await;

    let options = unstale_kafka::rdkafka::admin::AdminOptions::new();
    scene.kafka.admin().delete_topics(&[&scene.topic], &options).await.unwrap();
    unstale_harness::eventually("a new topic", || async {
        scene.kafka.topics().await.get(&scene.topic).is_some_and(|partitions| partitions.len() == 6)
    })
    .await;
    redis.fill(["new"]).await;
    scene.send(Intent::key("new")).await;
    redis.wait_gone(["new"]).await;
}

#[tokio::test]
#[ignore = "slow: needs a Kafka of its own"]
async fn the_consumer_gets_over_a_silent_link_a_frozen_broker_and_a_wiped_one() {
    let (kafka, redis) = (Kafka::builder().proxied().start().await, Redis::start().await);
    let scene = Scene::on(&kafka, 1, &redis.url()).await;
    let consumer = scene.consume(&["--kafka-timeout", "2s", "--partitions", "1"]).await;
    let goes = async |key: &str| {
        redis.fill([key]).await;
        scene.send(Intent::key(key)).await;
        redis.wait_gone([key]).await;
        scene.wait_committed().await;
    };

    kafka.freeze();
    scene.alert("kafka_unreachable", "firing").await;
    kafka.thaw();
    goes("after the freeze").await;
    scene.alert("kafka_unreachable", "resolved").await;

    kafka.proxy().stall_open();
    goes("past the silent connections").await;

    kafka.wipe().await;
    kafka.watermarks(&scene.topic).await;
    goes("on the new topic").await;

    let tail = scene.unstale.spawn(["tail", "--kafka-timeout", "2s"]);
    tail.wait_for_log("watching").await;
    kafka.kill();
    assert!(!tail.wait().await.success(), "tail must not show a dead broker as a quiet topic");
    assert!(consumer.terminate().await.success(), "a shutdown must not wait for Kafka");
}
