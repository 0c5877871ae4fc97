//! Sends messages, and replaces its client whenever that would get it further.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::context::Context;
use crate::{Error, Kafka, Meta};

/// The size of a batch, until a topic refuses one: well within Kafka's default limit.
const FIRST_BATCH_BYTES: usize = 256 * 1024;
const LEAST_BATCH_BYTES: usize = 1024;
pub(crate) const BUSY_PAUSE: Duration = Duration::from_millis(5);
const QUEUE_SIZE: &str = "queue.buffering.max.kbytes";
/// How long even a failing client is kept, so that an outage does not churn through clients.
const LEAST_CLIENT_LIFE: Duration = Duration::from_secs(1);

/// A message to send.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    /// Whether it goes to the dead-letter topic, rather than that of intents.
    pub is_letter: bool,
    /// Its Kafka key.
    pub key: Option<&'a [u8]>,
    /// Its value; `None` for a tombstone.
    pub payload: Option<&'a [u8]>,
    /// Its headers.
    pub meta: &'a Meta,
}

impl<'a> Outgoing<'a> {
    /// For the topic of intents.
    pub fn intent(payload: &'a [u8], meta: &'a Meta) -> Self {
        Self { is_letter: false, key: None, payload: Some(payload), meta }
    }
}

/// Why Kafka did not confirm a message. After [`Failed`](Self::Failed) it may still have arrived.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The queue is full, or the message's batch was too large and the next will be
    /// smaller. Sending it again in a moment will do.
    #[error("Kafka's client has no room for the message just now")]
    Busy,
    /// The message alone is larger than its topic allows, or than the client's whole queue.
    #[error("the message is larger than the topic's max.message.bytes or the client's queue")]
    TooLarge,
    /// Kafka is down, or refuses this client.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// Kafka's answer to a message that is already on its way. It comes within about the timeout.
pub type Delivery = BoxFuture<'static, Result<(), SendError>>;

/// Sends to the two topics with `acks=all`, and creates one that is missing. Clones share one client.
#[derive(Clone)]
pub struct Publisher(Arc<Shared>);

struct Shared {
    kafka: Kafka,
    state: Mutex<State>,
}

struct State {
    client: Option<Arc<Client>>,
    batch_bytes: usize,
    failure: Option<(Error, Instant)>,
}

struct Client {
    producer: BaseProducer<Context<Reports>>,
    batch_bytes: usize,
    queue_bytes: usize,
    opened: Instant,
}

impl Kafka {
    /// A publisher, which connects when first used. Using it needs a Tokio runtime.
    pub fn publisher(&self) -> Publisher {
        let state = State { client: None, batch_bytes: FIRST_BATCH_BYTES, failure: None };
        Publisher(Arc::new(Shared { kafka: self.clone(), state: Mutex::new(state) }))
    }
}

impl Publisher {
    /// Queues a message without waiting. The publisher learns from a failure only if the delivery is awaited.
    pub fn send(&self, message: &Outgoing<'_>) -> Delivery {
        let client = match self.client() {
            Ok(client) => client,
            Err(error) => return std::future::ready(Err(error.into())).boxed(),
        };
        let bytes = message.payload.map_or(0, <[u8]>::len);
        if bytes > client.queue_bytes {
            // librdkafka would say that the queue is full, however often it was sent again.
            return std::future::ready(Err(SendError::TooLarge)).boxed();
        }
        let (report, reported) = oneshot::channel();
        let mut record = BaseRecord::with_opaque_to(self.topic(message.is_letter), Box::new(report))
            .headers(message.meta.headers());
        (record.key, record.payload) = (message.key, message.payload);
        if let Err((error, record)) = client.producer.send::<[u8], [u8]>(record) {
            let _ = record.delivery_opaque.send(Err(error));
        }
        let (publisher, is_letter) = (self.clone(), message.is_letter);
        let is_alone = bytes >= client.batch_bytes;
        // A message that is being written to a stalled socket outlives librdkafka's own timeout.
        let deadline = Instant::now() + self.0.kafka.config().timeout + Duration::from_secs(2);
        async move {
            let report = timeout_at(deadline, reported).await.ok().and_then(Result::ok);
            match report.unwrap_or(Err(KafkaError::MessageProduction(Code::MessageTimedOut))) {
                Ok(()) => {
                    publisher.0.state.lock().failure = None;
                    client.producer.context().note_success();
                    Ok(())
                }
                Err(error) => Err(publisher.recover(&client, &error, is_letter, is_alone).await),
            }
        }
        .boxed()
    }

    /// Sends a message, waiting for room if need be, and waits for Kafka's answer.
    pub async fn deliver(&self, message: &Outgoing<'_>) -> Result<(), SendError> {
        loop {
            match self.send(message).await {
                Err(SendError::Busy) => sleep(BUSY_PAUSE).await,
                result => return result,
            }
        }
    }

