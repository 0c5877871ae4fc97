//! When intents are sent, and by whom.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use sqlx::Pool;
use unstale_core::{AlertKind, Intent};
use unstale_harness::{Proxy, eventually, unique};
use unstale_producer::{Outbox, enqueue, pending};

use super::database_faults::plain_url;
use super::{Db, Shop, backend};
use crate::relays::{Running, wait_empty};
use crate::topic::{Topic, numbered};

#[tokio::test]
async fn a_late_commit_is_sent_after_it_and_a_rollback_never() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let relay = Running::leading(&shop.store, &topic).await;
    let (mut late, mut rolled_back) = (shop.begin().await, shop.begin().await);
    enqueue(&mut late, &Intent::key("late")).await.unwrap();
    enqueue(&mut rolled_back, &Intent::key("rolled back")).await.unwrap();
    rolled_back.rollback().await.unwrap();
    shop.commit(&relay.outbox, "prompt").await;
    // More than any poll looks back.
    shop.insert_many("k", 3000).await;
    topic.wait_for(["prompt", "k3000"]).await;
    wait_empty(&shop.store).await;
    assert!(!topic.keys().await.contains_key("late"));

    late.commit().await.unwrap();
    assert!(!topic.wait_for(["late"]).await.contains_key("rolled back"));
    wait_empty(&shop.store).await;
}

#[tokio::test]
async fn what_is_handed_over_needs_no_sweep_and_is_flushed_at_shutdown() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let _blocked = shop.block_sweeps().await;
    shop.insert("plain").await;
    let relay = Running::start(&shop.store, &topic);
    relay.wait_ready().await;
    let (outbox, keys) = (relay.outbox.clone(), numbered("k", 20));
    for key in &keys {
        shop.commit(&outbox, key).await;
    }
    relay.stop().await;
    assert_eq!(topic.keys().await, keys.into_iter().map(|key| (key, 1)).collect());

    shop.commit(&outbox, "after the end").await;
    assert_eq!(pending(&shop.pool).await.unwrap(), ["plain", "after the end"].map(Intent::key));
}

#[tokio::test]
async fn a_writer_that_never_learns_of_its_commit_is_covered_by_the_sweep() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let proxy = Proxy::to(backend::shared().await.port());
    let pool = Pool::<Db>::connect(&plain_url(&proxy, &shop)).await.unwrap();
    let relay = Running::leading(&shop.store, &topic).await;
    let tx = pool.begin().await.unwrap();
    proxy.hold_replies_to("COMMIT");
    tokio::select! {
        result = relay.outbox.commit(tx, Intent::key("orphan")) => panic!("the reply came through: {result:?}"),
        _ = topic.wait_for(["orphan"]) => {}
    }
    wait_empty(&shop.store).await;
}

#[tokio::test]
async fn a_commit_dropped_at_any_await_sends_its_key_only_if_it_committed() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    shop.database.execute("create table writes (n integer primary key)").await;
    let (proxy, relay) =
        (Proxy::to(backend::shared().await.port()), Running::leading(&shop.store, &topic).await);
    // No reply is there already when it is first looked for.
    proxy.delay(Duration::from_millis(2));
    let mut polls = 0;
    loop {
        // A new connection, so that each round goes through the same steps.
        let pool = Pool::<Db>::connect_lazy(&proxy.reroute(&shop.database.url())).unwrap();
        let mut tx = pool.begin().await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("insert into writes values ({polls})")))
            .execute(&mut *tx)
            .await
            .unwrap();
        let finished = {
            let (mut commit, mut left) =
                (pin!(relay.outbox.commit(tx, Intent::key(polls.to_string()))), polls);
            std::future::poll_fn(|context| {
                left -= 1;
                let is_done = left >= 0 && commit.as_mut().poll(context).map(Result::unwrap).is_ready();
                if is_done || left <= 0 { Poll::Ready(is_done) } else { Poll::Pending }
            })
            .await
        };
        eventually("the connection to settle", || async { pool.size() == pool.num_idle() as u32 }).await;
        if finished {
            break;
        }
        polls += 1;
    }
    wait_empty(&shop.store).await;
    let committed: Vec<i32> =
        sqlx::query_scalar("select n from writes order by n").fetch_all(&shop.pool).await.unwrap();
    let mut sent: Vec<i32> = topic.keys().await.keys().map(|key| key.parse().unwrap()).collect();
    sent.sort();
    assert_eq!(sent, committed);
    assert!(committed.len() > 1 && committed[0] > 1, "both outcomes must occur: {committed:?}");
}

#[tokio::test]
async fn one_relay_sweeps_and_another_takes_over_when_it_dies() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let first = Running::leading(&shop.store, &topic).await;
    let second = Running::start(&shop.store, &topic);
    second.wait_ready().await;
    shop.insert_many("a", 5000).await;
    wait_empty(&shop.store).await;
    assert_eq!(topic.keys().await, numbered("a", 5000).into_iter().map(|key| (key, 1)).collect());

    drop(first);
    shop.insert("b").await;
    topic.wait_for(["b"]).await;
    second.wait_leading().await;
    second.stop().await;
    assert_eq!(shop.store.lease_holder().await.unwrap(), None);
}

#[tokio::test]
async fn origin_time_and_trace_context_travel_by_either_way() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let relay = Running::leading(&shop.store, &topic).await;
    let began = unstale_core::unix_millis(std::time::SystemTime::now());
    for (key, outbox) in [("handed over", relay.outbox.clone()), ("swept", Outbox::new())] {
        shop.commit(&outbox.with_origin("shop").with_trace_context(|| Some(TRACE.into())), key).await;
    }
    topic.wait_for(["handed over", "swept"]).await;
    let ended = unstale_core::unix_millis(std::time::SystemTime::now());
    for record in topic.records().await {
        assert_eq!(record.header("unstale-origin").as_deref(), Some("shop"));
        assert_eq!(record.header("traceparent").as_deref(), Some(TRACE));
        assert!((began..=ended).contains(&record.header("unstale-created").unwrap().parse().unwrap()));
    }
}

#[tokio::test]
async fn the_outbox_can_be_in_a_schema_of_any_name() {
    let (shop, topic) = (Shop::at(backend::shared().await.create_database().await), Topic::new().await);
    let schema = unique("unstale_lease \"A`; --");
    let store = shop.store.clone().with_schema(&schema);
    store.setup().await.unwrap();
    let relay = Running::leading(&store, &topic).await;
    shop.commit(&relay.outbox, "handed over").await;
    shop.commit(&Outbox::new().with_schema(&schema), "swept").await;
    topic.wait_for(["handed over", "swept"]).await;
    wait_empty(&store).await;
    assert!(shop.store.backlog().await.is_err(), "nothing was created in the default schema");
}

#[tokio::test]
async fn an_old_row_and_the_lack_of_a_consumer_raise_alerts() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let blocked = shop.block_sweeps().await;
    let old = backend::HOUR_AGO;
    shop.database
        .execute(&format!(
            r#"insert into unstale_outbox (intent, created_at) values ('{{"keys":["old"]}}', {old})"#
        ))
        .await;
    assert_eq!(shop.store.backlog().await.unwrap().oldest.unwrap().as_secs() / 600, 6);
    let relay = Running::start(&shop.store, &topic);
    relay.wait_raised(AlertKind::OutboxOld).await;
    drop(blocked);
    topic.wait_for(["old"]).await;
    relay.wait_cleared(AlertKind::OutboxOld).await;
    relay.wait_raised(AlertKind::NoConsumer).await;
}
