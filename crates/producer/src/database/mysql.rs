//! MySQL and MariaDB. Only MySQL runs what stands in `/*!80000 … */`, and only MariaDB what stands in `/*M! … */`.

use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, Executor, MySql, MySqlConnection};

use super::wire::Wire;
use super::{Cause, Dialect, Driver, NewRow, RowKey, commas};

impl Driver for MySql {
    const DIALECT: &'static dyn Dialect = &Sql;

    fn describe(options: &MySqlConnectOptions) -> String {
        let database = options.get_database().unwrap_or_default();
        format!("{}:{}/{database}", options.get_host(), options.get_port())
    }

    fn tune(options: MySqlConnectOptions) -> MySqlConnectOptions {
        // In any other character set, keys would arrive with question marks in them.
        options.set_names(true).charset("utf8mb4").collation("utf8mb4_bin")
    }

    fn wire(connection: MySqlConnection) -> Box<dyn Wire> {
        Box::new(connection)
    }

    fn as_wire(connection: &mut MySqlConnection) -> &mut dyn Wire {
        connection
    }

    /// As text: a caller that is cancelled while sqlx prepares a statement leaves the connection hanging, with
    /// the transaction's locks.
    async fn insert(connection: &mut MySqlConnection, table: &str, row: NewRow<'_>) -> sqlx::Result<i64> {
        let text = |text: Option<&str>| text.map_or("NULL".into(), |text| Sql.literal(text));
        let (intent, origin, traceparent) =
            (Sql.literal(row.intent), text(row.origin), text(row.traceparent));
        let handed_over = row.handed_over.map_or("NULL".into(), |stamp| stamp.to_string());
        let sql = format!(
            "INSERT INTO {table} (intent, handed_over, origin, traceparent) \
             VALUES ({intent}, {handed_over}, {origin}, {traceparent})"
        );
        let done = connection.execute(AssertSqlSafe(sql)).await?;
        Ok(done.last_insert_id() as i64)
    }
}

struct Sql;

impl Dialect for Sql {
    /// At REPEATABLE READ our deletes would lock the gaps that writers insert into. MariaDB would turn a long
    /// `IN` list into a join that scans the table.
    fn greeting(&self, timeout: Duration) -> Option<String> {
        let (millis, seconds) = (timeout.as_millis(), timeout.as_secs().max(1));
        Some(format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SET SESSION autocommit = 1, innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds} \
             /*!80000 , max_execution_time = {millis} */ \
             /*M! , max_statement_time = {seconds}, in_predicate_conversion_threshold = 0 */"
        ))
    }

    fn prelude(&self, _: Duration) -> String {
        String::new()
    }

    fn relaxed(&self) -> &'static str {
        ""
    }

    fn identifier(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// Hexadecimal reads the same in any character set, and with or without `NO_BACKSLASH_ESCAPES`.
    fn literal(&self, text: &str) -> String {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\')) {
            return format!("_utf8mb4'{text}'");
        }
        let digits = text.bytes().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex: String = digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect();
        format!("_utf8mb4 X'{hex}'")
    }

    fn now(&self) -> &'static str {
        "UTC_TIMESTAMP(6)"
    }

    fn micros(&self, time: &str) -> String {
        format!("TIMESTAMPDIFF(MICROSECOND, TIMESTAMP'1970-01-01 00:00:00', {time})")
    }

    fn read_only(&self) -> &'static str {
        // Newer MariaDB servers give a word here.
        "(CONCAT(@@read_only) NOT IN ('0', 'OFF'))"
    }

    fn returning_id(&self) -> &'static str {
        "; SELECT LAST_INSERT_ID()"
    }

    fn by_primary_key(&self, table: &str) -> String {
        format!("{table} FORCE INDEX (PRIMARY)")
    }

    fn id_not_in(&self, ids: &[i64]) -> String {
        // The sum keeps the optimizer from making a range of each gap.
        format!("id + 0 NOT IN ({})", commas(ids))
    }

    fn migration(&self) -> &'static str {
        include_str!("../../migrations/mysql.sql")
    }

    /// The server's metadata locks already let `CREATE … IF NOT EXISTS` run side by side.
    fn migration_lock(&self) -> &'static str {
        ""
    }

    /// A scan or a range would wait for the uncommitted rows that it passes.
    fn delete(&self, table: &str, stamp: &str, rows: &[RowKey]) -> String {
        let ids = commas(rows.iter().map(|row| row.id));
        let pairs = commas(rows.iter().map(|row| format!("({},{})", row.id, row.stamp)));
        let (from, read_only) = (self.by_primary_key(table), self.read_only());
        format!(
            "DELETE {table} FROM {from} WHERE NOT {read_only} AND id IN ({ids}) AND (id + 0, {stamp}) IN ({pairs})"
        )
    }

    /// `read_only` does not stop an administrator, whose write would make a replica diverge.
    fn claim_lease(&self, table: &str, holder: &str, is_free: &str) -> String {
        let (now, read_only) = (self.now(), self.read_only());
        format!(
            "INSERT INTO {table} (id, holder, renewed_at) SELECT 1, {holder}, {now} FROM DUAL WHERE NOT {read_only} \
             ON DUPLICATE KEY UPDATE holder = IF({is_free}, {holder}, holder), \
             renewed_at = IF({is_free}, {now}, renewed_at)"
        )
    }

    fn position(&self) -> &'static str {
        "SELECT /*!80000 IF(@@gtid_mode = 'ON', @@global.gtid_executed, NULL) */ \
         /*M! IF(@@log_bin, @@gtid_binlog_pos, NULL) */"
    }

    /// A MariaDB replica that has been promoted holds its own writes in the binlog's position alone.
    fn has_replayed(&self, position: &str) -> String {
        format!(
            "SELECT /*!80000 GTID_SUBSET({position}, @@global.gtid_executed) */ \
             /*M! MASTER_GTID_WAIT({position}, 0) = 0 OR @@gtid_binlog_pos = {position} */"
        )
    }

    fn cause(&self, error: &dyn DatabaseError) -> Cause {
        match error.try_downcast_ref::<MySqlDatabaseError>().map_or(0, MySqlDatabaseError::number) {
            1045 | 1130 | 1698 | 3159 => Cause::Login,
            1046 | 1049 => Cause::NoDatabase,
            1146 => Cause::NoTable,
            1044 | 1142 | 1143 | 1227 => Cause::Forbidden,
            1290 | 1792 | 1836 => Cause::ReadOnly,
            _ => Cause::Other,
        }
    }
}
