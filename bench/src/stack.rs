//! The ways from a commit to a deleted key that are compared.

use std::fmt;
use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use unstale_harness::{Keyspace, Process, Scratch, Unstale, unique};
use unstale_tests::workload::{Write, Writer, key};

use crate::hop::Hop;
use crate::peer::Peer;
use crate::servers::Servers;

pub const CONNECTIONS: u32 = 16;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Stack {
    /// The writer deletes the key itself, and loses that delete in a crash
    Floor,
    /// The same, but by way of a bare Kafka producer and consumer
    KafkaFloor,
    /// Debezium with its defaults
    PeerDefault,
    /// Debezium, tuned, with the smallest heaps that it runs in
    PeerTuned,
    /// The same with heaps of 512 MB
    PeerRoomy,
    /// `Outbox::commit` with the inline and second deletes, and the topic that `setup` makes
    Default,
    /// `Outbox::commit`, like for like: one partition, and no inline or second delete
    Commit,
    /// The plain `INSERT` and `unstale relay`, like for like
    Insert,
    /// `unstale capture`, like for like
    Capture,
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Floor => "floor",
            Self::KafkaFloor => "floor through Kafka",
            Self::PeerDefault => "Debezium, default",
            Self::PeerTuned => "Debezium, tuned",
            Self::PeerRoomy => "Debezium, tuned, large heaps",
            Self::Default => "unstale, default",
            Self::Commit => "unstale, Outbox::commit",
            Self::Insert => "unstale, plain INSERT",
            Self::Capture => "unstale, capture",
        })
    }
}

impl Stack {
    pub fn has_defaults(self) -> bool {
        matches!(self, Self::PeerDefault | Self::Default)
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::PeerDefault | Self::PeerTuned | Self::PeerRoomy)
    }

    /// Returns once a write has been seen to delete its key.
    pub async fn start(self, servers: &Servers) -> Running {
        let writer = Writer::new(&servers.sql.url(), CONNECTIONS);
        let (writer, write, parts) = match self {
            Self::Floor => (writer, Write::Bare, Parts::Floor(servers.redis.connection().await)),
            Self::KafkaFloor => (writer, Write::Bare, Parts::KafkaFloor(Hop::start(servers).await.into())),
            Self::PeerDefault | Self::PeerTuned | Self::PeerRoomy => {
                (writer, Write::Bare, Parts::Peer(Peer::start(servers, self).await))
            }
            _ => self.start_unstale(servers, writer).await,
        };
        let consumer = parts.consumer(servers);
        let running = Running { writer, write, parts, consumer };
        servers.redis.fill([key(0)]).await;
        running.write(0).await;
        servers.redis.wait_gone([key(0)]).await;
        running
    }

    async fn start_unstale(self, servers: &Servers, mut writer: Writer) -> (Writer, Write, Parts) {
        let ((mut unstale, topic), folder) = (servers.unstale(), Scratch::new("settings"));
        if self == Self::Default {
            writer = writer.with_inline_delete(&servers.redis.url());
        } else {
            servers.kafka.create_topic(&topic, 1).await;
            unstale = unstale.env("UNSTALE_SECOND_DELETE", "off");
        }
        if self == Self::Capture {
            unstale = unstale.env("UNSTALE_CONFIG", folder.write("unstale.toml", servers.sql.rules()));
        }
        unstale.run(["setup"]).await.expect_success();
        let (writer, write, source) = match self {
            Self::Insert => (writer, Write::Insert, Some(unstale.spawn(["relay"]))),
            Self::Capture => (writer, Write::Bare, Some(unstale.spawn(["capture"]))),
            _ => (writer.with_relay(&servers.kafka.brokers(), &topic), Write::Outbox, None),
        };
        (writer, write, Parts::Unstale { unstale, source, _folder: folder })
    }
}

/// A stack, whose processes end when it is dropped.
pub struct Running {
    writer: Writer,
    write: Write,
    parts: Parts,
    consumer: Option<Process>,
}

enum Parts {
    Floor(MultiplexedConnection),
    KafkaFloor(Arc<Hop>),
    Peer(Peer),
    Unstale { unstale: Unstale, source: Option<Process>, _folder: Scratch },
}

impl Parts {
    fn consumer(&self, servers: &Servers) -> Option<Process> {
        match self {
            Self::Floor(_) | Self::KafkaFloor(_) => None,
            Self::Peer(peer) => Some(peer.consumer(servers)),
            Self::Unstale { unstale, .. } => Some(unstale.spawn(["consume", "--group", &unique("group")])),
        }
    }
}

impl Running {
    /// Updates a user, and returns when the commit does.
    pub async fn write(&self, id: u64) {
        self.writer.write(id, self.write).await.expect("a write");
        match &self.parts {
            Parts::Floor(redis) => {
                let mut redis = redis.clone();
                tokio::spawn(async move { redis::cmd("UNLINK").arg(key(id)).exec_async(&mut redis).await });
            }
            // On a task, so that the time it takes counts as coming after the commit.
            Parts::KafkaFloor(hop) => {
                let hop = hop.clone();
                tokio::spawn(async move { hop.send(&key(id)) });
            }
            Parts::Peer(_) | Parts::Unstale { .. } => {}
        }
    }

    /// The process that reads the database, if that is not the writer.
    pub fn source(&self) -> Option<&Process> {
        match &self.parts {
            Parts::Floor(_) | Parts::KafkaFloor(_) => None,
            Parts::Peer(peer) => Some(&peer.debezium),
            Parts::Unstale { source, .. } => source.as_ref(),
        }
    }

    pub fn consumer(&self) -> Option<&Process> {
        self.consumer.as_ref()
    }

    /// Replaces the consumer with one that reads the topic from its beginning.
    pub fn consume_again(&mut self, servers: &Servers) {
        self.consumer = None;
        self.consumer = self.parts.consumer(servers);
    }
}
