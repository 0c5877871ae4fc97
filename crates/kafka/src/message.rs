use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{Message as _, Offset, TopicPartitionList, bindings};
use unstale_core::{from_unix_millis, unix_millis};

/// The most of a header that is kept, so that other producers can't make a dead letter too large.
const MAX_HEADER_BYTES: usize = 2048;

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// Its number.
    pub index: i32,
    /// Its topic.
    pub topic: Arc<str>,
}

impl Partition {
    /// Partition `index` of `topic`.
    pub fn new(topic: &str, index: i32) -> Self {
        Self { index, topic: topic.into() }
    }

    pub(crate) fn of(element: &TopicPartitionListElem<'_>) -> Self {
        Self::new(element.topic(), element.partition())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.index)
    }
}

pub(crate) fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // Only a negative number is refused, and leaves the offset unset.
        let _ = list.add_partition(&partition.topic, partition.index).set_offset(offset);
    }
    list
}

/// What travels with an intent, in text headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// `unstale-origin`: who wrote it.
    pub origin: Option<String>,
    /// `unstale-created`: when, in milliseconds since 1970.
    pub created: Option<SystemTime>,
    /// `traceparent`: the write's W3C trace context.
    pub traceparent: Option<String>,
    /// `unstale-group`: the only group that it is meant for.
    pub group: Option<String>,
    /// Any other `unstale-…` headers, by their whole names.
    pub extra: Vec<(String, Vec<u8>)>,
}

impl Meta {
    /// For an intent that `origin` creates now.
    pub fn from_origin(origin: impl Into<String>) -> Self {
        Self { origin: Some(origin.into()), created: Some(SystemTime::now()), ..Self::default() }
    }

    /// The value of one of the [`extra`](Self::extra) headers.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.extra.iter().find(|(own, _)| own == name).map(|(_, value)| &value[..])
    }

    pub(crate) fn headers(&self) -> OwnedHeaders {
        let created = self.created.map(|time| unix_millis(time).to_string());
        let named = [
            ("unstale-origin", &self.origin),
            ("unstale-created", &created),
            ("traceparent", &self.traceparent),
            ("unstale-group", &self.group),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.as_bytes())));
        let extra = self.extra.iter().map(|(name, value)| (name.as_str(), &value[..]));
        named.chain(extra).fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(&value[..value.len().min(MAX_HEADER_BYTES)]) })
        })
    }

    fn read(message: &BorrowedMessage<'_>) -> Self {
        let mut meta = Self::default();
        for (name, value) in raw_headers(message) {
            let value = &value[..value.len().min(MAX_HEADER_BYTES)];
            let text = || String::from_utf8_lossy(value);
            match name {
                b"unstale-origin" => meta.origin = Some(text().into()),
                b"unstale-created" => meta.created = text().parse().ok().map(from_unix_millis),
                b"traceparent" => meta.traceparent = Some(text().into()),
                b"unstale-group" => meta.group = Some(text().into()),
                _ if name.starts_with(b"unstale-") => {
                    meta.extra.push((String::from_utf8_lossy(name).into(), value.into()));
                }
                _ => {}
            }
        }
        meta
    }
}

/// The headers that have a value. rdkafka's own accessors panic on a name that is not UTF-8.
#[allow(unsafe_code)]
fn raw_headers<'a>(message: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut headers = std::ptr::null_mut();
    // SAFETY: the message is alive, and keeps owning the headers.
    let exist = unsafe { bindings::rd_kafka_message_headers(message.ptr(), &mut headers) } == NO_ERROR;
    let header = move |index| {
        let (mut name, mut value, mut size) = (std::ptr::null(), std::ptr::null(), 0);
        // SAFETY: on success, `name` is a C string and `value` is null or `size` bytes, which the message owns.
        unsafe {
            let is_found = exist
                && bindings::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size)
                    == NO_ERROR;
            is_found.then(|| {
                (!value.is_null()).then(|| {
                    (CStr::from_ptr(name).to_bytes(), std::slice::from_raw_parts(value.cast(), size))
                })
            })
        }
    };
    (0..).map_while(header).flatten()
}

/// A message that was read.
#[derive(Clone, Debug)]
pub struct Message {
    /// Where it is.
    pub partition: Partition,
    /// Its place there.
    pub offset: i64,
    /// Its Kafka key.
    pub key: Option<Vec<u8>>,
    /// Its value; `None` for a tombstone.
    pub payload: Option<Vec<u8>>,
    /// When it was sent.
    pub sent: Option<SystemTime>,
    /// Its headers.
    pub meta: Meta,
}

impl Message {
    pub(crate) fn read(message: &BorrowedMessage<'_>, topic: Arc<str>) -> Self {
        Self {
            partition: Partition { index: message.partition(), topic },
            offset: message.offset(),
            key: message.key().map(Vec::from),
            payload: message.payload().map(Vec::from),
            sent: message.timestamp().to_millis().map(from_unix_millis),
            meta: Meta::read(message),
        }
    }

    /// When its write happened, or else when it was sent.
    pub fn created(&self) -> Option<SystemTime> {
        self.meta.created.or(self.sent)
    }
}
