//! The queries that the [`Store`](super::Store) and the relay share, for any dialect.

use std::ops::ControlFlow;
use std::time::{Duration, UNIX_EPOCH};

use super::{Backlog, Row};
use crate::Error;
use crate::database::{Cells, LEASE, OUTBOX, Server, Session};

pub const PAGE_ROWS: usize = 2000;
/// A page is cut off once it holds this much.
pub const PAGE_BYTES: usize = 2 << 20;
/// How long a lease lasts unless it is renewed.
pub const LEASE_LIFE: Duration = Duration::from_secs(3);

pub fn create_schema(server: &Server) -> String {
    let create = |schema| format!("CREATE SCHEMA IF NOT EXISTS {};\n\n", server.dialect.identifier(schema));
    server.schema.as_deref().map(create).unwrap_or_default()
}

pub fn create_tables(server: &Server) -> String {
    let (outbox, lease) = server.dialect.migration().split_once(LEASE).expect("the migration has a lease");
    format!("{}{}{lease}", outbox.replace(OUTBOX, &server.outbox()), server.lease())
}

/// Fails unless both tables are there.
pub fn probe(server: &Server) -> String {
    format!("SELECT 1 FROM {}, {} WHERE FALSE", server.outbox(), server.lease())
}

/// A condition on the lease's row. A lease from the future, as after a failover, has lapsed too.
pub fn lease_is_live(server: &Server) -> String {
    let age = age(server, &format!("{}.renewed_at", server.lease()));
    format!("abs({age}) < {}", LEASE_LIFE.as_micros())
}

/// An expression: the holder's name, or NULL.
pub fn lease_holder(server: &Server) -> String {
    format!("(SELECT holder FROM {} WHERE id = 1 AND {})", server.lease(), lease_is_live(server))
}

/// An expression: the microseconds since `time`.
pub fn age(server: &Server, time: &str) -> String {
    format!("{} - {}", server.dialect.micros(server.dialect.now()), server.dialect.micros(time))
}

/// The backlog, as far as its first `limit` rows tell.
pub async fn backlog(session: &mut Session, limit: i64) -> Result<Backlog, Error> {
    let (age, table) = (age(&session.server, "min(created_at)"), session.server.outbox());
    let sql = format!(
        "SELECT count(*), {age} FROM (SELECT created_at FROM {table} ORDER BY id LIMIT {limit}) head"
    );
    let read = |cells: &dyn Cells| {
        let (rows, oldest) = (cells.number(0)? as u64, micros(cells.number(1)?));
        Ok(Backlog { rows, oldest: (rows > 0).then_some(oldest) })
    };
    session.one(&sql, read).await
}

/// The query for a [`page`] of the rows that meet `condition`, with `intent` as that column's expression.
pub fn select(server: &Server, after: Option<i64>, intent: &str, condition: &str, limit: usize) -> String {
    let (created, table) =
        (server.dialect.micros("created_at"), server.dialect.by_primary_key(&server.outbox()));
    let after = after.map(|id| format!("id > {id} AND ")).unwrap_or_default();
    format!(
        "SELECT id, {intent}, {created}, handed_over, origin, traceparent FROM {table} \
         WHERE {after}{condition} ORDER BY id LIMIT {limit}"
    )
}

#[derive(Default)]
pub struct Page {
    /// Those whose intent was not NULL.
    pub rows: Vec<Row>,
    pub bytes: usize,
    /// How many were read in all.
    pub seen: usize,
    pub last_id: Option<i64>,
}

pub async fn page(session: &mut Session, sql: &str) -> Result<Page, Error> {
    let mut page = Page::default();
    let mut add = |cells: &dyn Cells| {
        if page.bytes >= PAGE_BYTES {
            return Ok(ControlFlow::Break(()));
        }
        let id = cells.number(0)?;
        page.seen += 1;
        page.last_id = Some(id);
        if let Some(intent) = cells.string(1)? {
            let created = cells.number(2)?;
            let stamp = if cells.text(3)?.is_some() { cells.number(3)? } else { created };
            let (origin, traceparent) = (cells.string(4)?, cells.string(5)?);
            page.bytes += intent.len() + origin.iter().chain(&traceparent).map(String::len).sum::<usize>();
            page.rows.push(Row {
                id,
                intent,
                created: UNIX_EPOCH + micros(created),
                origin,
                traceparent,
                stamp,
            });
        }
        Ok(ControlFlow::Continue(()))
    };
    session.visit(sql, &mut add).await.map(|_| page)
}

fn micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0) as u64)
}