    /// The size at which to split an intent. It shrinks when a topic turns out to take less.
    pub(crate) fn max_payload(&self) -> usize {
        self.0.state.lock().batch_bytes * 3 / 4
    }

    /// Connects ahead of the first message, which would otherwise wait for that.
    pub fn warm_up(&self) {
        if let Ok(client) = self.client() {
            let kafka = self.0.kafka.clone();
            std::thread::spawn(move || {
                drop(client.producer.client().fetch_metadata(Some(kafka.topic()), kafka.config().timeout));
            });
        }
    }

    /// Why the latest delivery to the topic of intents failed, if it did and that was not long ago.
    pub fn trouble(&self) -> Option<Error> {
        let (error, at) = self.0.state.lock().failure.clone()?;
        (at.elapsed() < 2 * self.0.kafka.config().timeout).then_some(error)
    }

    fn topic(&self, is_letter: bool) -> &str {
        if is_letter { self.0.kafka.dead_letter_topic() } else { self.0.kafka.topic() }
    }

    fn client(&self) -> Result<Arc<Client>, Error> {
        let mut state = self.0.state.lock();
        if state.client.is_none() {
            state.client = Some(Client::open(&self.0.kafka, state.batch_bytes)?);
        }
        Ok(state.client.clone().expect("it was just opened"))
    }

    /// Makes the next message use a new client, and returns whether this call was the one to do so.
    fn retire(&self, client: &Arc<Client>) -> bool {
        self.0.state.lock().client.take_if(|current| Arc::ptr_eq(current, client)).is_some()
    }

    async fn recover(
        &self,
        client: &Arc<Client>,
        error: &KafkaError,
        is_letter: bool,
        is_alone: bool,
    ) -> SendError {
        let (kafka, topic) = (&self.0.kafka, self.topic(is_letter));
        match error.rdkafka_error_code() {
            Some(Code::QueueFull) => return SendError::Busy,
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                if is_alone || client.batch_bytes <= LEAST_BATCH_BYTES {
                    return SendError::TooLarge;
                }
                // The limit is on batches, so smaller messages share the fate of a large neighbour.
                let mut state = self.0.state.lock();
                if state.batch_bytes == client.batch_bytes {
                    (state.batch_bytes, state.client) = (client.batch_bytes / 2, None);
                }
                return SendError::Busy;
            }
            _ => {}
        }
        let mut failure = client.producer.context().explain(kafka.failure(&format!("topic {topic}"), error));
        if client.opened.elapsed() >= LEAST_CLIENT_LIFE
            && self.retire(client)
            && matches!(failure, Error::NoTopic(_))
            && let Err(refusal) = kafka.inspector().ensure_topic(topic).await
        {
            failure = refusal;
        }
        if !is_letter {
            self.0.state.lock().failure = Some((failure.clone(), Instant::now()));
        }
        failure.into()
    }
}

impl Client {
    fn open(kafka: &Kafka, batch_bytes: usize) -> Result<Arc<Self>, Error> {
        let config = kafka.config().client(&[
            ("acks", "all"),
            // With one request in flight, batches form by themselves under load.
            ("linger.ms", "0"),
            ("max.in.flight.requests.per.connection", "1"),
            ("batch.size", &batch_bytes.to_string()),
            // What is too large is for the topic to say.
            ("message.max.bytes", "100000000"),
            ("message.timeout.ms", &kafka.config().timeout.as_millis().to_string()),
            ("queue.buffering.max.messages", "32768"),
            (QUEUE_SIZE, "16384"),
        ]);
        let queue_kbytes = config.get(QUEUE_SIZE).and_then(|kbytes| kbytes.parse::<usize>().ok());
        let queue_bytes = queue_kbytes.map_or(usize::MAX, |kbytes| kbytes.saturating_mul(1024));
        let producer = config
            .create_with_context(Context::new(kafka, Reports))
            .map_err(|error| kafka.failure("a new client", &error))?;
        let client = Arc::new(Self { producer, batch_bytes, queue_bytes, opened: Instant::now() });
        let (own, kafka, runtime) = (client.clone(), kafka.clone(), tokio::runtime::Handle::current());
        // This thread is the last holder, so it is also the one that blocks in the client's drop.
        std::thread::spawn(move || {
            let _ = runtime.block_on(kafka.first_token());
            while Arc::strong_count(&own) > 1 {
                // A poll spins through its last millisecond, so short ones would cost CPU when idle.
                own.producer.poll(Duration::from_secs(1));
            }
        });
        Ok(client)
    }
}

struct Reports;

impl ProducerContext for Context<Reports> {
    type DeliveryOpaque = Box<oneshot::Sender<Result<(), KafkaError>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Self::DeliveryOpaque) {
        let _ = report.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone()));
    }
}
