//! Standalone Redis, Sentinel and Cluster behind one type, [`Redis`], which sees each as a set of
//! shards and applies intents to them.
//!
//! ```no_run
//! use unstale_core::Intent;
//! use unstale_redis::{Redis, RedisConfig, Throttle};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let redis = Redis::new(RedisConfig::new("redis://localhost:6379"))?;
//! let removed = redis.apply(&Intent::key("user:42"), &Throttle::unlimited()).await?;
//! # Ok(()) }
//! ```

mod attempt;
mod config;
mod delete;
mod discovery;
mod failure;
mod layout;
mod link;
mod node;
mod primary;
mod query;
mod scan;
mod throttle;

use std::sync::Arc;

pub use config::{ConfigError, RedisConfig};
pub use delete::Report;
pub use failure::Failure;
pub use layout::slot;
pub use primary::{Health, Primary};
pub use query::Command;
/// The client library, whose commands and values are part of this crate's API.
pub use redis;
pub use throttle::Throttle;

use self::discovery::Discovery;

/// One Redis deployment. Clones share their connections: one to each primary.
///
/// It connects when first used, and again after any fault. Every call has the deadline of
/// [`RedisConfig::timeout`], and a connection that misses it is replaced. A caller that wants to give up
/// sooner should leave the call running, in a task, since a cancelled call notices nothing.
#[derive(Clone)]
pub struct Redis(Arc<Discovery>);

impl Redis {
    /// Checks the settings. Nothing is sent yet.
    pub fn new(config: RedisConfig) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Discovery::new(config.resolve()?))))
    }

    /// The address and database number, without credentials.
    pub fn name(&self) -> &str {
        &self.0.target.name
    }
}
