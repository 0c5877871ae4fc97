//! The inline delete, on each kind of Redis.

use std::time::Duration;

use unstale_core::Intent;
use unstale_harness::{Ca, Cluster, DEADLINE, Keyspace, PASSWORD, Proxy, Redis, Sentinel, eventually};
use unstale_producer::{Deletion, Outbox, RedisConfig, enqueue, pending};

use crate::postgres::every::Shop;
use crate::topic::numbered;

fn outbox(config: RedisConfig) -> Outbox {
    Outbox::new()
        .with_inline_delete(unstale_producer::Redis::new(config).unwrap())
        .with_inline_deadline(DEADLINE)
}

/// Commits until a delete is confirmed. By then the keys must be gone, and no other.
async fn reads_its_own_write(outbox: &Outbox, redis: &impl Keyspace) {
    let (shop, keys) = (Shop::new().await, numbered("k", 50));
    redis.fill(keys.iter().map(String::as_str).chain(["unstale:tag:org", "control"])).await;
    let intent = Intent::keys(&keys).and(Intent::tag("org"));
    eventually("a confirmed delete", || async {
        outbox.commit(shop.begin().await, &intent).await.unwrap() == Deletion::Confirmed
    })
    .await;
    assert_eq!(
        redis.present(keys.iter().map(String::as_str).chain(["unstale:tag:org", "control"])).await,
        ["control"]
    );
    assert!(pending(&shop.pool).await.unwrap().contains(&intent), "the queued delete still follows");
}

#[tokio::test]
async fn works_with_tls_an_acl_user_and_a_database_number() {
    let ca = Ca::new();
    let redis = Redis::builder().tls(&ca).password().start().await;
    redis.run(&["ACL", "SETUSER", "app", "on", &format!(">{PASSWORD}"), "~*", "+@all", "-@admin"]).await;
    let on = |database| {
        let mut config = RedisConfig::new(format!("rediss://app:{PASSWORD}@{}/{database}", redis.address()));
        config.ca_pem = Some(std::fs::read(ca.path()).unwrap());
        outbox(config)
    };
    reads_its_own_write(&on(0), &redis).await;
    assert_eq!(on(3).delete_now(&Intent::key("control")).await, Deletion::Confirmed);
    assert!(redis.exists("control").await);
}

#[tokio::test]
async fn works_on_a_cluster_with_a_shard_down() {
    let cluster = Cluster::start().await;
    let outbox = outbox(RedisConfig::new(cluster.url()));
    reads_its_own_write(&outbox, &cluster).await;
    let (dead, live) = (cluster.owner("a").await, cluster.owner("b").await);
    assert_ne!(dead.port(), live.port());
    dead.kill();
    assert_eq!(outbox.delete_now(&Intent::key("a")).await, Deletion::Queued);
    assert_eq!(outbox.delete_now(&Intent::key("b")).await, Deletion::Confirmed);
}

#[tokio::test]
#[ignore = "slow: a Sentinel failover"]
async fn follows_a_sentinel_failover() {
    let sentinel = Sentinel::start().await;
    let outbox =
        outbox(RedisConfig::new(format!("redis://{}?master={}", sentinel.addresses()[0], Sentinel::SERVICE)));
    reads_its_own_write(&outbox, &sentinel).await;
    sentinel.primary().await.kill();
    sentinel.primary().await;
    reads_its_own_write(&outbox, &sentinel).await;
}

#[tokio::test]
async fn follows_a_primary_that_turns_read_only_behind_one_address() {
    let old = Redis::start().await;
    let (new, address) = (old.replica().await, Proxy::to(old.port()));
    let outbox = outbox(RedisConfig::new(address.reroute(&old.url())));
    reads_its_own_write(&outbox, &old).await;
    new.promote().await;
    old.follow(new.port()).await;
    assert_eq!(outbox.delete_now(&Intent::key("k1")).await, Deletion::Queued);
    address.retarget(new.port());
    reads_its_own_write(&outbox, &new).await;
}

#[tokio::test]
async fn a_silent_redis_neither_fails_nor_holds_the_write() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    let mut config = RedisConfig::new(redis.url());
    // Only the inline deadline can end the wait in time.
    config.timeout = DEADLINE * 2;
    let outbox = outbox(config).with_inline_deadline(Duration::from_millis(100));
    reads_its_own_write(&outbox, &redis).await;
    redis.freeze();
    let deletion = tokio::time::timeout(DEADLINE, outbox.commit(shop.begin().await, Intent::key("k"))).await;
    assert_eq!(deletion.unwrap().unwrap(), Deletion::Queued);
    assert_eq!(pending(&shop.pool).await.unwrap(), [Intent::key("k")]);
}

#[tokio::test]
async fn nothing_goes_before_the_commit_and_a_prefix_is_only_queued() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    redis.fill(["user:1", "search:1"]).await;
    let (outbox, intent) =
        (outbox(RedisConfig::new(redis.url())), Intent::key("user:1").and(Intent::prefix("search:")));
    let mut tx = shop.begin().await;
    sqlx::query("select 1 / 0").execute(&mut *tx).await.unwrap_err();
    outbox.commit(tx, &intent).await.unwrap_err();
    let mut tx = shop.begin().await;
    enqueue(&mut tx, &intent).await.unwrap();
    tx.commit().await.unwrap();
    assert!(redis.exists("user:1").await);

    assert_eq!(outbox.delete_now(&intent).await, Deletion::Queued);
    assert_eq!(redis.present(["user:1", "search:1"]).await, ["search:1"]);
}
