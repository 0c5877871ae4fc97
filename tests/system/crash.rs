//! Every process and server is killed under load, in pairs, in a seeded order.

use std::time::Duration;

use unstale_harness::{MySql, Postgres, Unstale};
use unstale_tests::chaos::{Fault, Part, Plan, Source, System, Topology, seed};
use unstale_tests::workload::Sql;

use crate::room_for;

async fn survives_crashes(sql: Sql, source: Source) {
    let _room = room_for(1).await;
    let mut dice = fastrand::Rng::with_seed(seed());
    // So that a killed consumer's partitions pass on sooner.
    let unstale = Unstale::new()
        .env("UNSTALE_KAFKA_PROPERTY_SESSION_TIMEOUT_MS", "3000")
        .env("UNSTALE_KAFKA_PROPERTY_HEARTBEAT_INTERVAL_MS", "500");
    let (topology, longest) = (Topology::Standalone, Duration::from_secs(300));
    let mut system = System::start(Plan { sql, source, topology, rate: 100, longest, unstale }).await;

    let mut parts =
        [Part::Service, Part::AllSources, Part::AllConsumers, Part::Database, Part::Kafka, Part::Redis];
    dice.shuffle(&mut parts);
    for pair in parts.chunks(2) {
        let kill = |&part| (Fault::Kill(part), Duration::from_millis(dice.u64(..2000)));
        let faults: Vec<_> = pair.iter().map(kill).collect();
        let recovery = system.survive(&faults, &mut dice).await;
        eprintln!("{faults:?}: right again after {recovery:.1?}");
    }
    system.finish().await;
}

async fn postgres() -> Sql {
    Sql::Postgres(Postgres::builder().setting("wal_level", "logical").start().await)
}

#[tokio::test]
#[ignore = "slow: kills servers"]
async fn outbox_on_postgres() {
    survives_crashes(postgres().await, Source::Outbox).await;
}

#[tokio::test]
#[ignore = "slow: kills servers"]
async fn outbox_on_mysql() {
    survives_crashes(Sql::MySql(MySql::start().await), Source::Outbox).await;
}

#[tokio::test]
#[ignore = "slow: kills servers"]
async fn capture_on_postgres() {
    survives_crashes(postgres().await, Source::Capture).await;
}

#[tokio::test]
#[ignore = "slow: kills servers"]
async fn capture_on_mysql() {
    survives_crashes(Sql::MySql(MySql::start().await), Source::Capture).await;
}
