//! Turns binlog events into intents and positions. It does no I/O.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mysql_async::binlog::events::{Event, EventData, TableMapEvent};
use mysql_async::binlog::{BinlogChecksumAlg, EventFlags, EventType};

use super::catalog::Charsets;
use super::gtid::{Gtid, Origin, Position};
use super::server::file_number;
use super::table::Table;
use crate::rules::{Outcome, Rules};
use crate::statement;

const MARIADB_GTID: u8 = 162;
/// MySQL's second kind of heartbeat; MariaDB's statement text, checkpoint, GTID list and start of encryption.
const HARMLESS: [u8; 5] = [41, 160, 161, 163, 164];
/// A prepared transaction's keys wait in memory. Past this many, its tables are cleared instead.
const MAX_PREPARED_KEYS: usize = 100_000;
/// A server gives a table a new id each time it opens it.
const MAX_TABLES: usize = 10_000;

type Batch = crate::tail::batch::Batch<Commit, Position>;

/// How to tell that queries can see a transaction.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Commit {
    Gtid(Origin, u64),
    /// A file number and offset in MariaDB's binlog.
    At((u64, u64)),
}

struct Transaction {
    gtid: Gtid,
    commit: Commit,
    time: SystemTime,
    /// Whether it runs until a commit event, rather than being one statement.
    has_begun: bool,
    /// An XA transaction's name and keys. Its rows are logged when it is prepared, long before they show.
    xa: Option<(String, Outcome)>,
}

pub(super) struct Reader {
    rules: Rules,
    charsets: Charsets,
    /// By id, with the event that described them; `None` for those with no rule.
    tables: HashMap<u64, (Vec<u8>, Option<Table>)>,
    position: Position,
    file: Option<u64>,
    open: Option<Transaction>,
    /// Oldest first, each with the position before it, which is where a restart must begin.
    prepared: Vec<(String, Outcome, Position)>,
}

impl Reader {
    pub fn new(rules: Rules, charsets: Charsets, position: Position) -> Self {
        Self {
            rules,
            charsets,
            tables: HashMap::new(),
            position,
            file: None,
            open: None,
            prepared: Vec::new(),
        }
    }

