//! Reads of many keys.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Beginning;
use crate::reading::{Open, Reading};
use crate::{Cache, CacheKey, entry};

/// How many ids `warm` hands to one load.
const WARM_BATCH: usize = 100;

/// How [`Cache::warm`] went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Warmed {
    /// How many keys were cached already, or are now.
    pub cached: usize,
    /// How many were loaded in vain, since Redis failed or the key was deleted meanwhile.
    pub unstored: usize,
}

impl Cache {
    /// [`get_or_load`](Self::get_or_load) for many ids, with the values in their order.
    ///
    /// `load` gets the ids that are missed, each once, and returns those that exist with their values. It is
    /// called again only for keys that another reader was loading and did not store. The entries are those
    /// that `get_or_load` keeps for an `Option<T>`.
    pub async fn get_or_load_many<I, K, T, E, F, Found>(
        &self,
        ids: &[I],
        key: impl Fn(&I) -> K,
        ttl: Duration,
        load: impl FnMut(Vec<I>) -> F,
    ) -> Result<Vec<Option<T>>, E>
    where
        I: Clone + Eq + Hash,
        K: CacheKey,
        T: Clone + Serialize + DeserializeOwned,
        F: Future<Output = Result<Found, E>>,
        Found: IntoIterator<Item = (I, T)>,
    {
        Ok(self.read_many(ids, key, ttl, load).await?.0)
    }

    /// Loads those of the ids that are not cached, a hundred to a call and `concurrency` calls (at least one) at
    /// a time. It takes leases like any read, so it is safe beside writers. It stops at the first error.
    pub async fn warm<I, K, T, E, F, Found>(
        &self,
        ids: impl IntoIterator<Item = I>,
        key: impl Fn(&I) -> K,
        ttl: Duration,
        concurrency: usize,
        load: impl Fn(Vec<I>) -> F,
    ) -> Result<Warmed, E>
    where
        I: Clone + Eq + Hash,
        K: CacheKey,
        T: Clone + Serialize + DeserializeOwned,
        F: Future<Output = Result<Found, E>>,
        Found: IntoIterator<Item = (I, T)>,
    {
        let (mut ids, key, load) = (ids.into_iter().fuse(), &key, &load);
        let (mut running, mut warmed) = (FuturesUnordered::new(), Warmed::default());
        loop {
            while running.len() < concurrency.max(1) {
                let batch: Vec<_> = ids.by_ref().take(WARM_BATCH).collect();
                if batch.is_empty() {
                    break;
                }
                running.push(async move { self.read_many(&batch, key, ttl, load).await });
            }
            let Some(result) = running.next().await else { return Ok(warmed) };
            let (values, unstored) = result?;
            warmed.cached += values.len() - unstored;
            warmed.unstored += unstored;
        }
    }

    /// Also returns how many values were not stored.
    async fn read_many<I, K, T, E, F, Found>(
        &self,
        ids: &[I],
        key: impl Fn(&I) -> K,
        ttl: Duration,
        mut load: impl FnMut(Vec<I>) -> F,
    ) -> Result<(Vec<Option<T>>, usize), E>
    where
        I: Clone + Eq + Hash,
        K: CacheKey,
        T: Clone + Serialize + DeserializeOwned,
        F: Future<Output = Result<Found, E>>,
        Found: IntoIterator<Item = (I, T)>,
    {
        let shared = &*self.0;
        let keys: Vec<K> = ids.iter().map(key).collect();
        let names: Vec<_> = keys.iter().map(K::cache_name).collect();
        let mut values: Vec<Option<Option<T>>> = Vec::with_capacity(ids.len());
        let (mut asked, mut asked_names) = (Vec::with_capacity(ids.len()), Vec::with_capacity(ids.len()));
        for (index, name) in names.iter().enumerate() {
            values.push(match shared.begin(*name) {
                Beginning::Hit(value) => Some(value),
                Beginning::Look(wish, mark) => {
                    asked.push((index, wish, mark));
                    asked_names.push(*name);
                    None
                }
            });
        }
        let sights = if asked.is_empty() { Vec::new() } else { shared.store.look_all(&asked_names).await };
        let (now, mut open) = (entry::now(), Vec::new());
        for ((index, wish, mark), sight) in asked.into_iter().zip(sights) {
            values[index] = shared.plain_hit(names[index], sight.as_ref(), wish, mark, ttl, now);
            if values[index].is_none() {
                open.push(Open { index, sight, wish });
            }
        }
        shared.store.stats.hits.increment((asked_names.len() - open.len()) as u64);

        let load_some = |indices: Vec<usize>| {
            let mut seen = HashSet::new();
            let loading = load(
                indices.iter().map(|index| &ids[*index]).filter(|id| seen.insert(*id)).cloned().collect(),
            );
            async move {
                let found: HashMap<I, T> = loading.await?.into_iter().collect();
                Ok(indices.into_iter().map(|index| found.get(&ids[index]).cloned()).collect())
            }
        };
        Reading::new(shared, &names, ttl, values).finish(open, load_some).await
    }
}
