//! Redis Cluster.

use unstale_core::Intent;
use unstale_harness::{Cluster, Keyspace, Redis};

use crate::scene::{ENDLESS_TRIES, Scene, keys};

#[tokio::test]
async fn keys_across_slots_go_during_a_migration() {
    let cluster = Cluster::start().await;
    let scene = Scene::new(&cluster.url()).await;
    let _consumer = scene.consume(&[]).await;
    let (named, scanned) =
        ([keys("plain", 0..150), keys("{tag}named", 0..50)].concat(), keys("{tag}scanned", 0..50));
    cluster.fill(named.iter().chain(&scanned)).await;
    cluster.fill(["{tag}control"]).await;
    let from = cluster.owner("tag").await;
    let to = cluster.nodes().iter().find(|node| node.port() != from.port()).unwrap();

    let migration = cluster.begin_migration(cluster.slot("tag").await, to).await;
    migration.move_keys(50).await;
    scene.send(Intent::keys(&named)).await;
    scene.send(Intent::prefix("{tag}scanned:")).await;
    scene.assert_no_letter_was_written().await;
    migration.finish().await;

    assert_eq!(cluster.present(named.iter().chain(&scanned)).await, [""; 0]);
    assert!(cluster.exists("{tag}control").await);
}

#[tokio::test]
async fn a_prefix_goes_from_every_primary_though_one_fails_over_during_the_scan() {
    let cluster = Cluster::with_replicas().await;
    let scene = Scene::new(&cluster.url()).await;
    let (thin, control) = (keys("thin", 0..300), keys("control", 0..30_000));
    cluster.fill(thin.iter().chain(&control)).await;
    let old = cluster.owner("a").await;
    let new = cluster.replica_of(old).await;
    new.wait_caught_up(old).await;
    // The throttle makes the scan last for seconds.
    let _consumer = scene.consume(&[&ENDLESS_TRIES[..], &["--max-keys-per-second", "100"]].concat()).await;

    scene.send(Intent::prefix("thin:")).await;
    unstale_harness::eventually("the scan to begin", || async {
        cluster.present(&thin).await.len() < thin.len()
    })
    .await;
    old.kill();
    assert!(!new.query::<Vec<String>>(&["KEYS", "thin:*"]).await.is_empty(), "the scan was over already");
    cluster.take_over(new).await;

    cluster.wait_gone(&thin).await;
    assert_eq!(cluster.present(&control).await.len(), control.len());
}

async fn others_go_on_while_one_shard_is_down(stop: impl Fn(&Redis), revive: impl AsyncFn(&Redis)) {
    let cluster = Cluster::start().await;
    let scene = Scene::new(&cluster.url()).await;
    let _consumer = scene.consume(&ENDLESS_TRIES).await;
    // More than the window holds, so that retrying them would stall the rest.
    let (stuck, flowing) = (keys(&"{a}".repeat(2000), 0..500), keys("{b}", 0..500));
    let (down, up) = (cluster.owner("a").await, cluster.owner("b").await);
    assert_ne!(down.port(), up.port());
    cluster.fill(stuck.iter().chain(&flowing)).await;
    down.save().await;

    stop(down);
    scene.send_each(&stuck.iter().zip(&flowing).flat_map(|(a, b)| [a, b]).collect::<Vec<_>>()).await;
    up.wait_gone(&flowing).await;
    scene.alert("redis_unreachable", "firing").await;
    scene.wait_committed().await;

    revive(down).await;
    cluster.wait_gone(&stuck).await;
    scene.alert("dead_letters", "resolved").await;
}

#[tokio::test]
async fn a_frozen_shard_does_not_stop_the_others() {
    others_go_on_while_one_shard_is_down(|shard| shard.freeze(), async |shard| shard.thaw()).await;
}

#[tokio::test]
async fn a_dead_shard_does_not_stop_the_others() {
    others_go_on_while_one_shard_is_down(|shard| shard.kill(), Redis::restart).await;
}
