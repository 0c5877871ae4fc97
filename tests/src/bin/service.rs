//! The service that the crash test and the soak kill. It writes each user when the schedule says.

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::sync::Semaphore;
use unstale_tests::workload::{Schedule, Write, Writer};

const CONNECTIONS: u32 = 8;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    schedule: Schedule,
    /// Records no intents, for `unstale capture`.
    #[arg(long)]
    no_outbox: bool,
    #[arg(long, env = "UNSTALE_DATABASE_URL")]
    database_url: String,
    #[arg(long, env = "UNSTALE_KAFKA_BROKERS")]
    kafka_brokers: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Options { schedule, no_outbox, database_url, kafka_brokers } = Options::parse();
    tracing_subscriber::fmt().with_ansi(false).with_env_filter("info,sqlx=error").init();
    let writer = Writer::new(&database_url, CONNECTIONS);
    let (writer, writes) = if no_outbox {
        (writer, [Write::Bare, Write::Bare, Write::Bare, Write::Bare, Write::BareRollback])
    } else {
        let writes = [Write::Outbox, Write::Outbox, Write::Outbox, Write::Insert, Write::InsertRollback];
        (writer.with_relay(&kafka_brokers, "unstale.intents"), writes)
    };
    let (writer, room) = (Arc::new(writer), Arc::new(Semaphore::new(4 * CONNECTIONS as usize)));
    let mut next = schedule.due();
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let due = schedule.due();
        assert!(due < schedule.users, "every user has been written");
        for id in next..due {
            // While the database is away, users miss their turn.
            let Ok(permit) = room.clone().try_acquire_owned() else { break };
            let writer = writer.clone();
            tokio::spawn(async move {
                // Only the table says whether a write that failed was committed.
                let _ = writer.write(id, writes[id as usize % writes.len()]).await;
                drop(permit);
            });
        }
        next = next.max(due);
    }
}
