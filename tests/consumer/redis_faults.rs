//! A standalone Redis that is slow, silent or not itself.

use unstale_core::Intent;
use unstale_harness::{Keyspace, Proxy, Redis, eventually};

use crate::scene::{ENDLESS_TRIES, Scene};

#[tokio::test]
async fn a_connection_that_swallows_traffic_is_replaced() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::new(&link.reroute(&redis.url())).await;
    let _consumer = scene.consume(&[]).await;
    redis.fill(["key"]).await;

    link.stall_open();
    scene.send(Intent::key("key")).await;
    redis.wait_gone(["key"]).await;
    scene.assert_no_letter_was_written().await;
}

#[tokio::test]
async fn a_frozen_redis_is_reported_and_then_caught_up() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let _consumer = scene.consume(&["--redis-timeout", "500ms"]).await;
    redis.fill(["key"]).await;

    redis.freeze();
    scene.alert("redis_unreachable", "firing").await;
    scene.send(Intent::key("key")).await;
    scene.wait_letters(1).await;
    redis.thaw();
    redis.wait_gone(["key"]).await;
    scene.wait_letters(0).await;
}

#[tokio::test]
async fn busy_is_retried() {
    let redis = Redis::builder().config("busy-reply-threshold 10").start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&ENDLESS_TRIES).await;
    redis.fill(["key"]).await;

    let outage = async {
        eventually("BUSY", || async { redis.try_query::<()>(&["PING"]).await.is_err() }).await;
        scene.send(Intent::key("key")).await;
        consumer.wait_metric("unstale_delete_retries_total", 2.0).await;
        redis.run(&["SCRIPT", "KILL"]).await;
    };
    let _ = tokio::join!(redis.try_query::<()>(&["EVAL", "while true do end", "0"]), outage);
    redis.wait_gone(["key"]).await;
    scene.assert_no_letter_was_written().await;
}

#[tokio::test]
async fn loading_is_retried() {
    let redis = Redis::builder().config("loading-process-events-interval-bytes 1024").start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&ENDLESS_TRIES).await;
    redis.run(&["DEBUG", "POPULATE", "100000"]).await;
    redis.run(&["CONFIG", "SET", "key-load-delay", "1000"]).await;

    let outage = async {
        eventually("LOADING", || async { redis.info("loading").await.as_deref() == Some("1") }).await;
        scene.send(Intent::key("key:1")).await;
        consumer.wait_metric("unstale_delete_retries_total", 2.0).await;
        redis.run(&["CONFIG", "SET", "key-load-delay", "0"]).await;
    };
    let _ = tokio::join!(redis.try_query::<()>(&["DEBUG", "RELOAD"]), outage);
    redis.wait_gone(["key:1"]).await;
    scene.assert_no_letter_was_written().await;
}

#[tokio::test]
async fn a_primary_that_turns_read_only_behind_the_same_address_is_left() {
    let old = Redis::start().await;
    let (new, address) = (old.replica().await, Proxy::to(old.port()));
    let scene = Scene::new(&address.reroute(&old.url())).await;
    let _consumer = scene.consume(&[]).await;
    old.fill(["key"]).await;
    new.wait_caught_up(&old).await;

    new.promote().await;
    address.retarget(new.port());
    old.follow(new.port()).await;
    scene.send(Intent::key("key")).await;
    new.wait_gone(["key"]).await;
    scene.assert_no_letter_was_written().await;
}
