//! A connection to any database that speaks only text, so that its users need no type parameter.

use std::ops::ControlFlow;
use std::str::FromStr;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, ColumnIndex, Decode, Executor};
use unstale_core::async_trait;

/// Takes each row of a result, and says whether it wants more.
pub type Visitor<'a> = &'a mut (dyn FnMut(&dyn Cells) -> sqlx::Result<ControlFlow<()>> + Send);

pub fn ignore(_: &dyn Cells) -> sqlx::Result<ControlFlow<()>> {
    Ok(ControlFlow::Continue(()))
}

#[async_trait]
pub trait Wire: Send {
    async fn query(&mut self, sql: String, visit: Visitor<'_>) -> sqlx::Result<ControlFlow<()>>;
    async fn close(self: Box<Self>);
}

pub trait Cells {
    fn text(&self, column: usize) -> sqlx::Result<Option<&str>>;
}

impl dyn Cells + '_ {
    pub fn string(&self, column: usize) -> sqlx::Result<Option<String>> {
        Ok(self.text(column)?.map(str::to_owned))
    }

    /// NULL reads as zero.
    pub fn number(&self, column: usize) -> sqlx::Result<i64> {
        self.text(column)?.map_or(Ok(0), i64::from_str).map_err(|error| sqlx::Error::Decode(error.into()))
    }
}

impl<R: sqlx::Row> Cells for R
where
    usize: ColumnIndex<R>,
    for<'r> &'r str: Decode<'r, R::Database>,
{
    fn text(&self, column: usize) -> sqlx::Result<Option<&str>> {
        self.try_get_unchecked(column)
    }
}

#[async_trait]
impl<C: sqlx::Connection> Wire for C
where
    for<'c> &'c mut C: Executor<'c, Database = C::Database>,
    <C::Database as sqlx::Database>::Row: Cells,
{
    async fn query(&mut self, sql: String, visit: Visitor<'_>) -> sqlx::Result<ControlFlow<()>> {
        let mut rows = self.fetch(sqlx::raw_sql(AssertSqlSafe(sql)));
        while let Some(row) = rows.try_next().await? {
            if visit(&row)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn close(self: Box<Self>) {
        let _ = sqlx::Connection::close(*self).await;
    }
}
