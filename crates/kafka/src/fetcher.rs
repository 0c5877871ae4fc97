//! Reads chosen partitions from chosen offsets. It commits nothing and belongs to no group, so its owner
//! can stop reading for as long as it likes.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset};

use crate::client::Client;
use crate::context::Context;
use crate::message::list;
use crate::{Error, Kafka, Message, Offsets, Partition};

/// Why a fetcher is of no more use.
#[derive(Debug)]
pub enum FetchError {
    /// An offset that it was to read no longer exists, or not yet.
    OutOfRange,
    /// It may not read, or can't.
    Failed(Error),
}

/// Reads partitions, a few megabytes ahead of its owner.
pub struct Fetcher {
    client: Client,
    reading: BTreeSet<Partition>,
    /// Where partitions were when they were stopped: librdkafka may go on saying so for a while.
    stale: Offsets,
    last_topic: Arc<str>,
}

impl Kafka {
    /// A fetcher that reads nothing yet. librdkafka wants a group's name even here.
    pub async fn fetcher(&self, group: &str) -> Result<Fetcher, Error> {
        let config = self.config().client(&[
            ("group.id", group),
            ("auto.offset.reset", "error"),
            // A partition that is started waits behind the fetch in progress.
            ("fetch.wait.max.ms", "200"),
            ("fetch.error.backoff.ms", "100"),
            // Each message in the queue costs a few hundred bytes more than its size.
            ("max.partition.fetch.bytes", "262144"),
            ("message.max.bytes", "524288"),
            ("fetch.max.bytes", "524288"),
            ("receive.message.max.bytes", "200000000"),
            ("queued.min.messages", "8000"),
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.queue.backoff.ms", "2"),
        ]);
        let client = Client::open(config, Context::new(self, ())).await?;
        Ok(Fetcher {
            client,
            reading: BTreeSet::new(),
            stale: Offsets::new(),
            last_topic: self.topic().into(),
        })
    }
}

impl Fetcher {
    /// Whether it has been started on this partition.
    pub fn is_reading(&self, partition: &Partition) -> bool {
        self.reading.contains(partition)
    }

    /// Reads partitions that it is not reading yet, from these offsets.
    pub fn start(&mut self, offsets: &Offsets) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.reading.extend(offsets.keys().cloned());
        let list = list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
        self.client.incremental_assign(&list).map_err(|error| self.failure(&error))
    }

    /// Stops reading a partition, and forgets what it had read ahead.
    pub fn stop(&mut self, partition: &Partition) {
        if self.reading.remove(partition) {
            self.stale.extend(self.positions().remove_entry(partition));
            // It fails only for a client that is already broken, which `next` reports.
            let _ = self.client.incremental_unassign(&list([(partition, Offset::Invalid)]));
        }
    }

    /// The next message, if one has arrived.
    pub fn try_next(&mut self) -> Result<Option<Message>, FetchError> {
        while let Some(event) = self.client.next() {
            let error = match event {
                Ok(message) => {
                    if *self.last_topic != *message.topic() {
                        self.last_topic = message.topic().into();
                    }
                    let message = Message::read(&message, self.last_topic.clone());
                    self.stale.remove(&message.partition);
                    return Ok(Some(message));
                }
                Err(error) => error,
            };
            match error.rdkafka_error_code() {
                Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                    return Err(FetchError::OutOfRange);
                }
                Some(
                    Code::TopicAuthorizationFailed
                    | Code::BadCompression
                    | Code::NotImplemented
                    | Code::Fatal,
                ) => {
                    return Err(FetchError::Failed(self.failure(&error)));
                }
                // librdkafka gets over the others by itself.
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits until [`try_next`](Self::try_next), having found nothing, may find something. Call that on a timer too.
    pub async fn arrival(&self) {
        self.client.arrival().await;
    }

    /// How far it has come. That is past its last message where a transaction's marker follows it.
    pub fn positions(&self) -> Offsets {
        let positions = self.client.position().unwrap_or_default();
        let known = positions.elements().into_iter().filter_map(|element| match element.offset() {
            Offset::Offset(offset) => Some((Partition::of(&element), offset)),
            _ => None,
        });
        known.filter(|(partition, offset)| self.stale.get(partition) != Some(offset)).collect()
    }

    /// Why it reaches no broker, if it doesn't.
    pub(crate) fn outage(&self) -> Option<Error> {
        self.client.context().outage()
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let topic = self.reading.first().map_or(&self.last_topic, |partition| &partition.topic);
        self.client.context().kafka.failure(&format!("reading topic {topic}"), error)
    }
}
