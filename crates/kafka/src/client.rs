//! A librdkafka consumer that wakes a task rather than block a thread.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::context::Context;

/// How long "no broker is up" must hold to end a call early: a host may have a second address to try.
const OUTAGE_GRACE: Duration = Duration::from_millis(1500);

pub(crate) struct Client<R = ()>
where
    Context<R>: ConsumerContext + 'static,
{
    /// `None` only while being dropped.
    consumer: Option<Arc<BaseConsumer<Context<R>>>>,
    arrival: Arc<Notify>,
}

impl<R> Client<R>
where
    Context<R>: ConsumerContext + 'static,
{
    pub async fn open(mut config: ClientConfig, context: Context<R>) -> Result<Self, Error> {
        let kafka = context.kafka.clone();
        kafka.first_token().await?;
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        let mut consumer: BaseConsumer<_> =
            config.create_with_context(context).map_err(|error| kafka.failure("a new client", &error))?;
        let arrival = Arc::new(Notify::new());
        let notify = arrival.clone();
        consumer.set_nonempty_callback(move || notify.notify_one());
        // What was queued before the callback was set would announce nothing.
        arrival.notify_one();
        Ok(Self { consumer: Some(Arc::new(consumer)), arrival })
    }

    /// Waits until the queue, which [`next`](Self::next) emptied, may hold something.
    pub async fn arrival(&self) {
        self.arrival.notified().await;
    }

    /// Serves the queued events, up to the first message or error.
    pub fn next(&self) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        // A poll that served a callback looks like one that found nothing. Callers also poll on a timer.
        (0..3).find_map(|_| self.poll(Duration::ZERO))
    }

    /// Runs a call that blocks, on another thread, and gives up at the deadline or once no broker is up.
    pub async fn call<T: Send + 'static>(
        &self,
        subject: &str,
        call: impl FnOnce(&BaseConsumer<Context<R>>, Duration) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (consumer, context) = (self.consumer.clone().expect("the client is open"), self.context());
        let (began, deadline) = (Instant::now(), context.kafka.config().timeout);
        // Not `spawn_blocking`: the host's runtime would wait for an abandoned call when it shuts down.
        let (reply, mut answer) = oneshot::channel();
        std::thread::spawn(move || reply.send(call(&consumer, deadline)).is_ok());
        let error = loop {
            while self.next().is_some() {}
            match context.outage() {
                Some(error @ Error::Misconfigured(_)) => return Err(error),
                Some(error) if began.elapsed() > OUTAGE_GRACE => return Err(error),
                _ if began.elapsed() > deadline => {
                    break Error::Unreachable(
                        context.kafka.says(format_args!("no answer within {deadline:?}")),
                    );
                }
                _ => {}
            }
            tokio::select! {
                answer = &mut answer => match answer {
                    Ok(Ok(value)) => {
                        context.note_success();
                        return Ok(value);
                    }
                    Ok(Err(error)) => break context.kafka.failure(subject, &error),
                    Err(error) => break Error::Unreachable(context.kafka.says(error)),
                },
                () = self.arrival() => {}
                () = sleep(Duration::from_millis(100)) => {}
            }
        };
        Err(context.explain(error))
    }

    /// Leaves the group and disconnects, waiting for at most `deadline`.
    pub async fn close(mut self, deadline: Duration) {
        let _ = timeout(deadline, self.drop_on_thread()).await;
    }

    /// Dropping a consumer blocks for as long as its brokers are down.
    fn drop_on_thread(&mut self) -> oneshot::Receiver<()> {
        let (done, dropped) = oneshot::channel();
        if let Some(consumer) = self.consumer.take() {
            std::thread::spawn(move || drop((consumer, done)));
        }
        dropped
    }
}

impl<R> Deref for Client<R>
where
    Context<R>: ConsumerContext + 'static,
{
    type Target = BaseConsumer<Context<R>>;

    fn deref(&self) -> &Self::Target {
        self.consumer.as_ref().expect("the client is open")
    }
}

impl<R> Drop for Client<R>
where
    Context<R>: ConsumerContext + 'static,
{
    fn drop(&mut self) {
        drop(self.drop_on_thread());
    }
}
