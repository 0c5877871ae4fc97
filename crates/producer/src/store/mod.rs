//! The outbox's tables, as tools and tests see them.

pub(crate) mod queries;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sqlx::Pool;
use tokio::sync::Mutex;
use tracing::subscriber::NoSubscriber;
use unstale_core::Intent;

use crate::database::{Driver, Options, Server, Session};
use crate::{Database, Error};

/// The outbox in a database of any kind: creates its tables and looks into them.
///
/// Make one from a URL, or from a pool, of which it uses only the options. It opens one connection when
/// first used, and again after any fault. Clones share that connection.
///
/// ```no_run
/// # async fn example(pool: sqlx::PgPool) -> Result<(), unstale_producer::Error> {
/// unstale_producer::Store::from(&pool).setup().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store {
    pub(crate) server: Server,
    session: Arc<Mutex<Session>>,
}

/// What waits in the outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// How many rows there are.
    pub rows: u64,
    /// The age of the oldest, by the database's clock.
    pub oldest: Option<Duration>,
}

/// A row of the outbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// Its id.
    pub id: i64,
    /// JSON, though not always a valid intent.
    pub intent: String,
    /// When it was inserted, by the database's clock.
    pub created: SystemTime,
    /// Who wrote it.
    pub origin: Option<String>,
    /// The write's W3C trace context.
    pub traceparent: Option<String>,
    #[cfg_attr(not(feature = "relay"), allow(dead_code))]
    pub(crate) stamp: i64,
}

/// Stands for a row made by [`Store::insert`].
#[derive(Clone, Debug)]
pub struct Ticket {
    condition: String,
}

/// A place in a primary's log: an LSN or a set of GTIDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position(pub String);

impl<DB: Database> From<&Pool<DB>> for Store {
    fn from(pool: &Pool<DB>) -> Self {
        pool.clone().into()
    }
}

impl<DB: Database> From<Pool<DB>> for Store {
    fn from(pool: Pool<DB>) -> Self {
        Self::on(Server::new::<DB>(move || (*pool.connect_options()).clone()))
    }
}

impl Store {
    /// Checks a `postgres://` or `mysql://` URL. Nothing is sent yet.
    pub fn open(url: &str) -> Result<Self, Error> {
        match url.split_once("://").map(|(scheme, _)| scheme) {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => Self::parse::<sqlx::Postgres>(url),
            #[cfg(feature = "mysql")]
            Some("mysql" | "mariadb") => Self::parse::<sqlx::MySql>(url),
            _ => Err(Error::Misconfigured(
                "the database URL must start with postgres:// or mysql://, and that feature must be built in"
                    .into(),
            )),
        }
    }

    fn parse<DB: Driver>(url: &str) -> Result<Self, Error> {
        // sqlx would log the value of a parameter that it does not know, such as `sslpassword`.
        let options = tracing::subscriber::with_default(NoSubscriber::new(), || url.parse::<Options<DB>>())
            .map_err(|error| Error::Misconfigured(format!("the database URL is wrong: {error}")))?;
        Ok(Self::on(Server::new::<DB>(move || options.clone())))
    }

    fn on(server: Server) -> Self {
        Self { session: Arc::new(Mutex::new(Session::new(server.clone()))), server }
    }

    /// Keeps the tables in this schema (on MySQL, this database). Default: the connection's own.
    #[must_use]
    pub fn with_schema(mut self, schema: impl Into<String>) -> Self {
        self.server.schema = Some(schema.into());
        Self::on(self.server)
    }

