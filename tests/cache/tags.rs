use std::time::Duration;

use unstale_cache::{CacheConfig, Tagged};
use unstale_core::Intent;
use unstale_harness::{Redis, eventually};
use unstale_redis::Throttle;

use crate::support::{Row, Site, TTL, patient};

on_every_topology!(
    any_of_its_tags_invalidates_an_entry,
    an_evicted_tag_is_a_miss_and_revives_nothing,
    a_tag_outlives_its_entries_and_then_goes,
);

async fn any_of_its_tags_invalidates_an_entry(site: Site) {
    let (cache, row, bystander) = (site.cache(), Row::new(1), Row::new(1));
    let (key, other) = (site.key("row", &["a", "b"]), site.key("other", &["c"]));
    row.read(&cache, &key).await;
    bystander.read(&cache, &other).await;
    for (version, tag) in [(2, "a"), (3, "b")] {
        row.set(version);
        assert_eq!(row.read(&cache, &site.key("row", &["b", "a", "b"])).await, Some(version - 1));
        site.invalidate(Intent::tag(site.name(tag))).await;
        assert_eq!(row.read(&cache, &key).await, Some(version));
    }
    bystander.read(&cache, &other).await;
    assert_eq!(bystander.loads(), 1);

    for (version, tags) in [(4, &["a"][..]), (5, &[]), (6, &["c"])] {
        row.set(version);
        assert_eq!(row.read(&cache, &site.key("row", tags)).await, Some(version), "other tags are a miss");
    }
}

async fn an_evicted_tag_is_a_miss_and_revives_nothing(site: Site) {
    let (cache, row, key, tag) = (site.cache(), Row::new(1), site.key("row", &["tag"]), site.tag_key("tag"));
    let evict: &[&str] = &["DEL", &tag];
    let overwrite: &[&str] = &["SET", &tag, "another client's"];
    row.read(&cache, &key).await;
    for (round, harm) in (1..).zip([evict, overwrite, overwrite]) {
        site.query::<()>(harm).await;
        assert_eq!((row.read(&cache, &key).await, row.loads()), (Some(round), 2 * round as usize));

        row.set(round + 1);
        site.invalidate(Intent::tag(site.name("tag"))).await;
        // Other entries bring the tag back, before and after it is lost again.
        Row::new(1).read(&cache, &site.key("neighbour", &["tag"])).await;
        site.query::<()>(harm).await;
        Row::new(1).read(&cache, &site.key("neighbour", &["tag"])).await;
        assert_eq!(row.read(&cache, &key).await, Some(round + 1));
    }
}

async fn a_tag_outlives_its_entries_and_then_goes(site: Site) {
    let short = Duration::from_millis(500);
    let (cache, row) = (site.cache_with(CacheConfig { lease: short, ..patient() }), Row::new(1));
    cache.get_or_load(&site.key("brief", &["passing", "lasting"]), short, || row.load()).await.unwrap();
    row.read(&cache, &site.key("long", &["lasting"])).await;
    cache.get_or_load(&site.key("late", &["lasting"]), short, || row.load()).await.unwrap();

    let exists = async |tag| site.query::<bool>(&["EXISTS", &site.tag_key(tag)]).await;
    eventually("the unused tag to expire", || async { !exists("passing").await }).await;
    assert!(site.ttl(&site.tag_key("lasting")).await > site.ttl(&site.name("long")).await);
}

#[tokio::test]
#[ignore = "slow: fills a million entries"]
async fn a_million_entries_go_with_one_delete() {
    const ENTRIES: u32 = 1_000_000;
    let server = Redis::builder().config("save \"\"").start().await;
    let site = Site::at(server.url());
    let (cache, key) = (site.cache(), |id: &u32| Tagged::new(id.to_string(), ["all"]));
    let load = |version| {
        move |ids: Vec<u32>| async move { Ok::<_, !>(ids.into_iter().map(move |id| (id, version))) }
    };
    assert_eq!(cache.warm(0..ENTRIES, key, TTL, 4, load(1)).await.unwrap().cached, ENTRIES as usize);
    assert_eq!(server.query::<u32>(&["DBSIZE"]).await, ENTRIES + 1);
    assert!(
        server.query::<u32>(&["MEMORY", "USAGE", "unstale:tag:all"]).await < 200,
        "the tag lists no entries"
    );

    let sample: Vec<_> = (0..ENTRIES).step_by(100).collect();
    assert_eq!(
        cache.get_or_load_many(&sample, key, TTL, load(2)).await.unwrap(),
        vec![Some(1); sample.len()]
    );
    assert_eq!(site.redis.apply(&Intent::tag("all"), &Throttle::unlimited()).await, Ok(1));
    assert_eq!(
        cache.get_or_load_many(&sample, key, TTL, load(2)).await.unwrap(),
        vec![Some(2); sample.len()]
    );
}
