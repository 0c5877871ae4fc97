//! Membership of a consumer group: which partitions are ours, and commits. A [`Fetcher`](crate::Fetcher)
//! does the reading, so that no pause in it can cost the membership.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{TopicPartitionList, bindings};
use tokio::time::Instant;

use crate::client::Client;
use crate::context::Context;
use crate::inspector::commit_list;
use crate::{Commit, Error, Kafka, Partition};

/// How long commits may keep failing before the membership counts as broken.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);

/// What a rebalance did.
#[derive(Debug)]
pub enum Change {
    /// The partition is ours now.
    Gained(Partition),
    /// It no longer is.
    Lost(Partition),
}

/// One member of a group. It must be [polled](Self::poll) several times a second.
pub struct Member {
    client: Client<Mutex<State>>,
    subject: String,
}

#[derive(Default)]
pub(crate) struct State {
    changes: Vec<Change>,
    stored: BTreeMap<Partition, Commit>,
    is_dirty: bool,
    is_committing: bool,
    /// When the first commit since the last success was sent.
    unconfirmed_since: Option<Instant>,
}

impl Kafka {
    /// Joins a group, for these topics and patterns.
    pub async fn join(&self, group: &str, topics: &[String]) -> Result<Member, Error> {
        let mut defaults = vec![("group.id", group), ("max.poll.interval.ms", "30000")];
        // The newer protocol leaves these to the broker, and refuses them here.
        if self.config().properties.get("group.protocol").is_none_or(|protocol| protocol == "classic") {
            defaults.extend([
                ("group.protocol", "classic"),
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "1000"),
            ]);
        }
        let client =
            Client::open(self.config().client(&defaults), Context::new(self, Mutex::default())).await?;
        let (subject, topics) = (format!("group {group}"), Vec::from_iter(topics.iter().map(String::as_str)));
        client.subscribe(&topics).map_err(|error| self.failure(&subject, &error))?;
        Ok(Member { client, subject })
    }
}

impl Member {
    /// Takes part in any rebalance, and returns what changed. After an error, join anew.
    pub fn poll(&self) -> Result<Vec<Change>, Error> {
        let context = self.client.context();
        while let Some(event) = self.client.next() {
            let Err(error) = event else { continue };
            match (context.kafka.failure(&self.subject, &error), &error) {
                (failure @ Error::Misconfigured(_), _)
                | (failure, KafkaError::MessageConsumptionFatal(_)) => {
                    return Err(failure);
                }
                _ if error.rdkafka_error_code() == Some(Code::Fatal) => {
                    return Err(context.kafka.failure(&self.subject, &error));
                }
                _ => {}
            }
        }
        let mut state = context.role.lock();
        if state.unconfirmed_since.is_some_and(|since| since.elapsed() > COMMIT_PATIENCE) {
            let cause = context.kafka.says(format_args!("{} confirms no commits", self.subject));
            return Err(context.explain(Error::Unreachable(cause)));
        }
        Ok(std::mem::take(&mut state.changes))
    }

    /// Waits until [`poll`](Self::poll) may have something to do.
    pub async fn arrival(&self) {
        self.client.arrival().await;
    }

    /// Notes what to commit for a partition of ours, at the next [`commit`](Self::commit) or when it is taken away.
    pub fn store(&self, partition: &Partition, commit: Commit) {
        let mut state = self.client.context().role.lock();
        state.stored.insert(partition.clone(), commit);
        state.is_dirty = true;
    }

    /// Sends what was stored, unless Kafka has it or a commit is under way.
    pub fn commit(&self) {
        let mut state = self.client.context().role.lock();
        if state.is_dirty && !state.is_committing {
            state.send(&self.client);
        }
    }

    /// Commits what was stored and leaves the group, so that the others take over at once.
    pub async fn leave(self, deadline: Duration) {
        // Closing revokes the partitions, which commits.
        self.client.close(deadline).await;
    }
}

impl State {
    fn send(&mut self, consumer: &BaseConsumer<Context<Mutex<State>>>) {
        if self.stored.is_empty() {
            return;
        }
        self.is_dirty = false;
        self.unconfirmed_since.get_or_insert_with(Instant::now);
        self.is_committing = commit_with_callback(consumer, &commit_list(&self.stored));
    }
}

/// Starts a commit, and returns whether it did. rdkafka's own asynchronous one never tells how it went,
/// and its automatic one can't go back for a rewind.
#[allow(unsafe_code)]
fn commit_with_callback<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    offsets: &TopicPartitionList,
) -> bool {
    let client = consumer.client().native_ptr();
    // SAFETY: the client is alive and has a group, so it has this queue. The call copies the list, and takes
    // its own reference to the queue.
    unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(client);
        let result =
            bindings::rd_kafka_commit_queue(client, offsets.ptr(), queue, None, std::ptr::null_mut());
        bindings::rd_kafka_queue_destroy(queue);
        Code::from(result) == Code::NoError
    }
}

impl ConsumerContext for Context<Mutex<State>> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(partitions) = rebalance else { return };
        let mut state = self.role.lock();
        if !consumer.assignment_lost() {
            state.send(consumer);
        }
        for partition in partitions.elements().iter().map(Partition::of) {
            state.stored.remove(&partition);
            state.changes.push(Change::Lost(partition));
        }
        (state.unconfirmed_since, state.is_committing) = (None, false);
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(partitions) = rebalance else { return };
        let _ = consumer.pause(partitions);
        self.role.lock().changes.extend(partitions.elements().iter().map(Partition::of).map(Change::Gained));
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        let mut state = self.role.lock();
        state.is_committing = false;
        match result {
            Ok(()) => state.unconfirmed_since = None,
            Err(error) => {
                tracing::debug!("a commit failed: {error}");
                state.is_dirty = true;
            }
        }
    }
}
