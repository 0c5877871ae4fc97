use std::collections::HashSet;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use futures_util::future::join_all;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Kafka;
use super::topics::{ATTEMPT, partitions};
use crate::DEADLINE;

/// A Kafka message in which every part may be any bytes. The default one is null.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Where it goes, or where it was.
    pub partition: i32,
    /// Ignored when producing.
    pub offset: i64,
    /// In milliseconds since 1970. `None` is sent as now.
    pub timestamp: Option<i64>,
    /// `None` is null.
    pub key: Option<Vec<u8>>,
    /// `None` is null, a tombstone.
    pub payload: Option<Vec<u8>>,
    /// Names and values.
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Record {
    /// For partition 0, with no key and no headers.
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: Some(payload.into()), ..Self::default() }
    }

    /// Sets the partition.
    pub fn on_partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    /// Sets the key.
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    pub fn with_header(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The payload as text, empty if null.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.payload.as_deref().unwrap_or_default()).into_owned()
    }

    /// The first header of this name, as text.
    pub fn header(&self, name: &str) -> Option<String> {
        let (_, value) = self.headers.iter().find(|(ours, _)| ours == name.as_bytes())?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    #[expect(unsafe_code, reason = "rdkafka takes header names only as text")]
    fn outgoing<'a>(&'a self, topic: &'a str) -> FutureRecord<'a, Vec<u8>, Vec<u8>> {
        let headers = self.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
            // SAFETY: `insert` hands the pointer and length to C, and never reads them as text.
            headers.insert(Header { key: unsafe { str::from_utf8_unchecked(name) }, value: Some(value) })
        });
        FutureRecord {
            topic,
            partition: Some(self.partition),
            payload: self.payload.as_ref(),
            key: self.key.as_ref(),
            timestamp: self.timestamp,
            headers: Some(headers),
        }
    }

    fn incoming(message: &BorrowedMessage) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            payload: message.payload().map(Vec::from),
            headers: raw_headers(message),
        }
    }
}

#[expect(unsafe_code, reason = "rdkafka panics on a header name that is not UTF-8")]
fn raw_headers(message: &BorrowedMessage) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    let (mut headers, mut name, mut value, mut size) = (null_mut(), null(), null(), 0);
    // SAFETY: each pointer is read only after the call that set it succeeded, and lives as long as `message`.
    unsafe {
        if rd_kafka_message_headers(message.ptr(), &mut headers) == NO_ERROR {
            while rd_kafka_header_get_all(headers, found.len(), &mut name, &mut value, &mut size) == NO_ERROR
            {
                let bytes =
                    if value.is_null() { &[] } else { std::slice::from_raw_parts(value.cast::<u8>(), size) };
                found.push((CStr::from_ptr(name).to_bytes().to_vec(), bytes.to_vec()));
            }
        }
    }
    found
}

impl Kafka {
    /// Sends one payload to partition 0, and waits for the confirmation.
    pub async fn produce(&self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.produce_all(topic, &[Record::new(payload)]).await;
    }

    /// Sends the records, in order within each partition, and waits for the confirmations.
    pub async fn produce_all(&self, topic: &str, records: &[Record]) {
        self.try_produce_all(topic, records).await.expect("produce to Kafka");
    }

    /// [`produce_all`](Self::produce_all), where the broker may refuse. Only its size limit applies.
    pub async fn try_produce_all(&self, topic: &str, records: &[Record]) -> Result<(), KafkaError> {
        let mut config = self.client_config();
        config
            .set("message.max.bytes", "100000000")
            .set("message.timeout.ms", DEADLINE.as_millis().to_string());
        // Small batches stay under a topic's lowered limit. One request at a time keeps the order.
        config.set("batch.size", "16000").set("max.in.flight", "1").set("linger.ms", "1");
        let producer: FutureProducer = config.create()?;
        for batch in records.chunks(10_000) {
            let mut deliveries = Vec::new();
            for record in batch {
                deliveries.push(producer.send_result(record.outgoing(topic)).map_err(|(error, _)| error)?);
            }
            for delivery in join_all(deliveries).await {
                delivery.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
            }
        }
        Ok(())
    }

    /// All that is on the topic, by partition and offset. Waits for the topic to exist.
    pub async fn read(&self, topic: &str) -> Vec<Record> {
        let topic = topic.to_string();
        self.with_consumer(&format!("the messages of {topic}"), Some("harness"), move |consumer| {
            let mut unfinished: HashSet<i32> = partitions(consumer, &topic)?.collect();
            let mut list = TopicPartitionList::new();
            for &partition in &unfinished {
                list.add_partition_offset(&topic, partition, Offset::Beginning)?;
            }
            consumer.assign(&list)?;
            let mut records = Vec::new();
            while !unfinished.is_empty() {
                let silence = KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
                match consumer.poll(ATTEMPT).ok_or(silence)? {
                    Ok(message) => records.push(Record::incoming(&message)),
                    Err(KafkaError::PartitionEOF(partition)) => _ = unfinished.remove(&partition),
                    // One broker of three may be down.
                    Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)) => {}
                    Err(error) => return Err(error),
                }
            }
            records.sort_by_key(|record| (record.partition, record.offset));
            Ok(records)
        })
        .await
    }
}
