//! The consumer linked into a program, with a hook, a decoder and a gate of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::mpsc;
use unstale_consumer::{
    Alert, AlertConfig, AlertHook, AlertKind, Alerts, CancellationToken, Cause, Consumer, ConsumerConfig,
    DeadLetters, Decoded, Decoder, Gate, HookError, Intent, RedisConfig, async_trait,
};
use unstale_harness::{DEADLINE, Keyspace, Record, Redis, unique};

use crate::scene::Scene;

struct Inbox(mpsc::UnboundedSender<AlertKind>);

#[async_trait]
impl AlertHook for Inbox {
    async fn send(&self, alert: &Alert) -> Result<(), HookError> {
        Ok(self.0.send(alert.kind)?)
    }
}

/// A message's Kafka key is its Redis key. Until it is mended, it chokes on two payloads.
struct ByKey {
    pattern: String,
    is_mended: Arc<AtomicBool>,
}

impl Decoder for ByKey {
    fn topics(&self) -> Vec<String> {
        vec![self.pattern.clone()]
    }

    fn decode(&self, _: &str, key: Option<&[u8]>, payload: Option<&[u8]>) -> Decoded {
        let payload = payload.filter(|_| !self.is_mended.load(SeqCst));
        assert_ne!(payload, Some(&b"panic"[..]));
        Decoded {
            intent: Intent::keys(key),
            problem: (payload == Some(b"partial")).then(|| "a value is unknown".into()),
        }
    }
}

struct Switch(Arc<AtomicBool>);

#[async_trait]
impl Gate for Switch {
    async fn position(&self) -> Result<String, HookError> {
        Ok("here".into())
    }

    async fn check(&self, position: &str) -> Result<(), HookError> {
        if position == "here" && self.0.load(SeqCst) { Ok(()) } else { Err("the replica is behind".into()) }
    }
}

fn consumer(scene: &Scene<'_>, redis: &Redis, second_deletes: &[Duration]) -> Consumer {
    let mut config = ConsumerConfig::new(&scene.group);
    config.second_deletes = second_deletes.into();
    Consumer::new(
        scene.client(),
        unstale_consumer::Redis::new(RedisConfig::new(redis.url())).unwrap(),
        config,
    )
}

#[tokio::test]
async fn a_decoders_problems_become_letters_that_replay_through_it() {
    let redis = Redis::start().await;
    let (scene, source, is_mended) = (Scene::new(&redis.url()).await, unique("source"), Arc::default());
    scene.kafka.create_topic(&format!("{source}.users"), 1).await;
    redis.fill(["whole", "partial", "panic"]).await;
    let records = ["whole", "partial", "panic"].map(|name| Record::new(name).with_key(name));
    scene.kafka.produce_all(&format!("{source}.users"), &[&records[..], &[Record::default()]].concat()).await;
    let (decoder, shutdown) = (
        ByKey { pattern: format!("^{source}\\..*"), is_mended: Arc::clone(&is_mended) },
        CancellationToken::new(),
    );
    let running = tokio::spawn(consumer(&scene, &redis, &[]).with_decoder(decoder).run(shutdown.clone()));

    scene.kafka.wait_committed(&scene.group, &format!("{source}.users")).await;
    assert_eq!(redis.present(["whole", "partial", "panic"]).await, ["panic"]);
    let letters = scene.letters().await;
    let found: Vec<_> =
        letters.iter().map(|letter| (letter.cause, &letter.payload[..], &letter.reason[..])).collect();
    assert_eq!(
        found,
        [
            (Cause::Malformed, &b"partial"[..], "a value is unknown"),
            (Cause::Malformed, b"panic", "the decoder panicked")
        ]
    );

    is_mended.store(true, SeqCst);
    assert!(DeadLetters::new(&scene.client(), None).replay(&letters).await.iter().all(Result::is_ok));
    scene.wait_letters(0).await;
    assert!(!redis.exists("panic").await);
    assert_eq!(
        scene.kafka.read(&format!("{source}.users")).await.len(),
        4,
        "nothing is put on another's topic"
    );
    shutdown.cancel();
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_gate_holds_the_second_delete_and_the_hook_hears_of_it() {
    let redis = Redis::start().await;
    let (scene, is_open, (inbox, mut heard)) =
        (Scene::new(&redis.url()).await, Arc::default(), mpsc::unbounded_channel());
    let alerts =
        Alerts::start(AlertConfig { stalled_after: Duration::from_secs(1), ..AlertConfig::default() });
    let consumer =
        consumer(&scene, &redis, &[Duration::from_millis(10)]).with_gate(Switch(Arc::clone(&is_open)));
    tokio::spawn(consumer.with_alerts(alerts.with_hook(Inbox(inbox))).run(CancellationToken::new()));
    scene.send(Intent::key("key")).await;
    scene.wait_committed().await;
    redis.fill(["key"]).await;

    let alert = async { while heard.recv().await != Some(AlertKind::ReplicaBehind) {} };
    tokio::time::timeout(DEADLINE, alert).await.expect("the hook hears that the replica is behind");
    assert!(redis.exists("key").await);
    is_open.store(true, SeqCst);
    redis.wait_gone(["key"]).await;
}
