use std::ops::Deref;

use sqlx::AssertSqlSafe;
use unstale_harness::{MySql, Postgres, Process};

/// A server of either kind, seen through its main database, with the methods of a [`Process`].
pub enum Sql {
    /// PostgreSQL.
    Postgres(Postgres),
    /// MySQL.
    MySql(MySql),
}

/// Evaluates the expression for whichever server it is.
macro_rules! on_either {
    ($sql:expr, $server:ident => $expression:expr) => {
        match $sql {
            Sql::Postgres($server) => $expression,
            Sql::MySql($server) => $expression,
        }
    };
}

impl Deref for Sql {
    type Target = Process;
    fn deref(&self) -> &Process {
        on_either!(self, server => server)
    }
}

impl Sql {
    /// Logs in as the superuser.
    pub fn url(&self) -> String {
        on_either!(self, server => server.url())
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        on_either!(self, server => server.port())
    }

    /// Kills it if it is running, and starts it on the same port and data.
    pub async fn restart(&self) {
        on_either!(self, server => server.restart().await)
    }

    /// Runs statements on a new connection.
    pub async fn execute(&self, statements: &str) {
        on_either!(self, server => server.main().execute(statements).await)
    }

    /// A query's first column, which is a `bigint`.
    pub async fn numbers(&self, query: &str) -> Vec<i64> {
        let rows = on_either!(self, server => {
            sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut server.main().connect().await).await
        });
        rows.unwrap_or_else(|error| panic!("{query}: {error}"))
    }

    /// Whether every intent has left the outbox.
    pub async fn outbox_is_empty(&self) -> bool {
        self.numbers("select id from unstale_outbox limit 1").await.is_empty()
    }

    /// Inserts rows of one value each, which is SQL, into `table (column)`.
    pub async fn insert(&self, into: &str, values: impl IntoIterator<Item = String>) {
        let mut values = values.into_iter().peekable();
        let mut rows = String::new();
        while let Some(value) = values.next() {
            rows += &format!(",({value})");
            if rows.len() > 2 << 20 || values.peek().is_none() {
                self.execute(&format!("insert into {into} values {}", &rows[1..])).await;
                rows.clear();
            }
        }
    }

    /// Creates the table `users`, with ids from 0 and each `version` at 0.
    pub async fn create_users(&self, count: u64) {
        self.execute("create table users (id bigint primary key, version integer not null default 0)").await;
        self.insert("users (id)", (0..count).map(|id| id.to_string())).await;
    }

    /// The full name of `users`.
    pub fn users(&self) -> &'static str {
        match self {
            Self::Postgres(_) => "public.users",
            Self::MySql(_) => "main.users",
        }
    }

    /// The settings file that maps a user to [`key`](super::key).
    pub fn rules(&self) -> String {
        format!("[[rule]]\ntable = \"{}\"\nkeys = [\"user:{{id}}\"]\n", self.users())
    }
}
