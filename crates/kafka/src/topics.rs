//! Creates the two topics.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientContext, bindings};
use tokio::time::{Instant, sleep};

use crate::context::Context;
use crate::{Edge, Error, Inspector, Kafka};

const DEAD_LETTER_SETTINGS: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    // Only a closed segment is compacted.
    ("segment.ms", "3600000"),
    // Room for a message at Kafka's default limit, with a letter's headers.
    ("max.message.bytes", "2097152"),
];

impl Kafka {
    /// Waits, with a log line, until Kafka is up, and creates the topics if they are missing and it may.
    /// It fails only for a wrong setting, or if the topic of intents is missing and can't be created.
    pub async fn wait_ready(&self) -> Result<(), Error> {
        let (inspector, mut has_logged) = (self.inspector(), false);
        loop {
            match inspector.ensure_topic(self.topic()).await {
                Ok(_) => break,
                Err(error @ Error::Misconfigured(_)) => return Err(error),
                Err(error) if !std::mem::replace(&mut has_logged, true) => {
                    tracing::warn!("waiting for {error}")
                }
                Err(_) => sleep(Duration::from_millis(250)).await,
            }
        }
        if let Err(error) = inspector.ensure_topic(self.dead_letter_topic()).await {
            tracing::debug!("{error}");
        }
        Ok(())
    }

    /// Creates whichever of the two topics is missing, and returns their names.
    pub async fn ensure_topics(&self) -> Result<Vec<String>, Error> {
        let (inspector, mut created) = (self.inspector(), Vec::new());
        for topic in [self.topic(), self.dead_letter_topic()] {
            if inspector.ensure_topic(topic).await? {
                created.push(topic.to_owned());
            }
        }
        Ok(created)
    }
}

impl Inspector {
    /// Creates one of the two topics if it is missing, and returns whether it was.
    pub async fn ensure_topic(&self, topic: &str) -> Result<bool, Error> {
        match self.partitions(topic).await {
            Err(Error::NoTopic(_)) => self.create(topic).await?,
            result => return result.map(|_| false),
        }
        tracing::info!("created the topic {topic}");
        // The controller answers before the brokers lead the new partitions.
        let deadline = Instant::now() + self.kafka.config().timeout;
        loop {
            match async { self.offsets(&self.partitions(topic).await?, Edge::End).await }.await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                result => return result.map(|_| true),
            }
        }
    }

    async fn create(&self, topic: &str) -> Result<(), Error> {
        let (kafka, is_replicated) = (&self.kafka, self.brokers().await? >= 3);
        let replicas = TopicReplication::Fixed(if is_replicated { 3 } else { -1 });
        let mut new = if topic == kafka.dead_letter_topic() {
            NewTopic { config: DEAD_LETTER_SETTINGS.into(), ..NewTopic::new(topic, 1, replicas) }
        } else {
            NewTopic::new(topic, kafka.config().partitions, replicas).set("cleanup.policy", "delete")
        };
        if is_replicated {
            new = new.set("min.insync.replicas", "2");
        }

        let subject = format!("creating the missing topic {topic}");
        let failure = |error| kafka.failure(&subject, &error);
        let admin: AdminClient<Context> =
            kafka.config().client(&[]).create_with_context(Context::new(kafka, ())).map_err(failure)?;
        give_token(&admin);
        let deadline = Some(kafka.config().timeout);
        let results = admin
            .create_topics([&new], &AdminOptions::new().request_timeout(deadline).operation_timeout(deadline))
            .await;
        std::thread::spawn(move || drop(admin));
        match results.map_err(failure)?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                Err(kafka.failure_with(&subject, code))
            }
            _ => Ok(()),
        }
    }
}

/// An admin client never asks its context for a token.
#[allow(unsafe_code)]
fn give_token(admin: &AdminClient<Context>) {
    let Ok(token) = admin.inner().context().generate_oauth_token(None) else { return };
    let (Ok(value), Ok(principal)) = (CString::new(token.token), CString::new(token.principal_name)) else {
        return;
    };
    let mut error = [0; 256];
    // SAFETY: the client is alive, the strings are copied, and the buffer has the length that is given.
    unsafe {
        bindings::rd_kafka_oauthbearer_set_token(
            admin.inner().native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            std::ptr::null_mut(),
            0,
            error.as_mut_ptr(),
            error.len(),
        );
    }
}
