//! Talks to Redis. A failure is noted here, and is `None` to the rest of the crate.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use unstale_core::Key;
use unstale_redis::redis::{Cmd, Value};
use unstale_redis::{Command, Failure, Redis};

use crate::commands;
use crate::entry::{Sight, tag_token};
use crate::key::Name;
use crate::stats::Stats;

/// How many keys one MGET names.
const MAX_KEYS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Store {
    pub redis: Redis,
    pub stats: Arc<Stats>,
    /// Lets one [`Unanswered`] read at a time be followed up.
    follow_up: Arc<Semaphore>,
}

impl Store {
    pub fn new(redis: Redis, stats: Stats) -> Self {
        Self { redis, stats: Arc::new(stats), follow_up: Arc::new(Semaphore::new(1)) }
    }

    /// Reads an entry and its tags, in one round trip.
    pub async fn look(&self, name: Name<'_>) -> Option<Sight> {
        if !name.tags.is_empty() {
            let mut keys = Vec::with_capacity(1 + name.tags.len());
            keys.push(name.key);
            keys.extend(name.tags.iter().map(|tag| &**tag));
            let mut replies = Box::pin(self.get_all(&keys)).await.into_iter();
            let bytes = replies.next()??;
            let tokens = replies.map(|tag| Some(tag_token(&tag?))).collect::<Option<_>>()?;
            return Some(Sight { bytes, tokens });
        }
        let keys = [name.key];
        let unanswered = Unanswered { store: self, keys: &keys };
        let reply = self.redis.query(get("GET", &keys)).await;
        unanswered.answered();
        Some(Sight { bytes: self.bytes(reply)?, tokens: Vec::new() })
    }

    /// Reads entries and their tags, in one round trip.
    pub async fn look_all(&self, names: &[Name<'_>]) -> Vec<Option<Sight>> {
        let mut keys: Vec<_> = names.iter().map(|name| name.key).collect();
        let mut places = HashMap::new();
        for tag in names.iter().flat_map(|name| name.tags) {
            places.entry(tag).or_insert_with(|| {
                keys.push(tag);
                keys.len() - names.len() - 1
            });
        }
        let mut entries = self.get_all(&keys).await;
        let tags = entries.split_off(names.len());
        let sight = |(bytes, name): (Option<Vec<u8>>, &Name)| {
            let tokens = name.tags.iter().map(|tag| tags[places[tag]].as_deref().map(tag_token));
            Some(Sight { bytes: bytes?, tokens: tokens.collect::<Option<_>>()? })
        };
        entries.into_iter().zip(names).map(sight).collect()
    }

    async fn get_all(&self, keys: &[&[u8]]) -> Vec<Option<Vec<u8>>> {
        let unanswered = Unanswered { store: self, keys };
        let mut values = Vec::with_capacity(keys.len());
        match self.checked(self.redis.is_cluster().await) {
            Some(true) => {
                let gets: Vec<_> = keys.chunks(1).map(|key| get("GET", key)).collect();
                let replies = self.redis.query_all(&gets).await;
                values.extend(replies.into_iter().map(|reply| self.bytes(reply)));
            }
            Some(false) => {
                for keys in keys.chunks(MAX_KEYS) {
                    let reply = self.redis.query(get("MGET", keys)).await;
                    let Some(Value::Array(replies)) = self.checked(reply) else { break };
                    values.extend(replies.into_iter().map(|reply| self.bytes(Ok(reply))));
                }
            }
            None => {}
        }
        unanswered.answered();
        values.resize(keys.len(), None);
        values
    }

    /// Runs commands that may be sent twice.
    pub async fn run(&self, commands: &[Command<'_>]) -> Vec<Option<Value>> {
        let replies = self.redis.query_all(commands).await;
        replies.into_iter().map(|reply| self.checked(reply)).collect()
    }

    /// Runs commands that must not be.
    pub async fn run_once(&self, commands: &[Command<'_>]) -> Vec<Option<Value>> {
        let replies = self.redis.query_all_once(commands).await;
        replies.into_iter().map(|reply| self.checked(reply)).collect()
    }

    fn bytes(&self, reply: Result<Value, Failure>) -> Option<Vec<u8>> {
        match reply {
            Ok(Value::BulkString(bytes)) => Some(bytes),
            Err(Failure::Refused(cause)) if cause.contains("WRONGTYPE") => Some(Vec::new()),
            reply => self.checked(reply).map(|_nil| Vec::new()),
        }
    }

    fn checked<T>(&self, reply: Result<T, Failure>) -> Option<T> {
        reply.inspect_err(|failure| self.stats.redis_failures.note(failure)).ok()
    }
}

/// Whether a conditional write took place.
pub(crate) fn is_done(reply: &Value) -> bool {
    matches!(reply, Value::Int(1) | Value::Okay)
}

fn get<'a>(verb: &str, keys: &[&'a [u8]]) -> Command<'a> {
    let mut cmd =
        Cmd::with_capacity(1 + keys.len(), verb.len() + keys.iter().map(|key| key.len()).sum::<usize>());
    cmd.arg(verb);
    for key in keys {
        cmd.arg(key);
    }
    Command { key: keys[0], cmd }
}

/// Repeats, in a task, a read whose caller gave up. A silent connection is replaced only when a call waits
/// out its deadline, which never happens if every caller has a shorter one.
struct Unanswered<'a> {
    store: &'a Store,
    keys: &'a [&'a [u8]],
}

impl Unanswered<'_> {
    fn answered(self) {
        std::mem::forget(self);
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let (Ok(runtime), Ok(turn)) =
            (Handle::try_current(), self.store.follow_up.clone().try_acquire_owned())
        else {
            return;
        };
        let (store, keys) =
            (self.store.clone(), self.keys.iter().copied().map(Key::from).collect::<Vec<_>>());
        runtime.spawn(async move {
            let peeks: Vec<_> = keys.iter().map(|key| commands::peek(key)).collect();
            store.run(&peeks).await;
            drop(turn);
        });
    }
}
