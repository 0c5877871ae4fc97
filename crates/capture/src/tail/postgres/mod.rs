//! PostgreSQL's write-ahead log, through a logical slot and a publication that share capture's name.

mod catalog;
mod follow;
mod pgoutput;
mod server;
mod table;

use std::sync::Arc;
use std::time::Duration;

use unstale_core::async_trait;
use url::Url;

use self::catalog::Unpublished;
use self::server::{Server, Session};
use super::findings::Findings;
use super::{Context, Log, Sink, Status};
use crate::{Error, Outcome};

pub(super) struct Wal {
    server: Server,
    context: Arc<Context>,
}

struct Slot {
    is_active: bool,
    confirmed: String,
    bytes_behind: i64,
}

/// The end of the log, on a primary or a standby.
const END: &str =
    "case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end";

impl Wal {
    pub fn new(url: &Url, context: Arc<Context>) -> Result<Self, Error> {
        Ok(Self { server: Server::new(url, context.clone())?, context })
    }

    async fn slot(&self, session: &mut Session) -> Result<Slot, Error> {
        let name = &self.context.name;
        let sql = format!(
            "select active, database is not distinct from current_database(), wal_status is not distinct from 'lost',
                    coalesce(confirmed_flush_lsn, '0/0')::text, coalesce({END} - confirmed_flush_lsn, 0)::int8
             from pg_replication_slots where slot_name = '{name}'"
        );
        match session.rows::<(bool, bool, bool, String, i64)>(&sql).await?.pop() {
            Some((_, false, ..)) => Err(Error::Misconfigured(format!(
                "the slot {name} belongs to another database; give this capture another name"
            ))),
            Some((_, _, true, ..)) => Err(Error::LogLost(format!(
                "PostgreSQL has removed changes that the slot {name} still needed (see max_slot_wal_keep_size)"
            ))),
            Some((is_active, true, false, confirmed, bytes_behind)) => {
                Ok(Slot { is_active, confirmed, bytes_behind })
            }
            // The publication outlives a slot that is dropped, or left behind in a failover.
            None if self.has_publication(session).await? => Err(Error::LogLost(format!(
                "the slot {name} is gone, and with it the changes that were not read yet"
            ))),
            None => Err(Error::Misconfigured(format!("there is no slot {name}; run `unstale setup`"))),
        }
    }

    async fn has_publication(&self, session: &mut Session) -> Result<bool, Error> {
        session
            .value(&format!(
                "select exists (select from pg_publication where pubname = '{}')",
                self.context.name
            ))
            .await
    }

    async fn has_slot(&self, session: &mut Session) -> Result<bool, Error> {
        let name = &self.context.name;
        session
            .value(&format!("select exists (select from pg_replication_slots where slot_name = '{name}')"))
            .await
    }

    /// Checks the settings and the rules, and returns the tables that the publication lacks.
    async fn examine(&self, session: &mut Session, findings: &mut Findings) -> Result<Unpublished, Error> {
        catalog::check_server(session, findings).await?;
        catalog::check_rules(session, &self.context, findings).await
    }

    /// The statement that makes the publication, or completes it.
    async fn publish(&self, session: &mut Session, missing: &Unpublished) -> Result<Option<String>, Error> {
        let (name, tables) = (&self.context.name, Vec::from_iter(missing.values().cloned()).join(", "));
        Ok(match self.has_publication(session).await? {
            _ if missing.is_empty() => None,
            true => Some(format!("ALTER PUBLICATION \"{name}\" ADD TABLE {tables};")),
            false => Some(format!("CREATE PUBLICATION \"{name}\" FOR TABLE {tables};")),
        })
    }

    /// Makes a slot that vanishes with this session unless [`keep_draft`](Self::keep_draft) is called.
    async fn draft_slot(&self, session: &mut Session) -> Result<(), Error> {
        let sql = "select pg_create_logical_replication_slot('unstale_draft_' || pg_backend_pid(), 'pgoutput', true)";
        session.execute_within(sql, 12 * self.context.timeout).await.map_err(|error| match error {
            Error::Unreachable(cause) => Error::Unreachable(format!(
                "{cause}; a new slot has to wait until every open transaction has ended"
            )),
            error => error,
        })
    }

    async fn keep_draft(&self, session: &mut Session) -> Result<(), Error> {
        let (name, draft) = (&self.context.name, "'unstale_draft_' || pg_backend_pid()");
        session
            .execute(&format!("select pg_copy_logical_replication_slot({draft}, '{name}', false)"))
            .await?;
        session.execute(&format!("select pg_drop_replication_slot({draft})")).await
    }
}

