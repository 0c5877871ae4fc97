//! The product as a whole: under crashes, installed, in containers, and as `./dev` shows it.

mod compose;
mod crash;
mod dev;
mod install;

use unstale_harness::{Kafka, Keyspace, Postgres, Redis, Unstale, unique};

/// Sets `unstale` up, and sees a committed row's key go.
async fn does_the_main_job(unstale: Unstale) {
    let (database, redis) = (Postgres::shared().await.create_database().await, Redis::start().await);
    let unstale = (unstale.env("UNSTALE_DATABASE_URL", database.url()))
        .env("UNSTALE_KAFKA_BROKERS", Kafka::shared().await.brokers())
        .env("UNSTALE_REDIS_URL", redis.url())
        .env("UNSTALE_TOPIC", unique("topic"))
        .env("UNSTALE_GROUP", unique("group"));
    unstale.run(["setup"]).await.expect_success();
    let _processes = [unstale.spawn(["relay"]), unstale.spawn(["consume"])];
    redis.fill(["user:42", "user:43"]).await;
    database.execute(r#"insert into unstale_outbox (intent) values ('{"keys":["user:42"]}')"#).await;
    redis.wait_gone(["user:42"]).await;
    assert!(redis.exists("user:43").await);
}

fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is in the repository")
}
