//! A new group's start, the throttle, and second deletes.

use std::time::{Duration, Instant, SystemTime};

use unstale_core::{Intent, unix_millis};
use unstale_harness::{Keyspace, Record, Redis, unique};

use crate::scene::{QUICK_SESSION, Scene, keys};

#[tokio::test]
async fn a_new_group_starts_where_it_is_told_and_an_old_one_goes_on() {
    let redis = Redis::start().await;
    let (scene, all) = (Scene::new(&redis.url()).await, ["day-old", "hour-old", "while-down"]);
    let aged = |key: &str, hours: u64| Record {
        timestamp: Some(unix_millis(SystemTime::now() - Duration::from_secs(hours * 3600))),
        ..Record::new(Intent::key(key).to_json())
    };
    scene.kafka.produce_all(&scene.topic, &[aged(all[0], 24), aged(all[1], 1)]).await;
    let left_by = async |group: &str, start: &str| {
        redis.fill(all).await;
        let consumer = scene.consume(&["--group", group, "--start-from", start]).await;
        scene.kafka.wait_committed(group, &scene.topic).await;
        consumer.terminate().await;
        redis.present(all).await
    };

    assert_eq!(left_by(&unique("earliest"), "earliest").await, all[2..]);
    assert_eq!(left_by(&unique("time"), "2h").await, [all[0], all[2]]);
    assert_eq!(left_by(&scene.group, "now").await, all);
    scene.send(Intent::key(all[2])).await;
    assert_eq!(left_by(&scene.group, "now").await, all[..2]);
}

#[tokio::test]
async fn healing_goes_back_no_further_than_the_groups_start() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    redis.fill(["before", "after"]).await;
    redis.save().await;
    scene.send(Intent::key("before")).await;
    let _consumer = scene.consume(&["--start-from", "now"]).await;
    scene.send(Intent::key("after")).await;
    scene.wait_committed().await;

    redis.restart().await;
    redis.wait_gone(["after"]).await;
    assert!(redis.exists("before").await);
}

#[tokio::test]
async fn the_throttle_governs_backlogs_prefixes_replays_and_healing() {
    let redis = Redis::start().await;
    let (scene, all) = (Scene::new(&redis.url()).await, keys("key", 0..300));
    redis.fill(&all).await;
    redis.save().await;
    let _consumer = scene.consume(&["--max-keys-per-second", "200", "--replay-every", "100ms"]).await;
    // A slow machine only makes it take longer.
    let assert_throttled = async |began: Instant| {
        redis.wait_gone(&all).await;
        assert!(began.elapsed() >= Duration::from_millis(1400), "{:?}", began.elapsed());
        scene.wait_committed().await;
    };

    let began = Instant::now();
    scene.send_each(&all).await;
    assert_throttled(began).await;

    let began = Instant::now();
    redis.restart().await;
    assert_throttled(began).await;

    redis.fill(&all).await;
    let began = Instant::now();
    scene.send(Intent::prefix("key:")).await;
    assert_throttled(began).await;

    redis.run(&["ACL", "SETUSER", "default", "-unlink"]).await;
    redis.fill(&all).await;
    scene.send(Intent::keys(&all)).await;
    scene.wait_letters(1).await;
    redis.run(&["ACL", "SETUSER", "default", "+unlink"]).await;
    let left = unstale_harness::eventually("the replay to begin", || async {
        Some(redis.present(&all).await.len()).filter(|left| *left < all.len())
    });
    assert!(left.await > 0, "the replay went all at once");
}

#[tokio::test]
async fn second_deletes_come_after_their_delays_and_survive_a_crash() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&[&QUICK_SESSION[..], &["--second-delete", "2s,1h"]].concat()).await;
    let second = format!("{}.second", scene.group);
    redis.fill(["warm-up"]).await;
    let began = Instant::now();
    scene.send(Intent::key("warm-up")).await;
    scene.kafka.wait_committed(&second, &scene.topic).await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(consumer.metric("unstale_intents_applied_total").await, 2.0);

    scene.send(Intent::key("refilled")).await;
    scene.kafka.produce(&scene.topic, "garbage").await;
    scene.wait_committed().await;
    consumer.kill();
    redis.fill(["refilled"]).await;
    let _successor = scene.consume(&["--second-delete", "100ms,200ms"]).await;
    redis.wait_gone(["refilled"]).await;
    scene.kafka.wait_committed(&format!("{second}-2"), &scene.topic).await;
    assert_eq!(
        scene.kafka.read(&scene.dead_letter_topic()).await.len(),
        1,
        "only the first delete makes letters of garbage"
    );
}
