//! Who has used how much CPU time. Redis is left out, since it does the same for every stack.

use std::time::Duration;

use unstale_harness::Process;

use crate::servers::Servers;
use crate::stack::Running;

pub const TOTAL: &str = "CPU, µs each";

#[derive(Clone, Copy)]
pub struct Usage {
    /// This process, with the embedded relay if there is one.
    pub writer: Duration,
    pub database: Duration,
    source: Duration,
    broker: Duration,
    consumer: Duration,
}

impl Usage {
    pub fn now(servers: &Servers, running: &Running) -> Self {
        let of = |process: Option<&Process>| process.map(Process::cpu_time).unwrap_or_default();
        Self {
            writer: Process::own_cpu_time(),
            database: servers.sql.cpu_time(),
            source: of(running.source()),
            broker: servers.kafka.node(0).cpu_time(),
            consumer: of(running.consumer()),
        }
    }

    /// The microseconds that each of `count` writes has cost since `before`: in all, and then by process.
    pub fn columns(self, before: Self, count: u64) -> impl Iterator<Item = (&'static str, f64)> {
        let each = |now: Duration, before| now.saturating_sub(before).as_secs_f64() * 1e6 / count as f64;
        let parts = [
            ("writer", each(self.writer, before.writer)),
            ("database", each(self.database, before.database)),
            ("source", each(self.source, before.source)),
            ("broker", each(self.broker, before.broker)),
            ("consumer", each(self.consumer, before.consumer)),
        ];
        [(TOTAL, parts.iter().map(|(_, micros)| micros).sum())].into_iter().chain(parts)
    }
}
