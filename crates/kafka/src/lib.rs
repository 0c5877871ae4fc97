//! The Kafka side of unstale: client settings that keep its promises, its topics and headers, and
//! clients that have a deadline on every call and replace themselves when they break.
//!
//! ```no_run
//! use unstale_kafka::{Kafka, KafkaConfig, Outgoing};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let kafka = Kafka::new(KafkaConfig::new("localhost:9092"))?;
//! kafka.wait_ready().await?;
//! kafka.publisher().deliver(&Outgoing::intent(br#"{"keys":["user:42"]}"#, &Default::default())).await?;
//! # Ok(()) }
//! ```

mod client;
mod config;
mod context;
mod error;
mod fetcher;
mod inspector;
mod lag;
mod member;
mod message;
mod parts;
mod progress;
mod publisher;
mod scan;
mod token;
mod topics;
mod watch;

use std::sync::Arc;

pub use config::KafkaConfig;
pub use error::Error;
pub use fetcher::{FetchError, Fetcher};
pub use inspector::{Commit, Edge, Inspector, Offsets};
pub use lag::LagClock;
pub use member::{Change, Member};
pub use message::{Message, Meta, Partition};
pub use progress::PartitionProgress;
pub use publisher::{Delivery, Outgoing, Publisher, SendError};
pub use rdkafka;
pub use scan::Scan;
pub use token::{Token, TokenSource};
pub use watch::{Pulse, Role};

use self::token::Tokens;

/// One Kafka cluster and the topics that unstale uses on it. It is cheap to clone, and makes the clients.
#[derive(Clone)]
pub struct Kafka(Arc<Shared>);

struct Shared {
    config: KafkaConfig,
    dead_letter_topic: String,
    tokens: Option<Tokens>,
}

impl Kafka {
    /// Checks the settings. Nothing is sent yet. With a token source, it needs a Tokio runtime.
    pub fn new(config: KafkaConfig) -> Result<Self, Error> {
        // Left to librdkafka, OpenSSL frees its state at exit under the threads that still use it, and aborts.
        #[cfg(feature = "tls")]
        openssl_sys::init();
        config.validate()?;
        let tokens = config.token_source.clone().map(|source| Tokens::start(source, config.timeout));
        Ok(Self(Arc::new(Shared { dead_letter_topic: format!("{}.dlq", config.topic), config, tokens })))
    }

    /// The settings.
    pub fn config(&self) -> &KafkaConfig {
        &self.0.config
    }

    /// The brokers' addresses.
    pub fn name(&self) -> &str {
        &self.0.config.brokers
    }

    /// The topic of intents.
    pub fn topic(&self) -> &str {
        &self.0.config.topic
    }

    /// The topic of dead letters.
    pub fn dead_letter_topic(&self) -> &str {
        &self.0.dead_letter_topic
    }

    /// Waits until the token source, if there is one, has answered once.
    async fn first_token(&self) -> Result<(), Error> {
        match &self.0.tokens {
            Some(tokens) => tokens.first().await.map_err(|cause| Error::Misconfigured(self.says(cause))),
            None => Ok(()),
        }
    }

    fn says(&self, cause: impl std::fmt::Display) -> Arc<str> {
        format!("Kafka at {}: {cause}", self.name()).into()
    }
}
