//! A key that is set in Redis, and whose intent then takes the way of every other.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use unstale_consumer::{Cause, DeadLetters, Letter};
use unstale_core::Intent;
use unstale_kafka::{Edge, Inspector, Kafka, Message, Meta, Outgoing, PartitionProgress, Scan};
use unstale_producer::Store;
use unstale_redis::redis::{Value, cmd};
use unstale_redis::{Command, Failure, Redis};

use super::report::{Fault, Hop, Report};
use crate::output::{self, count};
use crate::settings::Settings;

const ORIGIN: &str = "unstale check";
/// Lets a reader connect before the clock starts.
const WARM_UP: Duration = Duration::from_millis(300);
/// A running consumer commits every two seconds.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Canary {
    key: String,
    patience: Duration,
    outbox: Option<Store>,
    kafka: Kafka,
    group: String,
    inspector: Inspector,
    redis: Redis,
}

impl Canary {
    pub async fn new(settings: &Settings, patience: Duration) -> anyhow::Result<Self> {
        let kafka = settings.kafka()?;
        Ok(Self {
            key: format!("unstale:check:{:016x}", fastrand::u64(..)),
            patience,
            outbox: settings.outbox_in_use().await?,
            group: settings.group.clone(),
            inspector: kafka.group_inspector(&settings.group),
            redis: settings.redis()?,
            kafka,
        })
    }

    pub async fn follow(&self, report: &mut Report) {
        let (database, kafka, redis) = tokio::join!(self.ask_database(), self.ask_kafka(), self.plant());
        for (hop, answer) in
            [(Hop::Database, database.transpose()), (Hop::Kafka, Some(kafka)), (Hop::Redis, Some(redis))]
        {
            match answer {
                Some(Ok((time, detail))) => report.pass(hop, time, detail),
                Some(Err(fault)) => report.fail(fault),
                None => {}
            }
        }
        if report.broken().is_none()
            && let Err(fault) = self.travel(report).await
        {
            report.fail(fault);
        }
        let _ = self.on_key("UNLINK", &[]).await;
        if let Some(outbox) = &self.outbox {
            outbox.close().await;
        }
    }

    async fn ask_database(&self) -> Result<Option<(Duration, String)>, Fault> {
        let Some(outbox) = &self.outbox else { return Ok(None) };
        let backlog = outbox.backlog().await?;
        let began = Instant::now();
        outbox.lease_holder().await?;
        Ok(Some((began.elapsed(), format!("{}, {} waiting", outbox.name(), count(backlog.rows, "row")))))
    }

    async fn ask_kafka(&self) -> Result<(Duration, String), Fault> {
        let partitions = self.inspector.progress(self.kafka.topic()).await?.len();
        let began = Instant::now();
        self.inspector.partitions(self.kafka.dead_letter_topic()).await?;
        Ok((began.elapsed(), format!("{}, {}", self.kafka.topic(), count(partitions, "partition"))))
    }

    async fn plant(&self) -> Result<(Duration, String), Fault> {
        // The canary lives on one shard, and so says nothing of the others.
        self.redis.health().await.failures.into_iter().next().map_or(Ok(()), Err)?;
        // It must not expire while it is watched, which would pass for a delete.
        let life = self.patience * 3 + Duration::from_secs(3600);
        let began = Instant::now();
        self.on_key("SET", &["1", "EX", &life.as_secs().to_string()]).await?;
        Ok((began.elapsed(), self.redis.name().into()))
    }

    async fn travel(&self, report: &mut Report) -> Result<(), Fault> {
        let partitions = self.inspector.partitions(self.kafka.topic()).await?;
        let mut scan = self.kafka.scan(self.inspector.offsets(&partitions, Edge::End).await?, None);
        self.find(&mut scan, WARM_UP).await?;
        let relayed = match &self.outbox {
            Some(outbox) => self.send_by_relay(outbox, &mut scan, report).await?,
            None => None,
        };
        let message = match relayed {
            Some(message) => message,
            // This tells a relay that is broken from a Kafka that takes no messages.
            None => self.send_directly(&mut scan).await?,
        };
        report.pass(
            Hop::Consumer,
            self.wait_for_delete(&message).await?,
            format_args!("group {}", self.group),
        );
        Ok(())
    }

    async fn send_by_relay(
        &self,
        outbox: &Store,
        scan: &mut Scan,
        report: &mut Report,
    ) -> Result<Option<Message>, Fault> {
        let ticket = outbox.insert(&Intent::key(&self.key), ORIGIN).await?;
        let began = Instant::now();
        let (found, time) = (self.find(scan, self.patience).await, began.elapsed());
        let (is_waiting, holder) = (outbox.contains(&ticket).await?, outbox.lease_holder().await?);
        // A user who may only insert leaves it to the next relay.
        let _ = outbox.remove(&ticket).await;
        let found = found?;
        match (&found, holder) {
            (Some(_), holder) => report.pass(Hop::Relay, time, holder.unwrap_or_default()),
            (None, _) if !is_waiting => report.fail(Hop::Relay.fault(
                "a relay took the canary, but sent it to another topic or cluster",
                "Give every relay the same --topic and --kafka-brokers as the consumers.",
            )),
            (None, None) => report.fail(Hop::Relay.fault(
                "no relay is sweeping the outbox",
                "Start `unstale relay`, or a service that embeds it. If one runs, read its log.",
            )),
            (None, Some(holder)) => report.fail(Hop::Relay.fault(
                format_args!(
                    "the relay {holder} did not send the canary within {}",
                    output::span(self.patience)
                ),
                "Read that relay's log, and see with `unstale status` whether the backlog shrinks.",
            )),
        }
        Ok(found)
    }

