//! `readers URL KEY COUNT GATE`: that many readers miss one key at once. A load lasts until the file GATE exists,
//! and returns the id of its process.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use unstale_cache::{CacheConfig, Tagged};
use unstale_harness::eventually;
use unstale_tests::MeteredCache;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, url, key, count, gate] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: readers URL KEY COUNT GATE")
    };
    let count: usize = count.parse().expect("COUNT is a number");
    let (cache, loads) = (MeteredCache::new(url, CacheConfig::default()), AtomicUsize::new(0));
    let key = Tagged::new(key, [key]);
    let load = || async {
        loads.fetch_add(1, SeqCst);
        println!("loading");
        eventually("the gate to open", || async { Path::new(gate).exists() }).await;
        Ok::<_, !>(std::process::id())
    };
    let reads = join_all((0..count).map(|_| cache.get_or_load(&key, Duration::from_secs(600), load)));
    let report = async {
        eventually("every reader to miss", || async { cache.waiting() + loads.load(SeqCst) == count }).await;
        println!("all have missed");
    };
    for Ok(value) in tokio::join!(reads, report).0 {
        println!("read {value}");
    }
}
