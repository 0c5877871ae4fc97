//! How many one-row updates commit in a second, with the outbox and without.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use unstale_tests::workload::{Write, Writer};

use crate::Options;
use crate::figures::Figures;
use crate::servers::Servers;
use crate::stack::CONNECTIONS;

pub const RATE: &str = "commits a second";
pub const BARE: &str = "no outbox";
pub const OUTBOX: &str = "Outbox::commit";

const USERS: u64 = 100_000;

pub async fn measure(servers: &Servers, options: &Options) -> Figures {
    let mut figures = Figures::default();
    servers.reset(USERS).await;
    servers.unstale().0.run(["setup"]).await.expect_success();
    let writer = Arc::new(Writer::new(&servers.sql.url(), CONNECTIONS));
    rate(&writer, Write::Outbox, Duration::from_secs(1)).await;
    let mut writes = [
        (BARE, Write::Bare),
        ("no outbox, but a SELECT 1", Write::Select),
        (OUTBOX, Write::Outbox),
        ("plain INSERT", Write::Insert),
    ];
    for _ in 0..options.repeats {
        for (name, write) in writes {
            figures.add(name, [(RATE, rate(&writer, write, options.duration).await)]);
        }
        writes.rotate_left(1);
    }
    figures
}

async fn rate(writer: &Arc<Writer>, write: Write, duration: Duration) -> f64 {
    let start = Instant::now();
    let client = |_| {
        let writer = writer.clone();
        async move {
            let mut commits = 0;
            while start.elapsed() < duration {
                writer.write(fastrand::u64(..USERS), write).await.expect("a write");
                commits += 1;
            }
            commits
        }
    };
    let clients: JoinSet<u32> = (0..CONNECTIONS).map(client).collect();
    f64::from(clients.join_all().await.iter().sum::<u32>()) / start.elapsed().as_secs_f64()
}
