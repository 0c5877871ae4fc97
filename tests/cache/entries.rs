//! What is stored, and what becomes of a key that holds something else.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unstale_cache::{ByteBuf, CacheConfig};
use unstale_core::Intent;
use unstale_harness::Redis;
use unstale_redis::redis::{InfoDict, cmd};

use crate::support::{Row, Site, TTL, patient};

on_every_topology!(anything_else_in_the_key_is_a_miss, keys_and_values_may_be_any_bytes);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: i64,
    name: String,
}

async fn load_user(_pool: &str, id: i64) -> Result<Option<User>, std::io::Error> {
    Ok(Some(User { id, name: "Ada".into() }))
}

#[tokio::test]
async fn the_plain_call_needs_no_annotations_and_can_be_spawned() -> Result<(), Box<dyn std::error::Error>> {
    let site = Site::standalone().await;
    let (cache, key, ttl, pool, id) = (site.cache(), site.name("user:42"), TTL, String::from("pool"), 42);
    let task = tokio::spawn(async move {
        let user = cache.get_or_load(&key, ttl, || load_user(&pool, id)).await?;
        let again = cache.get_or_load(&key, ttl, || load_user(&pool, 0)).await?;
        Ok::<_, std::io::Error>([user, again])
    });
    assert_eq!(task.await??, [load_user("", 42).await?, load_user("", 42).await?]);
    Ok(())
}

#[test]
fn a_call_holds_no_copy_of_its_loaders_future() {
    const LOADER: usize = 20_000;
    async fn load<T: Default>() -> Result<T, !> {
        let held = [0u8; LOADER];
        tokio::task::yield_now().await;
        std::hint::black_box(held);
        Ok(T::default())
    }
    let cache = unstale_tests::MeteredCache::new("redis://localhost", CacheConfig::default());
    let sizes = [
        size_of_val(&cache.get_or_load("key", TTL, load::<u8>)),
        size_of_val(&cache.refresh("key", TTL, load::<u8>)),
        size_of_val(&cache.get_or_load_many(&[1], i32::to_string, TTL, |_| load::<Vec<(i32, u8)>>())),
    ];
    assert!(sizes.iter().all(|size| *size < LOADER), "{sizes:?}");
}

