//! What unstale costs when there is next to nothing to do.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use unstale_harness::{Keyspace, Process};

use super::{Bench, OUTBOX, intent};
use crate::figures::megabytes;

/// Long enough for polling to have slowed down.
const SETTLING: Duration = Duration::from_secs(3);

impl Bench<'_> {
    /// Commits an intent, and times `then` and the key's going.
    pub(super) async fn time_one_key(&self, then: impl Future<Output = ()>) -> Duration {
        let (redis, key) = (&self.servers.redis, "single".to_string());
        redis.fill([&key]).await;
        let mut connection = redis.connection().await;
        self.servers.sql.insert(OUTBOX, [intent("keys", [key.clone()])]).await;
        let start = Instant::now();
        then.await;
        let exists = redis::Cmd::exists(&key);
        while exists.query_async(&mut connection).await.expect("EXISTS") {
            assert!(start.elapsed() < unstale_harness::DEADLINE, "the key is not deleted");
            sleep(Duration::from_millis(1)).await;
        }
        start.elapsed()
    }

    pub(super) async fn start_up_and_idling(&mut self) {
        if !self.wants("start-up and idle") {
            return;
        }
        let (unstale, _) = self.fresh().await;
        // With the default second delete, which has a consumer of its own.
        let unstale = unstale.env("UNSTALE_SECOND_DELETE", "1s");
        let mut processes = Vec::new();
        let start = async { processes = ["relay", "consume"].map(|command| unstale.spawn([command])).into() };
        let time = self.time_one_key(start).await;
        self.add("start-up, until a waiting key is gone", 1, time, &processes);

        sleep(SETTLING).await;
        let watched: [&Process; 3] = [&processes[0], &processes[1], &self.servers.sql];
        let before = watched.map(Process::cpu_time);
        sleep(self.options.duration).await;
        for ((name, process), before) in
            ["relay", "consumer", "database"].into_iter().zip(watched).zip(before)
        {
            let share = process.cpu_time().saturating_sub(before).div_duration_f64(self.options.duration);
            let memory = (name != "database").then(|| (super::MEMORY, megabytes(process.peak_rss())));
            self.figures
                .add(format!("idle {name}"), memory.into_iter().chain([("% of a core", share * 100.0)]));
        }
        let time = self.time_one_key(async {}).await;
        self.add("one plain INSERT after idling", 1, time, []);
    }
}
