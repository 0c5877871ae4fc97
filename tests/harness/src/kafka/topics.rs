use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use super::Kafka;
use crate::background::blocking;
use crate::eventually;

/// For one try of a call that is repeated.
pub(super) const ATTEMPT: Duration = Duration::from_secs(10);

impl Kafka {
    /// A new admin client.
    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().expect("create an admin client")
    }

    /// Repeats blocking calls on a consumer that joins no group, until they succeed.
    pub(super) async fn with_consumer<T: Send + 'static>(
        &self,
        what: &str,
        group: Option<&str>,
        calls: impl Fn(&BaseConsumer) -> KafkaResult<T> + Clone + Send + 'static,
    ) -> T {
        let mut config = self.client_config();
        config
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        if let Some(group) = group {
            config.set("group.id", group);
        }
        eventually(what, || {
            let (config, calls) = (config.clone(), calls.clone());
            blocking(move || calls(&config.create()?))
        })
        .await
    }

    /// Creates a topic with a replica on every broker, and waits until it is served.
    pub async fn create_topic(&self, topic: &str, partitions: i32) {
        self.create_topic_with(topic, partitions, &[]).await;
    }

    /// [`create_topic`](Self::create_topic), with settings such as `max.message.bytes`.
    pub async fn create_topic_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(self.nodes.len() as i32));
        new.config = settings.to_vec();
        let admin = self.admin();
        eventually(&format!("topic {topic} to be created"), || async {
            match admin.create_topics([&new], &AdminOptions::new()).await.map(|mut results| results.remove(0))
            {
                // A client that was waiting for the broker may have had the internal topic made.
                Ok(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) if topic.starts_with("__") => Ok(()),
                Ok(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => panic!("topic {topic} exists already"),
                Ok(Ok(_)) => Ok(()),
                failure => Err(failure),
            }
        })
        .await;
        self.watermarks(topic).await;
    }

    /// Deletes a topic, and waits until it is no longer listed.
    pub async fn delete_topic(&self, topic: &str) {
        let (admin, options) = (self.admin(), AdminOptions::new());
        admin
            .delete_topics(&[topic], &options)
            .await
            .expect("reach Kafka")
            .remove(0)
            .expect("delete a topic");
        eventually("the topic to go", || async { !self.topics().await.contains_key(topic) }).await;
    }

    /// Every topic, with the ids of each partition's replicas.
    pub async fn topics(&self) -> BTreeMap<String, Vec<Vec<i32>>> {
        self.with_consumer("the list of topics", None, |consumer| {
            let replicas =
                |topic: &MetadataTopic| topic.partitions().iter().map(|p| p.replicas().to_vec()).collect();
            let metadata = consumer.fetch_metadata(None, ATTEMPT)?;
            Ok(metadata.topics().iter().map(|topic| (topic.name().into(), replicas(topic))).collect())
        })
        .await
    }

    /// The settings made on the topic itself, without the broker's defaults.
    pub async fn topic_settings(&self, topic: &str) -> HashMap<String, String> {
        let (admin, options, resource) = (self.admin(), AdminOptions::new(), ResourceSpecifier::Topic(topic));
        let described = admin.describe_configs([&resource], &options).await.expect("reach Kafka").remove(0);
        let entries = described.expect("describe a topic").entries.into_iter();
        let own = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
        own.filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// Changes these settings and keeps the others.
    pub async fn configure_topic(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut wanted = self.topic_settings(topic).await;
        wanted.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = wanted.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let (admin, options) = (self.admin(), AdminOptions::new());
        admin
            .alter_configs([&change], &options)
            .await
            .expect("reach Kafka")
            .remove(0)
            .expect("configure a topic");
        eventually("the topic's settings to change", || async { self.topic_settings(topic).await == wanted })
            .await;
    }

    /// Each partition's first offset, and the offset after its last. Waits for the topic to exist.
    pub async fn watermarks(&self, topic: &str) -> Vec<(i64, i64)> {
        let topic = topic.to_string();
        self.with_consumer(&format!("the offsets of {topic}"), None, move |consumer| {
            partitions(consumer, &topic)?.map(|id| consumer.fetch_watermarks(&topic, id, ATTEMPT)).collect()
        })
        .await
    }

    /// Removes a partition's messages below `offset`, as retention does.
    pub async fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("a valid offset");
        let (admin, options) = (self.admin(), AdminOptions::new());
        let results = admin.delete_records(&list, &options).await.expect("reach Kafka");
        results.elements()[0].error().expect("delete records");
    }

    /// The group's committed offset on each partition, where it has one.
    pub async fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let topic = topic.to_string();
        self.with_consumer(&format!("the commits of {group}"), Some(group), move |consumer| {
            let mut list = TopicPartitionList::new();
            list.add_partition_range(&topic, 0, partitions(consumer, &topic)?.end - 1);
            let committed = consumer.committed_offsets(list, ATTEMPT)?;
            Ok(committed
                .elements()
                .iter()
                .map(|entry| entry.offset().to_raw().filter(|raw| *raw >= 0))
                .collect())
        })
        .await
    }

    /// Waits until the group has committed all that is on the topic now.
    pub async fn wait_committed(&self, group: &str, topic: &str) {
        let watermarks = self.watermarks(topic).await;
        eventually(&format!("{group} to commit {topic} up to {watermarks:?}"), || async {
            let committed = self.committed(group, topic).await;
            let done = committed
                .iter()
                .zip(&watermarks)
                .all(|(offset, (low, high))| offset.unwrap_or(*low) >= *high);
            if done { Ok(()) } else { Err(committed) }
        })
        .await;
    }

    /// The number of members of a group that is not rebalancing, and otherwise 0.
    pub async fn members(&self, group: &str) -> usize {
        let group = group.to_string();
        self.with_consumer("a group's members", None, move |consumer| {
            let list = consumer.fetch_group_list(Some(&group), ATTEMPT)?;
            Ok(list
                .groups()
                .iter()
                .find(|group| group.state() == "Stable")
                .map_or(0, |group| group.members().len()))
        })
        .await
    }
}

pub(super) fn partitions(consumer: &BaseConsumer, topic: &str) -> KafkaResult<std::ops::Range<i32>> {
    let metadata = consumer.fetch_metadata(Some(topic), ATTEMPT)?;
    match metadata.topics()[0].error() {
        Some(code) => Err(rdkafka::error::KafkaError::MetadataFetch(code.into())),
        None => Ok(0..metadata.topics()[0].partitions().len() as i32),
    }
}
