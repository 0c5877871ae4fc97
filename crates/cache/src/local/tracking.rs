//! Hears from each primary which keys have changed, and proves by heartbeats that it still would.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use unstale_core::{Key, TAG_PREFIX};
use unstale_redis::redis::aio::MultiplexedConnection;
use unstale_redis::redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    Value, cmd, pipe,
};
use unstale_redis::{Primary, Redis};

use super::Tier;
use crate::LocalConfig;
use crate::store::Store;

/// The least time that Redis is given to answer. Waiting longer than the bound is safe: the tier stops by itself.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

type Fault = Box<dyn Error + Send + Sync>;

pub(super) async fn run(tier: Arc<Tier>, config: LocalConfig, store: Store) {
    loop {
        let Err(fault) = follow(&tier, &config, &store).await;
        tier.serve_until(0);
        store.stats.local_connected.set(0);
        store.stats.tracking_failures.note(fault);
        sleep(RECONNECT_PAUSE).await;
    }
}

/// Lets the tier serve for as long as one set of connections is known to be complete and alive.
async fn follow(tier: &Arc<Tier>, config: &LocalConfig, store: &Store) -> Result<!, Fault> {
    let primaries = store.redis.connection_infos().await?;
    let mut histories = HashMap::new();
    check_histories(&store.redis, &mut histories)?;
    let mut connections =
        try_join_all(primaries.iter().map(|primary| subscribe(primary, tier, config))).await?;
    // Whatever was read before now may have changed unheard.
    tier.forget_all();
    loop {
        let (began, pause) = (tier.now(), sleep(config.max_staleness / 4));
        // A primary that has been replaced can go on answering, while the deletes go to its successor.
        let now = store.redis.connection_infos().await?;
        if !now.iter().map(ConnectionInfo::addr).eq(primaries.iter().map(ConnectionInfo::addr)) {
            return Err("the primaries have changed".into());
        }
        check_histories(&store.redis, &mut histories)?;
        try_join_all(connections.iter_mut().map(heartbeat)).await?;
        // Invariant: counted from before the heartbeat was sent. Messages come in order with replies, so those
        // of every delete that was confirmed by then have been handled.
        tier.serve_until(began + config.max_staleness.as_nanos() as u64);
        store.stats.local_connected.set(1);
        pause.await;
    }
}

/// Fails if the connection that reads has come to another server behind the same address.
fn check_histories(redis: &Redis, known: &mut HashMap<String, u32>) -> Result<(), Fault> {
    let mut is_known =
        |primary: &Primary| *known.entry(primary.address()).or_insert(primary.history()) == primary.history();
    match redis.primaries().iter().flatten().find(|primary| !is_known(primary)) {
        Some(primary) => Err(format!("another server answers at {}", primary.address()).into()),
        None => Ok(()),
    }
}

async fn subscribe(
    primary: &ConnectionInfo,
    tier: &Arc<Tier>,
    config: &LocalConfig,
) -> Result<MultiplexedConnection, Fault> {
    let (tier, timeout) = (tier.clone(), Some(config.max_staleness.max(MIN_TIMEOUT)));
    let settings = AsyncConnectionConfig::new()
        .set_connection_timeout(timeout)
        .set_response_timeout(timeout)
        .set_push_sender(move |push| {
            hear(&tier, push);
            Ok::<(), !>(())
        });
    let resp3 = primary.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let client = Client::open(primary.clone().set_redis_settings(resp3))?;
    let mut connection = client.get_multiplexed_async_connection_with_config(&settings).await?;
    track(&config.prefixes).exec_async(&mut connection).await?;
    Ok(connection)
}

/// Broadcasts, since the keys are read on another connection, of which this one's tracking would know nothing.
fn track(prefixes: &[Key]) -> Cmd {
    let mut command = cmd("CLIENT").arg(&["TRACKING", "ON", "BCAST"]).take();
    if !prefixes.is_empty() {
        let mut prefixes: Vec<&[u8]> =
            prefixes.iter().map(|prefix| &**prefix).chain([TAG_PREFIX.as_bytes()]).collect();
        // Redis refuses prefixes that overlap.
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
        for prefix in prefixes {
            command.arg("PREFIX").arg(prefix);
        }
    }
    command
}

fn hear(tier: &Tier, push: PushInfo) {
    match (push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            for key in keys {
                if let Value::BulkString(key) = key {
                    tier.forget(key);
                }
            }
        }
        (PushKind::Invalidate, _flushed) => tier.forget_all(),
        (PushKind::Disconnection, _) => tier.serve_until(0),
        _ => {}
    }
}

/// A PING would not do: a primary that has been replaced answers that too.
async fn heartbeat(connection: &mut MultiplexedConnection) -> Result<(), Fault> {
    let questions = pipe().cmd("HELLO").arg(3).cmd("GET").arg(TAG_PREFIX).clone();
    let replies = connection.send_packed_commands(&questions, 0, 2).await?;
    let hello = HashMap::<String, Value>::from_redis_value_ref(&replies[0])?;
    match (hello.get("role"), &replies[1]) {
        (Some(Value::BulkString(role)), _) if role == b"replica" => {
            Err("a primary has become a replica".into())
        }
        // Cut off from its Cluster, it can't learn that it has a successor.
        (_, Value::ServerError(error)) if error.code() == "CLUSTERDOWN" => Err("the Cluster is down".into()),
        _ => Ok(()),
    }
}
