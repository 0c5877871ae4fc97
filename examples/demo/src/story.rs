//! Each scene checks what it tells, and panics where that is not so.

use std::time::Instant;

use futures_util::future::join_all;
use reqwest::StatusCode;
use unstale_harness::eventually;

use crate::stage::Stage;

const TEAPOT: i64 = 1;
const SAMOVAR: i64 = 3;
const PRODUCTS: [i64; 3] = [1, 2, 3];
/// The whole message, since the relay's queries have the word in them too.
const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";

pub async fn tell() {
    println!("Starting the shop in examples/shop, two consumers, and their servers.");
    let stage = Stage::set().await;
    println!("The inline and second deletes are off, so each key below is deleted once, through Kafka.");
    update(&stage).await;
    rollback(&stage).await;
    crash(&stage).await;
    outage(&stage).await;
    reckoning(&stage).await;
}

fn money(cents: i64) -> String {
    format!("${}.{:02}", cents / 100, cents % 100)
}

async fn update(stage: &Stage) {
    println!("\n1. An update");
    println!("   The teapot costs {}, cached as product:1.", money(stage.price(TEAPOT).await));
    assert!(stage.is_cached(TEAPOT).await);
    stage.set_price(TEAPOT, 1900).await;
    let time = stage.time_until_gone(TEAPOT).await;
    println!("   A new price is committed. The key is gone{}.", stage.broker.after(time));
    println!("   The shop now shows {}.", money(stage.price(TEAPOT).await));
}

async fn rollback(stage: &Stage) {
    println!("\n2. A rollback");
    stage.wait_for_empty_outbox().await;
    assert_eq!(stage.order(&[TEAPOT, SAMOVAR]).await, StatusCode::CONFLICT);
    println!("   An order takes a teapot and enqueues its key, finds the samovar sold out, and rolls back.");
    let rows = stage.outbox_rows().await;
    assert!(rows == 0 && stage.is_cached(TEAPOT).await);
    println!("   The outbox has {rows} rows to send, and product:1 is still cached.");
}

async fn crash(stage: &Stage) {
    println!("\n3. The shop is killed between commit and send");
    // The shop never hears that its commit succeeded, so it can't have sent anything.
    stage.link.hold_replies_to(COMMIT);
    tokio::select! {
        () = stage.set_price(TEAPOT, 1700) => panic!("the shop heard of its commit"),
        () = eventually("the commit", || async { stage.price_in_database(TEAPOT).await == 1700 }) => {}
    }
    stage.shop.kill();
    stage.link.resume();
    assert!(stage.is_cached(TEAPOT).await);
    let (price, rows) = (money(stage.price_in_database(TEAPOT).await), stage.outbox_rows().await);
    println!(
        "   SIGKILL. PostgreSQL says {price}, Redis still holds the old price, and the outbox has {rows} row."
    );
    stage.shop.restart();
    let time = stage.time_until_gone(TEAPOT).await;
    println!(
        "   The shop restarts and its relay finds the row. The key is gone{}.",
        stage.broker.after(time)
    );
    println!("   The shop now shows {}.", money(stage.price(TEAPOT).await));
}

async fn outage(stage: &Stage) {
    println!("\n4. Redis stops");
    assert!(stage.is_cached(TEAPOT).await);
    stage.redis.save().await;
    // A delete that arrives once the outage is known just waits in Kafka. This one is caught in flight.
    stage.redis.freeze();
    let start = Instant::now();
    stage.set_price(TEAPOT, 1500).await;
    stage.wait_for_empty_outbox().await;
    stage.redis.kill();
    println!("   Its snapshot holds the old price. A new price is committed all the same.");
    for kind in ["redis_unreachable", "dead_letters"] {
        let alert = stage.webhook.wait_for_alert(kind, "firing").await;
        let message = alert["message"].as_str().expect("an alert has a message");
        println!("   The webhook gets `{kind}`{}: {message}", stage.broker.after(start.elapsed()));
    }
    println!("   $ unstale dlq list");
    let letters = stage.unstale.run(["dlq", "list"]).await.expect_success().stdout;
    letters.lines().for_each(|line| println!("     {line}"));

    stage.redis.restart().await;
    let start = Instant::now();
    eventually("the letter to be replayed", || async { stage.open_letters().await.is_empty() }).await;
    assert!(!stage.is_cached(TEAPOT).await);
    println!(
        "   Redis is back. The letter is replayed by itself and closed{}.",
        stage.broker.after(start.elapsed())
    );
    println!("   The shop now shows {}.", money(stage.price(TEAPOT).await));
}

async fn reckoning(stage: &Stage) {
    const WRITES: i64 = 100;
    println!("\n5. The reckoning");
    let race = |product| async move {
        for cents in 1..=WRITES {
            tokio::join!(stage.set_price(product, 1000 + cents), stage.price(product));
        }
    };
    join_all(PRODUCTS.map(race)).await;
    println!("   {} more updates, each racing a read.", WRITES * PRODUCTS.len() as i64);
    stage.wait_for_empty_outbox().await;
    let is_stale =
        |product| async move { stage.price(product).await != stage.price_in_database(product).await };
    let stale = eventually("no key to be stale", || async {
        let stale = join_all(PRODUCTS.map(is_stale)).await.into_iter().filter(|stale| *stale).count();
        if stale == 0 { Ok(stale) } else { Err(stale) }
    })
    .await;
    let (rows, letters) = (stage.outbox_rows().await, stage.open_letters().await.len());
    println!("   {stale} stale keys, {rows} rows in the outbox, {letters} open dead letters.");
}
