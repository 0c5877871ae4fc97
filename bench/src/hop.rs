//! The least that anything which goes through Kafka can do: a key is produced, fetched and deleted.

use std::iter::from_fn;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use unstale_harness::unique;

use crate::servers::Servers;

/// It has no outbox, and heeds no confirmation. Its consumer ends when it is dropped.
pub struct Hop {
    producer: BaseProducer,
    topic: Arc<str>,
}

impl Hop {
    pub async fn start(servers: &Servers) -> Self {
        let topic = Arc::<str>::from(unique("hop"));
        servers.kafka.create_topic(&topic, 1).await;
        consume(servers, &topic);
        let mut config = config(servers);
        config.set("linger.ms", "0").set("max.in.flight", "1").set("delivery.report.only.error", "true");
        Self { producer: config.create().expect("a producer"), topic }
    }

    pub fn send(&self, key: &str) {
        self.producer.send(BaseRecord::<(), _>::to(&self.topic).payload(key)).expect("room in the queue");
    }
}

/// Deletes the key that each message is, for as long as `topic` has an owner.
pub fn consume(servers: &Servers, topic: &Arc<str>) {
    let mut config = config(servers);
    config.set("group.id", &**topic).set("fetch.queue.backoff.ms", "2");
    let consumer: BaseConsumer = config.create().expect("a consumer");
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(topic, 0, Offset::Beginning).expect("a valid offset");
    consumer.assign(&partition).expect("read the topic");
    let redis = redis::Client::open(servers.redis.url()).and_then(|client| client.get_connection());
    let (mut redis, owner) = (redis.expect("connect to Redis"), Arc::downgrade(topic));
    thread::spawn(move || {
        while owner.strong_count() > 0 {
            let Some(first) = consumer.poll(Duration::from_secs(1)) else { continue };
            let arrived = std::iter::once(first).chain(from_fn(|| consumer.poll(Duration::ZERO)).take(2000));
            let keys: Vec<_> =
                arrived.filter_map(|message| Some(message.ok()?.payload()?.to_vec())).collect();
            if !keys.is_empty() {
                redis::cmd("UNLINK").arg(keys).exec(&mut redis).expect("UNLINK");
            }
        }
    });
}

fn config(servers: &Servers) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers.kafka.brokers()).set("socket.nagle.disable", "true");
    config
}