    /// Sets the deadline of each call, connecting included. Default: 5 seconds.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.server.timeout = timeout;
        Self::on(self.server)
    }

    /// The address and database, without credentials.
    pub fn name(&self) -> &str {
        &self.server.name
    }

    /// The statements that create the tables, for another migration tool. They can be repeated.
    pub fn setup_sql(&self) -> String {
        queries::create_schema(&self.server) + &queries::create_tables(&self.server)
    }

    /// Creates the tables, and their schema, and says whether they were missing. Any number may run at once.
    pub async fn setup(&self) -> Result<bool, Error> {
        let (server, mut session) = (&self.server, self.session.lock().await);
        let lock = server.dialect.migration_lock();
        let is_missing = |error: &Error| matches!(error, Error::NoTable(_));
        // Even `IF NOT EXISTS` takes the privilege to create, so no more is sent than is needed.
        match session.execute(&queries::probe(server)).await {
            Ok(()) => return Ok(false),
            Err(error) if error.is_passing() => return Err(error),
            Err(error) if server.schema.is_none() && !is_missing(&error) => return Err(error),
            Err(_) => {}
        }
        let mut created = session.execute(&format!("{lock}{}", queries::create_tables(server))).await;
        if created.is_err() && server.schema.is_some() {
            created = session.execute(&format!("{lock}{}", self.setup_sql())).await;
        }
        created.map(|()| true)
    }

    /// Counts the rows that Kafka has not confirmed.
    pub async fn backlog(&self) -> Result<Backlog, Error> {
        queries::backlog(&mut *self.session.lock().await, i64::MAX).await
    }

    /// The name of the relay that is sweeping, if any. One that can't reach Kafka does not sweep.
    pub async fn lease_holder(&self) -> Result<Option<String>, Error> {
        let sql = format!("SELECT {}", queries::lease_holder(&self.server));
        self.session.lock().await.one(&sql, |cells| cells.string(0)).await
    }

    /// The first rows, or those that follow the id `after`: a few megabytes at most, and none at the end.
    pub async fn rows(&self, after: Option<i64>) -> Result<Vec<Row>, Error> {
        let sql = queries::select(&self.server, after, "intent", "TRUE", queries::PAGE_ROWS);
        Ok(queries::page(&mut *self.session.lock().await, &sql).await?.rows)
    }

    /// Inserts an intent in a transaction of its own, as a writer in any language would.
    pub async fn insert(&self, intent: &Intent, origin: &str) -> Result<Ticket, Error> {
        intent.validate()?;
        let (dialect, table) = (self.server.dialect, self.server.outbox());
        let (json, origin) = (dialect.literal(&intent.to_json()), dialect.literal(origin));
        let sql = format!(
            "INSERT INTO {table} (intent, origin) VALUES ({json}, {origin}){}",
            dialect.returning_id()
        );
        let id = self.session.lock().await.one(&sql, |cells| cells.number(0)).await?;
        Ok(Ticket { condition: format!("id = {id} AND concat(intent) = {json}") })
    }

    /// Whether no relay has removed the row yet.
    pub async fn contains(&self, ticket: &Ticket) -> Result<bool, Error> {
        let sql = format!("SELECT 1 FROM {} WHERE {}", self.server.outbox(), ticket.condition);
        self.session.lock().await.one(&sql, |_| Ok(true)).await
    }

    /// Removes the row, sent or not.
    pub async fn remove(&self, ticket: &Ticket) -> Result<(), Error> {
        let sql = format!("DELETE FROM {} WHERE {}", self.server.outbox(), ticket.condition);
        self.session.lock().await.execute(&sql).await
    }

    /// A position that follows every commit so far. Ask the primary; it need not have an outbox.
    pub async fn position(&self) -> Result<Position, Error> {
        let mut session = self.session.lock().await;
        session.on_primary("", "NULL").await?;
        let position = session.one(self.server.dialect.position(), |cells| cells.string(0)).await?;
        position.map(Position).ok_or_else(|| {
            let fix = "set gtid_mode=ON on MySQL, or log_bin on MariaDB";
            Error::Misconfigured(format!("the database at {} keeps no GTIDs; {fix}", self.name()))
        })
    }

    /// Whether queries on this replica see all that its primary had committed at `position`.
    pub async fn has_replayed(&self, position: &Position) -> Result<bool, Error> {
        let sql = self.server.dialect.has_replayed(&self.server.dialect.literal(&position.0));
        self.session.lock().await.one(&sql, |cells| Ok(cells.number(0)? == 1)).await
    }

    /// Closes the connection in good order. A later call opens another.
    pub async fn close(&self) {
        self.session.lock().await.close().await;
    }
}

/// The committed intents that no relay has sent, oldest first. It lets a test with no Kafka and no Redis check
/// what a write invalidates.
///
/// ```no_run
/// # use unstale_producer::{Intent, pending};
/// # async fn example(pool: sqlx::PgPool) -> Result<(), unstale_producer::Error> {
/// assert_eq!(pending(&pool).await?, [Intent::key("user:42")]);
/// # Ok(()) }
/// ```
pub async fn pending(store: impl Into<Store>) -> Result<Vec<Intent>, Error> {
    let (store, mut intents, mut after) = (store.into(), Vec::new(), None);
    loop {
        let rows = store.rows(after).await?;
        let Some(last) = rows.last() else { break };
        after = Some(last.id);
        for row in rows {
            intents.push(Intent::from_json(row.intent.as_bytes())?);
        }
    }
    store.close().await;
    Ok(intents)
}
