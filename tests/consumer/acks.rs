//! No offset is committed before its delete, whatever happens to the replicas.

use std::time::Duration;

use unstale_core::Intent;
use unstale_harness::{Cluster, Kafka, Keyspace, Proxy, Redis, eventually};

use crate::scene::{ENDLESS_TRIES, QUICK_SESSION, Scene, keys};

#[tokio::test]
async fn a_successor_redoes_a_message_that_was_still_being_retried() {
    let cluster = Cluster::start().await;
    let scene = Scene::new(&cluster.url()).await;
    let later = keys("{later}", 0..50);
    cluster.fill(["first"]).await;
    cluster.fill(&later).await;
    let (owner, slot) = (cluster.owner("first").await, cluster.slot("first").await.to_string());
    let first = scene.consume(&[&QUICK_SESSION[..], &ENDLESS_TRIES].concat()).await;

    owner.run(&["CLUSTER", "DELSLOTS", &slot]).await;
    scene.send(Intent::key("first")).await;
    scene.send_each(&later).await;
    cluster.wait_gone(&later).await;
    assert_eq!(scene.next_commit().await, 0);
    first.kill();

    owner.run(&["CLUSTER", "ADDSLOTS", &slot]).await;
    cluster.fill(&later).await;
    assert!(cluster.exists("first").await);
    let _successor = scene.consume(&[]).await;
    cluster.wait_gone(["first"]).await;
    cluster.wait_gone(&later).await;
}

#[tokio::test]
#[ignore = "slow: twenty rebalances"]
async fn every_key_goes_while_a_replica_joins_and_leaves() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    link.delay(Duration::from_millis(100));
    let scene = Scene::on(Kafka::shared().await, 4, &link.reroute(&redis.url())).await;
    let _steady = scene.consume(&QUICK_SESSION).await;
    let (sent, is_over) = (std::cell::Cell::new(0), std::cell::Cell::new(false));

    let load = async {
        while !is_over.get() {
            let batch = keys("key", sent.get()..sent.get() + 20);
            redis.fill(&batch).await;
            scene.send_each(&batch).await;
            sent.set(sent.get() + 20);
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    };
    let churn = async {
        for _ in 0..10 {
            let visitor = scene.consume(&QUICK_SESSION).await;
            visitor.wait_metric("unstale_intents_applied_total", 1.0).await;
            assert!(visitor.terminate().await.success());
        }
        is_over.set(true);
    };
    tokio::join!(load, churn);

    scene.assert_no_letter_was_written().await;
    assert_eq!(redis.present(keys("key", 0..sent.get())).await, [""; 0]);
}

#[tokio::test]
async fn a_shutdown_commits_what_is_done_and_leaves_the_group() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&["-X", "session.timeout.ms=30000"]).await;
    redis.fill(["key"]).await;
    scene.send(Intent::key("key")).await;
    redis.wait_gone(["key"]).await;

    assert!(consumer.terminate().await.success());
    assert_eq!(scene.kafka.committed(&scene.group, &scene.topic).await, [Some(1)]);
    assert_eq!(scene.kafka.members(&scene.group).await, 0);
}

const SHORT_POLL_INTERVAL: [&str; 2] = ["-X", "max.poll.interval.ms=3000"];

#[tokio::test]
async fn a_consumer_stays_in_its_group_through_an_outage_longer_than_the_poll_interval() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::new(&link.reroute(&redis.url())).await;
    let args =
        [&QUICK_SESSION[..], &SHORT_POLL_INTERVAL, &ENDLESS_TRIES, &["--alert-unreachable-after", "5s"]];
    let _consumer = scene.consume(&args.concat()).await;
    let all = keys("key", 0..100);
    redis.fill(&all).await;

    link.cut();
    scene.send_each(&all).await;
    scene.alert("redis_unreachable", "firing").await;
    assert_eq!(scene.next_commit().await, 0);
    assert_eq!(scene.kafka.members(&scene.group).await, 1);
    link.resume();
    redis.wait_gone(&all).await;
}

#[tokio::test]
async fn a_consumer_that_was_frozen_out_of_its_group_rejoins() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&[&QUICK_SESSION[..], &SHORT_POLL_INTERVAL].concat()).await;
    let all = keys("key", 0..100);
    redis.fill(&all).await;

    consumer.freeze();
    scene.send_each(&all).await;
    eventually("the broker to expel it", || async { scene.kafka.members(&scene.group).await == 0 }).await;
    consumer.thaw();
    redis.wait_gone(&all).await;
    scene.wait_committed().await;
}

#[tokio::test]
async fn partitions_lost_during_a_pause_flow_when_they_come_back() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::on(Kafka::shared().await, 4, &link.reroute(&redis.url())).await;
    let paused = scene.consume(&[&QUICK_SESSION[..], &ENDLESS_TRIES].concat()).await;
    let (before, after) = (keys("before", 0..8), keys("after", 0..8));
    redis.fill(before.iter().chain(&after)).await;

    link.cut();
    scene.send_each(&before).await;
    paused.wait_metric("unstale_consumer_paused", 1.0).await;
    let visitor = scene.consume(&[&QUICK_SESSION[..], &["--redis-url", &redis.url()]].concat()).await;
    visitor.wait_metric("unstale_keys_removed_total", 4.0).await;
    assert!(visitor.terminate().await.success());
    scene.send_each(&after).await;

    link.resume();
    redis.wait_gone(before.iter().chain(&after)).await;
    scene.assert_no_letter_was_written().await;
}
