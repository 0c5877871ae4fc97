//! Kafka is cut off, frozen or wiped.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use sqlx::Executor;
use unstale_core::AlertKind::KafkaUnreachable;
use unstale_harness::eventually;
use unstale_producer::Outbox;

use super::{Shop, backend};
use crate::relays::{Running, wait_empty};
use crate::topic::{Topic, numbered};

/// Has a writer commit through each outbox until `work` ends, and returns their keys. Any failed write panics.
async fn under_load(shop: &Shop, outboxes: &[Outbox], work: impl Future) -> Vec<String> {
    let is_over = &AtomicBool::new(false);
    let writers = outboxes.iter().enumerate().map(|(writer, outbox)| async move {
        let mut keys = Vec::new();
        while !is_over.load(Relaxed) {
            keys.push(format!("{writer}:{}", keys.len()));
            shop.commit(outbox, keys.last().unwrap()).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        keys
    });
    let work = async {
        work.await;
        is_over.store(true, Relaxed);
    };
    tokio::join!(join_all(writers), work).0.concat()
}

async fn wait_backlog(shop: &Shop, more: u64) {
    let rows = shop.store.backlog().await.unwrap().rows + more;
    eventually("writes to go on", || async { shop.store.backlog().await.unwrap().rows >= rows }).await;
}

#[tokio::test]
#[ignore = "slow: cuts off Kafka"]
async fn writes_go_on_through_an_outage_and_are_then_sent_about_once() {
    let (topic, shop) = (Topic::fragile().await, Shop::new().await);
    let relays: Vec<_> = (0..8).map(|_| Running::start(&shop.store, &topic)).collect();
    join_all(relays.iter().map(Running::wait_ready)).await;
    let outboxes: Vec<_> = relays.iter().map(|relay| relay.outbox.clone()).collect();
    let keys = under_load(&shop, &outboxes, async {
        topic.broker.proxy().cut();
        join_all(relays.iter().map(|relay| relay.wait_raised(KafkaUnreachable))).await;
        wait_backlog(&shop, 1000).await;
    })
    .await;
    assert_eq!(shop.store.lease_holder().await.unwrap(), None);
    topic.broker.proxy().resume();
    wait_empty(&shop.store).await;
    let sent: usize = topic.wait_for(&keys).await.values().sum();
    assert!(sent < keys.len() * 3 / 2, "{sent} sends for {} rows", keys.len());
    join_all(relays.iter().map(|relay| relay.wait_cleared(KafkaUnreachable))).await;
}

#[tokio::test]
#[ignore = "slow: freezes Kafka"]
async fn no_writer_waits_for_a_lock_while_kafka_freezes_and_thaws() {
    let topic = Topic::fragile().await;
    let server = backend::builder().start().await;
    let mut shop = Shop::on(&server).await;
    // Only the writers are watched: the two relays may wait for each other.
    shop.pool = sqlx::pool::PoolOptions::<backend::Db>::new()
        .max_connections(16)
        .after_connect(|connection, _| connection.execute(backend::IMPATIENCE).map_ok(drop).boxed())
        .connect_lazy(&shop.database.url())
        .unwrap();
    // A relay that waited for this row would hold its locks, or never get on.
    let mut open = shop.database.pool().begin().await.unwrap();
    unstale_producer::enqueue(&mut open, &unstale_core::Intent::key("open")).await.unwrap();
    let relays = [Running::leading(&shop.store, &topic).await, Running::start(&shop.store, &topic)];
    let outboxes: Vec<_> = [&relays[0].outbox, &relays[1].outbox, &Outbox::new()]
        .into_iter()
        .cycle()
        .take(16)
        .cloned()
        .collect();
    let keys = under_load(&shop, &outboxes, async {
        topic.wait_for(["0:20", "2:20"]).await;
        topic.broker.freeze();
        relays[0].wait_raised(KafkaUnreachable).await;
        wait_backlog(&shop, 300).await;
        topic.broker.thaw();
        relays[0].wait_cleared(KafkaUnreachable).await;
        shop.insert("thawed").await;
        topic.wait_for(["thawed"]).await;
    })
    .await;
    wait_empty(&shop.store).await;
    topic.wait_for(keys).await;
}

#[tokio::test]
#[ignore = "slow: stalls Kafka"]
async fn rows_stay_until_kafka_confirms_them_and_shutdown_does_not_hang() {
    let (topic, shop) = (Topic::fragile().await, Shop::new().await);
    let relay = Running::leading(&shop.store, &topic).await;
    topic.broker.proxy().hold_replies();
    shop.commit(&relay.outbox, "handed over").await;
    shop.insert_many("k", 100).await;
    relay.wait_raised(KafkaUnreachable).await;
    relay.stop().await;
    assert_eq!(shop.store.backlog().await.unwrap().rows, 101);

    topic.broker.proxy().resume();
    let _successor = Running::start(&shop.store, &topic);
    wait_empty(&shop.store).await;
    topic.wait_for(numbered("k", 100)).await;
}
