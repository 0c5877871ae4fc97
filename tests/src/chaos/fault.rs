use std::fmt;
use std::time::Duration;

use tokio::time::sleep;
use unstale_harness::{Keyspace, Process, Proxy, Redis};

use super::System;
use super::cache::Cache;

/// A part of the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The process that writes.
    Service,
    /// The first of two relays, or of two copies of `unstale capture`.
    OneSource,
    /// Both of them.
    AllSources,
    /// The first of two consumers.
    OneConsumer,
    /// Both of them.
    AllConsumers,
    /// PostgreSQL or MySQL.
    Database,
    /// The only broker.
    Kafka,
    /// One Redis primary.
    Redis,
    /// One of three sentinels.
    Sentinel,
}

/// Something that goes wrong for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL, and a restart.
    Kill(Part),
    /// SIGSTOP, and SIGCONT.
    Freeze(Part),
    /// Connections to the database or Kafka are closed and refused.
    Cut(Part),
    /// Connections to the database or Kafka stay open and answer nothing.
    Stall(Part),
    /// A Redis primary is killed and is back from its snapshot before anything can take over.
    Rollback,
    /// A Redis replica takes over from a primary that is well.
    Failover,
    /// A Redis replica is cut off, and takes over when its primary is killed.
    LossyFailover,
    /// Slots move between Cluster nodes.
    Reshard,
}

impl Fault {
    /// What it happens to. Two faults may overlap unless this is the same.
    pub fn part(self) -> Part {
        match self {
            Self::Kill(part) | Self::Freeze(part) | Self::Cut(part) | Self::Stall(part) => match part {
                Part::OneSource => Part::AllSources,
                Part::OneConsumer => Part::AllConsumers,
                Part::Sentinel => Part::Redis,
                other => other,
            },
            Self::Rollback | Self::Failover | Self::LossyFailover | Self::Reshard => Part::Redis,
        }
    }

    /// Lasts about `length`, and leaves the system whole. `dice` picks the node.
    pub(super) async fn strike(self, system: &System, length: Duration, dice: usize) {
        let cache = &system.cache;
        let primaries = if self.part() == Part::Redis { cache.primaries().await } else { Vec::new() };
        let redis = || match (self, cache) {
            (Self::Kill(Part::Sentinel) | Self::Freeze(Part::Sentinel), Cache::Sentinel(deployment)) => {
                &deployment.sentinels()[dice % 3]
            }
            _ => primaries[dice % primaries.len()],
        };
        let processes = |part| -> Vec<&Process> {
            match part {
                Part::Service => vec![&system.service],
                Part::OneSource => vec![&system.sources[0]],
                Part::AllSources => system.sources.iter().collect(),
                Part::OneConsumer => vec![&system.consumers[0]],
                Part::AllConsumers => system.consumers.iter().collect(),
                Part::Database => vec![&system.sql],
                Part::Kafka => vec![system.kafka.node(0)],
                Part::Redis | Part::Sentinel => vec![redis()],
            }
        };
        match self {
            Self::Kill(part) => {
                processes(part).into_iter().for_each(Process::kill);
                sleep(length).await;
                match part {
                    Part::Database => system.sql.restart().await,
                    Part::Kafka => system.kafka.restart().await,
                    Part::Redis | Part::Sentinel => redis().restart().await,
                    _ => processes(part).into_iter().for_each(Process::restart),
                }
            }
            Self::Freeze(part) => {
                processes(part).into_iter().for_each(Process::freeze);
                sleep(length).await;
                processes(part).into_iter().for_each(Process::thaw);
            }
            Self::Cut(part) => break_link(system, part, Proxy::cut, length).await,
            Self::Stall(part) => break_link(system, part, Proxy::stall, length).await,
            Self::Rollback => redis().restart().await,
            Self::Failover => cache.fail_over(redis()).await,
            Self::LossyFailover => fail_over_lossily(cache, redis(), length).await,
            Self::Reshard => cache.reshard(system.coming_users().take(3), redis()).await,
        }
    }
}

async fn break_link(system: &System, part: Part, harm: fn(&Proxy), length: Duration) {
    let link = match part {
        Part::Database => &system.sql_link,
        Part::Kafka => system.kafka.proxy(),
        other => panic!("no proxy leads to {other:?}"),
    };
    harm(link);
    sleep(length).await;
    link.resume();
}

async fn fail_over_lossily(cache: &Cache, primary: &Redis, length: Duration) {
    let replica = cache.replica_of(primary).await.expect("the primary has a replica");
    // A primary that has no password turns away a replica that offers one.
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]).await;
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]).await;
    sleep(length.min(Duration::from_secs(3))).await;
    primary.kill();
    replica.run(&["CONFIG", "SET", "masterauth", ""]).await;
    unstale_harness::eventually("the replica to take over", || replica.is_primary()).await;
    primary.restart().await;
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |part| match part {
            Part::Service => "the service",
            Part::OneSource => "one relay",
            Part::AllSources => "both relays",
            Part::OneConsumer => "one consumer",
            Part::AllConsumers => "both consumers",
            Part::Database => "the database",
            Part::Kafka => "Kafka",
            Part::Redis => "a Redis primary",
            Part::Sentinel => "a sentinel",
        };
        match *self {
            Self::Kill(part) => write!(f, "{} killed", name(part)),
            Self::Freeze(part) => write!(f, "{} frozen", name(part)),
            Self::Cut(part) => write!(f, "links to {} cut", name(part)),
            Self::Stall(part) => write!(f, "links to {} silent", name(part)),
            Self::Rollback => f.write_str("a Redis primary back from an old snapshot"),
            Self::Failover => f.write_str("a planned Redis failover"),
            Self::LossyFailover => f.write_str("a failover to a Redis replica that is behind"),
            Self::Reshard => f.write_str("slots moved"),
        }
    }
}
