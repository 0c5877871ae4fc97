//! Starts, kills and cuts off real servers, for the tests, the demo and the benchmarks.
//!
//! Run its users through `./dev`, which says where the servers' programs are. Everything listens on
//! loopback and goes away with its owner, even an owner that gets SIGKILL. A step that fails panics.
//!
//! ```no_run
//! use unstale_harness::{Keyspace, Redis, Unstale};
//! # async fn example() {
//! let redis = Redis::start().await;
//! redis.fill(["user:42"]).await;
//! let unstale = Unstale::new().env("UNSTALE_REDIS_URL", redis.url());
//! unstale.run(["invalidate", "--direct", "--key", "user:42"]).await.expect_success();
//! redis.wait_gone(["user:42"]).await;
//! # }
//! ```

mod background;
mod certificates;
mod debezium;
mod http;
mod kafka;
mod mysql;
mod port;
mod postgres;
mod process;
mod proxy;
mod redis;
mod scratch;
mod tool;
mod unstale;
mod wait;
mod webhook;

pub use self::certificates::Ca;
pub use self::debezium::{Debezium, DebeziumBuilder};
pub use self::http::{http_client, http_get};
pub use self::kafka::{Kafka, KafkaBuilder, Record};
pub use self::mysql::{MySql, MySqlBuilder, MySqlDatabase};
pub use self::port::Port;
pub use self::postgres::{Database, PgBouncer, Postgres, PostgresBuilder};
pub use self::process::Process;
pub use self::proxy::Proxy;
pub use self::redis::{Cluster, Keyspace, Migration, Redis, RedisBuilder, Sentinel};
pub use self::scratch::{Scratch, unique};
pub use self::tool::Tool;
pub use self::unstale::{Output, Unstale, workspace_binary};
pub use self::wait::{DEADLINE, Outcome, eventually, eventually_within};
pub use self::webhook::{Answer, Request, Webhook};

/// The password wherever a server asks for one. Search output for it to show that it does not leak.
pub const PASSWORD: &str = "harness-s3cret";
