//! Reads intents from Kafka and deletes what they name from Redis. Run any number of replicas.
//!
//! An offset is committed only after Redis confirmed the delete, or Kafka confirmed its dead letter.
//!
//! ```no_run
//! use unstale_consumer::{CancellationToken, Consumer, ConsumerConfig, Kafka, KafkaConfig, Redis, RedisConfig};
//!
//! # async fn example(shutdown: CancellationToken) -> Result<(), Box<dyn std::error::Error>> {
//! let kafka = Kafka::new(KafkaConfig::new("localhost:9092"))?;
//! let redis = Redis::new(RedisConfig::new("redis://localhost:6379"))?;
//! Consumer::new(kafka, redis, ConsumerConfig::default()).run(shutdown).await?;
//! # Ok(()) }
//! ```

mod config;
mod consumer;
mod decode;
mod health;
mod letters;
mod pass;
mod retry;
mod scanner;
mod senders;
mod start;

pub use config::{ConsumerConfig, StartFrom};
pub use consumer::{Consumer, Error};
pub use decode::{Decoded, Decoder};
pub use letters::{Cause, DeadLetters, Fate, Letter, LetterId, OpenLetters, Receipt};
pub use pass::Gate;
pub use tokio_util::sync::CancellationToken;
pub use unstale_core::{
    Alert, AlertConfig, AlertHook, AlertKind, AlertState, Alerts, HookError, Intent, async_trait,
};
pub use unstale_kafka::{Kafka, KafkaConfig};
pub use unstale_redis::{Redis, RedisConfig};
