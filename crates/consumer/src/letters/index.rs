//! Which letters are open. Only their names and places are kept in memory; their contents stay in Kafka.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, stream};
use unstale_kafka::{Edge, Error, Inspector, Kafka, Message, Offsets, Publisher, Scan, SendError};

use super::{Cause, Letter, LetterId, Receipt, post};

/// How many letters are on their way to Kafka at once.
const CONCURRENCY: usize = 2000;

/// The open letters of one group, or of all, as of the last [`refresh`](Self::refresh).
///
/// ```no_run
/// use unstale_consumer::{DeadLetters, Kafka};
///
/// # async fn example(kafka: Kafka) -> Result<(), Box<dyn std::error::Error>> {
/// let mut letters = DeadLetters::new(&kafka, Some("unstale"));
/// letters.refresh().await?;
/// let mut open = letters.open();
/// while let Some(letter) = open.next().await? {
///     println!("{}: {}", letter.id(), letter.reason);
/// }
/// # Ok(()) }
/// ```
pub struct DeadLetters {
    kafka: Kafka,
    inspector: Inspector,
    publisher: Publisher,
    group: Option<String>,
    open: HashMap<LetterId, Place>,
    starts: Offsets,
    ends: Offsets,
    latest_reason: String,
}

/// The offset of a letter's latest version, and in the lowest bit whether it replays itself.
#[derive(Clone, Copy)]
struct Place(i64);

impl Place {
    fn of(letter: &Letter) -> Self {
        Self(letter.offset << 1 | i64::from(letter.replays_itself()))
    }

    fn offset(self) -> i64 {
        self.0 >> 1
    }

    fn replays_itself(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What has become of a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nothing yet.
    Waiting,
    /// It was applied or discarded.
    Closed,
    /// It was tried again, and is still open.
    FailedAgain,
}

impl DeadLetters {
    /// Knows of no letter until it is refreshed.
    pub fn new(kafka: &Kafka, group: Option<&str>) -> Self {
        Self {
            kafka: kafka.clone(),
            inspector: kafka.inspector(),
            publisher: kafka.publisher(),
            group: group.map(String::from),
            open: HashMap::new(),
            starts: Offsets::new(),
            ends: Offsets::new(),
            latest_reason: String::new(),
        }
    }

    /// Reads what has been written since the last call.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        let partitions = self.inspector.partitions(self.kafka.dead_letter_topic()).await?;
        let starts = self.inspector.offsets(&partitions, Edge::Start).await?;
        let ends = self.inspector.offsets(&partitions, Edge::End).await?;
        if starts != self.starts || self.ends.iter().any(|(partition, end)| ends.get(partition) < Some(end)) {
            // The topic is new to us, or letters have gone without a tombstone.
            (self.open, self.ends, self.starts) = (HashMap::new(), starts.clone(), starts);
        }
        let mut scan = self.kafka.scan(self.ends.clone(), Some(ends.clone()));
        while let Some(message) = scan.next().await? {
            let id = LetterId::of(message.key.as_deref().unwrap_or_default());
            match Letter::read(&message) {
                Some(letter)
                    if self.group.as_ref().is_none_or(|group| *group == letter.group)
                        && letter.id() == id =>
                {
                    self.open.insert(id, Place::of(&letter));
                    self.latest_reason = letter.reason;
                }
                _ => drop(self.open.remove(&id)),
            }
        }
        self.ends = ends;
        if self.open.is_empty() {
            self.open.shrink_to_fit();
        }
        Ok(())
    }

    /// How many are open.
    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether this one is.
    pub fn contains(&self, id: LetterId) -> bool {
        self.open.contains_key(&id)
    }

    /// Reads the open letters, those that last failed longest ago first.
    pub fn open(&self) -> OpenLetters<'_> {
        self.read(self.open.values().copied())
    }

    /// Reads one letter, if it is open.
    pub async fn get(&self, id: LetterId) -> Result<Option<Letter>, Error> {
        let mut letters = self.read(self.open.get(&id).copied().into_iter());
        while let Some(letter) = letters.next().await? {
            if letter.id() == id {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }

    /// What has become of a letter since it was read.
    pub fn fate(&self, receipt: Receipt) -> Fate {
        match self.open.get(&receipt.id) {
            None => Fate::Closed,
            Some(place) if place.offset() == receipt.offset => Fate::Waiting,
            Some(_) => Fate::FailedAgain,
        }
    }

    /// Has each letter's group try it again, with a result for each. A letter that was cut, or that is
    /// malformed and doesn't fit the topic of intents, gives [`SendError::TooLarge`].
    pub async fn replay(&self, letters: &[Letter]) -> Vec<Result<(), SendError>> {
        in_parallel(letters.iter().map(|letter| post::replay(&self.publisher, letter)).collect()).await
    }

    /// Closes letters without deleting anything, with a result for each.
    pub async fn discard(&self, letters: &[Letter]) -> Vec<Result<(), SendError>> {
        in_parallel(letters.iter().map(|letter| post::discard(&self.publisher, letter)).collect()).await
    }

    /// Those of the messages, each named as `TOPIC:PARTITION:OFFSET`, whose letter was discarded with its delete
    /// undone. Kafka keeps that for a day or more.
    pub async fn discarded(&self, sources: &HashSet<&str>) -> Result<HashSet<String>, Error> {
        let (mut scan, mut found) =
            (self.kafka.scan(self.starts.clone(), Some(self.ends.clone())), HashSet::new());
        while let Some(Message { meta, .. }) = scan.next().await? {
            let text = |name| str::from_utf8(meta.get(name)?).ok();
            let Some(source) = text(post::DISCARDED).filter(|source| sources.contains(source)) else {
                continue;
            };
            // The keys that a malformed change event did give have been deleted.
            let is_event = source.split(':').next() != Some(self.kafka.topic());
            let is_done = is_event && text("unstale-cause") == Some(Cause::Malformed.name());
            if !is_done && (self.group.is_none() || self.group == meta.group) {
                found.insert(source.into());
            }
        }
        Ok(found)
    }

    /// As [`open`](Self::open), but reads no further than it must to find those that replay themselves.
    pub(crate) fn open_for_replay(&self) -> OpenLetters<'_> {
        self.read(self.open.values().copied().filter(|place| place.replays_itself()))
    }

    pub(crate) fn latest_reason(&self) -> &str {
        &self.latest_reason
    }

    fn read(&self, places: impl Iterator<Item = Place>) -> OpenLetters<'_> {
        let (first, last) = places.fold((i64::MAX, -1), |(first, last), place| {
            (first.min(place.offset()), last.max(place.offset()))
        });
        let from = self.starts.iter().map(|(partition, start)| (partition.clone(), first.max(*start)));
        let to = self.ends.iter().map(|(partition, end)| (partition.clone(), (last + 1).min(*end)));
        OpenLetters { index: self, scan: self.kafka.scan(from.collect(), Some(to.collect())) }
    }
}

async fn in_parallel<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffered(CONCURRENCY).collect().await
}

/// The open letters, one at a time.
pub struct OpenLetters<'a> {
    index: &'a DeadLetters,
    scan: Scan,
}

impl OpenLetters<'_> {
    /// The next one, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Letter>, Error> {
        while let Some(message) = self.scan.next().await? {
            let place = self.index.open.get(&LetterId::of(message.key.as_deref().unwrap_or_default()));
            if place.is_some_and(|place| place.offset() == message.offset)
                && let Some(letter) = Letter::read(&message)
            {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }
}
