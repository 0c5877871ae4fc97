use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres};

use super::wire::Wire;
use super::{Cause, Dialect, Driver, NewRow, RowKey, commas};

impl Driver for Postgres {
    const DIALECT: &'static dyn Dialect = &Sql;

    fn describe(options: &PgConnectOptions) -> String {
        let database = options.get_database().unwrap_or(options.get_username());
        format!("{}:{}/{database}", options.get_host(), options.get_port())
    }

    fn tune(options: PgConnectOptions) -> PgConnectOptions {
        let name = options.get_application_name().unwrap_or("unstale").to_owned();
        // PgBouncer refuses a client that sets this.
        options.extra_float_digits(None).application_name(&name)
    }

    fn wire(connection: PgConnection) -> Box<dyn Wire> {
        Box::new(connection)
    }

    fn as_wire(connection: &mut PgConnection) -> &mut dyn Wire {
        connection
    }

    async fn insert(connection: &mut PgConnection, table: &str, row: NewRow<'_>) -> sqlx::Result<i64> {
        // A writer needs no more than the INSERT privilege unless it runs a relay, so only then is the id read.
        let returning = if row.handed_over.is_some() { Sql.returning_id() } else { "" };
        let sql = format!(
            "INSERT INTO {table} (intent, handed_over, origin, traceparent) VALUES ($1::json, $2, $3, $4){returning}"
        );
        sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(row.intent)
            .bind(row.handed_over)
            .bind(row.origin)
            .bind(row.traceparent)
            // A host that keeps no prepared statements may be behind a pooler that would lose ours.
            .persistent(connection.cached_statements_size() > 0)
            .fetch_optional(connection)
            .await
            .map(Option::unwrap_or_default)
    }
}

struct Sql;

impl Dialect for Sql {
    fn greeting(&self, _: Duration) -> Option<String> {
        None
    }

    /// A message is one transaction, so these settings never reach a pooler's other clients. At a stricter
    /// level our reads could make writers fail. And the statistics of a table that is usually empty would
    /// have the planner read all of a backlog for each page.
    fn prelude(&self, timeout: Duration) -> String {
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {}; \
             SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; ",
            timeout.as_millis().min(i32::MAX as u128)
        )
    }

    fn relaxed(&self) -> &'static str {
        "SET LOCAL synchronous_commit = off; "
    }

    fn identifier(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn literal(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', ""))
    }

    fn now(&self) -> &'static str {
        "now()"
    }

    fn micros(&self, time: &str) -> String {
        format!("(date_part('epoch', {time}) * 1000000)::bigint")
    }

    fn read_only(&self) -> &'static str {
        "current_setting('transaction_read_only')::bool::int"
    }

    fn returning_id(&self) -> &'static str {
        " RETURNING id"
    }

    fn by_primary_key(&self, table: &str) -> String {
        table.to_owned()
    }

    fn id_not_in(&self, ids: &[i64]) -> String {
        // `IS TRUE` keeps the planner from estimating each element.
        format!("(id <> ALL('{{{}}}'::bigint[])) IS TRUE", commas(ids))
    }

    fn migration(&self) -> &'static str {
        include_str!("../../migrations/postgres.sql")
    }

    fn migration_lock(&self) -> &'static str {
        // The number is "unstale" in ASCII.
        "SELECT pg_advisory_xact_lock(33054014427982949); "
    }

    fn delete(&self, table: &str, stamp: &str, rows: &[RowKey]) -> String {
        let stamps = format!("'{{{}}}'::bigint[]", commas(rows.iter().map(|row| row.stamp)));
        if let [first, .., last] = rows
            && rows.windows(2).all(|pair| pair[0].id + 1 == pair[1].id)
        {
            // A backlog's ids have no gaps, and a range is much quicker.
            let (first, last) = (first.id, last.id);
            return format!(
                "DELETE FROM {table} WHERE id BETWEEN {first} AND {last} \
                 AND {stamp} = ({stamps})[(id - ({first}) + 1)::int]"
            );
        }
        let ids = format!("'{{{}}}'::bigint[]", commas(rows.iter().map(|row| row.id)));
        // `IS TRUE` makes the pairs a hash table, where a join could be planned as a loop within a loop.
        format!(
            "DELETE FROM {table} WHERE id = ANY({ids}) \
             AND ((id, {stamp}) IN (SELECT * FROM unnest({ids}, {stamps}))) IS TRUE"
        )
    }

    fn claim_lease(&self, table: &str, holder: &str, is_free: &str) -> String {
        format!(
            "INSERT INTO {table} (id, holder, renewed_at) VALUES (1, {holder}, now()) \
             ON CONFLICT (id) DO UPDATE SET holder = {holder}, renewed_at = now() WHERE {is_free}"
        )
    }

    /// The insert position also covers commits that have not been flushed. At the start of a page it points
    /// past the header, where no replica gets until more is written, so the header is taken off.
    fn position(&self) -> &'static str {
        "SELECT lsn - CASE WHEN (lsn - '0/0') % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40 \
         WHEN (lsn - '0/0') % current_setting('wal_block_size')::int = 24 THEN 24 ELSE 0 END \
         FROM pg_current_wal_insert_lsn() AS lsn"
    }

    fn has_replayed(&self, position: &str) -> String {
        format!("SELECT (NOT pg_is_in_recovery() OR pg_last_wal_replay_lsn() >= {position}::pg_lsn)::int")
    }

    fn cause(&self, error: &dyn DatabaseError) -> Cause {
        // PgBouncer gives all its errors one code.
        let pooler_says = |text| error.message().contains(text);
        match error.code().as_deref().unwrap_or_default() {
            "28000" | "28P01" => Cause::Login,
            "08P01" if pooler_says("authentication failed") || pooler_says("no such user") => Cause::Login,
            "3D000" => Cause::NoDatabase,
            "08P01" if pooler_says("no such database") || pooler_says("does not exist") => Cause::NoDatabase,
            "42P01" | "3F000" => Cause::NoTable,
            "42501" => Cause::Forbidden,
            "25006" => Cause::ReadOnly,
            _ => Cause::Other,
        }
    }
}
