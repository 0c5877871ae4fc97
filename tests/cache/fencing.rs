//! No load that began before a delete survives it.

use unstale_core::Intent;

use crate::support::{Row, Site, patient, wait_waiting, with_local_tier};

on_every_topology!(
    a_load_from_before_a_delete_is_neither_shared_nor_stored,
    a_fenced_load_leaves_nothing_even_if_nobody_else_reads,
    readers_that_saw_the_lease_share_its_load,
);

fn intents(site: &Site, name: &str) -> [Intent; 3] {
    [Intent::key(site.name(name)), Intent::tag(site.name("tag")), Intent::prefix(site.name(name))]
}

async fn a_load_from_before_a_delete_is_neither_shared_nor_stored(site: Site) {
    let (plain, local) = (site.cache(), site.cache_with(with_local_tier()));
    local.wait_connected(true).await;
    for (cache, is_local) in [(&plain, false), (&local, true)] {
        for old in [1, 0] {
            for intent in intents(&site, "row") {
                site.invalidate(Intent::key(site.name("row"))).await;
                cache.forget_local(&Intent::key(site.name("row")));
                let (row, key) = (Row::new(old), site.key("row", &["tag"]));
                let a = row.hold(cache, &key).await;
                row.set(2);
                site.invalidate(intent.clone()).await;

                let b = row.hold(cache, &key).await;
                assert_eq!(a.go_on().await, (old > 0).then_some(old), "A gets what it loaded");
                let c = row.spawn_read(cache, &key);
                wait_waiting(cache, 1).await;
                assert_eq!((b.go_on().await, c.await.unwrap()), (Some(2), Some(2)), "{intent:?}");
                let last =
                    if is_local { row.read_locally(cache, &key).await } else { row.read(cache, &key).await };
                assert_eq!((last, row.loads()), (Some(2), 2), "{intent:?}");
            }
        }
        assert_eq!(cache.count("fills_total", "fenced"), 6);
    }
}

async fn a_fenced_load_leaves_nothing_even_if_nobody_else_reads(site: Site) {
    let cache = site.cache();
    for intent in intents(&site, "row") {
        site.invalidate(Intent::key(site.name("row"))).await;
        let (row, key) = (Row::new(1), site.key("row", &["tag"]));
        let a = row.hold(&cache, &key).await;
        row.set(2);
        site.invalidate(intent.clone()).await;
        a.go_on().await;
        assert_eq!(row.read(&cache, &key).await, Some(2), "{intent:?}");
    }
}

async fn readers_that_saw_the_lease_share_its_load(site: Site) {
    let (cache, row, key) = (site.cache_with(patient()), Row::new(1), site.key("row", &[]));
    let holder = row.hold(&cache, &key).await;
    let early = row.spawn_read(&cache, &key);
    wait_waiting(&cache, 1).await;
    row.set(2);
    site.invalidate(Intent::key(site.name("row"))).await;
    assert_eq!(row.read(&cache, &key).await, Some(2));

    // It began before the write, so the old value is a right answer.
    assert_eq!((holder.go_on().await, early.await.unwrap()), (Some(1), Some(1)));
    assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(2), 2));
}
