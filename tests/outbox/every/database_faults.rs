//! The database falls silent, dies, fails over or lags.

use std::time::Duration;

use unstale_core::AlertKind::DatabaseUnreachable;
use unstale_harness::{Proxy, eventually};
use unstale_producer::{Outbox, Store};

use super::{Shop, backend};
use crate::relays::{Running, wait_empty};
use crate::topic::Topic;

/// In the clear, so that the proxy can see the queries.
pub fn plain_url(proxy: &Proxy, shop: &Shop) -> String {
    let url = proxy.reroute(&shop.database.url());
    format!("{url}?sslmode={}", if url.starts_with("mysql") { "disabled" } else { "disable" })
}

fn through(proxy: &Proxy, shop: &Shop) -> Store {
    Store::open(&plain_url(proxy, shop)).unwrap().with_timeout(Duration::from_secs(1))
}

#[tokio::test]
async fn a_reply_that_never_comes_leaves_no_transaction_open() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let proxy = Proxy::to(backend::shared().await.port());
    let _relay = Running::leading(&through(&proxy, &shop), &topic).await;
    for (round, query) in
        ["INSERT INTO unstale_lease", "CASE WHEN", "coalesce(handed_over"].into_iter().enumerate()
    {
        proxy.hold_replies_to(query);
        shop.insert(query).await;
        eventually(query, || async { proxy.was_triggered() }).await;
        assert_eq!(shop.database.scalar::<i64>(backend::SLEEPERS).await, 0);
        // The held connection stays held, so this takes a deadline and a new one.
        let connections = proxy.accepted();
        eventually("a new connection", || async { proxy.accepted() > connections }).await;
        shop.insert(&round.to_string()).await;
        topic.wait_for([query, &round.to_string()]).await;
        wait_empty(&shop.store).await;
    }
}

#[tokio::test]
#[ignore = "slow: starts a database server"]
async fn a_frozen_or_killed_database_is_reported_and_outlived() {
    let (server, topic) = (backend::builder().start().await, Topic::new().await);
    let shop = Shop::on(&server).await;
    let relay = Running::leading(&shop.store.clone().with_timeout(Duration::from_secs(1)), &topic).await;
    server.freeze();
    assert!(relay.wait_raised(DatabaseUnreachable).await.contains("did not answer"));
    assert!(!relay.is_ready());
    server.thaw();
    shop.insert("thawed").await;
    topic.wait_for(["thawed"]).await;
    relay.wait_cleared(DatabaseUnreachable).await;

    server.kill();
    relay.wait_raised(DatabaseUnreachable).await;
    server.restart().await;
    shop.insert("restarted").await;
    topic.wait_for(["restarted"]).await;
    relay.wait_cleared(DatabaseUnreachable).await;

    server.freeze();
    relay.stop().await;
}

#[tokio::test]
#[ignore = "slow: starts two database servers"]
async fn the_replica_is_waited_for_and_followed_when_it_takes_over() {
    let (primary, topic) = (backend::builder().start().await, Topic::new().await);
    let shop = Shop::on(&primary).await;
    let standby = backend::replica(&primary).await;
    standby.wait_caught_up(&primary).await;
    let successor = Shop::at(standby.database(shop.database.name()));

    standby.pause_replay().await;
    shop.commit(&Outbox::new(), "replicated").await;
    let position = shop.store.position().await.unwrap();
    assert!(!successor.store.has_replayed(&position).await.unwrap());
    assert!(shop.store.has_replayed(&position).await.unwrap());
    assert!(successor.store.position().await.is_err(), "a replica's position would release deletes early");
    standby.resume_replay().await;
    eventually("the replay", || async { successor.store.has_replayed(&position).await.unwrap() }).await;
    assert_eq!(successor.store.backlog().await.unwrap().rows, 1);

    let address = Proxy::to(primary.port());
    let relay = Running::leading(&through(&address, &shop), &topic).await;
    wait_empty(&shop.store).await;
    backend::demote(&primary).await;
    eventually("the demotion to be noticed", || async {
        relay.wait_raised(DatabaseUnreachable).await.contains("read-only")
    })
    .await;
    let connections = address.accepted();
    eventually("more tries", || async { address.accepted() > connections + 2 }).await;
    assert!(!relay.is_ready() && relay.alerts.is_raised(DatabaseUnreachable));

    standby.promote().await;
    successor.insert("on the new primary").await;
    address.retarget(standby.port());
    topic.wait_for(["replicated", "on the new primary"]).await;
    wait_empty(&successor.store).await;
    let sent = topic.keys().await["on the new primary"];
    assert!(sent < 10, "sent {sent} times, as if it were being removed from the old primary");
    relay.wait_ready().await;
}

/// After a failover that lost a row, the new primary gives its id to another.
#[tokio::test]
async fn removing_a_sent_row_spares_another_with_its_id() {
    for rows in [1, 2] {
        let (shop, topic) = (Shop::new().await, Topic::new().await);
        let _blocked = shop.block_sweeps().await;
        let relay = Running::start(&shop.store, &topic);
        relay.wait_ready().await;
        // Each new row is replaced before anyone sees it, by one that has its id and nothing else.
        shop.database.execute(backend::REPLACE_NEW_ROWS).await;
        for _ in 0..rows {
            shop.commit(&relay.outbox, "sent").await;
        }
        relay.stop().await;
        assert_eq!(topic.keys().await["sent"], rows);
        assert_eq!(shop.store.backlog().await.unwrap().rows, rows as u64);
    }
}
