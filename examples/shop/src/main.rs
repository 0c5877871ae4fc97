//! A shop that reads through `unstale-cache` and writes through the outbox, with the relay embedded.
//! This file wires it up, and `api.rs` uses it.

mod api;

use clap::Parser;
use sqlx::PgPool;
use tokio::net::TcpListener;
use unstale_cache::{Cache, CacheConfig};
use unstale_producer::{CancellationToken, Kafka, KafkaConfig, Outbox, Redis, RedisConfig, Relay, Store};

/// An example service. Run `unstale consume` beside it.
#[derive(Parser)]
struct Settings {
    #[arg(long, env = "UNSTALE_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    #[arg(long, env = "UNSTALE_KAFKA_BROKERS", default_value = "localhost:9092")]
    kafka_brokers: String,
    #[arg(long, env = "UNSTALE_REDIS_URL", hide_env_values = true, default_value = "redis://localhost:6379")]
    redis_url: String,
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: String,
    /// Leaves every delete to the consumers, which gives up read-your-writes
    #[arg(long)]
    no_inline_delete: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    tracing_subscriber::fmt().init();

    // A real service would leave both to its migrations: see `unstale setup --print-sql`.
    let (pool, store) =
        (PgPool::connect(&settings.database_url).await?, Store::open(&settings.database_url)?);
    sqlx::raw_sql(include_str!("../schema.sql")).execute(&pool).await?;
    store.setup().await?;

    let redis = Redis::new(RedisConfig::new(settings.redis_url))?;
    let relay = Relay::new(store, Kafka::new(KafkaConfig::new(settings.kafka_brokers))?);
    let mut outbox = Outbox::new().with_relay(&relay).with_origin("shop");
    if !settings.no_inline_delete {
        outbox = outbox.with_inline_delete(redis.clone());
    }
    let shop = api::Shop { pool, outbox, cache: Cache::new(redis, CacheConfig::default())? };

    let listener = TcpListener::bind(&settings.listen).await?;
    tracing::info!("listening on http://{}", settings.listen);
    let served = CancellationToken::new();
    let serve = async {
        let ctrl_c = async { tokio::signal::ctrl_c().await.expect("listen for Ctrl-C") };
        axum::serve(listener, api::routes(shop)).with_graceful_shutdown(ctrl_c).await?;
        // The relay stops last, so that it sends the intents of the last requests.
        served.cancel();
        anyhow::Ok(())
    };
    tokio::try_join!(serve, async { Ok(relay.run(served.clone()).await?) })?;
    Ok(())
}
