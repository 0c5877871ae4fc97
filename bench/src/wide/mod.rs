//! Each feature alone, small and large, with the second delete off unless it says otherwise. A case runs once.

mod backlog;
mod events;
mod letters;
mod resting;

use std::time::Duration;

use unstale_harness::{Process, Unstale};

use crate::Options;
use crate::figures::{Figures, megabytes};
use crate::servers::{Database, Servers, clear};

const OUTBOX: &str = "unstale_outbox (intent)";
const MEMORY: &str = "peak MB, the largest";

struct Bench<'a> {
    options: &'a Options,
    servers: Servers,
    figures: Figures,
}

pub async fn measure(options: &Options) -> Figures {
    let mut bench =
        Bench { options, servers: Servers::start(Database::Postgres).await, figures: Figures::default() };
    bench.backlogs().await;
    bench.prefixes().await;
    bench.change_events().await;
    bench.dead_letters().await;
    bench.replays().await;
    bench.start_up_and_idling().await;
    bench.figures
}

impl Bench<'_> {
    fn wants(&self, name: &str) -> bool {
        self.options.cases.is_empty() || self.options.cases.iter().any(|part| name.contains(part))
    }

    /// Empties the servers, and sets unstale up on a new topic of one partition, whose name it returns.
    async fn fresh(&self) -> (Unstale, String) {
        self.servers.redis.run(&["FLUSHALL", "SYNC"]).await;
        clear(&self.servers.sql).await;
        let (unstale, topic) = self.servers.unstale();
        self.servers.kafka.create_topic(&topic, 1).await;
        unstale.run(["setup"]).await.expect_success();
        (unstale.env("UNSTALE_SECOND_DELETE", "off"), topic)
    }

    fn add<'p>(
        &mut self,
        name: &str,
        items: u64,
        time: Duration,
        processes: impl IntoIterator<Item = &'p Process>,
    ) {
        let peak = processes.into_iter().map(Process::peak_rss).max();
        let values = [("ms", time.as_secs_f64() * 1e3)].into_iter();
        let rate = (items > 1).then(|| ("a second", items as f64 / time.as_secs_f64()));
        self.figures.add(name, values.chain(rate).chain(peak.map(|peak| (MEMORY, megabytes(peak)))));
    }
}

/// An intent, as an SQL value.
fn intent(member: &str, targets: impl IntoIterator<Item = String>) -> String {
    format!(r#"'{{"{member}":["{}"]}}'"#, targets.into_iter().collect::<Vec<_>>().join(r#"",""#))
}
