use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use unstale_core::Intent;
use unstale_redis::Redis;

use crate::audit::Auditor;
use crate::entry::{self, Kind, Sight};
use crate::flights::Flights;
use crate::key::Name;
use crate::limit::Limit;
use crate::local::{Local, Mark};
use crate::reading::{Open, Reading, Wish};
use crate::stats::Stats;
use crate::store::Store;
use crate::{CacheConfig, CacheKey, ConfigError, codec, nesting};

/// Reads through Redis. Clones share everything; make one for each process.
///
/// Its keys must be read only through it. Anyone may delete them.
#[derive(Clone)]
pub struct Cache(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub config: CacheConfig,
    pub store: Store,
    pub flights: Flights,
    pub limit: Limit,
    pub local: Option<Local>,
    pub auditor: Option<Arc<Auditor>>,
}

impl Cache {
    /// Checks the settings, and registers the metrics, so install their recorder first. Redis need not be up.
    /// With a local tier it needs a Tokio runtime, for a task that ends with the last clone.
    pub fn new(redis: Redis, config: CacheConfig) -> Result<Self, ConfigError> {
        config.validate()?;
        let store = Store::new(redis, Stats::new(&config.name));
        Ok(Self(Arc::new(Shared {
            flights: Flights::default(),
            limit: Limit::new(config.max_unleased_loads, config.max_load),
            local: config.local.clone().map(|local| Local::start(local, store.clone())),
            auditor: config
                .audit
                .clone()
                .map(|audit| Auditor::new(audit, config.name.clone(), store.clone())),
            store,
            config,
        })))
    }

    /// The cached value, or else what `load` returns, which is then kept for at most `ttl`. `None` is kept
    /// too, for at most [`absent_ttl`](CacheConfig::absent_ttl).
    ///
    /// Of all the readers that miss a key, in all processes, one loads and the others wait for it. If the key
    /// is deleted meanwhile, the value is returned but not stored. The only error is that of this call's own
    /// `load`: if Redis fails, the value is loaded.
    ///
    /// `load` must read what is committed when it is called, and not, say, the snapshot of a transaction that
    /// began before.
    pub async fn get_or_load<T, E, F>(
        &self,
        key: &(impl CacheKey + ?Sized),
        ttl: Duration,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        let (shared, name) = (&*self.0, key.cache_name());
        let (wish, mark) = match shared.begin(name) {
            Beginning::Hit(value) => return Ok(value),
            Beginning::Look(wish, mark) => (wish, mark),
        };
        let sight = shared.store.look(name).await;
        if let Some(value) = shared.plain_hit(name, sight.as_ref(), wish, mark, ttl, entry::now()) {
            shared.store.stats.hits.increment(1);
            return Ok(value);
        }
        // Boxed, so that a hit does not carry this much larger future around.
        Box::pin(self.finish(name, ttl, Open { index: 0, sight, wish }, load)).await
    }

    /// Replaces the entry with what `load` returns, and cancels any load that is under way. Call it after the
    /// commit. This is the safe form of write-through: the value is read under a lease, so writers that race
    /// can't leave the older one behind.
    ///
    /// It does not take the place of the intent, since the process may die first.
    pub async fn refresh<T, E, F>(
        &self,
        key: &(impl CacheKey + ?Sized),
        ttl: Duration,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        let name = key.cache_name();
        let sight = if name.tags.is_empty() { Some(Sight::default()) } else { self.0.store.look(name).await };
        let result = self.finish(name, ttl, Open { index: 0, sight, wish: Wish::Refresh }, load).await;
        self.forget_local(&Intent::key(name.key));
        result
    }

    /// Drops what `intent` covers from this process's local tier, without waiting for Redis to say so. Called
    /// after the inline delete, it lets this process read its own write.
    pub fn forget_local(&self, intent: &Intent) {
        if let Some(local) = &self.0.local {
            local.forget(intent);
        }
    }

    async fn finish<T, E, F>(
        &self,
        name: Name<'_>,
        ttl: Duration,
        open: Open,
        load: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        let mut load = Some(load);
        let load_one = move |_| {
            let loading = load.take().expect("a key is loaded once")();
            async { Ok(vec![loading.await?]) }
        };
        let (mut values, _) =
            Reading::new(&self.0, &[name], ttl, vec![None]).finish(vec![open], load_one).await?;
        Ok(values.remove(0))
    }
}

pub(crate) enum Beginning<T> {
    Hit(T),
    Look(Wish, Option<Mark>),
}

impl Shared {
    /// What a read does before it asks Redis.
    pub fn begin<T: DeserializeOwned>(&self, name: Name) -> Beginning<T> {
        if self.auditor.as_ref().is_some_and(|auditor| auditor.samples()) {
            return Beginning::Look(Wish::Audit, None);
        }
        let Some(local) = &self.local else { return Beginning::Look(Wish::Read, None) };
        // What a loader reads is stored, so it must not be even briefly stale.
        let mark = if nesting::is_in_loader() { None } else { local.mark(name) };
        match mark.and_then(|mark| local.get(name.key, mark)) {
            Some(value) => {
                self.store.stats.local_hits.increment(1);
                Beginning::Hit(value)
            }
            None => Beginning::Look(Wish::Read, mark),
        }
    }

    /// The value, if there is nothing more to do than to return it.
    pub fn plain_hit<T: DeserializeOwned>(
        &self,
        name: Name,
        sight: Option<&Sight>,
        wish: Wish,
        mark: Option<Mark>,
        ttl: Duration,
        now: i64,
    ) -> Option<T> {
        let entry = sight?.current().filter(|entry| entry.head.kind == Kind::Value && wish == Wish::Read)?;
        let time_left = entry.time_left(now)?;
        let value = codec::decode(entry.payload)?;
        if let (Some(local), Some(mark)) = (&self.local, mark) {
            local.insert(name.key, mark, entry.payload, time_left.min(ttl));
        }
        Some(value)
    }
}
