use std::time::Duration;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use unstale_harness::Kafka;

/// Apache Kafka, or where there is none, the stand-in that is built into librdkafka.
pub enum Broker {
    Apache(Kafka),
    Embedded(MockCluster<'static, DefaultProducerContext>),
}

impl Broker {
    pub async fn start() -> Self {
        if Kafka::is_available() {
            return Self::Apache(Kafka::start().await);
        }
        println!(
            "There is no Apache Kafka here, so librdkafka's embedded broker stands in, and nothing is timed."
        );
        let cluster = Kafka::embedded();
        // It has no admin API through which unstale could create them.
        for topic in ["unstale.intents", "unstale.intents.dlq"] {
            cluster.create_topic(topic, 2, 1).expect("create a topic");
        }
        Self::Embedded(cluster)
    }

    pub fn address(&self) -> String {
        match self {
            Self::Apache(kafka) => kafka.brokers(),
            Self::Embedded(cluster) => cluster.bootstrap_servers(),
        }
    }

    /// Says how long something took, unless the stand-in's pauses would make that false.
    pub fn after(&self, time: Duration) -> String {
        match self {
            Self::Apache(_) => format!(" after {time:.1?}"),
            Self::Embedded(_) => String::new(),
        }
    }
}
