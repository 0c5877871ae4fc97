//! Rows that are large, many or wrong.

use unstale_core::{AlertKind, Intent};
use unstale_harness::eventually;
use unstale_producer::{Outbox, pending};

use super::Shop;
use crate::relays::{Running, wait_empty};
use crate::topic::{Topic, numbered};

#[tokio::test]
async fn large_and_unreadable_rows_hold_up_no_other() {
    let (shop, topic) = (Shop::new().await, Topic::with(&[("max.message.bytes", "20000")]).await);
    let (big, handed_over) = (numbered("big:", 50_000), numbered("handed:", 5000));
    let unsplittable = Intent::keys(["beside it".into(), "x".repeat(30_000)]);
    shop.insert_many("before:", 200).await;
    Outbox::new().commit(shop.begin().await, &unsplittable).await.unwrap();
    Outbox::new().commit(shop.begin().await, Intent::keys(&big)).await.unwrap();
    shop.insert_text(r#"{"key": ["misspelt"]}"#).await;
    shop.insert_many("after:", 200).await;
    let relay = Running::leading(&shop.store, &topic).await;
    relay.outbox.commit(shop.begin().await, Intent::keys(&handed_over)).await.unwrap();

    topic.wait_for([big, handed_over, numbered("before:", 200), numbered("after:", 200)].concat()).await;
    topic.wait_for(["beside it"]).await;
    let message = relay.wait_fired(AlertKind::OutboxRowStuck).await;
    eventually("only the stuck row to be left", || async {
        pending(shop.store.clone()).await.is_ok_and(|left| left == [unsplittable.clone()])
    })
    .await;
    assert!(message.contains(&format!("row {}", shop.store.rows(None).await.unwrap()[0].id)), "{message}");
    // It goes on as it is, so that the consumer's dead letter has the original.
    assert!(topic.records().await.iter().any(|record| record.text() == r#"{"key": ["misspelt"]}"#));
    assert!(!relay.alerts.is_raised(AlertKind::KafkaUnreachable));
}

#[tokio::test]
async fn a_backlog_is_packed_but_scans_and_traced_rows_stay_apart() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    shop.insert_many("a", 5000).await;
    shop.insert_text(&Intent::prefix("search:").to_json()).await;
    shop.commit(&Outbox::new().with_trace_context(|| Some("00-1-2-01".into())), "traced").await;
    shop.commit(&Outbox::new().with_origin("billing"), "other origin").await;
    shop.insert_many("b", 5000).await;
    let _relay = Running::start(&shop.store, &topic);
    wait_empty(&shop.store).await;

    let (keys, records) = (topic.keys().await, topic.records().await);
    assert_eq!((keys.len(), keys.values().sum()), (10_002, 10_002));
    assert!(records.len() < 200, "{} messages", records.len());
    for alone in [Intent::prefix("search:"), Intent::key("traced"), Intent::key("other origin")] {
        assert!(records.iter().any(|record| record.text() == alone.to_json()), "{alone:?}");
    }
}

#[tokio::test]
async fn rows_that_overflow_a_page_are_all_sent() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let prefix = "x".repeat(100_000);
    shop.insert_many(&prefix, 70).await;
    assert!(shop.store.rows(None).await.unwrap().len() < 30);
    assert_eq!(pending(&shop.pool).await.unwrap().len(), 70);
    let _relay = Running::start(&shop.store, &topic);
    wait_empty(&shop.store).await;
    assert_eq!(topic.keys().await.len(), 70);
}
