//! A read-through Redis cache that can't be filled with a stale value.
//!
//! A reader that misses puts a lease in the key itself before it loads, and stores the value only if the
//! lease is still there. So any plain delete, from any client, also cancels the loads that are under way.
//!
//! ```no_run
//! use std::time::Duration;
//! use unstale_cache::{Cache, CacheConfig, Redis, RedisConfig};
//!
//! # async fn load_name(id: i64) -> Result<Option<String>, std::io::Error> { Ok(None) }
//! # async fn example(id: i64) -> Result<(), Box<dyn std::error::Error>> {
//! let redis = Redis::new(RedisConfig::new("redis://localhost:6379"))?;
//! let cache = Cache::new(redis, CacheConfig::default())?;
//!
//! let key = format!("name:{id}");
//! let name = cache.get_or_load(&key, Duration::from_secs(600), || load_name(id)).await?;
//! # Ok(()) }
//! ```

mod audit;
mod batch;
mod cache;
mod claim;
mod codec;
mod commands;
mod config;
mod entry;
mod flights;
mod key;
mod leases;
mod limit;
mod local;
mod nesting;
mod reading;
mod somes;
mod stats;
mod store;

pub use batch::Warmed;
pub use cache::Cache;
pub use config::{AuditConfig, CacheConfig, ConfigError, LocalConfig};
pub use key::{CacheKey, Tagged};
/// Raw bytes as a value. They are stored as they are, where a `Vec<u8>` is stored as a list of numbers.
pub use serde_bytes::ByteBuf;
pub use unstale_core::{AlertConfig, Alerts, Intent};
pub use unstale_redis::{Redis, RedisConfig};