#[async_trait]
impl Log for Wal {
    async fn verify_rules(&self) -> Result<(), Error> {
        let mut findings = Findings::default();
        catalog::check_rules(&mut self.server.connect().await?, &self.context, &mut findings).await?;
        findings.into_result()
    }

    async fn verify(&self) -> Result<(), Error> {
        let (mut session, mut findings) = (self.server.connect().await?, Findings::default());
        let missing = self.examine(&mut session, &mut findings).await?;
        if let Some(statement) = self.publish(&mut session, &missing).await? {
            let fault =
                "the log leaves out a rule's table until `unstale setup` has added it to the publication";
            findings.add_with_fix(fault.into(), statement);
        }
        findings.into_result()?;
        self.slot(&mut session).await.map(drop)
    }

    async fn setup_sql(&self) -> Result<String, Error> {
        let (mut session, mut findings) = (self.server.connect().await?, Findings::default());
        let missing = self.examine(&mut session, &mut findings).await?;
        let mut sql = findings.statements();
        findings.unfixable()?;
        sql.extend(self.publish(&mut session, &missing).await?.map(|statement| statement + "\n"));
        if !self.has_slot(&mut session).await? && !self.has_publication(&mut session).await? {
            sql += "-- In a transaction of its own:\n";
            sql +=
                &format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput');\n", self.context.name);
        }
        Ok(sql)
    }

    async fn setup(&self) -> Result<bool, Error> {
        let (mut session, mut findings) = (self.server.connect().await?, Findings::default());
        let missing = self.examine(&mut session, &mut findings).await?;
        // Before anything is published, since that makes writes fail on a table with no replica identity.
        findings.into_result()?;
        let is_new = !self.has_publication(&mut session).await? && !self.has_slot(&mut session).await?;
        if !is_new {
            // A slot made anew here would hide that changes were lost.
            self.slot(&mut session).await?;
        }
        let Some(statement) = self.publish(&mut session, &missing).await? else { return Ok(false) };
        // A slot can't read from before its publication, so that comes first.
        session.execute(&statement).await?;
        if !is_new {
            let mut outcome = Outcome::default();
            missing.keys().for_each(|table| outcome.merge(self.context.rules.clear(table)));
            tracing::info!(
                tables = missing.len(),
                "deleting the keys of what the publication has left out so far"
            );
            Sink::new(self.context.clone(), None).send(outcome, 0, None).await;
            return Ok(true);
        }
        let slot = async {
            self.draft_slot(&mut session).await?;
            self.keep_draft(&mut session).await
        };
        if let Err(error) = slot.await {
            // Left alone, the publication would say that a slot has been lost.
            let undo = format!("DROP PUBLICATION \"{}\"", self.context.name);
            self.server.connect().await?.execute(&undo).await?;
            return Err(error);
        }
        Ok(true)
    }

    async fn follow(&self, sink: &Sink) -> Result<(), Error> {
        let mut session = self.server.connect().await?;
        catalog::refuse_synchronous(&mut session).await?;
        if self.slot(&mut session).await?.is_active {
            return Ok(());
        }
        follow::follow(self, session, sink).await
    }

    async fn resume(&self, sink: &Sink) -> Result<(), Error> {
        let (mut session, name) = (self.server.connect().await?, &self.context.name);
        match self.slot(&mut session).await {
            Ok(slot) if slot.is_active => return Err(self.context.still_running()),
            Ok(_) | Err(Error::LogLost(_)) => {}
            Err(error) => return Err(error),
        }
        let missing = self.examine(&mut session, &mut Findings::default()).await?;
        if let Some(statement) = self.publish(&mut session, &missing).await? {
            session.execute(&statement).await?;
        }
        self.draft_slot(&mut session).await?;
        sink.clear_all().await?;
        let sql = format!(
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = '{name}'"
        );
        session.execute(&sql).await?;
        self.keep_draft(&mut session).await
    }

    async fn status(&self) -> Result<Status, Error> {
        let slot = self.slot(&mut self.server.connect().await?).await?;
        let behind = slot.bytes_behind.max(0) as u64;
        Ok(Status { running: slot.is_active, position: slot.confirmed, behind, unit: "bytes" })
    }

    async fn has_foreign_reader(&self) -> Result<bool, Error> {
        let sql = format!(
            "select exists (select from pg_replication_slots join pg_stat_activity on pid = active_pid
                            where slot_name = '{}' and application_name <> '{}')",
            self.context.name,
            self.server.application()
        );
        self.server.connect().await?.value(&sql).await
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let (mut session, name) = (self.server.connect().await?, &self.context.name);
        let end: String = session.value(&format!("select ({END})::text")).await?;
        let sql = format!(
            "select exists (select from pg_replication_slots where slot_name = '{name}' and confirmed_flush_lsn >= '{end}')"
        );
        while !session.value(&sql).await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
