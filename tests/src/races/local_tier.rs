//! A cache in the process, whose link is down while its key is invalidated.

use futures_util::StreamExt;
use unstale_cache::{CacheConfig, LocalConfig};
use unstale_harness::{Proxy, eventually};
use unstale_redis::redis::Client;

use super::stage::Stage;
use super::{Race, State};
use crate::MeteredCache;

pub async fn missed_message(stage: &Stage) -> Race {
    Race {
        name: "a local tier misses its message",
        recipe: "publish and subscribe",
        naive: naive(stage).await,
        remedy: "heartbeat",
        unstale: unstale(stage).await,
    }
}

async fn naive(stage: &Stage) -> State {
    let (item, proxy) = (stage.item(), Proxy::to(stage.redis.port()));
    let subscribe = async || {
        let client = Client::open(proxy.reroute(&stage.redis.url())).expect("a valid URL");
        let mut subscription = client.get_async_pubsub().await.expect("connect");
        subscription.subscribe("invalidations").await.expect("subscribe");
        subscription.into_on_message()
    };
    let (lost, mut local) = (subscribe().await, Some(item.read_aside().await.read));

    proxy.cut();
    item.commit(2).await;
    item.delete().await;
    stage.redis.run(&["PUBLISH", "invalidations", &item.key]).await;
    proxy.resume();

    let mut messages = lost.chain(subscribe().await);
    stage.redis.run(&["PUBLISH", "invalidations", "the end"]).await;
    while messages.next().await.expect("a message").get_payload_bytes() == item.key.as_bytes() {
        local = None;
    }
    match local {
        Some(version) => item.state(version).await,
        None => item.read_aside().await,
    }
}

async fn unstale(stage: &Stage) -> State {
    let (item, proxy) = (stage.item(), Proxy::to(stage.redis.port()));
    let config = CacheConfig { local: Some(LocalConfig::default()), ..Default::default() };
    let cache = MeteredCache::new(&proxy.reroute(&stage.redis.url()), config);
    let read_locally = || async {
        let local_hits = cache.count("reads_total", "local_hit");
        let state = item.read_from(&cache, &stage.pool).await;
        (cache.count("reads_total", "local_hit") > local_hits).then_some(state)
    };
    eventually("a local hit", read_locally).await;

    proxy.cut();
    item.write(2).await;
    cache.wait_connected(false).await;
    proxy.resume();
    eventually("a local hit", read_locally).await
}
