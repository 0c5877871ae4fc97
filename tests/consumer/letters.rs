//! Dead letters.

use unstale_consumer::{Cause, DeadLetters};
use unstale_core::Intent;
use unstale_harness::{Kafka, Keyspace, Proxy, Record, Redis, eventually, unique};

use crate::scene::{Scene, keys};

#[tokio::test]
async fn bad_messages_become_letters_with_their_bytes_and_delay_nothing() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let at_the_limit = vec![b'x'; 1_048_400];
    let bad: [(Record, &str); 8] = [
        (Record::new("user:42"), "not JSON"),
        (Record::new(*b"{\"keys\":[\"\xff\"]}"), "not UTF-8"),
        (Record::new(""), "empty"),
        (Record::default(), "empty"),
        (Record::new(r#"{"key":["user:42"]}"#), "unknown field `key`"),
        (Record::new(r#"{"prefixes":[""]}"#), "empty prefix"),
        (
            Record::new("{}").with_header(*b"\xff\xfe", *b"\xff").with_header("unstale-created", "soon"),
            "names no key",
        ),
        (Record::new(at_the_limit), "not JSON"),
    ];
    redis.fill(["behind", "user:42"]).await;
    scene.kafka.produce_all(&scene.topic, &bad.clone().map(|(record, _)| record)).await;
    let good = Record::new(Intent::key("behind").to_json()).with_header(*b"\xff", "x");
    scene.kafka.produce_all(&scene.topic, &[good]).await;

    let _consumer = scene.consume(&[]).await;
    scene.wait_committed().await;
    assert_eq!(redis.present(["behind", "user:42"]).await, ["user:42"]);
    let letters = scene.letters().await;
    assert_eq!(letters.len(), bad.len());
    for (offset, (letter, (record, reason))) in letters.iter().zip(bad).enumerate() {
        assert!(letter.payload == record.payload.unwrap_or_default(), "message {offset}");
        assert!(letter.reason.contains(reason), "{}", letter.reason);
        assert_eq!(
            (letter.cause, letter.source_offset, letter.cut_from),
            (Cause::Malformed, offset as i64, None)
        );
    }

    scene.alert("dead_letters", "firing").await;
    assert!(DeadLetters::new(&scene.client(), None).discard(&letters).await.iter().all(Result::is_ok));
    scene.alert("dead_letters", "resolved").await;
}

#[tokio::test]
#[ignore = "slow: writes 20,000 letters"]
async fn a_flood_of_bad_messages_takes_little_memory() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    let consumer = scene.consume(&[]).await;
    scene.kafka.produce(&scene.topic, "garbage").await;
    scene.wait_committed().await;
    let before = consumer.rss();

    scene.kafka.produce_all(&scene.topic, &vec![Record::new("garbage"); 20_000]).await;
    scene.wait_committed().await;
    let growth = consumer.peak_rss() - before;
    assert!(growth < 30 << 20, "it grew by {growth} bytes");
}

#[tokio::test]
async fn a_letter_that_does_not_fit_is_cut_or_split() {
    let redis = Redis::start().await;
    redis.run(&["ACL", "SETUSER", "narrow", "on", ">pw", "+@all", "~unstale:*"]).await;
    let scene = Scene::new(&format!("redis://narrow:pw@{}", redis.address())).await;
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "20000")];
    scene.kafka.create_topic_with(&scene.dead_letter_topic(), 2, &settings).await;
    let (garbage, many) = ("0123456789".repeat(1990), keys("forbidden", 0..3000));
    redis.fill(&many).await;
    scene.kafka.produce(&scene.topic, garbage.clone()).await;
    scene.send(Intent::keys(&many)).await;

    let _consumer = scene.consume(&["--replay-every", "500ms"]).await;
    scene.wait_committed().await;
    let letters = scene.letters().await;
    let cut = &letters[0];
    assert_eq!((cut.cut_from, cut.source_offset, &*cut.source.topic), (Some(19_900), 0, &*scene.topic));
    assert!(cut.payload.len() > 1000 && garbage.as_bytes().starts_with(&cut.payload));
    assert_eq!(letters[1..].iter().map(|part| part.intent().unwrap().len()).sum::<usize>(), many.len());

    // The replays must be split further.
    scene.kafka.configure_topic(&scene.topic, &[("max.message.bytes", "5000")]).await;
    redis.run(&["ACL", "SETUSER", "narrow", "allkeys"]).await;
    redis.wait_gone(&many).await;
    scene.wait_letters(1).await;
}

