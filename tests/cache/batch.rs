use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use unstale_cache::{Tagged, Warmed};
use unstale_core::Intent;
use unstale_harness::eventually;

use crate::support::{Ending, Row, Site, TTL, wait_waiting};

on_every_topology!(
    the_misses_are_loaded_in_one_call,
    keys_that_others_are_loading_are_waited_for,
    a_delete_fences_just_its_own_key,
    warming_keeps_to_its_concurrency,
);

/// A table whose row `id` holds `10 * id`, but for the multiples of 5, which are missing.
#[derive(Default)]
struct Table {
    calls: Mutex<Vec<Vec<u32>>>,
}

impl Table {
    fn row(id: u32) -> Option<u32> {
        (!id.is_multiple_of(5)).then_some(10 * id)
    }

    async fn load(&self, ids: Vec<u32>) -> Result<Vec<(u32, u32)>, !> {
        self.calls.lock().unwrap().push(ids.clone());
        Ok(ids.into_iter().rev().filter_map(|id| Some((id, Self::row(id)?))).collect())
    }

    fn take_calls(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

fn key(site: &Site, id: u32) -> Tagged {
    site.key(&id.to_string(), &[if id.is_multiple_of(2) { "even" } else { "odd" }])
}

async fn the_misses_are_loaded_in_one_call(site: Site) {
    let (cache, table) = (site.cache(), Table::default());
    let read = async |ids: &[u32]| {
        let values =
            cache.get_or_load_many(ids, |id| key(&site, *id), TTL, |ids| table.load(ids)).await.unwrap();
        assert_eq!(values, ids.iter().copied().map(Table::row).collect::<Vec<_>>());
        table.take_calls()
    };
    assert!(read(&[]).await.is_empty());
    assert_eq!(read(&[3, 5, 2, 3]).await, [[3, 5, 2]]);
    assert_eq!(read(&[1, 2, 3, 4, 5]).await, [[1, 4]]);
    site.invalidate(Intent::tag(site.name("even"))).await;
    assert_eq!(read(&[1, 2, 3, 4, 5]).await, [[2, 4]]);
    assert_eq!(Row::new(9).read(&cache, &key(&site, 4)).await, Some(40), "single reads share the entries");
    assert_eq!(Row::new(9).read(&cache, &key(&site, 5)).await, None);

    let many: Vec<_> = (100..2600).collect();
    assert_eq!(read(&many).await, [&many[..]]);
    assert!(read(&many).await.is_empty());
}

async fn keys_that_others_are_loading_are_waited_for(site: Site) {
    let (cache, table) = (site.cache(), Table::default());
    let kept = Row::new(10).hold(&site.cache(), &key(&site, 1)).await;
    let dropped = Row::new(20).hold(&cache, &key(&site, 2)).await;
    let read = cache.get_or_load_many(&[1, 2, 3], |id| key(&site, *id), TTL, |ids| table.load(ids));
    let others = async {
        wait_waiting(&cache, 1).await;
        assert_eq!(
            Row::new(9).read(&cache, &key(&site, 3)).await,
            Some(30),
            "its own are stored before it waits"
        );
        kept.go_on().await;
        dropped.end(Ending::Fail).await;
    };
    assert_eq!(tokio::join!(read, others).0.unwrap(), [Some(10), Some(20), Some(30)]);
    assert_eq!(table.take_calls(), [[3], [2]]);
}

async fn a_delete_fences_just_its_own_key(site: Site) {
    let (cache, table) = (site.cache(), Table::default());
    let key = |id: &u32| site.name(id);
    let failed =
        cache.get_or_load_many(&[1, 2], key, TTL, |_| async { Err::<[(u32, u32); 0], _>("down") }).await;
    assert_eq!(failed, Err("down"));
    eventually("the leases to be given back", || async {
        site.bytes("1").await.or(site.bytes("2").await).is_none()
    })
    .await;

    let overtaken = |ids| async {
        site.invalidate(Intent::key(site.name(2))).await;
        table.load(ids).await
    };
    assert_eq!(cache.warm([1, 2, 3], key, TTL, 1, overtaken).await, Ok(Warmed { cached: 2, unstored: 1 }));
    cache.get_or_load_many(&[1, 2, 3], key, TTL, |ids| table.load(ids)).await.unwrap();
    assert_eq!(table.take_calls(), [vec![1, 2, 3], vec![2]]);
}

async fn warming_keeps_to_its_concurrency(site: Site) {
    // In a task, since the batch calls must be `Send`.
    let warm = async move {
        let (cache, table) = (site.cache(), Table::default());
        let (started, running) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let load = |ids| async {
            assert!(running.fetch_add(1, SeqCst) < 3);
            started.fetch_add(1, SeqCst);
            eventually("three loads at once", || async { started.load(SeqCst) >= 3 }).await;
            running.fetch_sub(1, SeqCst);
            table.load(ids).await
        };
        for expected_calls in [11, 0] {
            let warmed = cache.warm(0..1050, |id| site.name(id), TTL, 3, load).await;
            assert_eq!(
                (warmed, table.take_calls().len()),
                (Ok(Warmed { cached: 1050, unstored: 0 }), expected_calls)
            );
        }
        cache.get_or_load_many(&[7], |id| site.name(id), TTL, load).await.unwrap()
    };
    assert_eq!(tokio::spawn(warm).await.unwrap(), [Some(70)]);
}