    async fn send_directly(&self, scan: &mut Scan) -> Result<Message, Fault> {
        let fault = |cause: String| {
            Hop::Kafka
                .fault(cause, "See that enough brokers are up, and that this user may write to the topic.")
        };
        let (json, meta) = (Intent::key(&self.key).to_json(), Meta::from_origin(ORIGIN));
        let sent = self.kafka.publisher().deliver(&Outgoing::intent(json.as_bytes(), &meta)).await;
        sent.map_err(|error| fault(error.to_string()))?;
        let found = self.find(scan, self.kafka.config().timeout).await?;
        found.ok_or_else(|| fault("it took the canary, but does not give it back".into()))
    }

    /// The canary's message, if it comes in time.
    async fn find(
        &self,
        scan: &mut Scan,
        patience: Duration,
    ) -> Result<Option<Message>, unstale_kafka::Error> {
        // A relay with a backlog packs many rows into one message.
        let is_canary = |payload: &[u8]| {
            Intent::from_json(payload).is_ok_and(|own| own.keys.contains(&(&self.key).into()))
        };
        let search = async {
            while let Some(message) = scan.next().await? {
                if is_canary(message.payload.as_deref().unwrap_or_default()) {
                    return Ok(Some(message));
                }
                tokio::task::consume_budget().await;
            }
            Ok(None)
        };
        timeout(patience, search).await.unwrap_or(Ok(None))
    }

    async fn wait_for_delete(&self, message: &Message) -> Result<Duration, Fault> {
        let began = Instant::now();
        let gone = async {
            while self.is_cached().await? {
                sleep(began.elapsed() / 20).await;
            }
            Ok(began.elapsed())
        };
        let given_up = async {
            loop {
                sleep(Duration::from_millis(250)).await;
                let progress = self.inspector.progress(self.kafka.topic()).await?;
                let own = progress.into_iter().find(|own| own.partition == message.partition);
                if let Some(own) =
                    own.filter(|own| own.next() > message.offset || began.elapsed() > self.patience)
                {
                    return Ok::<_, Fault>(own);
                }
            }
        };
        let progress = tokio::select! {
            gone = gone => return gone,
            progress = given_up => progress?,
        };
        if self.is_cached().await? { Err(self.blame(message, &progress).await?) } else { Ok(began.elapsed()) }
    }

    /// Why the key is still there.
    async fn blame(&self, message: &Message, progress: &PartitionProgress) -> Result<Fault, Fault> {
        if let Some(letter) = self.take_letter(message).await? {
            let fix = match letter.cause {
                Cause::Refused => "Let the consumers' Redis user UNLINK your keys and unstale:*.",
                _ => "Bring Redis back, or correct the consumers' --redis-url.",
            };
            return Ok(Hop::Redis
                .fault(format_args!("a consumer could not delete the canary: {}", letter.reason), fix));
        }
        let (group, ours) = (&self.group, self.redis.name());
        let theirs = progress.redis.as_deref().unwrap_or("another Redis");
        let is_alive = progress.beat.is_some_and(|beat| beat.elapsed().unwrap_or_default() < SILENCE);
        Ok(if progress.next() > message.offset {
            Hop::Consumer.fault(
                format_args!("group {group} deleted the canary from {theirs}, but it is still in {ours}"),
                "Point the consumers' --redis-url at the server and database number that readers use. \
                 Each Redis needs a --group of its own.",
            )
        } else if is_alive {
            Hop::Consumer.fault(
                format_args!(
                    "group {group}, which deletes from {theirs}, is {} behind",
                    count(progress.lag(), "intent")
                ),
                "Read the consumers' logs. If they are well, add replicas or raise --max-keys-per-second.",
            )
        } else {
            Hop::Consumer.fault(
                format_args!("no consumer of group {group} is reading {}", message.partition),
                "Start `unstale consume` with this --topic and --group. If one runs, read its log.",
            )
        })
    }

    /// The canary's dead letter, which is discarded unless it shares it with real keys.
    async fn take_letter(&self, message: &Message) -> Result<Option<Letter>, unstale_kafka::Error> {
        let mut letters = DeadLetters::new(&self.kafka, Some(&self.group));
        letters.refresh().await?;
        let mut open = letters.open();
        while let Some(letter) = open.next().await? {
            if (&letter.source, letter.source_offset) == (&message.partition, message.offset) {
                if letter.intent() == Some(Intent::key(&self.key)) {
                    letters.discard(std::slice::from_ref(&letter)).await;
                }
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }

    async fn is_cached(&self) -> Result<bool, Failure> {
        Ok(self.on_key("EXISTS", &[]).await? != Value::Int(0))
    }

    async fn on_key(&self, name: &str, arguments: &[&str]) -> Result<Value, Failure> {
        let cmd = cmd(name).arg(&self.key).arg(arguments).take();
        self.redis.query(Command { key: self.key.as_bytes(), cmd }).await
    }
}
