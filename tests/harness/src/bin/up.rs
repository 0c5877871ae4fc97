//! `./dev up`: runs PostgreSQL, Kafka and Redis, set up for unstale, until Ctrl-C.

use unstale_harness::{Kafka, Postgres, Redis, Unstale, workspace_binary};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let postgres = Postgres::builder().setting("wal_level", "logical");
    let (postgres, kafka, redis) = tokio::join!(postgres.start(), Kafka::start(), Redis::start());
    let settings = [
        ("UNSTALE_DATABASE_URL", postgres.url()),
        ("UNSTALE_KAFKA_BROKERS", kafka.brokers()),
        ("UNSTALE_REDIS_URL", redis.url()),
    ];
    let unstale = settings.iter().fold(Unstale::new(), |unstale, (name, value)| unstale.env(name, value));
    unstale.run(["setup"]).await.expect_success();

    for (name, value) in &settings {
        println!("export {name}={value}");
    }
    let binary = workspace_binary("unstale");
    eprintln!("\nPaste these into another terminal, and run {} there.", binary.display());
    eprintln!("Ctrl-C stops the servers and removes their data.");
    tokio::signal::ctrl_c().await
}
