//! A topic, a group and a webhook of one test's own.

use std::ops::Range;

use serde_json::Value;
use unstale_consumer::{DeadLetters, KafkaConfig, Letter};
use unstale_core::Intent;
use unstale_harness::{Kafka, Port, Process, Record, Unstale, Webhook, eventually, http_get, unique};

/// Makes a killed replica's successor take over sooner.
pub const QUICK_SESSION: [&str; 4] = ["-X", "session.timeout.ms=3000", "-X", "heartbeat.interval.ms=300"];
/// So many that nothing becomes a letter for having run out of them.
pub const ENDLESS_TRIES: [&str; 2] = ["--tries", "100000"];

pub struct Scene<'a> {
    pub kafka: &'a Kafka,
    pub topic: String,
    pub group: String,
    pub webhook: Webhook,
    pub unstale: Unstale,
    partitions: i32,
}

pub struct Consumer {
    process: Process,
    port: Port,
}

pub fn keys(stem: &str, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{stem}:{number}")).collect()
}

impl<'a> Scene<'a> {
    pub async fn new(redis_url: &str) -> Self {
        Self::on(Kafka::shared().await, 1, redis_url).await
    }

    pub async fn on(kafka: &'a Kafka, partitions: i32, redis_url: &str) -> Self {
        let (topic, group, webhook) = (unique("intents"), unique("group"), Webhook::start());
        kafka.create_topic(&topic, partitions).await;
        let unstale = Unstale::new()
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_TOPIC", &topic)
            .env("UNSTALE_GROUP", &group)
            .env("UNSTALE_REDIS_URL", redis_url)
            .env("UNSTALE_SECOND_DELETE", "off")
            .env("UNSTALE_ALERT_WEBHOOK", webhook.url())
            .env("UNSTALE_ALERT_UNREACHABLE_AFTER", "1s");
        Self { kafka, topic, group, webhook, unstale, partitions }
    }

    pub fn dead_letter_topic(&self) -> String {
        format!("{}.dlq", self.topic)
    }

    pub fn client(&self) -> unstale_consumer::Kafka {
        unstale_consumer::Kafka::new(KafkaConfig::new(self.kafka.brokers()).with_topic(&self.topic)).unwrap()
    }

    /// Starts a replica, and waits until it has partitions.
    pub async fn consume(&self, args: &[&str]) -> Consumer {
        let port = Port::reserve();
        let process = self.unstale.spawn(["consume", "--listen", &port.address()].iter().chain(args));
        process.wait_for_log("assigned").await;
        Consumer { process, port }
    }

    pub async fn send(&self, intent: Intent) {
        self.kafka.produce(&self.topic, intent.to_json()).await;
    }

    /// Sends an intent for each key, spread over the partitions.
    pub async fn send_each(&self, keys: &[impl AsRef<str>]) {
        let record =
            |(key, partition): (&str, _)| Record::new(Intent::key(key).to_json()).on_partition(partition);
        let records = keys.iter().map(AsRef::as_ref).zip((0..self.partitions).cycle()).map(record);
        self.kafka.produce_all(&self.topic, &records.collect::<Vec<_>>()).await;
    }

    pub async fn wait_committed(&self) {
        self.kafka.wait_committed(&self.group, &self.topic).await;
    }

    /// The first partition's committed offset, as of a commit that is made after this call.
    pub async fn next_commit(&self) -> i64 {
        let (inspector, now) = (self.client().group_inspector(&self.group), std::time::SystemTime::now());
        eventually("a new commit", || async {
            let progress = inspector.progress(&self.topic).await.ok()?;
            progress[0].committed.filter(|_| progress[0].beat > Some(now))
        })
        .await
    }

    /// The open letters of every group, in the order of their messages.
    pub async fn letters(&self) -> Vec<Letter> {
        eventually("the letters to be readable", || async {
            let (mut index, mut letters) = (DeadLetters::new(&self.client(), None), Vec::new());
            index.refresh().await?;
            let mut open = index.open();
            while let Some(letter) = open.next().await? {
                letters.push(letter);
            }
            letters.sort_by_key(|letter| letter.source_offset);
            Ok::<_, unstale_kafka::Error>(letters)
        })
        .await
    }

    pub async fn wait_letters(&self, count: usize) -> Vec<Letter> {
        eventually(&format!("{count} open letters"), || async {
            let letters = self.letters().await;
            if letters.len() == count { Ok(letters) } else { Err(letters.len()) }
        })
        .await
    }

    /// Checks that all is committed and no letter was ever written.
    pub async fn assert_no_letter_was_written(&self) {
        self.wait_committed().await;
        let letters = self.kafka.read(&self.dead_letter_topic()).await;
        assert_eq!(letters.first().map(|letter| letter.header("unstale-reason")), None);
    }

    /// The message of the first such alert.
    pub async fn alert(&self, kind: &str, state: &str) -> String {
        self.webhook.wait_for_alert(kind, state).await["message"].as_str().unwrap().to_owned()
    }

    pub fn alerts(&self, kind: &str) -> Vec<Value> {
        self.webhook.bodies().into_iter().filter(|alert| alert["kind"] == kind).collect()
    }
}

impl Consumer {
    /// The sum of a metric over its labels.
    pub async fn metric(&self, name: &str) -> f64 {
        let url = format!("http://{}/metrics", self.port.address());
        let (_, page) = eventually("the metrics", || http_get(&url)).await;
        let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(['{', ' ']));
        samples.filter_map(|sample| sample.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub async fn wait_for_series(&self, name: &str) {
        let url = format!("http://{}/metrics", self.port.address());
        eventually(name, || async { http_get(&url).await.is_some_and(|(_, page)| page.contains(name)) })
            .await;
    }

    pub async fn wait_metric(&self, name: &str, at_least: f64) {
        eventually(&format!("{name} to reach {at_least}"), || async { self.metric(name).await >= at_least })
            .await;
    }
}

impl std::ops::Deref for Consumer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