#[tokio::test]
async fn a_letter_that_fails_fifty_times_stays_one_letter() {
    let redis = Redis::start().await;
    let scene = Scene::new(&redis.url()).await;
    redis.fill(["text"]).await;
    let _consumer = scene.consume(&["--replay-every", "1h"]).await;
    scene.send(Intent::field("text", "f")).await;
    let first = scene.wait_letters(1).await.remove(0);

    let (index, mut letter) = (DeadLetters::new(&scene.client(), None), first.clone());
    while letter.tries <= 50 {
        index.replay(std::slice::from_ref(&letter)).await.remove(0).unwrap();
        let tries = letter.tries;
        letter = eventually("another failure", || async {
            scene.letters().await.pop().filter(|own| own.tries > tries)
        })
        .await;
    }

    assert_eq!(scene.letters().await.len(), 1);
    assert_eq!((letter.id(), letter.first_failed, letter.source_offset), (first.id(), first.first_failed, 0));
    let size =
        |record: &Record| record.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
    let sizes: Vec<_> = scene.kafka.read(&scene.dead_letter_topic()).await.iter().map(size).collect();
    assert!(sizes.iter().all(|size| *size <= sizes[0] + 1), "{sizes:?}");
}

#[tokio::test]
async fn an_outage_makes_a_letter_of_what_was_in_flight_and_replays_it() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port());
    let scene = Scene::new(&link.reroute(&redis.url())).await;
    let consumer = scene.consume(&["--tries", "3", "--replay-every", "1h"]).await;
    let waiting = keys("waiting", 0..20);
    redis.fill(&waiting).await;
    redis.fill(["in-flight"]).await;

    link.cut();
    scene.send(Intent::key("in-flight")).await;
    consumer.wait_metric("unstale_consumer_paused", 1.0).await;
    scene.send_each(&waiting).await;
    scene.alert("redis_unreachable", "firing").await;
    scene.alert("dead_letters", "firing").await;
    assert_eq!(scene.next_commit().await, 1);
    let letter = scene.wait_letters(1).await.remove(0);
    assert_eq!(
        (letter.cause, letter.tries, letter.intent()),
        (Cause::Unavailable, 3, Some(Intent::key("in-flight")))
    );

    link.resume();
    redis.wait_gone(&waiting).await;
    redis.wait_gone(["in-flight"]).await;
    scene.alert("redis_unreachable", "resolved").await;
    scene.alert("dead_letters", "resolved").await;
    assert_eq!((scene.letters().await.len(), scene.alerts("redis_unreachable").len()), (0, 2));
}

#[tokio::test]
async fn one_groups_recovery_leaves_the_others_letter_open() {
    let (ours, theirs) = (Redis::start().await, Redis::start().await);
    let (scene, other) = (Scene::new(&ours.url()).await, unique("other"));
    ours.fill(["text", "both"]).await;
    theirs.fill(["text", "both"]).await;
    let _ours = scene.consume(&["--replay-every", "200ms"]).await;
    let _theirs =
        scene.consume(&["--group", &other, "--redis-url", &theirs.url(), "--replay-every", "1h"]).await;
    scene.send(Intent::field("text", "f").and(Intent::key("both"))).await;
    scene.wait_letters(2).await;
    assert!(!ours.exists("both").await && !theirs.exists("both").await);

    ours.run(&["DEL", "text"]).await;
    assert_eq!(scene.wait_letters(1).await[0].group, other);
}

#[tokio::test]
#[ignore = "slow: needs a Kafka of its own"]
async fn the_offset_waits_while_the_dead_letter_topic_cannot_be_created() {
    let kafka = Kafka::builder().property("default.replication.factor", "3").start().await;
    let redis = Redis::start().await;
    let scene = Scene::on(&kafka, 1, &redis.url()).await;
    kafka.create_topic(&scene.dead_letter_topic(), 1).await;
    let _consumer = scene.consume(&[]).await;
    redis.fill(["behind"]).await;

    kafka.delete_topic(&scene.dead_letter_topic()).await;
    kafka.produce(&scene.topic, "garbage").await;
    scene.send(Intent::key("behind")).await;
    redis.wait_gone(["behind"]).await;
    scene.webhook.wait_for("the blocked letter", |alert| alert["subject"] == scene.dead_letter_topic()).await;
    assert!(scene.alert("dead_letter_blocked", "firing").await.contains(&scene.dead_letter_topic()));
    assert_eq!(scene.next_commit().await, 0);

    kafka.create_topic(&scene.dead_letter_topic(), 1).await;
    scene.wait_committed().await;
    scene.wait_letters(1).await;
    scene.alert("dead_letter_blocked", "resolved").await;
}
