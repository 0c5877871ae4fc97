//! A dead process raises no alert, so each side of Kafka watches the other. Signs of life are the metadata
//! of offset commits, which need no topic of their own.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use unstale_core::{AlertKind, Alerts, from_unix_millis, unix_millis};

use crate::progress::Signs;
use crate::{Commit, Edge, Error, Inspector, Kafka, LagClock, Partition, Publisher};

/// A kind of process that sends intents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Sends the outbox.
    Relay,
    /// Follows a database's log.
    Capture,
}

impl Role {
    /// The command that runs it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relay => "relay",
            Self::Capture => "capture",
        }
    }
}

/// The heartbeat of all the processes that have one role. It is kept in the group `<topic>.<role>`.
#[derive(Clone)]
pub struct Pulse {
    inspector: Inspector,
    partition: Partition,
}

impl Pulse {
    /// When the last heartbeat was sent, by its sender's clock. Kafka forgets it after about a week.
    pub async fn last(&self) -> Result<Option<SystemTime>, Error> {
        let commits = self.inspector.committed(std::slice::from_ref(&self.partition)).await?;
        Ok(Signs::of(commits.get(&self.partition)).beat.map(from_unix_millis))
    }

    async fn beat(&self) -> Result<(), Error> {
        // At the end of the partition, so that Kafka's own monitoring shows this group no lag.
        let ends = self.inspector.offsets(std::slice::from_ref(&self.partition), Edge::End).await?;
        let metadata = format!(r#"{{"beat":{}}}"#, unix_millis(SystemTime::now()));
        let commits = ends
            .into_iter()
            .map(|(partition, offset)| (partition, Commit { offset, metadata: metadata.clone() }));
        self.inspector.commit(&commits.collect()).await.map(drop)
    }
}

impl Kafka {
    /// The heartbeat of a role.
    pub fn pulse(&self, role: Role) -> Pulse {
        let inspector = self.group_inspector(&format!("{}.{}", self.topic(), role.name()));
        Pulse { inspector, partition: Partition::new(self.topic(), 0) }
    }

    /// What every sender runs beside its work: it sends heartbeats, and raises the alerts for Kafka being
    /// unreachable (with this subject: [`name`](Self::name)) and for each group being dead or late.
    pub async fn keep_watch(
        &self,
        role: Role,
        publisher: &Publisher,
        groups: &[String],
        alerts: &Alerts,
    ) -> ! {
        let pulse = self.pulse(role);
        let mut groups: Vec<_> = groups.iter().map(|group| GroupWatch::new(self, group)).collect();
        loop {
            let mut result = pulse.beat().await;
            if matches!(result, Err(Error::NoTopic(_))) {
                result = pulse.inspector.ensure_topic(self.topic()).await.map(drop);
            }
            if result.is_ok() {
                result =
                    join_all(groups.iter_mut().map(|group| group.check(alerts))).await.into_iter().collect();
            }
            if result.is_err() {
                // Nobody can show a sign of life while Kafka is down.
                groups.iter_mut().for_each(|group| *group = GroupWatch::new(self, &group.name));
            }
            alerts.report(
                AlertKind::KafkaUnreachable,
                self.name(),
                result.err().or_else(|| publisher.trouble()),
            );
            sleep((alerts.config().stalled_after / 4).min(Duration::from_secs(2))).await;
        }
    }
}

struct GroupWatch {
    name: String,
    inspector: Inspector,
    last_beat: Option<SystemTime>,
    last_heard: Instant,
    is_heard: bool,
    clock: LagClock,
}

impl GroupWatch {
    fn new(kafka: &Kafka, name: &str) -> Self {
        Self {
            name: name.into(),
            inspector: kafka.group_inspector(name),
            last_beat: None,
            last_heard: Instant::now(),
            is_heard: false,
            clock: LagClock::default(),
        }
    }

    async fn check(&mut self, alerts: &Alerts) -> Result<(), Error> {
        let (name, patience) = (&self.name, alerts.config().stalled_after);
        let progress = self.inspector.progress(self.inspector.kafka.topic()).await?;
        let beat = progress.iter().filter_map(|own| own.beat).max();
        let previous = std::mem::replace(&mut self.last_beat, beat);
        if beat != previous && std::mem::replace(&mut self.is_heard, true) {
            self.last_heard = Instant::now();
            alerts.clear(AlertKind::NoConsumer, name);
        }
        let silence = self.last_heard.elapsed();
        if silence > patience {
            let message =
                format!("no consumer of group {name} has shown a sign of life for {}s", silence.as_secs());
            alerts.raise(AlertKind::NoConsumer, name, message);
        }

        let ends = progress.iter().map(|own| (own.partition.clone(), own.end)).collect();
        let next = |partition: &Partition| {
            progress.iter().find(|own| own.partition == *partition).map_or(0, |own| own.next())
        };
        let lag = self.clock.lag(&ends, next, Instant::now());
        let is_late = lag > patience && silence <= patience;
        alerts.report(
            AlertKind::ConsumerLag,
            name,
            is_late.then(|| format!("group {name} is {}s behind", lag.as_secs())),
        );
        Ok(())
    }
}
