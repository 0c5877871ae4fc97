//! Many dead letters: writing, reading and replaying them.

use std::time::{Duration, Instant};

use unstale_harness::{Process, Unstale, eventually_within};

use super::Bench;
use super::events::produce;

impl Bench<'_> {
    pub(super) async fn dead_letters(&mut self) {
        for count in [self.options.backlog / 10, self.options.backlog] {
            let name = format!("dead letters ({count})");
            if self.wants(&name) {
                let (unstale, consumer, time) = self.make_letters(count, r#"{"key":["user:ID"]}"#).await;
                self.add(&format!("writing {name}"), count, time, [&consumer]);
                drop(consumer);

                let start = Instant::now();
                unstale.run(["dlq", "summary"]).await.expect_success();
                self.add(&format!("`dlq summary` of {name}"), count, start.elapsed(), []);
            }
        }
    }

    pub(super) async fn replays(&mut self) {
        for count in [self.options.backlog / 100, self.options.backlog / 10] {
            let name = format!("`dlq replay` of {count} letters");
            if self.wants(&name) {
                let (unstale, consumer, _) = self.make_letters(count, r#"{"fields":{"text":["ID"]}}"#).await;
                self.servers.redis.run(&["DEL", "text"]).await;

                let start = Instant::now();
                unstale.run(["dlq", "replay"]).await.expect_success();
                self.add(&name, count, start.elapsed(), [&consumer]);
            }
        }
    }

    /// Has a consumer read messages that must fail, for which the key `text` is no hash.
    async fn make_letters(&self, count: u64, template: &str) -> (Unstale, Process, Duration) {
        let (unstale, topic) = self.fresh().await;
        let (kafka, letters) = (&self.servers.kafka, format!("{topic}.dlq"));
        self.servers.redis.run(&["SET", "text", ""]).await;
        produce(kafka, &topic, count, template).await;

        let start = Instant::now();
        let consumer = unstale.spawn(["consume"]);
        eventually_within(Duration::from_secs(600), "the letters", || async {
            kafka.watermarks(&letters).await.iter().map(|(_, end)| end).sum::<i64>() >= count.cast_signed()
        })
        .await;
        (unstale, consumer, start.elapsed())
    }
}
