//! A letter, and its form in Kafka.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::SystemTime;

use unstale_core::{Intent, Key, from_unix_millis, unix_millis};
use unstale_kafka::{Message, Meta, Partition};
use xxhash_rust::xxh3::xxh3_64;

const MAX_REASON_CHARS: usize = 500;

/// A message whose delete has not happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Letter {
    /// The group that failed.
    pub group: String,
    /// Where the message was first read.
    pub source: Partition,
    /// Its offset there.
    pub source_offset: i64,
    /// What kind of failure it was.
    pub cause: Cause,
    /// What went wrong the last time. It is safe to print.
    pub reason: String,
    /// How often it has been tried, replays included.
    pub tries: u64,
    /// When it first failed.
    pub first_failed: SystemTime,
    /// When it last failed.
    pub last_failed: SystemTime,
    /// The message's bytes. Where Redis failed for a change event, they are the intent that it gave.
    pub payload: Vec<u8>,
    /// The payload's whole size, if only its beginning fitted. Such a letter can't be replayed.
    pub cut_from: Option<u64>,
    /// Who wrote the intent.
    pub origin: Option<String>,
    /// When.
    pub created: Option<SystemTime>,
    /// The write's trace context.
    pub traceparent: Option<String>,
    /// The message's Kafka key, which a decoder may need.
    pub(crate) source_key: Option<Vec<u8>>,
    /// Where this version of the letter is.
    pub(crate) offset: i64,
}

/// What kind of failure made a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The message could not be decoded, or not all of it. It takes a person to repair or discard it.
    Malformed,
    /// Redis refused the delete: an ACL forbids it, or the key is not a hash.
    Refused,
    /// Redis, or a shard, was down for all the tries.
    Unavailable,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 3] = [Self::Malformed, Self::Refused, Self::Unavailable];

    /// Its name in headers, JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Refused => "refused",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Names a letter however often it is rewritten: 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LetterId(u64);

impl LetterId {
    pub(crate) fn of(kafka_key: &[u8]) -> Self {
        Self(xxh3_64(kafka_key))
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for LetterId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// All that is needed to ask later what became of a letter: see [`DeadLetters::fate`](crate::DeadLetters::fate).
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub(crate) id: LetterId,
    pub(crate) offset: i64,
}

impl Letter {
    /// Its name.
    pub fn id(&self) -> LetterId {
        LetterId::of(self.kafka_key().as_bytes())
    }

    /// Stands for this version of it.
    pub fn receipt(&self) -> Receipt {
        Receipt { id: self.id(), offset: self.offset }
    }

    /// What it asks to delete, if it is an intent.
    pub fn intent(&self) -> Option<Intent> {
        Intent::from_json(&self.payload).ok()
    }

    /// Whether consumers replay it until its delete succeeds.
    pub fn replays_itself(&self) -> bool {
        self.cause != Cause::Malformed && self.cut_from.is_none()
    }

    /// A letter for a message that has failed `tries` times just now. `earlier` is the one that it replayed.
    pub(crate) fn new(
        message: &Message,
        earlier: Option<&Self>,
        group: &str,
        cause: Cause,
        reason: &str,
        tries: u32,
    ) -> Self {
        let now = SystemTime::now();
        Self {
            group: group.into(),
            source: earlier.map_or(&message.partition, |earlier| &earlier.source).clone(),
            source_offset: earlier.map_or(message.offset, |earlier| earlier.source_offset),
            cause,
            reason: Key::from(reason).to_string().chars().take(MAX_REASON_CHARS).collect(),
            tries: earlier.map_or(0, |earlier| earlier.tries).saturating_add(tries.into()),
            first_failed: earlier.map_or(now, |earlier| earlier.first_failed),
            last_failed: now,
            // With no payload at all, the letter would be its own tombstone.
            payload: message.payload.clone().unwrap_or_default(),
            cut_from: None,
            origin: message.meta.origin.clone(),
            created: message.created(),
            traceparent: message.meta.traceparent.clone(),
            source_key: message.key.clone().filter(|_| cause == Cause::Malformed),
            offset: -1,
        }
    }

    /// The same message failing again has the same key, and so replaces its letter.
    pub(crate) fn kafka_key(&self) -> String {
        format!("{}:{}:{}:{:016x}", self.group, self.source, self.source_offset, xxh3_64(&self.payload))
    }

    pub(crate) fn meta(&self) -> Meta {
        let texts = [
            ("unstale-source", Some(format!("{}:{}", self.source, self.source_offset))),
            ("unstale-cause", Some(self.cause.name().into())),
            ("unstale-reason", Some(self.reason.clone())),
            ("unstale-tries", Some(self.tries.to_string())),
            ("unstale-first-failed", Some(unix_millis(self.first_failed).to_string())),
            ("unstale-last-failed", Some(unix_millis(self.last_failed).to_string())),
            ("unstale-cut-from", self.cut_from.map(|size| size.to_string())),
        ];
        let texts = texts.into_iter().map(|(name, text)| (name, text.map(String::into_bytes)));
        let extra = texts.chain([("unstale-source-key", self.source_key.clone())]);
        Meta {
            origin: self.origin.clone(),
            created: self.created,
            traceparent: self.traceparent.clone(),
            group: Some(self.group.clone()),
            extra: extra.filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        }
    }

    /// Reads a letter, or its replay on the topic of intents. Any other message gives `None`.
    pub fn read(message: &Message) -> Option<Self> {
        let meta = &message.meta;
        let text = |name| str::from_utf8(meta.get(name)?).ok();
        let time = |name| text(name)?.parse().ok().map(from_unix_millis);
        let (partition, offset) = text("unstale-source")?.rsplit_once(':')?;
        let (topic, index) = partition.rsplit_once(':')?;
        Some(Self {
            group: meta.group.clone()?,
            source: Partition::new(&Key::from(topic).to_string(), index.parse().ok()?),
            source_offset: offset.parse().ok()?,
            cause: Cause::ALL.into_iter().find(|cause| Some(cause.name()) == text("unstale-cause"))?,
            reason: Key::from(meta.get("unstale-reason")?).to_string(),
            tries: text("unstale-tries")?.parse().ok()?,
            first_failed: time("unstale-first-failed")?,
            last_failed: time("unstale-last-failed")?,
            payload: message.payload.clone()?,
            cut_from: text("unstale-cut-from").and_then(|size| size.parse().ok()),
            origin: meta.origin.clone(),
            created: meta.created,
            traceparent: meta.traceparent.clone(),
            source_key: meta.get("unstale-source-key").map(Vec::from),
            offset: message.offset,
        })
    }

    /// Letters of about half the size that together ask for the same, if there can be such.
    pub(crate) fn split(&self) -> Option<Vec<Self>> {
        let parts = self.intent().filter(|_| self.replays_itself())?.split(self.payload.len() / 2);
        let letters =
            parts.into_iter().map(|part| Self { payload: part.to_json().into_bytes(), ..self.clone() });
        Some(letters.collect::<Vec<_>>())
            .filter(|letters| letters.iter().all(|own| own.payload.len() < self.payload.len()))
    }
}
