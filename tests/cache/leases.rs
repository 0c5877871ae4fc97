//! One load for each key, however its holder ends.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use unstale_cache::{CacheConfig, Tagged};
use unstale_core::Intent;
use unstale_harness::{Process, Scratch, eventually, workspace_binary};

use crate::support::{Ending, Row, Site, TTL, in_time, patient, wait_waiting};

on_every_topology!(
    a_thousand_readers_in_four_processes_load_once,
    one_waiter_takes_over_from_a_holder_that_gives_up,
    one_waiter_takes_over_from_a_holder_that_is_killed,
    a_former_holder_cannot_touch_the_new_lease,
    a_load_of_ten_lease_lives_is_the_only_one_and_is_stored,
);

fn readers(site: &Site, count: usize, folder: &Scratch) -> Process {
    let mut command = Command::new(workspace_binary("readers"));
    command.args([&site.url, &site.name("row"), &count.to_string()]).arg(folder.join("gate"));
    Process::spawn("readers", command)
}

async fn a_thousand_readers_in_four_processes_load_once(site: Site) {
    let folder = Scratch::new("readers");
    let processes = [(); 4].map(|()| readers(&site, 250, &folder));
    for process in &processes {
        process.wait_for_log("all have missed").await;
    }
    folder.write("gate", "");
    let holder = processes.iter().find(|process| process.log().contains("loading")).unwrap().pid();
    let mut log = String::new();
    for process in &processes {
        assert!(process.wait().await.success());
        log += &process.log();
    }
    assert_eq!((log.matches("loading").count(), log.matches(&format!("read {holder}\n")).count()), (1, 1000));
}

async fn one_waiter_takes_over_from_a_holder_that_gives_up(site: Site) {
    let (near, far) = (site.cache(), site.cache());
    for ending in [Ending::Fail, Ending::Panic, Ending::Cancel] {
        let (row, key) = (Row::new(1), site.key(&format!("{ending:?}"), &[]));
        let holder = row.hold(&near, &key).await;
        let waiters: Vec<_> =
            (0..100).flat_map(|_| [&near, &far]).map(|cache| row.spawn_read(cache, &key)).collect();
        wait_waiting(&near, 100).await;
        wait_waiting(&far, 100).await;

        assert_eq!(holder.end(ending).await, (ending == Ending::Fail).then_some(Err("the load failed")));
        assert!(join_all(waiters).await.into_iter().all(|value| value.unwrap() == Some(1)));
        assert_eq!(row.loads(), 2, "{ending:?}");
    }
}

async fn one_waiter_takes_over_from_a_holder_that_is_killed(site: Site) {
    let folder = Scratch::new("readers");
    let holder = readers(&site, 1, &folder);
    holder.wait_for_log("loading").await;
    let (cache, row, key) = (site.cache(), Row::new(1), site.key("row", &["row"]));
    let waiters: Vec<_> = (0..200).map(|_| row.spawn_read(&cache, &key)).collect();
    wait_waiting(&cache, 200).await;

    holder.kill();
    assert!(join_all(waiters).await.into_iter().all(|value| value.unwrap() == Some(1)));
    assert_eq!(row.loads(), 1);
}

async fn a_former_holder_cannot_touch_the_new_lease(site: Site) {
    let hasty = site.cache_with(CacheConfig { lease: Duration::from_millis(900), ..patient() });
    let (cache, key) = (site.cache(), site.key("row", &[]));
    for ending in [Ending::Return, Ending::Fail, Ending::Cancel] {
        site.invalidate(Intent::key(site.name("row"))).await;
        let row = Row::new(1);
        let former = row.hold(&hasty, &key).await;
        site.invalidate(Intent::key(site.name("row"))).await;
        let holder = row.hold(&cache, &key).await;
        let lease = site.bytes("row").await;

        // Long enough for a renewal.
        tokio::time::sleep(Duration::from_millis(400)).await;
        former.end(ending).await;
        // In the same slot, so it follows the release on the same connection.
        Row::new(1).read(&hasty, &Tagged::new(format!("{{{}}}{ending:?}", site.name("row")), [""; 0])).await;
        assert_eq!(site.bytes("row").await, lease, "{ending:?}");
        assert!(site.ttl(&site.name("row")).await > TTL / 2, "{ending:?}");
        holder.go_on().await;
    }
}

async fn a_load_of_ten_lease_lives_is_the_only_one_and_is_stored(site: Site) {
    let lease = Duration::from_millis(1400);
    let (cache, other) = (site.cache_with(CacheConfig { lease, ..patient() }), site.cache());
    let (row, key) = (Row::new(1), site.key("row", &["tag"]));
    // The tag is made for an entry of this TTL, so it too has to be renewed.
    let slow = cache.get_or_load(&key, 3 * lease, || async {
        let waiter = row.spawn_read(&other, &key);
        tokio::time::sleep(10 * lease).await;
        assert!(!waiter.is_finished());
        row.load().await
    });
    assert_eq!(slow.await, Ok(Some(1)));
    assert_eq!((row.read(&other, &key).await, row.loads()), (Some(1), 1));
    assert_eq!(cache.count("fills_total", "stored"), 1);
}

#[tokio::test]
async fn a_load_that_hangs_gives_way() {
    let site = Site::standalone().await;
    let short = Duration::from_millis(300);
    let (row, key) = (Row::new(1), site.key("row", &[]));
    let _hung =
        row.hold(&site.cache_with(CacheConfig { lease: short, max_load: short, ..patient() }), &key).await;
    row.set(2);
    assert_eq!(in_time(row.read(&site.cache(), &key)).await, Some(2));
}

#[tokio::test]
async fn readers_do_not_queue_for_ever_behind_loads_that_fail() {
    let site = Site::standalone().await;
    let (cache, key) = (site.cache(), site.key("row", &[]));
    let fail = || async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        Err::<u32, _>("the database is down")
    };
    let results = in_time(join_all((0..200).map(|_| cache.get_or_load(&key, TTL, fail)))).await;
    assert!(results.iter().all(Result::is_err));
    assert!(cache.count("reads_total", "miss") < 100, "most stop taking turns");
    eventually("the last lease to be given back", || async { site.bytes("row").await.is_none() }).await;
}
