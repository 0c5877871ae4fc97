//! `refresh`, and refreshing ahead of expiry.

use unstale_cache::CacheConfig;
use unstale_core::Intent;
use unstale_harness::eventually;
use unstale_tests::MeteredCache;

use crate::support::{Ending, Row, Site, TTL, patient};

on_every_topology!(
    refresh_replaces_the_entry_and_any_load,
    one_reader_reloads_ahead_while_the_others_hit,
    a_delete_cancels_a_reload_ahead,
    a_reload_ahead_that_fails_is_still_a_hit,
);

async fn refresh_replaces_the_entry_and_any_load(site: Site) {
    let cache = site.cache();
    for (name, tags) in [("plain", &[][..]), ("tagged", &["tag"])] {
        let (row, key) = (Row::new(1), site.key(name, tags));
        let slow = row.hold(&cache, &key).await;
        for version in [2, 3] {
            row.set(version);
            assert_eq!(cache.refresh(&key, TTL, || row.load()).await, Ok(Some(version)));
        }
        slow.go_on().await;
        assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(3), 3));

        row.set(4);
        assert_eq!(cache.refresh(&key, TTL, || async { Err::<u32, _>("down") }).await, Err("down"));
        assert_eq!(row.read(&cache, &key).await, Some(4), "the old value is gone all the same");
    }
}

/// Stores version 1 so that it is due at once, though it lives long.
async fn due_entry(site: &Site) -> (MeteredCache, Row) {
    let eager = site.cache_with(CacheConfig { refresh_ahead: 0.999_999_999, ..patient() });
    let row = Row::new(1);
    row.read(&eager, &site.key("row", &["tag"])).await;
    row.set(2);
    (site.cache(), row)
}

async fn one_reader_reloads_ahead_while_the_others_hit(site: Site) {
    let ((cache, row), key) = (due_entry(&site).await, site.key("row", &["tag"]));
    let reloader = row.hold(&cache, &key).await;
    for cache in [&cache, &site.cache()] {
        assert_eq!((row.read(cache, &key).await, row.loads()), (Some(1), 2));
    }
    assert_eq!(reloader.go_on().await, Some(2));
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(2), 2));
    assert_eq!(cache.count("refreshes_ahead_total", "default"), 1);
}

async fn a_delete_cancels_a_reload_ahead(site: Site) {
    for intent in [Intent::key(site.name("row")), Intent::tag(site.name("tag"))] {
        site.invalidate(Intent::key(site.name("row"))).await;
        let ((cache, row), key) = (due_entry(&site).await, site.key("row", &["tag"]));
        let reloader = row.hold(&cache, &key).await;
        row.set(3);
        site.invalidate(intent).await;
        reloader.go_on().await;
        assert_eq!(row.read(&cache, &key).await, Some(3));
    }
}

async fn a_reload_ahead_that_fails_is_still_a_hit(site: Site) {
    let ((cache, row), key) = (due_entry(&site).await, site.key("row", &["tag"]));
    assert_eq!(row.hold(&cache, &key).await.end(Ending::Fail).await, Some(Ok(Some(1))));
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(1), 2));
    assert!(site.ttl(&site.name("row")).await <= TTL, "and it still expires");
}

#[tokio::test]
async fn a_key_in_the_local_tier_is_refreshed_ahead_too() {
    let site = Site::standalone().await;
    let config = CacheConfig { refresh_ahead: 0.9997, ..crate::support::with_local_tier() };
    let (cache, row, key) = (site.cache_with(config), Row::new(1), site.key("row", &[]));
    row.read_locally(&cache, &key).await;
    row.set(2);
    eventually("the reload", || async { row.read(&cache, &key).await == Some(2) }).await;
    assert_eq!(cache.count("reads_total", "miss"), 1);
}
