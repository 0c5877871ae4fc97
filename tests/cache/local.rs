//! The local tier.

use std::time::Duration;

use tokio::time::sleep;
use unstale_cache::{CacheConfig, LocalConfig, RedisConfig, Tagged};
use unstale_core::Intent;
use unstale_harness::{Ca, Cluster, DEADLINE, Proxy, Redis, Sentinel, eventually};
use unstale_tests::MeteredCache;

use crate::support::{Row, Site, TTL, patient, with_local_tier};

/// The default `max_staleness`. The tests sleep for it, since it is the promise.
const BOUND: Duration = Duration::from_secs(1);

on_every_topology!(it_hears_of_deletes_by_key_tag_and_prefix);

async fn it_hears_of_deletes_by_key_tag_and_prefix(site: Site) {
    let only_ours =
        LocalConfig { prefixes: vec![site.name("r").into(), site.name("row").into()], ..Default::default() };
    let caches =
        [with_local_tier(), CacheConfig { local: Some(only_ours), ..patient() }].map(|c| site.cache_with(c));
    let (row, key) = (Row::new(1), site.key("row", &["tag"]));
    let intents =
        [Intent::key(site.name("row")), Intent::tag(site.name("tag")), Intent::prefix(site.name("ro"))];
    for (old, intent) in (1..).zip(intents) {
        for cache in &caches {
            assert_eq!(row.read_locally(cache, &key).await, Some(old));
        }
        row.set(old + 1);
        site.invalidate(intent).await;
        sleep(BOUND).await;
        for cache in &caches {
            assert_eq!(row.read(cache, &key).await, Some(old + 1));
        }
    }

    let local_hits = caches[1].count("reads_total", "local_hit");
    for _ in 0..20 {
        row.read(&caches[1], &site.key("outside the prefixes", &[])).await;
    }
    assert_eq!(caches[1].count("reads_total", "local_hit"), local_hits);
}

#[tokio::test]
async fn it_works_over_tls_with_a_private_ca_and_a_password() {
    let ca = Ca::new();
    let cluster = Redis::builder().tls(&ca).password().cluster(0).await;
    let mut settings = RedisConfig::new(cluster.url());
    (settings.ca_pem, settings.timeout) = (Some(std::fs::read(ca.path()).unwrap()), DEADLINE);
    let (cache, row) = (MeteredCache::with_settings(settings, with_local_tier()), Row::new(1));
    let key = Tagged::new("row", ["tag"]);
    for (old, name) in (1..).zip(["row", "unstale:tag:tag"]) {
        assert_eq!(row.read_locally(&cache, &key).await, Some(old));
        row.set(old + 1);
        cluster.owner(name).await.run(&["DEL", name]).await;
        sleep(BOUND).await;
        assert_eq!(row.read(&cache, &key).await, Some(old + 1));
    }
    assert_eq!((row.loads(), cache.count("errors_total", "redis")), (3, 0));
}

/// Version 1 in the local tier of a cache that reaches Redis through a proxy.
async fn behind_a_proxy(server: &Redis) -> (Site, Proxy, MeteredCache, Row) {
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    let cache = MeteredCache::with_timeout(&proxy.reroute(&site.url), with_local_tier(), BOUND);
    row.read_locally(&cache, &site.key("row", &[])).await;
    (site, proxy, cache, row)
}