async fn anything_else_in_the_key_is_a_miss(site: Site) {
    #[derive(Serialize, Deserialize)]
    struct OlderUser {
        id: i64,
        login: String,
    }
    let cache = site.cache();
    let older = || async { Ok::<_, !>(OlderUser { id: 1, login: "ada".into() }) };
    for tags in [&[][..], &["tag"]] {
        let (name, key) = (site.name("user"), site.key("user", tags));
        let writes: [&[&str]; 5] = [
            &["SET", &name, r#"{"id":1,"name":"written by another client"}"#],
            &["SET", &name, "7"],
            &["SET", &name, ""],
            &["HSET", &name, "id", "1"],
            &[],
        ];
        for write in writes {
            site.invalidate(Intent::key(&name)).await;
            match write {
                [] => drop(cache.get_or_load(&key, TTL, older).await),
                write => site.query(write).await,
            }
            for id in [42, 0] {
                let user = cache.get_or_load(&key, TTL, || load_user("", id)).await.unwrap();
                assert_eq!(user.unwrap().id, 42, "after {write:?}");
            }
        }
    }
    assert_eq!((cache.count("errors_total", "unreadable"), cache.count("errors_total", "redis")), (6, 0));
}

async fn keys_and_values_may_be_any_bytes(site: Site) {
    let (cache, key) = (site.cache(), [site.name("").as_bytes(), b"\0\xff{ *\r\n"].concat());
    for size in [0, 256, 1 << 20] {
        site.invalidate(Intent::key(&key)).await;
        let bytes = ByteBuf::from((0..=255).cycle().take(size).collect::<Vec<u8>>());
        cache.get_or_load(&key, TTL, || async { Ok::<_, ()>(bytes.clone()) }).await.unwrap();
        assert!(cache.get_or_load(&key, TTL, || async { Err(()) }).await == Ok(bytes));
    }
}

#[tokio::test]
async fn entries_have_the_documented_format() {
    let site = Site::standalone().await;
    let (cache, row) = (site.cache(), Row::new(7));
    let holder = row.hold(&cache, &site.key("row", &["b", "a"])).await;
    let lease = site.bytes("row").await.unwrap();
    holder.go_on().await;
    let value = site.bytes("row").await.unwrap();

    let mut stamp = 2u32.to_be_bytes().to_vec();
    for tag in ["a", "b"] {
        let head: Vec<u8> = site.query(&["GET", &site.tag_key(tag)]).await;
        assert_eq!((&head[..5], head.len()), (&b"\xc1us1T"[..], 21));
        stamp.extend(&head[5..]);
    }
    let (token, due) = (&lease[5..21], &value[21..29]);
    assert_eq!(lease, [b"\xc1us1L", token, &[0; 8], &stamp].concat());
    assert_eq!(value, [b"\xc1us1V", token, due, &stamp, &[7]].concat());
    let due = unstale_core::from_unix_millis(i64::from_be_bytes(due.try_into().unwrap()));
    let left = due.duration_since(std::time::SystemTime::now()).unwrap();
    assert!((TTL.mul_f64(0.75)..TTL.mul_f64(0.9)).contains(&left), "{left:?}");
}

#[tokio::test]
async fn lives_are_spread_below_the_ttl_and_absence_is_brief() {
    let site = Site::standalone().await;
    let (cache, mut seconds) =
        (site.cache_with(CacheConfig { absent_ttl: TTL / 10, ..patient() }), HashSet::new());
    for id in 0..50 {
        Row::new(1).read(&cache, &site.key(&id.to_string(), &[])).await;
        let life = site.ttl(&site.name(id)).await;
        assert!((TTL.mul_f64(0.85)..=TTL).contains(&life), "{life:?}");
        seconds.insert(life.as_secs());
    }
    assert!(seconds.len() > 25);

    let (missing, key) = (Row::new(0), site.key("missing", &[]));
    assert_eq!(
        (missing.read(&cache, &key).await, missing.read(&cache, &key).await, missing.loads()),
        (None, None, 1)
    );
    assert!(site.ttl(&site.name("missing")).await <= TTL / 10);

    for ttl in [Duration::ZERO, Duration::MAX] {
        let key = site.key(&format!("{ttl:?}"), &["tag"]);
        assert_eq!(cache.get_or_load(&key, ttl, || missing.load()).await, Ok(None));
    }
    assert_eq!(cache.count("fills_total", "stored"), 53);
}

#[tokio::test]
async fn a_row_that_holds_null_is_not_a_missing_row() {
    let site = Site::standalone().await;
    let (cache, key) = (site.cache(), |id: &u32| site.name(id));
    let rows = [(1, Some(7)), (2, None)];
    let expected = Ok(vec![Some(Some(7)), Some(None), None]);
    assert_eq!(cache.get_or_load_many(&[1, 2, 3], key, TTL, |_| async { Ok(rows) }).await, expected);
    let miss = |_| async { Err::<Vec<_>, _>("a miss") };
    assert_eq!(cache.get_or_load_many(&[1, 2, 3], key, TTL, miss).await, expected);
    assert!(site.bytes("2").await.unwrap().ends_with(&[0xd4, 0, 1]));
}

#[tokio::test]
async fn a_value_that_cannot_be_encoded_is_returned_and_counted() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Secret {
        #[serde(skip_serializing)]
        Hidden,
    }
    let site = Site::standalone().await;
    let cache = site.cache();
    for _ in 0..2 {
        let read = cache.get_or_load(&site.name("row"), TTL, || async { Ok::<_, ()>(Secret::Hidden) }).await;
        assert_eq!(read, Ok(Secret::Hidden));
    }
    assert_eq!(cache.count("errors_total", "unencodable"), 2);
}

#[tokio::test]
async fn a_hit_takes_one_round_trip_and_a_miss_three() {
    let server = Redis::start().await;
    let (site, connection) = (Site::at(server.url()), server.connection().await);
    let (cache, row) = (site.cache(), Row::new(1));
    row.read(&cache, &site.key("connect", &[])).await;
    let requests = async || {
        let info: InfoDict = cmd("INFO").query_async(&mut connection.clone()).await.unwrap();
        info.get::<u32>("total_reads_processed").unwrap()
    };
    for (name, tags) in [("plain", &[][..]), ("new tags", &["a", "b"]), ("known tags", &["a", "b"])] {
        for expected in [3, 1] {
            let before = requests().await;
            row.read(&cache, &site.key(name, tags)).await;
            assert_eq!(requests().await - before - 1, expected, "{name}");
        }
    }
    for expected in [3, 1] {
        let (before, key) = (requests().await, |id: &u32| site.key(&id.to_string(), &["c"]));
        cache.get_or_load_many(&[1, 2, 3], key, TTL, |_| async { Ok::<_, ()>([(1, 1)]) }).await.unwrap();
        assert_eq!(requests().await - before - 1, expected, "a batch");
    }
}
