//! Hits in the local tier.

use std::hint::black_box;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use unstale_cache::{CacheConfig, LocalConfig};
use unstale_harness::{Redis, eventually};
use unstale_tests::MeteredCache;

use super::contest::{Case, Contest};
use super::{KEYS, TTL, User, keys, no_load};

pub async fn measure(contest: &Contest) {
    let server = Redis::start().await;
    compare(contest, &server, "a number", |id| id).await;
    compare(contest, &server, "a struct", User::new).await;
}

async fn compare<T>(contest: &Contest, server: &Redis, what: &str, value: fn(usize) -> T)
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    // The turns leave no time for heartbeats. The bound does not change what a hit costs.
    let local = LocalConfig { max_staleness: TTL, ..Default::default() };
    let (cache, keys) = (
        MeteredCache::new(&server.url(), CacheConfig { local: Some(local), ..Default::default() }),
        keys(what),
    );
    let ids: Vec<_> = (0..KEYS).collect();
    eventually("every key to be in the local tier", || async {
        let (before, load) = (cache.count("reads_total", "local_hit"), |ids: Vec<usize>| async move {
            Ok::<_, ()>(ids.into_iter().map(move |id| (id, value(id))))
        });
        cache.get_or_load_many(&ids, |id| &keys[*id], TTL, load).await.unwrap();
        cache.count("reads_total", "local_hit") == before + KEYS
    })
    .await;
    let remote_hits = cache.count("reads_total", "hit");
    let hit = async |call: usize| {
        drop(black_box(cache.get_or_load(&keys[call % KEYS], TTL, no_load::<T>).await.unwrap()))
    };

    let values = moka::sync::Cache::<String, T>::new(2 * KEYS as u64);
    let payloads = moka::sync::Cache::<String, Arc<[u8]>>::new(2 * KEYS as u64);
    for (id, key) in keys.iter().enumerate() {
        values.insert(key.clone(), value(id));
        payloads.insert(key.clone(), rmp_serde::to_vec_named(&value(id)).unwrap().into());
    }
    let name = &format!("local hit, {what}");
    let case = Case { name, floor: "moka's `get`", callers: 1, keys_per_call: 1, target: Some(50.0) };
    contest.run(case, hit, async |call| drop(black_box(values.get(&keys[call % KEYS]).unwrap()))).await;
    let decoding = async |call: usize| {
        black_box(rmp_serde::from_slice::<T>(&payloads.get(&keys[call % KEYS]).unwrap()).unwrap());
    };
    contest.run(Case { floor: "moka's `get` and the same decoding", ..case }, hit, decoding).await;
    assert_eq!(cache.count("reads_total", "hit"), remote_hits, "every hit was local");
}
