//! Reads while Redis is down, slow, full or moving.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use unstale_cache::{CacheConfig, Tagged};
use unstale_core::Intent;
use unstale_harness::{Cluster, Keyspace, Proxy, Redis, Sentinel, eventually};
use unstale_tests::MeteredCache;

use crate::support::{Row, Site, TTL, in_time, patient};

const TIMEOUT: Duration = Duration::from_millis(500);

fn hasty(url: &str) -> MeteredCache {
    MeteredCache::with_timeout(url, CacheConfig { max_unleased_loads: 4, ..Default::default() }, TIMEOUT)
}

async fn wait_caching(cache: &MeteredCache, key: &Tagged) {
    let row = Row::new(1);
    eventually("a hit", || async {
        let loads = row.loads();
        row.read(cache, key).await;
        row.loads() == loads
    })
    .await;
}

/// A hundred readers all get their values, by four loads at a time.
async fn assert_bounded(cache: &MeteredCache, site: &Site) {
    let (started, running) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let read = async |id: u32| {
        let load = || async {
            assert!(running.fetch_add(1, SeqCst) < 4);
            started.fetch_add(1, SeqCst);
            eventually("four loads at once", || async { started.load(SeqCst) >= 4 }).await;
            tokio::time::sleep(Duration::from_millis(2)).await;
            running.fetch_sub(1, SeqCst);
            Ok::<_, ()>(id)
        };
        assert_eq!(cache.get_or_load(&site.name(id), TTL, load).await, Ok(id));
    };
    in_time(join_all((0..100).map(read))).await;
    assert_eq!(cache.count("reads_total", "bypass"), 100);
    assert!(cache.count("errors_total", "redis") >= 100);
}

#[tokio::test]
async fn loads_are_bounded_while_redis_is_dead() {
    let server = Redis::start().await;
    let (site, cache) = (Site::at(server.url()), hasty(&server.url()));
    server.kill();
    assert_bounded(&cache, &site).await;
    server.restart().await;
    wait_caching(&cache, &site.key("row", &["tag"])).await;
}

#[tokio::test]
async fn loads_are_bounded_while_redis_is_frozen() {
    let server = Redis::start().await;
    let (site, cache) = (Site::at(server.url()), hasty(&server.url()));
    server.freeze();
    assert_bounded(&cache, &site).await;
    server.thaw();
    wait_caching(&cache, &site.key("row", &["tag"])).await;
}

#[tokio::test]
async fn loads_are_bounded_while_redis_refuses_leases() {
    let server = Redis::start().await;
    let site = Site::at(server.url());
    let cache = site.cache_with(CacheConfig { max_unleased_loads: 4, ..patient() });
    let (row, key) = (Row::new(1), site.key("row", &[]));
    row.read(&cache, &key).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_bounded(&cache, &site).await;
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(1), 1), "hits go on");
}

#[tokio::test]
async fn loaders_that_read_the_cache_do_not_block_each_other() {
    let server = Redis::start().await;
    let (cache, row) = (hasty(&server.url()), Row::new(1));
    server.kill();
    let inner = || async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        cache.get_or_load("inner", TTL, || row.load()).await
    };
    let values = in_time(join_all((0..20).map(|_| cache.get_or_load("outer", TTL, inner)))).await;
    assert_eq!(values, [Ok(Some(1)); 20]);
}

#[tokio::test]
async fn a_silent_link_is_replaced_though_every_caller_gives_up_first() {
    let server = Redis::start().await;
    let (site, proxy) = (Site::at(server.url()), Proxy::to(server.port()));
    let (cache, row, key) = (hasty(&proxy.reroute(&site.url)), Row::new(1), site.key("row", &[]));
    wait_caching(&cache, &key).await;
    proxy.stall_open();
    eventually("a read within its caller's deadline", || timeout(TIMEOUT / 10, row.read(&cache, &key))).await;
}

#[tokio::test]
async fn a_tag_is_not_offered_twice() {
    let server = Redis::start().await;
    let (site, proxy) = (Site::at(server.url()), Proxy::to(server.port()));
    let (flaky, cache) = (MeteredCache::new(&proxy.reroute(&site.url), CacheConfig::default()), site.cache());
    let (row, key) = (Row::new(1), site.key("row", &["tag"]));
    // One reader makes the tag, and never hears so. Another stores an entry under it.
    proxy.hold_replies_to("PTTL");
    let unanswered = Row::new(1).spawn_read(&flaky, &site.key("other", &["tag"]));
    eventually("the tag to be made", || server.exists(site.tag_key("tag"))).await;
    row.read(&cache, &key).await;

    row.set(2);
    site.invalidate(Intent::tag(site.name("tag"))).await;
    proxy.cut_open();
    unanswered.await.unwrap();
    assert_eq!(row.read(&cache, &key).await, Some(2));
}

#[tokio::test]
async fn one_dead_shard_leaves_the_others_cached() {
    let cluster = Cluster::start().await;
    let (site, ids) = (Site::at(cluster.url()), (0..60).collect::<Vec<u32>>());
    let (cache, loaded) = (site.cache(), AtomicUsize::new(0));
    let load = |ids: Vec<u32>| {
        loaded.store(ids.len(), SeqCst);
        async { Ok::<_, ()>(ids.into_iter().map(|id| (id, id))) }
    };
    let read = async || cache.get_or_load_many(&ids, |id| site.name(id), TTL, load).await.unwrap();
    let values = read().await;
    let victim = &cluster.nodes()[1];
    let lost: usize = victim.query(&["DBSIZE"]).await;
    victim.kill();
    assert_eq!((read().await, loaded.load(SeqCst)), (values, lost));
}

#[tokio::test]
async fn a_lease_moves_with_its_slot() {
    let cluster = Cluster::start().await;
    let site = Site::at(cluster.url());
    let (cache, row, key, name) = (site.cache(), Row::new(1), site.key("row", &["tag"]), site.name("row"));
    let holder = row.hold(&cache, &key).await;
    let owner = cluster.owner(&name).await.port();
    let target = cluster.nodes().iter().find(|node| node.port() != owner).unwrap();
    let migration = cluster.begin_migration(cluster.slot(&name).await, target).await;
    assert!(migration.move_keys(10).await > 0);
    holder.go_on().await;
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(1), 1));
    migration.finish().await;
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(1), 1));
}

#[tokio::test]
async fn caching_goes_on_after_a_sentinel_primary_dies() {
    let sentinel = Sentinel::start().await;
    let site = Site::behind(&sentinel);
    let cache = hasty(&site.url);
    wait_caching(&cache, &site.key("before", &["tag"])).await;
    sentinel.primary().await.kill();
    wait_caching(&cache, &site.key("after", &["tag"])).await;
}
