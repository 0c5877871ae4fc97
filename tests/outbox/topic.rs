//! A topic of one test's own, and what has arrived on it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, OnceCell};
use unstale_core::Intent;
use unstale_harness::{Kafka, Record, eventually, unique};
use unstale_producer::KafkaConfig;

pub struct Topic {
    pub broker: &'static Kafka,
    pub name: String,
    timeout: Duration,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Topic {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(settings: &[(&str, &str)]) -> Self {
        let (broker, name) = (Kafka::shared().await, unique("intents"));
        broker.create_topic_with(&name, 2, settings).await;
        Self { broker, name, timeout: Duration::from_secs(30), _turn: None }
    }

    /// On a broker behind a proxy, which tests take turns to harm. Its clients give up soon.
    pub async fn fragile() -> Self {
        static BROKER: OnceCell<Kafka> = OnceCell::const_new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let broker = BROKER.get_or_init(|| Kafka::builder().proxied().start()).await;
        // The last test may have failed halfway.
        broker.thaw();
        broker.proxy().resume();
        let name = unique("intents");
        broker.create_topic(&name, 2).await;
        Self { broker, name, timeout: Duration::from_secs(2), _turn: Some(turn) }
    }

    pub fn client(&self) -> unstale_producer::Kafka {
        let mut config = KafkaConfig::new(self.broker.brokers());
        (config.topic, config.timeout) = (self.name.clone(), self.timeout);
        unstale_producer::Kafka::new(config).unwrap()
    }

    pub async fn records(&self) -> Vec<Record> {
        self.broker.read(&self.name).await
    }

    /// How often each key has been sent.
    pub async fn keys(&self) -> BTreeMap<String, usize> {
        let mut keys = BTreeMap::new();
        for record in self.records().await {
            for key in Intent::from_json(record.text().as_bytes()).unwrap_or_default().keys {
                *keys.entry(key.to_string()).or_default() += 1;
            }
        }
        keys
    }

    /// Waits until all these keys have been sent, and returns [`keys`](Self::keys).
    pub async fn wait_for(&self, keys: impl IntoIterator<Item: ToString>) -> BTreeMap<String, usize> {
        let keys: Vec<_> = keys.into_iter().map(|key| key.to_string()).collect();
        eventually("keys to be sent", || async {
            let sent = self.keys().await;
            keys.iter().find(|key| !sent.contains_key(*key)).map_or(Ok(sent), |key| Err(key.clone()))
        })
        .await
    }
}

pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{prefix}{number}")).collect()
}
