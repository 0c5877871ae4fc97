//! One connection, and what the server at its other end said of itself.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, ErrorKind, FromRedisValue, Pipeline, RedisError, Value,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::Failure;
use crate::config::Address;
use crate::failure::{describe, is_passing};

pub(crate) struct Link {
    pub address: Address,
    pub mode: Mode,
    pub is_replica: bool,
    /// Identifies the line of writes that the server holds, from its `master_replid`. It changes whenever the
    /// server may have forgotten some. `None` where the server won't say.
    pub history: Option<u32>,
    /// Stands in for an unknown history: each new connection may then lead to a server that forgot.
    pub nonce: u32,
    connection: MultiplexedConnection,
    is_broken: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

/// A fault of the connection, as opposed to an error reply.
pub(crate) struct Broken {
    pub failure: Failure,
    pub timed_out: bool,
}

impl Link {
    pub async fn open(address: Address, info: ConnectionInfo, timeout: Duration) -> Result<Self, Failure> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(timeout))
            .set_response_timeout(Some(timeout));
        let connect =
            async { redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await };
        let connection = connect.await.map_err(|error| connect_failure(&address, &error))?;
        let mut link = Self {
            address,
            mode: Mode::Standalone,
            is_replica: false,
            history: None,
            nonce: fastrand::u32(..),
            connection,
            is_broken: AtomicBool::new(false),
        };
        // HELLO needs no permission, so it works for the narrowest ACL user.
        let introduction = redis::pipe().cmd("HELLO").arg(2).cmd("INFO").arg("replication").clone();
        let replies = link.send_all(&introduction).await.map_err(|broken| broken.failure)?;
        for reply in &replies {
            match reply {
                Value::ServerError(error) if error.code() == "NOAUTH" => {
                    return Err(Failure::Misconfigured(
                        link.says("it needs a password, and the URL has none"),
                    ));
                }
                Value::ServerError(error) if is_passing(error) => {
                    return Err(link.unavailable(describe(error)));
                }
                _ => {}
            }
        }
        let hello = HashMap::<String, Value>::from_redis_value_ref(&replies[0]).unwrap_or_default();
        let text = |name| hello.get(name).and_then(|value| String::from_redis_value_ref(value).ok());
        link.mode = match text("mode").as_deref() {
            Some("cluster") => Mode::Cluster,
            Some("sentinel") => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        link.is_replica = text("role").as_deref() == Some("replica");
        link.history = history_in(&replies[1]);
        Ok(link)
    }

    /// Sends one command. An error reply comes back as a value.
    pub async fn send(&self, command: &Cmd) -> Result<Value, Broken> {
        self.connection.clone().send_packed_command(command).await.map_err(|error| self.broke(&error))
    }

    /// Sends commands in one round trip. Error replies come back as values.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, Broken> {
        let mut connection = self.connection.clone();
        connection.send_packed_commands(commands, 0, commands.len()).await.map_err(|error| self.broke(&error))
    }

    /// Sends a command to this very server, and decodes the reply.
    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        let reply = self.check(self.send(command).await.map_err(|broken| broken.failure)?)?;
        T::from_redis_value(reply)
            .map_err(|_| Failure::Refused(self.says("its reply has an unexpected form")))
    }

    /// Turns an error reply into a failure.
    pub fn check(&self, reply: Value) -> Result<Value, Failure> {
        let Value::ServerError(error) = reply else { return Ok(reply) };
        if matches!(error.code(), "READONLY" | "NOAUTH") {
            // The address may lead to another server by now.
            self.retire();
        }
        let cause = describe(&error);
        Err(if is_passing(&error) { self.unavailable(cause) } else { Failure::Refused(self.says(cause)) })
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Unreachable(self.says(cause))
    }

    pub fn says(&self, cause: impl std::fmt::Display) -> std::sync::Arc<str> {
        format!("Redis at {}: {cause}", self.address).into()
    }

    /// Makes the next caller connect anew.
    pub fn retire(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed)
    }

    fn broke(&self, error: &RedisError) -> Broken {
        self.retire();
        Broken { failure: self.unavailable(error), timed_out: error.is_timeout() }
    }
}

pub(crate) fn history_in(info: &Value) -> Option<u32> {
    let replid: String = redis::InfoDict::from_redis_value_ref(info).ok()?.get("master_replid")?;
    Some(xxh3_64(replid.as_bytes()) as u32)
}

fn connect_failure(address: &Address, error: &RedisError) -> Failure {
    let text = error.to_string();
    let says = |cause: &str| format!("Redis at {address}: {cause}").into();
    match error.kind() {
        ErrorKind::AuthenticationFailed => {
            Failure::Misconfigured(says("it refused the user name or password"))
        }
        _ if text.contains("NOAUTH") || text.contains("Authentication required") => {
            Failure::Misconfigured(says("it needs a password, and the URL has none"))
        }
        ErrorKind::InvalidClientConfig => Failure::Misconfigured(says(&text)),
        _ if text.contains("certificate") => Failure::Misconfigured(says(&text)),
        _ if text.contains("switch database") && !text.contains("BUSY") && !text.contains("busy") => {
            Failure::Misconfigured(says(&text))
        }
        _ => Failure::Unreachable(says(&text)),
    }
}
