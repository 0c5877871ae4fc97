//! Records what a write makes stale in the write's own transaction, and relays it to Kafka.
//!
//! ```no_run
//! use unstale_producer::{Intent, Outbox};
//!
//! # async fn rename(pool: sqlx::PgPool, id: i64, name: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let outbox = Outbox::new();
//!
//! let mut tx = pool.begin().await?;
//! sqlx::query("update users set name = $1 where id = $2").bind(name).bind(id).execute(&mut *tx).await?;
//! outbox.commit(tx, Intent::key(format!("user:{id}"))).await?;
//! # Ok(()) }
//! ```
//!
//! [`Outbox`] writes the rows. A relay, in this process or as `unstale relay`, sends them on. [`Store`] creates
//! the tables and looks into them.
//!
//! | feature | default | adds |
//! |---|---|---|
//! | `postgres` | yes | PostgreSQL |
//! | `mysql` | no | MySQL 8 and later, and MariaDB |
//! | `relay` | yes | `Relay`, and with it librdkafka |
//! | `inline` | yes | `Outbox::with_inline_delete`, and with it a Redis client |
//! | `tls` | no | TLS to every server |

#[cfg(not(any(feature = "postgres", feature = "mysql")))]
compile_error!("unstale-producer needs the feature `postgres` or `mysql`");

mod database;
mod error;
#[cfg(feature = "inline")]
mod inline;
mod outbox;
#[cfg(feature = "relay")]
mod relay;
mod store;

/// The database library, whose transactions and pools are part of this crate's API.
pub use sqlx;
#[cfg(feature = "relay")]
pub use tokio_util::sync::CancellationToken;
pub use unstale_core::{Intent, Key};
#[cfg(feature = "relay")]
pub use unstale_kafka::{Kafka, KafkaConfig};
#[cfg(feature = "inline")]
pub use unstale_redis::{Redis, RedisConfig};

pub use self::database::Database;
pub use self::error::Error;
pub use self::outbox::{Deletion, Outbox, enqueue};
#[cfg(feature = "relay")]
pub use self::relay::{Readiness, Relay};
pub use self::store::{Backlog, Position, Row, Store, Ticket, pending};
