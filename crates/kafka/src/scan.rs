//! Reads a stretch of a topic, for tools rather than for a group.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::{Edge, Error, FetchError, Fetcher, Kafka, Message, Offsets, Partition};

/// The messages between two sets of offsets. Each partition's come in order.
pub struct Scan {
    kafka: Kafka,
    /// `None` until there is something to read.
    fetcher: Option<Fetcher>,
    /// For each partition that is not finished.
    next: Offsets,
    ends: Option<Offsets>,
}

impl Kafka {
    /// Reads each partition of `from`, up to but not including its offset in `to`, or else for ever.
    pub fn scan(&self, mut from: Offsets, to: Option<Offsets>) -> Scan {
        from.retain(|partition, offset| to.as_ref().is_none_or(|ends| ends.get(partition) > Some(offset)));
        Scan { kafka: self.clone(), fetcher: None, next: from, ends: to }
    }
}

impl Scan {
    /// The next message, or `None` at the end. What retention removes meanwhile is passed over.
    pub async fn next(&mut self) -> Result<Option<Message>, Error> {
        let mut deadline = Instant::now() + self.kafka.config().timeout;
        while !self.next.is_empty() {
            // A long topic must not keep other tasks waiting.
            tokio::task::coop::consume_budget().await;
            let fetcher = match &mut self.fetcher {
                Some(fetcher) => fetcher,
                None => {
                    let mut fetcher = self.kafka.fetcher(&format!("{}.reader", self.kafka.topic())).await?;
                    fetcher.start(&self.next)?;
                    self.fetcher.insert(fetcher)
                }
            };
            match fetcher.try_next() {
                Ok(Some(message)) => {
                    let is_wanted = message.offset < self.end(&message.partition);
                    self.advance(&message.partition, message.offset + 1);
                    if is_wanted {
                        return Ok(Some(message));
                    }
                }
                Ok(None) if self.ends.is_some() && Instant::now() > deadline => {
                    let silence = Error::Unreachable(self.kafka.says("it sends no messages"));
                    return Err(fetcher.outage().unwrap_or(silence));
                }
                // A quiet topic and a dead broker look alike.
                Ok(None) if Instant::now() > deadline => {
                    let partitions = Vec::from_iter(self.next.keys().cloned());
                    self.kafka.inspector().offsets(&partitions, Edge::End).await?;
                    deadline = Instant::now() + self.kafka.config().timeout;
                }
                Ok(None) => {
                    if timeout(Duration::from_millis(50), fetcher.arrival()).await.is_err() {
                        for (partition, offset) in fetcher.positions() {
                            self.advance(&partition, offset);
                        }
                    }
                }
                Err(FetchError::OutOfRange) => self.return_to_range().await?,
                Err(FetchError::Failed(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// How many offsets are left, for a progress bar.
    pub fn remaining(&self) -> u64 {
        self.next
            .iter()
            .fold(0, |sum, (partition, next)| sum.saturating_add(self.end(partition).abs_diff(*next)))
    }

    fn end(&self, partition: &Partition) -> i64 {
        self.ends.as_ref().and_then(|ends| ends.get(partition).copied()).unwrap_or(i64::MAX)
    }

    fn advance(&mut self, partition: &Partition, offset: i64) {
        if offset >= self.end(partition) {
            self.next.remove(partition);
            self.fetcher.iter_mut().for_each(|fetcher| fetcher.stop(partition));
        } else if let Some(next) = self.next.get_mut(partition) {
            *next = offset;
        }
    }

    async fn return_to_range(&mut self) -> Result<(), Error> {
        self.fetcher = None;
        let (inspector, partitions) = (self.kafka.inspector(), Vec::from_iter(self.next.keys().cloned()));
        let moved: Vec<_> = (inspector.offsets(&partitions, Edge::Start).await?.into_iter())
            .filter(|(partition, start)| self.next.get(partition) < Some(start))
            .collect();
        if moved.is_empty() {
            return Err(Error::Unreachable(
                self.kafka.says("the topic was replaced while it was being read"),
            ));
        }
        moved.iter().for_each(|(partition, start)| self.advance(partition, *start));
        Ok(())
    }
}
