//! The ways in which a Redis is reached.

use unstale_core::Intent;
use unstale_harness::{Ca, Kafka, Keyspace, PASSWORD, Redis, Sentinel};

use crate::scene::{Scene, keys};

pub fn sentinel_url(sentinel: &Sentinel) -> String {
    let [first, second, third] = &sentinel.addresses()[..] else { panic!("there are three Sentinels") };
    format!("redis://{first}?master={}&node={second}&node={third}", Sentinel::SERVICE)
}

#[tokio::test]
async fn only_the_chosen_database_is_touched() {
    let redis = Redis::start().await;
    let scene = Scene::new(&format!("{}/3", redis.url())).await;
    redis.fill(["key", "prefix:1"]).await;
    redis.run(&["COPY", "key", "key", "DB", "3"]).await;
    redis.run(&["COPY", "prefix:1", "prefix:1", "DB", "3"]).await;
    let consumer = scene.consume(&[]).await;

    scene.send(Intent::key("key").and(Intent::prefix("prefix:"))).await;
    scene.assert_no_letter_was_written().await;
    assert_eq!(consumer.metric("unstale_keys_removed_total").await, 2.0);
    assert_eq!(redis.present(["key", "prefix:1"]).await.len(), 2);
}

#[tokio::test]
async fn two_deployments_that_share_a_group_are_reported() {
    let (redis, other) = (Redis::start().await, Redis::start().await);
    let scene = Scene::on(Kafka::shared().await, 2, &redis.url()).await;
    let quick = ["--alert-stalled-after", "1s"];
    let consumer = scene.consume(&quick).await;
    let rival = scene.consume(&[&quick[..], &["--redis-url", &other.url()]].concat()).await;
    let alert = scene.alert("group_shared", "firing").await;
    assert!(alert.contains(&redis.address()) && alert.contains(&other.address()), "{alert}");

    consumer.wait_for_log("group_shared").await;
    rival.terminate().await;
    scene.alert("group_shared", "resolved").await;
}

#[tokio::test]
async fn a_cluster_is_reached_over_tls_with_a_private_ca_and_a_password() {
    let ca = Ca::new();
    let cluster = Redis::builder().tls(&ca).password().cluster(0).await;
    let (scene, all) = (Scene::new(&cluster.url()).await, keys("key", 0..20));
    cluster.fill(&all).await;

    let untrusting = scene.unstale.run(["consume"]).await.expect_failure();
    assert!(untrusting.stderr.contains("certificate"), "{}", untrusting.stderr);
    let consumer = scene.consume(&["--redis-ca-file", ca.path().to_str().unwrap()]).await;
    scene.send_each(&all).await;
    cluster.wait_gone(&all).await;
    assert!(!untrusting.stderr.contains(PASSWORD) && !consumer.log().contains(PASSWORD));
}

#[tokio::test]
async fn a_user_who_may_only_unlink_still_gets_deletes_and_healing() {
    let redis = Redis::builder().config("user narrow on >pw +unlink ~key:*").start().await;
    let scene = Scene::new(&format!("redis://narrow:pw@{}", redis.address())).await;
    redis.fill(["key:1"]).await;
    redis.save().await;
    let _consumer = scene.consume(&[]).await;
    scene.send(Intent::key("key:1")).await;
    scene.assert_no_letter_was_written().await;
    assert!(!redis.exists("key:1").await);

    redis.restart().await;
    redis.wait_gone(["key:1"]).await;
}

#[tokio::test]
#[ignore = "slow: waits for the Sentinels"]
async fn deletes_follow_a_sentinel_failover_with_one_sentinel_frozen() {
    let sentinel = Sentinel::start().await;
    let scene = Scene::new(&sentinel_url(&sentinel)).await;
    let _consumer = scene.consume(&["--redis-timeout", "1s"]).await;
    sentinel.fill(["key", "control"]).await;
    let (old, new) = (sentinel.primary().await, sentinel.replica().await);
    new.wait_caught_up(old).await;

    sentinel.sentinels()[0].freeze();
    old.freeze();
    scene.send(Intent::key("key")).await;
    new.wait_gone(["key"]).await;
    scene.wait_letters(0).await;
    assert!(new.exists("control").await);
}
