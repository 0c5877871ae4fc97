//! Looks for a key in the outbox, the topic and the dead letters.

use std::collections::{BTreeMap, HashSet};
use std::time::{SystemTime, UNIX_EPOCH};

use unstale_capture::Sources;
use unstale_consumer::{Cause, DeadLetters, Decoder, LetterId};
use unstale_core::Intent;
use unstale_kafka::{Edge, Kafka, Message, Offsets, Partition};
use unstale_producer::Store;

use crate::output::{self, clipped};

/// A hot key has more intents than anyone wants to read, so only the latest are kept.
const MAX_TRACES: usize = 100;

/// One intent that covers the key.
pub struct Trace {
    pub written: SystemTime,
    pub origin: Option<String>,
    pub traceparent: Option<String>,
    pub place: String,
    pub targets: String,
    /// Whether it names only fields of the key.
    pub is_partial: bool,
    pub state: State,
}

pub enum State {
    InOutbox,
    InKafka,
    DeadLetter { id: LetterId, reason: String },
    Discarded,
    Skipped,
    Applied { redis: Option<String> },
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            Self::InOutbox => "in_outbox",
            Self::InKafka => "in_kafka",
            Self::DeadLetter { .. } => "dead_letter",
            Self::Discarded => "discarded",
            Self::Skipped => "skipped",
            Self::Applied { .. } => "applied",
        }
    }
}

pub struct Search<'a> {
    key: &'a [u8],
    sources: Option<Sources>,
    traces: Vec<Trace>,
}

impl<'a> Search<'a> {
    pub fn new(key: &'a [u8], sources: Option<Sources>) -> Self {
        Self { key, sources, traces: Vec::new() }
    }

    pub async fn outbox(&mut self, outbox: Option<Store>) -> anyhow::Result<()> {
        let (Some(outbox), mut after) = (outbox, None) else { return Ok(()) };
        loop {
            let rows = outbox.rows(after).await?;
            let Some(last) = rows.last() else { break };
            after = Some(last.id);
            for row in rows {
                let Some((targets, is_partial)) = self.mention(row.intent.as_bytes()) else { continue };
                let (written, origin, traceparent) = (row.created, row.origin, row.traceparent);
                let place = format!("row {}", row.id);
                self.add(Trace {
                    written,
                    origin,
                    traceparent,
                    place,
                    targets,
                    is_partial,
                    state: State::InOutbox,
                });
            }
        }
        outbox.close().await;
        Ok(())
    }

    pub async fn kafka(&mut self, kafka: &Kafka, group: &str, since: SystemTime) -> anyhow::Result<()> {
        let inspector = kafka.group_inspector(group);
        let mut progress = inspector.progress(kafka.topic()).await?;
        for topic in self.sources.iter().flat_map(Decoder::topics) {
            progress.extend(inspector.progress(&topic).await?);
        }
        let progress: BTreeMap<_, _> = progress.into_iter().map(|own| (own.partition.clone(), own)).collect();
        // After the commits, since a letter is written before its message is committed.
        let mut letters = DeadLetters::new(kafka, Some(group));
        letters.refresh().await?;
        let failed = self.letters(kafka, &letters).await?;

        let mut from =
            inspector.offsets(&Vec::from_iter(progress.keys().cloned()), Edge::Time(since)).await?;
        from.iter_mut().for_each(|(partition, offset)| *offset = progress[partition].next().min(*offset));
        let ends: Offsets = progress.iter().map(|(partition, own)| (partition.clone(), own.end)).collect();
        let mut scan = kafka.scan(from, Some(ends));
        let bar = output::progress_bar("searching", scan.remaining());
        while let Some(message) = scan.next().await? {
            bar.inc(1);
            // What is addressed to a group is the replay of a letter, and so no news.
            if message.meta.group.is_some() {
                continue;
            }
            let (topic, payload) = (&message.partition.topic, message.payload.as_deref().unwrap_or_default());
            let is_event = **topic != *kafka.topic();
            let mention = if is_event {
                self.in_event(topic, message.key.as_deref(), payload)
            } else {
                self.mention(payload)
            };
            let Some((targets, is_partial)) = mention else { continue };
            let written = message.created().unwrap_or(UNIX_EPOCH);
            let Message { partition, offset, meta, .. } = message;
            let (own, place) = (&progress[&partition], format!("{partition}:{offset}"));
            let origin = meta.origin.or_else(|| is_event.then(|| partition.topic.to_string()));
            let state = match offset < own.next() {
                _ if failed.contains(&(partition, offset)) => continue,
                true if Some(offset) < own.began => State::Skipped,
                true if !is_event && Intent::from_json(payload).is_err() => State::Discarded,
                true => State::Applied { redis: own.redis.clone() },
                false => State::InKafka,
            };
            let traceparent = meta.traceparent;
            self.add(Trace { written, origin, traceparent, place, targets, is_partial, state });
        }
        let discarded = letters.discarded(&self.traces.iter().map(|trace| &*trace.place).collect()).await?;
        for trace in self.traces.iter_mut().filter(|trace| discarded.contains(&trace.place)) {
            trace.state = State::Discarded;
        }
        Ok(())
    }

    /// Returns where the messages of the letters that it found had been.
    async fn letters(
        &mut self,
        kafka: &Kafka,
        letters: &DeadLetters,
    ) -> anyhow::Result<HashSet<(Partition, i64)>> {
        let (mut open, mut sources) = (letters.open(), HashSet::new());
        while let Some(letter) = open.next().await? {
            // The keys that such an event did give have been deleted, which the search of its topic shows.
            if letter.cause == Cause::Malformed && *letter.source.topic != *kafka.topic() {
                continue;
            }
            let Some((targets, is_partial)) = self.mention(&letter.payload) else { continue };
            let (id, written) = (letter.id(), letter.created.unwrap_or(letter.first_failed));
            let (place, state) = (format!("letter {id}"), State::DeadLetter { id, reason: letter.reason });
            let (origin, traceparent) = (letter.origin, letter.traceparent);
            self.add(Trace { written, origin, traceparent, place, targets, is_partial, state });
            sources.insert((letter.source, letter.source_offset));
        }
        Ok(sources)
    }

    /// If a message concerns the key: what it says in a few words, and whether it names only fields of it.
    fn mention(&self, payload: &[u8]) -> Option<(String, bool)> {
        let Ok(intent) = Intent::from_json(payload) else {
            let quoted = format!("\"{}\"", String::from_utf8_lossy(self.key));
            return String::from_utf8_lossy(payload)
                .contains(&quoted)
                .then(|| (clipped(payload, 100), false));
        };
        self.in_intent(intent)
    }

    fn in_event(&self, topic: &str, key: Option<&[u8]>, payload: &[u8]) -> Option<(String, bool)> {
        self.in_intent(self.sources.as_ref()?.decode(topic, key, Some(payload)).intent)
    }

    fn in_intent(&self, mut intent: Intent) -> Option<(String, bool)> {
        let targets = intent.covers(self.key).then(|| output::targets(&intent))?;
        intent.fields.clear();
        Some((targets, !intent.covers(self.key)))
    }

    fn add(&mut self, trace: Trace) {
        self.traces.push(trace);
        if self.traces.len() > 2 * MAX_TRACES {
            self.keep_latest();
        }
    }

    fn keep_latest(&mut self) {
        self.traces.sort_by_key(|trace| trace.written);
        self.traces.drain(..self.traces.len().saturating_sub(MAX_TRACES));
    }

    /// Oldest first.
    pub fn finish(mut self) -> Vec<Trace> {
        self.keep_latest();
        self.traces
    }
}