    /// An error means that changes may have been missed.
    pub fn read(&mut self, event: &Event, batch: &mut Batch) -> io::Result<()> {
        let (header, kind) = (event.header(), event.header().event_type_raw());
        batch.log_bytes += event.data().len();
        if kind == EventType::TABLE_MAP_EVENT as u8 {
            return self.map(event);
        }
        match event.read_data()? {
            Some(EventData::GtidEvent(gtid)) if kind != EventType::ANONYMOUS_GTID_EVENT as u8 => {
                let (origin, number) =
                    ((gtid.sid(), gtid.tag().map(ToString::to_string).unwrap_or_default()), gtid.gno());
                let time = UNIX_EPOCH + Duration::from_micros(gtid.immediate_commit_timestamp());
                let (gtid, commit) =
                    (Gtid::MySql { origin: origin.clone(), number }, Commit::Gtid(origin, number));
                self.begin(Transaction { gtid, commit, time, has_begun: false, xa: None })?;
            }
            None if kind == MARIADB_GTID => self.begin_mariadb(event)?,
            Some(EventData::RowsEvent(rows)) => {
                let (_, table) =
                    self.tables.get(&rows.table_id()).ok_or(io::Error::other("rows of no table"))?;
                let Some(table) = table else { return Ok(()) };
                let transaction = self.open.as_mut().ok_or(io::Error::other("rows outside a transaction"))?;
                batch.rows += match &mut transaction.xa {
                    Some((_, held)) if held.intent.len() > MAX_PREPARED_KEYS => table.clear(held),
                    _ => table.change(&rows, transaction.outcome(batch)),
                };
            }
            Some(EventData::QueryEvent(query)) => self.query(&query.schema(), &query.query(), batch),
            Some(EventData::ExecuteLoadQueryEvent(load)) => self.query(&load.schema(), &load.query(), batch),
            Some(EventData::XidEvent(_)) => self.end(batch),
            Some(EventData::XaPrepareLogEvent(data)) => {
                let is_one_phase = data.first() == Some(&1);
                if let Some(transaction) = &mut self.open
                    && let Some((name, held)) = transaction.xa.take()
                {
                    match is_one_phase {
                        true => transaction.outcome(batch).merge(held),
                        false => self.prepared.push((name, held, self.position.clone())),
                    }
                }
                self.end(batch);
            }
            Some(EventData::RotateEvent(rotate)) => self.file = next_file(event, rotate.name_raw()),
            Some(EventData::AnonymousGtidEvent(_)) => {
                return Err(io::Error::other("a transaction has no GTID"));
            }
            Some(EventData::IncidentEvent(_)) => {
                return Err(io::Error::other("the server says that it left changes out"));
            }
            None if !HARMLESS.contains(&kind)
                && !header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) =>
            {
                return Err(io::Error::other(format!(
                    "it has an event of type {kind}; is log_bin_compress on?"
                )));
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, transaction: Transaction) -> io::Result<()> {
        // The client drops a compressed transaction that it can't inflate, and says nothing.
        match self.open.replace(transaction) {
            Some(previous) => Err(io::Error::other(format!("{:?} has no end", previous.gtid))),
            None => Ok(()),
        }
    }

    fn begin_mariadb(&mut self, event: &Event) -> io::Result<()> {
        const IS_STANDALONE: u8 = 1;
        const IS_PREPARED_XA: u8 = 64;
        let (header, cut) = (event.header(), || io::Error::other("a GTID is cut short"));
        let (number, rest) = event.data().split_first_chunk().ok_or_else(cut)?;
        let (domain, &[flags, ..]) = rest.split_first_chunk().ok_or_else(cut)? else { return Err(cut()) };
        let (domain, number) = (u32::from_le_bytes(*domain), u64::from_le_bytes(*number));
        let file = self.file.ok_or_else(|| io::Error::other("a file's name has no number"))?;
        self.begin(Transaction {
            gtid: Gtid::MariaDb { domain, server: header.server_id(), number },
            // A transaction is written whole, so the visible part of the log never ends inside one.
            commit: Commit::At((file, header.log_pos().into())),
            // The log has only whole seconds.
            time: SystemTime::now().min(UNIX_EPOCH + Duration::from_secs(u64::from(header.timestamp()) + 1)),
            has_begun: flags & IS_STANDALONE == 0,
            xa: (flags & IS_PREPARED_XA != 0).then(Default::default),
        })
    }

    /// Each transaction describes its tables again, which is how ALTER TABLE is followed.
    fn map(&mut self, event: &Event) -> io::Result<()> {
        let map: TableMapEvent = event.read_event()?;
        if self.tables.get(&map.table_id()).is_none_or(|(known, _)| known != event.data()) {
            self.tables
                .insert(map.table_id(), (event.data().into(), Table::new(&map, &self.rules, &self.charsets)));
        }
        Ok(())
    }

    fn query(&mut self, database: &str, sql: &str, batch: &mut Batch) {
        let Some(transaction) = &mut self.open else { return };
        match (sql, sql.strip_prefix("XA ").and_then(|rest| rest.split_once(' '))) {
            ("BEGIN", _) => transaction.has_begun = true,
            // What a rollback leaves in the log happened to tables that have no transactions.
            ("COMMIT" | "ROLLBACK", _) => transaction.has_begun = false,
            (_, Some(("START", _))) => {
                (transaction.has_begun, transaction.xa) = (true, Some(Default::default()))
            }
            (_, Some(("END", name))) => transaction.xa.iter_mut().for_each(|xa| xa.0 = name.into()),
            (_, Some((verb, name))) => {
                transaction.has_begun = false;
                for (_, held, _) in
                    self.prepared.extract_if(.., |(own, ..)| own == name).filter(|_| verb == "COMMIT")
                {
                    transaction.outcome(batch).merge(held);
                }
            }
            _ => {
                let mut outcome = Outcome::default();
                statement::apply(&self.rules, database, sql, &mut outcome);
                if outcome != Outcome::default() {
                    transaction.outcome(batch).merge(outcome);
                }
            }
        }
        if !transaction.has_begun {
            self.end(batch);
        }
    }

    fn end(&mut self, batch: &mut Batch) {
        let Some(transaction) = self.open.take() else { return };
        self.position.add(&transaction.gtid);
        batch.position = Some(self.prepared.first().map_or(&self.position, |(.., before)| before).clone());
        if self.tables.len() > MAX_TABLES {
            self.tables.clear();
        }
    }
}

/// The first file is named before the client knows that events end in a checksum, so that is still on the name.
fn next_file(event: &Event, name: &[u8]) -> Option<u64> {
    // The CRC-32 of any bytes that end in their own.
    const RESIDUE: u32 = 0x2144_df1c;
    let has_checksum = event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32) == RESIDUE;
    let name = if has_checksum { name.split_last_chunk::<4>()?.0 } else { name };
    file_number(&String::from_utf8_lossy(name))
}

impl Transaction {
    /// Where its keys go.
    fn outcome<'a>(&'a mut self, batch: &'a mut Batch) -> &'a mut Outcome {
        if let Some((_, held)) = &mut self.xa {
            return held;
        }
        batch.waits_for(&self.commit, self.time);
        &mut batch.outcome
    }
}
