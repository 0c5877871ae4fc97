//! All that differs between databases. Each has one file, and the rest of the crate is written once.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod session;
mod wire;

use std::fmt::Display;
use std::time::Duration;

use sqlx::error::DatabaseError;

pub(crate) use self::session::{Server, Session};
pub(crate) use self::wire::{Cells, ignore};

/// A database that can hold the outbox: `sqlx::Postgres`, or `sqlx::MySql` with the `mysql` feature.
pub trait Database: Driver {}

impl<DB: Driver> Database for DB {}

/// The options of a driver's connections.
pub(crate) type Options<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

/// The typed half of a database. It can't be named outside the crate, which seals [`Database`].
pub trait Driver: sqlx::Database {
    const DIALECT: &'static dyn Dialect;

    /// Where the options lead, without credentials.
    fn describe(options: &Options<Self>) -> String;

    /// The options for a connection of our own.
    fn tune(options: Options<Self>) -> Options<Self>;

    fn wire(connection: Self::Connection) -> Box<dyn wire::Wire>;

    fn as_wire(connection: &mut Self::Connection) -> &mut dyn wire::Wire;

    /// Inserts a row in the caller's transaction, and returns its id if it is handed over.
    fn insert(
        connection: &mut Self::Connection,
        table: &str,
        row: NewRow<'_>,
    ) -> impl Future<Output = sqlx::Result<i64>> + Send;
}

pub struct NewRow<'a> {
    pub intent: &'a str,
    pub handed_over: Option<i64>,
    pub origin: Option<&'a str>,
    pub traceparent: Option<&'a str>,
}

/// What tells a row from any other. The id alone does not, since a failover hands lost ids out again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub id: i64,
    /// `handed_over`, or else `created_at` in microseconds.
    pub stamp: i64,
}

/// The SQL of a database. It is all sent as plain text, one message at a time, which works through any
/// pooler and can leave no transaction open.
pub trait Dialect: Sync {
    /// Sent once on each connection.
    fn greeting(&self, timeout: Duration) -> Option<String>;
    /// Sent in front of each query.
    fn prelude(&self, timeout: Duration) -> String;
    /// Sent in front of a write whose loss in a crash would only cause duplicates.
    fn relaxed(&self) -> &'static str;

    fn identifier(&self, name: &str) -> String;
    fn literal(&self, text: &str) -> String;
    fn now(&self) -> &'static str;
    /// A time as microseconds since 1970.
    fn micros(&self, time: &str) -> String;
    /// An expression that is 1 on a server that takes no writes, and otherwise 0.
    fn read_only(&self) -> &'static str;
    /// What follows an `INSERT` to have its id returned.
    fn returning_id(&self) -> &'static str;
    /// The table, in a `FROM` that must use the primary key.
    fn by_primary_key(&self, table: &str) -> String;
    /// A condition: `id` is none of these.
    fn id_not_in(&self, ids: &[i64]) -> String;

    fn migration(&self) -> &'static str;
    /// Sent in front of the migration, so that several can run at once.
    fn migration_lock(&self) -> &'static str;
    /// Deletes exactly these rows, which are sorted, and waits for no writer.
    fn delete(&self, table: &str, stamp: &str, rows: &[RowKey]) -> String;
    /// Makes `holder` the lease's holder if there is none, or the present row meets the condition `is_free`.
    fn claim_lease(&self, table: &str, holder: &str, is_free: &str) -> String;

    /// Selects how far the log has been written: a text, or NULL if the server keeps no such position.
    fn position(&self) -> &'static str;
    /// Selects 1 if this server has replayed the position, which is given as a literal.
    fn has_replayed(&self, position: &str) -> String;

    fn cause(&self, error: &dyn DatabaseError) -> Cause;
}

/// What an error from the server means for us.
#[derive(PartialEq)]
pub enum Cause {
    Login,
    NoDatabase,
    NoTable,
    Forbidden,
    ReadOnly,
    Other,
}

/// A table's name in SQL. With no schema, the connection's own search path or database decides.
pub(crate) fn qualify(dialect: &dyn Dialect, schema: Option<&str>, table: &str) -> String {
    schema.map_or_else(|| table.to_owned(), |schema| format!("{}.{table}", dialect.identifier(schema)))
}

pub(crate) const OUTBOX: &str = "unstale_outbox";
pub(crate) const LEASE: &str = "unstale_lease";

fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    use std::fmt::Write;
    let mut text = String::new();
    for item in items {
        let _ = write!(text, "{item},");
    }
    text.pop();
    text
}
