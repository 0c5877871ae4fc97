//! Redis forgets a delete, and the key goes again with nobody asking.

use std::cell::Cell;
use std::time::Duration;

use unstale_consumer::DeadLetters;
use unstale_core::Intent;
use unstale_harness::{Cluster, Kafka, Keyspace, Proxy, Redis, Sentinel, eventually};

use crate::scene::{Scene, keys};
use crate::topologies::sentinel_url;

/// Waits until the marker on `redis` says that the first `count` messages are applied.
async fn wait_marked(scene: &Scene<'_>, redis: &Redis, count: i64) {
    let key = format!("unstale:position:{}", scene.group);
    eventually("the marker", || async {
        let markers = redis.query::<Vec<String>>(&["HVALS", &key]).await;
        markers
            .iter()
            .any(|marker| marker.rsplit(':').next().unwrap().parse().is_ok_and(|done: i64| done >= count))
    })
    .await;
}

async fn delete_and_commit(scene: &Scene<'_>, redis: &impl Keyspace, key: &str) {
    scene.send(Intent::key(key)).await;
    redis.wait_gone([key]).await;
    scene.wait_committed().await;
}

#[tokio::test]
async fn a_restart_from_a_snapshot_is_healed_from_its_marker() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let _consumer = scene.consume(&[]).await;
    scene.send(Intent::key("refilled")).await;
    wait_marked(&scene, &redis, 1).await;
    redis.fill(["forgotten", "refilled"]).await;
    redis.save().await;
    delete_and_commit(&scene, &redis, "forgotten").await;

    redis.restart().await;
    redis.wait_gone(["forgotten"]).await;
    assert!(redis.exists("refilled").await, "it went further back than the snapshot");
    scene.alert("rollback_healed", "firing").await;
}

#[tokio::test]
async fn a_snapshot_with_no_marker_is_healed_while_the_consumer_was_down() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    redis.fill(["forgotten", "control"]).await;
    redis.save().await;
    let consumer = scene.consume(&[]).await;
    delete_and_commit(&scene, &redis, "forgotten").await;
    consumer.terminate().await;

    redis.restart().await;
    assert!(redis.exists("forgotten").await);
    let _consumer = scene.consume(&[]).await;
    redis.wait_gone(["forgotten"]).await;
    assert!(redis.exists("control").await);
}

#[tokio::test]
async fn a_replayed_letter_is_healed_and_a_discarded_one_stays_closed() {
    let redis = Redis::start().await;
    redis.run(&["ACL", "SETUSER", "default", "resetkeys", "~unstale:*"]).await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&["--replay-every", "1h"]).await;
    // A letter that is there when the consumer first looks is replayed at once.
    consumer.wait_for_series("unstale_dead_letters_open").await;
    scene.send(Intent::key("forgotten")).await;
    let refused = scene.wait_letters(1).await;
    wait_marked(&scene, &redis, 1).await;
    redis.run(&["ACL", "SETUSER", "default", "allkeys"]).await;
    redis.fill(["forgotten"]).await;
    redis.save().await;

    scene.kafka.produce(&scene.topic, "garbage").await;
    let (index, malformed) =
        (DeadLetters::new(&scene.client(), None), scene.wait_letters(2).await.split_off(1));
    index.discard(&malformed).await.remove(0).unwrap();
    index.replay(&refused).await.remove(0).unwrap();
    scene.wait_letters(0).await;
    scene.wait_committed().await;

    redis.restart().await;
    redis.wait_gone(["forgotten"]).await;
    assert_eq!(scene.next_commit().await, scene.kafka.watermarks(&scene.topic).await[0].1);
    assert_eq!(scene.letters().await.len(), 0);
}

#[tokio::test]
async fn restarts_under_steady_traffic_are_healed() {
    let redis = Redis::start().await;
    let scene = Scene::on(Kafka::shared().await, 3, &redis.url()).await;
    let consumer = scene.consume(&[]).await;
    redis.run(&["DEBUG", "POPULATE", "50000"]).await;
    let (sent, is_over) = (Cell::new(0), Cell::new(false));

    let load = async {
        while !is_over.get() {
            scene.send_each(&keys("key", sent.get()..sent.get() + 10)).await;
            sent.set(sent.get() + 10);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let faults = async {
        for _ in 0..3 {
            redis.save().await;
            let after_the_snapshot = format!("key:{}", sent.get() + 100);
            redis.wait_gone([after_the_snapshot]).await;
            scene.next_commit().await;
            redis.restart().await;
        }
        is_over.set(true);
    };
    tokio::join!(load, faults);

    redis.wait_gone(keys("key", 0..sent.get())).await;
    assert!(redis.exists(format!("key:{}", sent.get())).await);
    assert!(consumer.metric("unstale_rollbacks_healed_total").await >= 1.0);
}

#[tokio::test]
async fn a_promoted_replica_that_missed_a_delete_is_healed() {
    let old = Redis::start().await;
    let (new, replication, address) = (old.replica().await, Proxy::to(old.port()), Proxy::to(old.port()));
    new.follow(replication.port()).await;
    let scene = Scene::new(&address.reroute(&old.url())).await;
    let _consumer = scene.consume(&[]).await;
    old.fill(["forgotten"]).await;
    new.wait_caught_up(&old).await;

    replication.cut();
    delete_and_commit(&scene, &old, "forgotten").await;
    new.promote().await;
    assert!(new.exists("forgotten").await);
    address.retarget(new.port());
    old.kill();
    new.wait_gone(["forgotten"]).await;
}

/// Leaves `replica` behind: it can't log in to its primary any more.
async fn cut_replication(primary: &Redis, replica: &Redis) {
    replica.wait_caught_up(primary).await;
    replica.run(&["CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"]).await;
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]).await;
}

#[tokio::test]
#[ignore = "slow: waits for the Sentinels"]
async fn a_sentinel_failover_is_healed() {
    let sentinel = Sentinel::start().await;
    let scene = Scene::new(&sentinel_url(&sentinel)).await;
    let _consumer = scene.consume(&[]).await;
    let (old, new) = (sentinel.primary().await, sentinel.replica().await);
    old.fill(["forgotten", "control"]).await;

    cut_replication(old, new).await;
    delete_and_commit(&scene, old, "forgotten").await;
    assert!(new.exists("forgotten").await);
    old.kill();
    new.wait_gone(["forgotten"]).await;
    assert!(new.exists("control").await);
}

#[tokio::test]
async fn a_cluster_failover_is_healed() {
    let cluster = Cluster::with_replicas().await;
    let scene = Scene::new(&cluster.url()).await;
    let _consumer = scene.consume(&[]).await;
    cluster.fill(["{a}forgotten", "{a}control"]).await;
    let old = cluster.owner("a").await;
    let new = cluster.replica_of(old).await;

    cut_replication(old, new).await;
    delete_and_commit(&scene, &cluster, "{a}forgotten").await;
    assert_eq!(new.query::<Vec<String>>(&["KEYS", "*forgotten"]).await.len(), 1);
    old.kill();
    cluster.take_over(new).await;
    cluster.wait_gone(["{a}forgotten"]).await;
    assert!(cluster.exists("{a}control").await);
}
