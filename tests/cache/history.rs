//! Many readers and writers on few keys, with evictions, on PostgreSQL. The seed fixes what each actor does and
//! how long it pauses; the machine adds its own timing.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use sqlx::PgPool;
use tokio::time::{sleep, timeout};
use unstale_cache::Tagged;
use unstale_core::Intent;
use unstale_harness::{DEADLINE, Postgres};
use unstale_producer::{Deletion, Outbox, Store};
use unstale_tests::MeteredCache;

use crate::support::{Site, TTL, in_time};

const KEYS: usize = 4;
const READERS: u64 = 12;
const WRITERS: u64 = 4;
const WRITES_EACH: usize = 60;

on_every_topology!(no_read_after_a_commit_sees_an_older_value);

async fn no_read_after_a_commit_sees_an_older_value(site: Site) {
    let caches = [site.cache(), site.cache()];
    let verdict = History::new(site, Some(caches.clone())).await.run(1).await;
    assert_eq!(verdict, Verdict { stale_reads: 0, stale_entries: 0 });
    for (name, label) in [("reads_total", "hit"), ("reads_total", "waited"), ("fills_total", "fenced")] {
        assert!(caches.iter().any(|cache| cache.count(name, label) > 0), "the run had no {label}");
    }
}

#[tokio::test]
async fn the_same_run_fails_with_plain_cache_aside() {
    let verdict = in_time(History::new(Site::standalone().await, None).await.run(1)).await;
    println!("{verdict:?}");
    assert!(verdict.stale_reads > 0);
}

#[derive(Debug, PartialEq)]
struct Verdict {
    stale_reads: usize,
    stale_entries: usize,
}

struct History {
    site: Site,
    /// `None` for plain cache-aside.
    caches: Option<[MeteredCache; 2]>,
    pool: PgPool,
    outbox: Outbox,
    /// For each key, the newest version whose `commit` has returned.
    floors: [AtomicI64; KEYS],
    stale_reads: AtomicUsize,
    is_over: AtomicBool,
}

fn pause(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(0..=most))
}

impl History {
    async fn new(site: Site, caches: Option<[MeteredCache; 2]>) -> Self {
        let database = Postgres::shared().await.create_database().await;
        Store::open(&database.url()).unwrap().setup().await.unwrap();
        let rows = format!("select id::int8, 0::int8 as version from generate_series(0, {KEYS} - 1) id");
        database.execute(&format!("create table items as {rows}")).await;
        let outbox = Outbox::new().with_inline_delete(site.redis.clone()).with_inline_deadline(DEADLINE);
        let (floors, stale_reads, is_over) = Default::default();
        Self { site, caches, pool: database.pool(), outbox, floors, stale_reads, is_over }
    }

    async fn run(&self, seed: u64) -> Verdict {
        let rng = |actor| Rng::with_seed(seed * 1000 + actor);
        let writers = async {
            join_all((0..WRITERS).map(|actor| self.writer(rng(actor)))).await;
            self.is_over.store(true, SeqCst);
        };
        let readers = join_all((0..READERS).map(|actor| self.reader(rng(100 + actor))));
        tokio::join!(writers, readers, self.evictor(rng(200)));

        let mut stale_entries = 0;
        for id in 0..KEYS {
            let version = self.load(id, Duration::ZERO).await.unwrap();
            stale_entries += usize::from(self.read(id, 0, Duration::ZERO).await != version);
        }
        Verdict { stale_reads: self.stale_reads.load(SeqCst), stale_entries }
    }

    fn tag(id: usize) -> String {
        format!("tag{}", id % 2)
    }

    fn key(&self, id: usize) -> Tagged {
        self.site.key(&id.to_string(), &[&Self::tag(id)])
    }

    /// Reads the row, and is then slow to go on.
    async fn load(&self, id: usize, delay: Duration) -> sqlx::Result<i64> {
        let query = sqlx::query_scalar("select version from items where id = $1").bind(id as i64);
        let version = query.fetch_one(&self.pool).await;
        sleep(delay).await;
        version
    }

    async fn read(&self, id: usize, way: u8, delay: Duration) -> i64 {
        let Some(caches) = &self.caches else {
            let name = self.site.name(id);
            if let Some(version) = self.site.query(&["GET", &name]).await {
                return version;
            }
            let version = self.load(id, delay).await.unwrap();
            self.site.query::<()>(&["SET", &name, &version.to_string()]).await;
            return version;
        };
        let cache = &caches[usize::from(way % 2)];
        let load_all = |ids: Vec<usize>| async move {
            let versions = join_all(ids.iter().map(|id| self.load(*id, delay))).await;
            versions.into_iter().collect::<Result<Vec<_>, _>>().map(|versions| ids.into_iter().zip(versions))
        };
        match way / 2 {
            1..=3 => {
                let ids = [id, (id + 1) % KEYS];
                cache.get_or_load_many(&ids, |id| self.key(*id), TTL, load_all).await.unwrap()[0].unwrap()
            }
            4 => cache.refresh(&self.key(id), TTL, || self.load(id, delay)).await.unwrap(),
            _ => cache.get_or_load(&self.key(id), TTL, || self.load(id, delay)).await.unwrap(),
        }
    }

    async fn reader(&self, mut rng: Rng) {
        while !self.is_over.load(SeqCst) {
            let (id, way, delay) = (rng.usize(..KEYS), rng.u8(..64), pause(&mut rng, 30));
            let patience = if rng.u8(..20) == 0 { pause(&mut rng, 10) } else { DEADLINE };
            let floor = self.floors[id].load(SeqCst);
            if timeout(patience, self.read(id, way, delay)).await.is_ok_and(|version| version < floor) {
                self.stale_reads.fetch_add(1, SeqCst);
            }
            sleep(pause(&mut rng, 6)).await;
        }
    }

    async fn writer(&self, mut rng: Rng) {
        for _ in 0..WRITES_EACH {
            let (id, by_tag) = (rng.usize(..KEYS), rng.bool());
            // Cache-aside knows no tags, and should not fail merely for that.
            let intent = if by_tag && self.caches.is_some() {
                Intent::tag(self.site.name(Self::tag(id)))
            } else {
                Intent::key(self.site.name(id))
            };
            let mut tx = self.pool.begin().await.unwrap();
            let update =
                sqlx::query_scalar("update items set version = version + 1 where id = $1 returning version");
            let version = update.bind(id as i64).fetch_one(&mut *tx).await.unwrap();
            assert_eq!(self.outbox.commit(tx, intent).await.unwrap(), Deletion::Confirmed);
            self.floors[id].fetch_max(version, SeqCst);
            sleep(pause(&mut rng, 80)).await;
        }
    }

    async fn evictor(&self, mut rng: Rng) {
        while !self.is_over.load(SeqCst) {
            let id = rng.usize(..KEYS);
            let key = if rng.bool() { self.site.name(id) } else { self.site.tag_key(&Self::tag(id)) };
            self.site.query::<()>(&["DEL", &key]).await;
            sleep(pause(&mut rng, 80)).await;
        }
    }
}
