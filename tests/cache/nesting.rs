//! Loaders that read the cache themselves.

use std::time::Duration;

use unstale_cache::{CacheConfig, LocalConfig};
use unstale_core::Intent;
use unstale_harness::{DEADLINE, Proxy, Redis, eventually};
use unstale_tests::MeteredCache;

use crate::support::{Row, Site, TTL, patient};

async fn soon<F: Future>(read: F) -> F::Output {
    tokio::time::timeout(DEADLINE, read).await.expect("it should not wait for itself")
}

#[tokio::test]
async fn a_loader_does_not_store_what_the_local_tier_has_yet_to_drop() {
    let server = Redis::start().await;
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    let local = LocalConfig { max_staleness: Duration::from_secs(8), ..Default::default() };
    let cache = MeteredCache::new(&proxy.reroute(&site.url), CacheConfig { local: Some(local), ..patient() });
    let (part, page) = (site.key("part", &["tag"]), site.key("page", &["tag"]));
    row.read_locally(&cache, &part).await;
    // From its next heartbeat on, the tracking connection hears nothing.
    proxy.hold_replies_to("HELLO");
    eventually("a heartbeat", || async { proxy.was_triggered() }).await;

    row.set(2);
    site.invalidate(Intent::tag(site.name("tag"))).await;
    cache.get_or_load(&page, TTL, || cache.get_or_load(&part, TTL, || row.load())).await.unwrap();
    assert_eq!(site.cache().get_or_load(&page, TTL, || async { Err("a miss") }).await, Ok(Some(2)));
}

#[tokio::test]
async fn a_batch_loader_may_read_a_key_of_its_own_batch() {
    let site = Site::standalone().await;
    let (cache, row, key) = (site.cache(), Row::new(7), |id: &u32| site.key(&id.to_string(), &[]));
    let load = |ids: Vec<u32>| async {
        let through = site.key("through", &[]);
        let parent =
            cache.get_or_load(&through, TTL, || async { Ok::<_, ()>(row.read(&cache, &key(&1)).await) });
        let parent = parent.await?.unwrap();
        Ok::<_, ()>(ids.into_iter().map(move |id| (id, parent)))
    };
    assert_eq!(soon(cache.get_or_load_many(&[1, 2], key, TTL, load)).await, Ok(vec![Some(7); 2]));
    assert_eq!(cache.count("fills_total", "stored"), 3);
}

#[tokio::test]
async fn a_load_that_hangs_gives_up_its_turn() {
    let server = Redis::start().await;
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    proxy.cut();
    let config = CacheConfig { max_unleased_loads: 1, max_load: Duration::from_millis(100), ..patient() };
    let cache = MeteredCache::new(&proxy.reroute(&site.url), config);
    // It holds the only turn, and waits for a task that needs one.
    let load = || row.spawn_read(&cache, &site.key("part", &[]));
    assert_eq!(soon(cache.get_or_load(&site.key("page", &[]), TTL, load)).await.unwrap(), Some(1));
}