#[tokio::test]
async fn it_stops_serving_when_its_link_fails_and_returns_empty() {
    let server = Redis::start().await;
    let faults: [fn(&Proxy); 3] = [Proxy::cut, Proxy::stall, Proxy::hold_replies];
    let tries = faults.map(async |fault| {
        let (site, proxy, cache, row) = behind_a_proxy(&server).await;
        let (key, bystander, untouched) = (site.key("row", &[]), Row::new(1), site.key("untouched", &[]));
        bystander.read_locally(&cache, &untouched).await;
        fault(&proxy);
        row.set(2);
        site.invalidate(Intent::key(site.name("row"))).await;
        sleep(BOUND).await;
        assert_eq!(row.read(&cache, &key).await, Some(2));

        cache.wait_connected(false).await;
        // Loses the message for good.
        proxy.cut_open();
        proxy.resume();
        cache.wait_connected(true).await;
        let local_hits = cache.count("reads_total", "local_hit");
        bystander.read(&cache, &untouched).await;
        assert_eq!(row.read(&cache, &key).await, Some(2));
        assert_eq!(cache.count("reads_total", "local_hit"), local_hits);
        assert_eq!(row.read_locally(&cache, &key).await, Some(2));
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn the_bound_holds_while_a_heartbeat_is_still_being_waited_for() {
    let server = Redis::start().await;
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    let local = LocalConfig { max_staleness: BOUND / 4, ..Default::default() };
    let config = CacheConfig { local: Some(local), ..patient() };
    let (cache, key) =
        (MeteredCache::with_timeout(&proxy.reroute(&site.url), config, BOUND), site.key("row", &[]));
    row.read_locally(&cache, &key).await;
    proxy.stall();
    row.set(2);
    site.invalidate(Intent::key(site.name("row"))).await;
    sleep(BOUND / 4).await;
    assert_eq!(row.read(&cache, &key).await, Some(2));
}

#[tokio::test]
async fn a_message_that_overtakes_the_read_is_not_missed() {
    let server = Redis::start().await;
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    let (cache, key) =
        (MeteredCache::new(&proxy.reroute(&site.url), with_local_tier()), site.key("row", &[]));
    row.read(&site.cache(), &key).await;
    cache.wait_connected(true).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;

    proxy.hold_replies_to(site.name("row"));
    let slow = row.spawn_read(&cache, &key);
    eventually("Redis to answer the read", || async { server.info("keyspace_hits").await.unwrap() == "1" })
        .await;
    row.set(2);
    site.invalidate(Intent::key(site.name("row"))).await;
    sleep(BOUND).await;
    proxy.resume();
    assert_eq!(slow.await.unwrap(), Some(1));
    assert_eq!(row.read(&cache, &key).await, Some(2));
}

#[tokio::test]
async fn a_process_can_read_its_own_writes_before_the_message_comes() {
    let server = Redis::start().await;
    let (site, proxy, row) = (Site::at(server.url()), Proxy::to(server.port()), Row::new(1));
    let local = LocalConfig { max_staleness: 8 * BOUND, ..Default::default() };
    let cache = MeteredCache::new(&proxy.reroute(&site.url), CacheConfig { local: Some(local), ..patient() });
    let key = site.key("row", &["tag"]);
    cache.wait_connected(true).await;
    // From its next heartbeat on, the tracking connection hears nothing.
    proxy.hold_replies_to("HELLO");
    eventually("a heartbeat", || async { proxy.was_triggered() }).await;

    let intents =
        [Intent::key(site.name("row")), Intent::tag(site.name("tag")), Intent::prefix(site.name("ro"))];
    for (version, intent) in (2..).zip(intents) {
        row.read_locally(&cache, &key).await;
        row.set(version);
        site.invalidate(intent.clone()).await;
        cache.forget_local(&intent);
        assert_eq!(row.read(&cache, &key).await, Some(version));
    }
    row.read_locally(&cache, &key).await;
    row.set(9);
    cache.refresh(&key, TTL, || row.load()).await.unwrap();
    assert_eq!(row.read(&cache, &key).await, Some(9));
}

#[tokio::test]
async fn a_flush_empties_it() {
    let server = Redis::start().await;
    let (site, _proxy, cache, row) = behind_a_proxy(&server).await;
    row.set(2);
    server.run(&["FLUSHALL"]).await;
    sleep(BOUND).await;
    assert_eq!(row.read(&cache, &site.key("row", &[])).await, Some(2));
}

#[tokio::test]
async fn it_follows_a_sentinel_failover() {
    let sentinel = Sentinel::start().await;
    let site = Site::behind(&sentinel);
    let (cache, row, key) = (site.cache_with(with_local_tier()), Row::new(1), site.key("row", &[]));
    row.read_locally(&cache, &key).await;
    // The old primary stays up, and goes on answering heartbeats.
    let primary = sentinel.failover().await;
    row.set(2);
    primary.run(&["DEL", &site.name("row")]).await;
    sleep(BOUND).await;
    assert_eq!(row.read(&cache, &key).await, Some(2));
    assert_eq!(row.read_locally(&cache, &key).await, Some(2));
}

#[tokio::test]
async fn it_follows_a_cluster_failover() {
    let cluster = Cluster::with_replicas().await;
    let site = Site::at(cluster.url());
    let (cache, row, key) = (site.cache_with(with_local_tier()), Row::new(1), site.key("row", &["tag"]));
    row.read_locally(&cache, &key).await;
    let primary = cluster.failover(cluster.owner(&site.name("row")).await).await;
    for version in [2, 3] {
        row.set(version);
        primary.run(&["DEL", &site.name("row")]).await;
        sleep(BOUND).await;
        assert_eq!(row.read(&cache, &key).await, Some(version));
        assert_eq!(row.read_locally(&cache, &key).await, Some(version));
    }
}

#[tokio::test]
async fn it_does_not_trust_a_primary_whose_cluster_is_down() {
    let cluster = Cluster::start().await;
    let site = Site::at(cluster.url());
    let (cache, row, key) = (site.cache_with(with_local_tier()), Row::new(1), site.key("row", &[]));
    row.read_locally(&cache, &key).await;
    // It now answers as one does that is cut off from the others.
    let (primary, slot) = (cluster.owner(&site.name("row")).await, cluster.slot(&site.name("row")).await);
    primary.run(&["CONFIG", "SET", "cluster-require-full-coverage", "yes"]).await;
    primary.run(&["CLUSTER", "DELSLOTS", &slot.to_string()]).await;
    row.set(2);
    cache.wait_connected(false).await;
    assert_eq!(row.read(&cache, &key).await, Some(2));
}
