//! The binlog of MySQL or MariaDB. The position is kept in Kafka, so that a read-only replica will do.

mod cascade;
mod catalog;
mod column;
mod follow;
mod gtid;
mod reader;
mod replica;
mod server;
mod table;

use std::sync::Arc;
use std::time::Duration;

use unstale_core::async_trait;
use unstale_kafka::{Commit, Edge, Inspector, Partition};
use url::Url;

use self::gtid::Position;
use self::server::{Server, Session};
use super::findings::Findings;
use super::{Context, Log, Sink, Status};
use crate::Error;

pub(super) struct Binlog {
    server: Server,
    context: Arc<Context>,
    /// Of the group whose commit holds the position in its metadata.
    inspector: Inspector,
    partition: [Partition; 1],
    /// The server's lock that the reading copy holds. Two readers would only send duplicates.
    lock: String,
}

impl Binlog {
    pub fn new(url: &Url, context: Arc<Context>) -> Result<Self, Error> {
        let group = format!("{}.capture.{}", context.kafka.topic(), context.name);
        Ok(Self {
            server: Server::new(url, context.clone())?,
            inspector: context.kafka.group_inspector(&group),
            partition: [Partition::new(context.kafka.topic(), 0)],
            lock: format!("unstale_capture_{:x}", xxhash_rust::xxh3::xxh3_64(group.as_bytes())),
            context,
        })
    }

    async fn stored(&self) -> Result<Option<String>, Error> {
        Ok(self.inspector.committed(&self.partition).await?.pop_first().map(|(_, commit)| commit.metadata))
    }

    async fn load(&self, session: &Session) -> Result<Position, Error> {
        let name = &self.context.name;
        let text = self.stored().await?.ok_or_else(|| {
            Error::Misconfigured(format!(
                "Kafka has no binlog position for {name}; run `unstale setup` if this capture is new, and otherwise \
                 `unstale capture resume`"
            ))
        })?;
        let foreign = || Error::LogLost(format!("the position of {name} is from another kind of server"));
        Position::parse(&text, session.is_mariadb).ok_or_else(foreign)
    }

    async fn save(&self, position: &Position) -> Result<(), Error> {
        // At the end of the partition, so that Kafka's own monitoring shows this group no lag.
        let ends = self.inspector.offsets(&self.partition, Edge::End).await?;
        let commit = |(partition, offset)| (partition, Commit { offset, metadata: position.to_string() });
        self.inspector.commit(&ends.into_iter().map(commit).collect()).await?;
        Ok(())
    }

    /// The server lets go of the lock when this session has been silent for too long.
    async fn try_lock(&self, session: &mut Session, seconds: u64) -> Result<bool, Error> {
        session.execute(&format!("set session wait_timeout = {}", self.context.patience().as_secs())).await?;
        let sql =
            format!("select if(get_lock('{}', {seconds}), get_lock('{}', 1), 0)", self.lock, self.badge());
        Ok(session.value::<Option<u8>>(&sql).await? == Some(1))
    }

    /// A second lock that the reading copy holds, whose name shows its settings.
    fn badge(&self) -> String {
        format!("{}_{}", self.lock, self.context.fingerprint)
    }

    async fn examine(&self) -> Result<(Session, Findings), Error> {
        let (mut session, mut findings) = (self.server.connect().await?, Findings::default());
        catalog::check_server(&mut session, &self.context.rules, &mut findings).await?;
        catalog::check_rules(&mut session, &self.context.rules, &mut findings).await?;
        Ok((session, findings))
    }
}

#[async_trait]
impl Log for Binlog {
    async fn verify_rules(&self) -> Result<(), Error> {
        let mut findings = Findings::default();
        catalog::check_rules(&mut self.server.connect().await?, &self.context.rules, &mut findings).await?;
        findings.into_result()
    }

    async fn verify(&self) -> Result<(), Error> {
        let (session, findings) = self.examine().await?;
        findings.into_result()?;
        self.load(&session).await.map(drop)
    }

    async fn setup_sql(&self) -> Result<String, Error> {
        let (_, findings) = self.examine().await?;
        let sql = findings.statements();
        findings.unfixable().map(|()| sql)
    }

    async fn setup(&self) -> Result<bool, Error> {
        let (mut session, findings) = self.examine().await?;
        findings.into_result()?;
        if self.stored().await?.is_some() {
            return Ok(false);
        }
        self.save(&session.end().await?).await.map(|()| true)
    }

    async fn follow(&self, sink: &Sink) -> Result<(), Error> {
        let mut session = self.server.connect().await?;
        if !self.try_lock(&mut session, 0).await? {
            return Ok(());
        }
        follow::follow(self, session, sink).await
    }

    async fn resume(&self, sink: &Sink) -> Result<(), Error> {
        let mut session = self.server.connect().await?;
        // A copy that fails holds the lock only for moments.
        if !self.try_lock(&mut session, (self.context.timeout / 2).as_secs()).await? {
            return Err(self.context.still_running());
        }
        let end = session.end().await?;
        sink.clear_all().await?;
        self.save(&end).await
    }

    async fn status(&self) -> Result<Status, Error> {
        let mut session = self.server.connect().await?;
        let position = self.load(&session).await?;
        let running = session.value(&format!("select is_used_lock('{}') is not null", self.lock)).await?;
        let behind = position.behind(&session.end().await?);
        if behind > 0 {
            // Only asking for the log shows whether it is still there.
            follow::open(self, &position).await?;
        }
        Ok(Status { running, position: position.to_string(), behind, unit: "transactions" })
    }

    async fn has_foreign_reader(&self) -> Result<bool, Error> {
        let sql = format!(
            "select is_used_lock('{}') is not null and is_used_lock('{}') is null",
            self.lock,
            self.badge()
        );
        self.server.connect().await?.value(&sql).await
    }

    async fn replication_fault(&self, patience: Duration) -> Result<Option<String>, Error> {
        let fault = replica::fault(&mut self.server.connect().await?, patience).await?;
        Ok(fault.map(|fault| self.context.says(fault)))
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let mut session = self.server.connect().await?;
        let end = session.end().await?;
        while self.load(&session).await?.behind(&end) > 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
