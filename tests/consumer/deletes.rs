//! What goes, and what stays.

use unstale_consumer::Cause;
use unstale_core::Intent;
use unstale_harness::{Keyspace, Proxy, Record, Redis, eventually};

use crate::scene::{Scene, keys};

#[tokio::test]
async fn deletes_keys_fields_prefixes_and_tags_and_nothing_else() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let doomed: [&[u8]; 5] =
        [b"user:1", b"\xac\xed\0binary", b"s*[a]?\\:1", b"s*[a]?\\:2", b"unstale:tag:org:7"];
    let control = ["user:10", "sXa!:1", "s*[a]?\\", "org:7"];
    redis.fill(doomed).await;
    redis.fill(control).await;
    redis.run(&["HSET", "cart:7", "sku-1", "1", "sku-2", "2"]).await;
    let consumer = scene.consume(&[]).await;

    scene.send(Intent::keys([doomed[0], doomed[1], b"absent"]).and(Intent::field("cart:7", "sku-1"))).await;
    scene.send(Intent::prefix("s*[a]?\\:").and(Intent::tag("org:7"))).await;
    scene.assert_no_letter_was_written().await;

    assert_eq!(redis.present(doomed).await, [""; 0]);
    assert_eq!(redis.present(control).await, control);
    assert_eq!(redis.query::<Vec<String>>(&["HKEYS", "cart:7"]).await, ["sku-2"]);
    assert_eq!(consumer.metric("unstale_keys_removed_total").await, 6.0);
    assert_eq!(consumer.metric("unstale_keys_absent_total").await, 1.0);
    assert_eq!(consumer.metric("unstale_commit_to_delete_seconds_count").await, 2.0);
}

#[tokio::test]
async fn a_refused_key_makes_a_letter_of_its_own_intent_alone() {
    let redis = Redis::start().await;
    redis.run(&["ACL", "SETUSER", "narrow", "on", ">pw", "+@all", "~open:*", "~unstale:*"]).await;
    let scene = Scene::new(&format!("redis://narrow:pw@{}", redis.address())).await;
    let open = keys("open", 0..100);
    redis.fill(&open).await;
    redis.fill(["secret", "open:beside", "open:text"]).await;
    scene.send_each(&open[..50]).await;
    scene.send(Intent::keys(["secret", "open:beside"])).await;
    scene.send(Intent::field("open:text", "f")).await;
    scene.send_each(&open[50..]).await;

    let _consumer = scene.consume(&["--replay-every", "200ms"]).await;
    scene.wait_committed().await;
    let letters = scene.wait_letters(2).await;
    assert!(letters.iter().all(|letter| letter.cause == Cause::Refused));
    assert!(letters[0].reason.contains("NOPERM") && letters[1].reason.contains("WRONGTYPE"), "{letters:?}");
    assert_eq!(redis.present(&open).await, [""; 0]);
    assert_eq!(redis.present(["secret", "open:beside", "open:text"]).await, ["secret", "open:text"]);

    redis.run(&["ACL", "SETUSER", "narrow", "~secret"]).await;
    redis.wait_gone(["secret"]).await;
    scene.wait_letters(1).await;
}

#[tokio::test]
async fn what_arrives_while_the_same_is_being_deleted_is_deleted_again() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::new(&link.reroute(&redis.url())).await;
    let _consumer = scene.consume(&["--redis-timeout", "5m"]).await;

    for (key, intent) in [("user:1", Intent::key("user:1")), ("search:1", Intent::prefix("search:"))] {
        redis.fill([key, "witness"]).await;
        link.hold_replies_to(key);
        scene.send(intent.clone()).await;
        redis.wait_gone([key]).await;

        redis.fill([key]).await;
        scene.send(intent).await;
        scene.send(Intent::key("witness")).await;
        redis.wait_gone(["witness"]).await;
        link.resume();
        scene.wait_committed().await;
        assert!(!redis.exists(key).await);
    }
}

#[tokio::test]
#[ignore = "slow: three million entries"]
async fn huge_deletes_block_neither_redis_nor_other_intents() {
    let redis = Redis::builder().config("save \"\"").start().await;
    let scene = Scene::new(&redis.url()).await;
    redis.run(&["DEBUG", "POPULATE", "1000000", "big", "1"]).await;
    for part in 0..20 {
        let fill = "for n = 1, 100000 do redis.call('HSET', 'hash', ARGV[1] .. n, '') end";
        redis.run(&["EVAL", fill, "0", &format!("{part}:")]).await;
    }
    redis.fill(["small"]).await;
    let _consumer = scene.consume(&[]).await;
    redis.run(&["CONFIG", "RESETSTAT"]).await;

    scene.send(Intent::prefix("big:")).await;
    scene.send(Intent::keys(["hash", "small"])).await;
    redis.wait_gone(["hash", "small"]).await;
    assert!(redis.query::<u64>(&["DBSIZE"]).await > 1000, "the other intent waited for the scan");
    scene.assert_no_letter_was_written().await;
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "big*"]).await, [""; 0]);

    // What keeps Redis answering is the work in each command, which no load on this machine changes.
    let calls = async |command: &str| {
        let statistics = redis.query::<String>(&["INFO", "commandstats"]).await;
        let (_, rest) = statistics.split_once(&format!("cmdstat_{command}:calls="))?;
        rest.split(',').next()?.parse::<u64>().ok()
    };
    assert!(calls("scan").await >= Some(400) && calls("unlink").await >= Some(2000));
    assert_eq!(calls("del").await, None);
    eventually("the hash to be freed in the background", || async {
        redis.info("lazyfreed_objects").await.is_some_and(|count| count != "0")
    })
    .await;
}

#[tokio::test]
async fn trace_context_reaches_the_delete_and_the_letter() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let context = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let records =
        [r#"{"keys":["a"]}"#, "oops"].map(|payload| Record::new(payload).with_header("traceparent", context));
    scene.kafka.produce_all(&scene.topic, &records).await;

    let consumer = scene.consume(&[]).await;
    consumer.wait_for_log(context).await;
    assert_eq!(scene.wait_letters(1).await[0].traceparent.as_deref(), Some(context));
}
