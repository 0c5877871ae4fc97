//! What the docs show is what happens.

use unstale_cache::CacheConfig;
use unstale_harness::Redis;
use unstale_tests::{MeteredCache, races};

use crate::support::{Ending, Row, Site, with_local_tier};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_race_catches_the_usual_recipe_and_not_unstale() {
    let races = races::run().await;
    let table = races::table(&races);
    assert!(races.len() == 8 && races.iter().all(|race| race.is_as_expected()), "\n{table}");
    assert!(include_str!("../../docs/consistency.md").contains(&table), "the docs should show\n{table}");
}

#[test]
fn every_metric_and_label_is_documented() {
    let metrics = MeteredCache::new("redis://localhost", CacheConfig::default()).metrics();
    let series: Vec<_> = metrics.lines().filter_map(|line| line.strip_prefix("unstale_cache_")).collect();
    assert!(series.len() > 10);
    for line in series.iter().filter(|line| !line.starts_with("load_seconds_")) {
        let name = format!("`unstale_cache_{}`", line.split('{').next().unwrap());
        let row =
            include_str!("../../docs/cache.md").lines().find(|row| row.starts_with(&format!("| {name}")));
        let label =
            ["result=\"", "cause=\""].iter().find_map(|start| line.split_once(start)?.1.split('"').next());
        assert!(
            row.is_some_and(|row| label.is_none_or(|label| row.contains(&format!("`{label}`")))),
            "{line}"
        );
    }
}

#[tokio::test]
async fn the_listed_permissions_are_enough() {
    let docs = include_str!("../../docs/cache.md");
    let listed = docs.split("\n\n").find(|paragraph| paragraph.starts_with("The Redis user needs")).unwrap();
    let quoted = listed.split('`').skip(1).step_by(2);
    let rules: Vec<_> = quoted
        .map(
            |word| {
                if word.contains(':') { format!("~{word}") } else { format!("+{}", word.replace(' ', "|")) }
            },
        )
        .collect();
    let server =
        Redis::builder().config(&format!("user app on >secret ~cache* {}", rules.join(" "))).start().await;
    let site = Site::at(server.url().replace("://", "://app:secret@"));
    let (cache, row, key) = (site.cache_with(with_local_tier()), Row::new(1), site.key("row", &["tag"]));
    row.hold(&cache, &key).await.end(Ending::Fail).await;
    row.read_locally(&cache, &key).await;

    let eager = site.cache_with(CacheConfig { refresh_ahead: 0.999_999_999, ..Default::default() });
    for _ in 0..2 {
        row.read(&eager, &site.key("due", &[])).await;
    }
    assert_eq!(eager.count("fills_total", "stored"), 2);
    assert_eq!([&cache, &eager].map(|cache| cache.count("errors_total", "redis")), [0, 0]);
}
