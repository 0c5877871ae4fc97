use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use unstale_harness::{Kafka, Process, Proxy, Scratch, Unstale, eventually, workspace_binary};

use super::cache::Cache;
use super::ledger::{Ledger, written};
use super::{Fault, Part, Topology};
use crate::workload::{Schedule, Sql};

/// Where intents come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// `Outbox::commit` with an embedded relay, and plain `INSERT`s.
    Outbox,
    /// `unstale capture`.
    Capture,
}

/// What a [`System`] consists of.
pub struct Plan {
    /// The database.
    pub sql: Sql,
    /// Where intents come from.
    pub source: Source,
    /// How Redis is deployed.
    pub topology: Topology,
    /// Writes a second, of which a fifth are rolled back.
    pub rate: u64,
    /// For how long there are users left to write.
    pub longest: Duration,
    /// The environment of unstale's processes.
    pub unstale: Unstale,
}

/// A service that writes steadily, two relays or captures, two consumers, and their servers.
pub struct System {
    pub(super) service: Process,
    pub(super) sources: [Process; 2],
    pub(super) consumers: [Process; 2],
    pub(super) sql: Sql,
    pub(super) sql_link: Proxy,
    pub(super) kafka: Kafka,
    pub(super) cache: Cache,
    source: Source,
    schedule: Schedule,
    unstale: Unstale,
    ledger: Ledger,
    _settings: Scratch,
}

impl System {
    /// Returns once deletes flow.
    pub async fn start(Plan { sql, source, topology, rate, longest, unstale }: Plan) -> Self {
        let users = rate * longest.as_secs();
        let (kafka, cache, ()) = tokio::join!(
            Kafka::builder().proxied().start(),
            Cache::start(topology, users),
            sql.create_users(users),
        );
        let (sql_link, settings) = (Proxy::to(sql.port()), Scratch::new("settings"));
        if source == Source::Capture {
            settings.write("unstale.toml", sql.rules());
        }
        let unstale = (unstale.current_dir(settings.path()))
            .env("UNSTALE_DATABASE_URL", sql_link.reroute(&sql.url()))
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_REDIS_URL", cache.url())
            .env("UNSTALE_SECOND_DELETE", "off");
        unstale.run(["setup"]).await.expect_success();
        let command = if source == Source::Capture { "capture" } else { "relay" };
        let sources = [(); 2].map(|()| unstale.spawn([command]));
        let consumers = [(); 2].map(|()| unstale.spawn(["consume"]));

        let schedule = Schedule { start: SystemTime::now(), rate, users };
        let mut arguments = schedule.arguments();
        arguments.extend((source == Source::Capture).then(|| "--no-outbox".into()));
        let service = unstale.clone().program(workspace_binary("service")).spawn(arguments);
        let (ledger, _settings) = (Ledger::default(), settings);
        let mut system = Self {
            service,
            sources,
            consumers,
            sql,
            sql_link,
            kafka,
            cache,
            source,
            schedule,
            unstale,
            ledger,
            _settings,
        };
        system.recover(&[]).await;
        system
    }

    /// Injects the faults together, each for its length, and checks that the cache comes right by
    /// itself. Returns how long that took once the last fault had ended.
    pub async fn survive(&mut self, faults: &[(Fault, Duration)], dice: &mut fastrand::Rng) -> Duration {
        // A snapshot that is sometimes fresh and sometimes old.
        if dice.usize(..3) == 0 {
            self.cache.save().await;
        }
        join_all(faults.iter().map(|(fault, length)| fault.strike(self, *length, dice.u8(..).into()))).await;
        if faults.iter().any(|(fault, _)| fault.part() == Part::Redis) {
            self.cache.wait_settled().await;
            self.ledger.forget();
        }
        self.recover(faults).await
    }

    async fn recover(&mut self, faults: &[(Fault, Duration)]) -> Duration {
        let healed = Instant::now();
        let fresh =
            format!("select id from users where id >= {} and version > 0 limit 1", self.schedule.due());
        eventually("the service to write again", || async {
            self.expect_running();
            !self.sql.numbers(&fresh).await.is_empty()
        })
        .await;
        let stale = self.ledger.stale_keys(&self.sql, &self.cache).await;
        self.expect_running();
        assert!(stale.is_empty(), "after {faults:?}, {} keys stay stale: {:?}", stale.len(), first(&stale));
        healed.elapsed()
    }

    fn expect_running(&self) {
        let mut processes = self.sources.iter().chain(&self.consumers).chain([&self.service]);
        assert!(processes.all(Process::is_running), "a process ended by itself");
    }

    /// The users who will be written next.
    pub(super) fn coming_users(&self) -> impl Iterator<Item = u64> {
        self.schedule.due()..self.schedule.users
    }

    /// The resident bytes of the second source and the second consumer.
    pub fn memory(&self) -> [u64; 2] {
        [self.sources[1].rss(), self.consumers[1].rss()]
    }

    /// Kills the service and checks the end state. Returns how many writes were committed.
    pub async fn finish(mut self) -> usize {
        self.service.kill();
        if self.source == Source::Outbox {
            eventually("the outbox to be empty", || self.sql.outbox_is_empty()).await;
        }
        self.ledger.forget();
        let stale = self.ledger.stale_keys(&self.sql, &self.cache).await;
        assert!(stale.is_empty(), "{} keys stay stale: {:?}", stale.len(), first(&stale));
        eventually("every dead letter to be closed", || async {
            let open = self.unstale.run(["dlq", "list", "--json"]).await.expect_success().json_lines();
            open.first().cloned().map_or(Ok(()), Err)
        })
        .await;
        let lost = Ledger::wrongly_deleted(&self.sql, &self.cache, self.schedule.users).await;
        assert!(lost.is_empty(), "{} keys went without a commit: {:?}", lost.len(), first(&lost));
        written(&self.sql).await.len()
    }
}

fn first(keys: &[String]) -> &[String] {
    &keys[..keys.len().min(20)]
}
