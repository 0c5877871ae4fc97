//! Questions to Kafka: which partitions there are, where they begin and end, and how far a group has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;
use unstale_core::unix_millis;

use crate::client::Client;
use crate::context::Context;
use crate::message::list;
use crate::{Error, Kafka, Partition};

/// An offset for each of some partitions.
pub type Offsets = BTreeMap<Partition, i64>;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// Its oldest message.
    Start,
    /// Where its next message will go.
    End,
    /// Its first message sent at this time or later, or else its end.
    Time(SystemTime),
}

/// What a group has committed for a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The first message that is not finished.
    pub offset: i64,
    /// The text that was committed with it.
    pub metadata: String,
}

/// Asks Kafka about topics, and about one group without joining it. Clones share a connection.
#[derive(Clone)]
pub struct Inspector {
    pub(crate) kafka: Kafka,
    group: Option<Arc<str>>,
    client: Arc<Mutex<Option<Arc<Client>>>>,
}

impl Kafka {
    /// For questions about topics. It connects when first used.
    pub fn inspector(&self) -> Inspector {
        Inspector { kafka: self.clone(), group: None, client: Arc::default() }
    }

    /// For questions about topics and about this group.
    pub fn group_inspector(&self, group: &str) -> Inspector {
        Inspector { group: Some(group.into()), ..self.inspector() }
    }
}

impl Inspector {
    /// The partitions of a topic, or of every topic that matches a pattern that starts with `^`.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<Partition>, Error> {
        let subject = format!("topic {topic}");
        let pattern = topic.starts_with('^').then(|| Regex::new(topic)).transpose();
        let pattern =
            pattern.map_err(|_| Error::Misconfigured(format!("{topic:?} is not a valid pattern").into()))?;
        let (name, dead_letters) = (topic.to_owned(), self.kafka.dead_letter_topic().to_owned());
        self.call(&subject, move |consumer, deadline| {
            let metadata = consumer.fetch_metadata(pattern.is_none().then_some(&name), deadline)?;
            let mut partitions = Vec::new();
            for topic in metadata.topics() {
                match (&pattern, topic.error()) {
                    (None, Some(error)) => return Err(KafkaError::MetadataFetch(error.into())),
                    (Some(pattern), _) if !pattern.is_match(topic.name()) || topic.name() == dead_letters => {
                    }
                    _ => partitions
                        .extend(topic.partitions().iter().map(|own| Partition::new(topic.name(), own.id()))),
                }
            }
            partitions.sort();
            Ok(partitions)
        })
        .await
    }

    /// The offset of `edge` in each partition.
    pub async fn offsets(&self, partitions: &[Partition], edge: Edge) -> Result<Offsets, Error> {
        let Edge::Time(time) = edge else {
            return self
                .list_offsets(partitions, if edge == Edge::Start { Offset::Beginning } else { Offset::End })
                .await;
        };
        // The ends are read first, so that a message that arrives in between is not passed over.
        let mut offsets = self.list_offsets(partitions, Offset::End).await?;
        offsets.extend(self.list_offsets(partitions, Offset::Offset(unix_millis(time))).await?);
        Ok(offsets)
    }

    async fn list_offsets(&self, partitions: &[Partition], target: Offset) -> Result<Offsets, Error> {
        let Some(first) = partitions.first() else { return Ok(Offsets::new()) };
        let question = list(partitions.iter().map(|partition| (partition, target)));
        self.call(&format!("topic {}", first.topic), move |consumer, deadline| {
            let mut offsets = Offsets::new();
            for element in consumer.offsets_for_times(question, deadline)?.elements() {
                element.error()?;
                match (element.offset(), target) {
                    (Offset::Offset(offset), _) => drop(offsets.insert(Partition::of(&element), offset)),
                    (_, Offset::Offset(_later_than_every_message)) => {}
                    _ => return Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// What the group has committed, for those of the partitions where it has.
    pub async fn committed(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Commit>, Error> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let question = list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        self.call(&self.group_subject(), move |consumer, deadline| {
            let mut commits = BTreeMap::new();
            for element in consumer.committed_offsets(question, deadline)?.elements() {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    commits.insert(
                        Partition::of(&element),
                        Commit { offset, metadata: element.metadata().into() },
                    );
                }
            }
            Ok(commits)
        })
        .await
    }

    /// Commits for a group that has no members, and returns `false` if it has some.
    pub async fn commit(&self, commits: &BTreeMap<Partition, Commit>) -> Result<bool, Error> {
        let commits = commit_list(commits);
        self.call(&self.group_subject(), move |consumer, _| {
            match consumer.commit(&commits, CommitMode::Sync) {
                Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::RebalanceInProgress)) => {
                    Ok(false)
                }
                result => result.map(|()| true),
            }
        })
        .await
    }

    /// How many brokers are up.
    pub(crate) async fn brokers(&self) -> Result<usize, Error> {
        let topic = self.kafka.topic().to_owned();
        self.call("its brokers", move |consumer, deadline| {
            Ok(consumer.fetch_metadata(Some(&topic), deadline)?.brokers().len())
        })
        .await
    }

    fn group_subject(&self) -> String {
        format!("group {}", self.group.as_deref().unwrap_or_default())
    }

    async fn call<T: Send + 'static>(
        &self,
        subject: &str,
        call: impl FnOnce(&BaseConsumer<Context>, Duration) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, Error> {
        let open = self.client.lock().clone();
        let client = match open {
            Some(client) => client,
            None => {
                let group = self.group.as_deref().map(|group| ("group.id", group));
                let config = self.kafka.config().client(group.as_slice());
                let client = Arc::new(Client::open(config, Context::new(&self.kafka, ())).await?);
                self.client.lock().get_or_insert(client).clone()
            }
        };
        // A new client has no stalled connection, and no memory of a cluster that has since been replaced.
        client.call(subject, call).await.inspect_err(|_| *self.client.lock() = None)
    }
}

pub(crate) fn commit_list<'a>(
    commits: impl IntoIterator<Item = (&'a Partition, &'a Commit)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, commit) in commits {
        let mut element = list.add_partition(&partition.topic, partition.index);
        let _ = element.set_offset(Offset::Offset(commit.offset));
        if !commit.metadata.is_empty() {
            element.set_metadata(&commit.metadata);
        }
    }
    list
}
