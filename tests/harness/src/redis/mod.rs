mod builder;
mod cluster;
mod keyspace;
mod sentinel;

use std::path::Path;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};

pub use self::builder::RedisBuilder;
pub use self::cluster::{Cluster, Migration};
pub use self::keyspace::Keyspace;
pub use self::sentinel::Sentinel;
use crate::process::deref_to_process;
use crate::{DEADLINE, PASSWORD, Port, Process, Scratch, eventually};

/// A Redis server, with the methods of a [`Process`] and a [`Keyspace`].
///
/// It keeps snapshots as Redis does by default, and allows `DEBUG`.
pub struct Redis {
    process: Process,
    options: RedisBuilder,
    /// Open beside the TLS port too, for the harness's own connections.
    plain_port: Port,
    tls_port: Option<Port>,
    bus_port: Port,
    folder: Scratch,
}

deref_to_process!(Redis);

impl Redis {
    /// A standalone server with no password.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For any other server.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// The port for clients: the TLS one, if there is one.
    pub fn port(&self) -> u16 {
        self.tls_port.as_ref().unwrap_or(&self.plain_port).number()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// Has no path, so a database number can be appended.
    pub fn url(&self) -> String {
        self.url_of(if self.tls_port.is_some() { "rediss" } else { "redis" }, self.port())
    }

    fn url_of(&self, scheme: &str, port: u16) -> String {
        let login = if self.options.password { format!(":{PASSWORD}@") } else { String::new() };
        format!("{scheme}://{login}127.0.0.1:{port}")
    }

    /// Where `dump.rdb` is.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A new connection, as the default user.
    pub async fn connection(&self) -> MultiplexedConnection {
        self.try_connection().await.expect("connect to Redis")
    }

    async fn try_connection(&self) -> RedisResult<MultiplexedConnection> {
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(DEADLINE))
            .set_response_timeout(Some(DEADLINE));
        let client = redis::Client::open(self.url_of("redis", self.plain_port.number()))?;
        client.get_multiplexed_async_connection_with_config(&patient).await
    }

    /// Sends one command on a new connection.
    pub async fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query_async(&mut self.try_connection().await?).await
    }

    /// [`try_query`](Self::try_query), for a command that must succeed.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).await.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// [`query`](Self::query), ignoring the reply.
    pub async fn run(&self, words: &[&str]) {
        self.query(words).await
    }

    /// One field of `INFO`, such as `role` or `master_replid`.
    pub async fn info(&self, field: &str) -> Option<String> {
        self.try_query::<redis::InfoDict>(&["INFO"]).await.ok()?.get(field)
    }

    /// Whether it answers, as a primary.
    pub async fn is_primary(&self) -> bool {
        self.is_responsive() && self.info("role").await.as_deref() == Some("master")
    }

    /// Writes the snapshot that a restart will load.
    pub async fn save(&self) {
        // Refused while a snapshot for a replica is being written.
        eventually("SAVE to succeed", || self.try_query::<()>(&["SAVE"])).await;
    }

    /// Kills it if it is running, starts it on the same port and data, and waits until that is loaded.
    pub async fn restart(&self) {
        self.process.restart();
        self.wait_ready().await;
    }

    async fn wait_ready(&self) {
        self.wait_until("answer PING", || self.try_query::<()>(&["PING"])).await;
    }

    /// Starts a replica with the same options, and waits for its first sync.
    pub async fn replica(&self) -> Self {
        let replica = self.options.clone().start().await;
        replica.follow(self.port()).await;
        replica
    }

    /// Becomes a replica of this port, such as a [`Proxy`](crate::Proxy)'s, and waits for the sync.
    pub async fn follow(&self, port: u16) {
        self.run(&["REPLICAOF", "127.0.0.1", &port.to_string()]).await;
        self.wait_linked().await;
    }

    async fn wait_linked(&self) {
        eventually("a replica to sync", || async {
            self.info("master_link_status").await.as_deref() == Some("up")
        })
        .await;
    }

    /// Waits until this replica has all that `primary` has written so far.
    pub async fn wait_caught_up(&self, primary: &Self) {
        async fn offset(redis: &Redis) -> Option<u64> {
            redis.info("master_repl_offset").await?.parse().ok()
        }
        let written = offset(primary).await.expect("the primary answers");
        self.wait_linked().await;
        eventually("a replica to catch up", || async { offset(self).await >= Some(written) }).await;
    }

    /// Stops being a replica.
    pub async fn promote(&self) {
        self.run(&["REPLICAOF", "NO", "ONE"]).await;
    }
}
