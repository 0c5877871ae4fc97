mod builder;
mod pgbouncer;
mod user;

use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};
use tokio::sync::OnceCell;

pub use self::builder::PostgresBuilder;
pub use self::pgbouncer::PgBouncer;
use crate::process::deref_to_process;
use crate::{Output, PASSWORD, Port, Process, Scratch, Tool, eventually, unique};

/// A PostgreSQL server, with the methods of a [`Process`]. Its superuser is `postgres`.
pub struct Postgres {
    process: Process,
    options: PostgresBuilder,
    port: Port,
    _folder: Scratch,
}

deref_to_process!(Postgres);

/// A database on a [`Postgres`].
#[derive(Clone, Debug)]
pub struct Database {
    name: String,
    url: String,
}

impl Database {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Logs in as the superuser.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// A new pool, which connects when first used.
    pub fn pool(&self) -> PgPool {
        PgPoolOptions::new().connect_lazy(&self.url).expect("a valid URL")
    }

    /// Runs statements on a new connection.
    pub async fn execute(&self, sql: &str) {
        let mut connection = self.connect().await;
        let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// The first value of a query's first row, from a new connection.
    pub async fn scalar<T>(&self, sql: &str) -> T
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres> + Send + Unpin,
    {
        let mut connection = self.connect().await;
        let result = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// A new connection.
    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.expect("connect to PostgreSQL")
    }
}

impl Postgres {
    /// A server that trusts everyone and does not wait for the disk.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For any other server.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    /// One server for all the tests of this process that do it no harm. Each takes a
    /// [`create_database`](Self::create_database).
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The URL of the database `postgres`.
    pub fn url(&self) -> String {
        self.main().url
    }

    /// A new pool on the database `postgres`.
    pub fn pool(&self) -> PgPool {
        self.main().pool()
    }

    /// The database `postgres`.
    pub fn main(&self) -> Database {
        self.database("postgres")
    }

    /// A database that exists already, as on a standby.
    pub fn database(&self, name: &str) -> Database {
        let password = if self.options.password { format!(":{PASSWORD}") } else { String::new() };
        let mut url = format!("postgres://postgres{password}@{}/{name}", self.port.address());
        if let Some(ca) = &self.options.ca {
            url += &format!("?sslmode=verify-full&sslrootcert={}", ca.path().display());
        }
        Database { name: name.into(), url }
    }

    /// A new, empty database.
    pub async fn create_database(&self) -> Database {
        let name = unique("db");
        self.main().execute(&format!("create database {name} template template0")).await;
        self.database(&name)
    }

    /// Kills it if it is running, and starts it on the same port and data.
    pub async fn restart(&self) {
        self.process.restart();
        self.wait_ready().await;
    }

    /// Shuts down cleanly. Unlike SIGTERM, this does not wait for clients to leave.
    pub async fn stop(&self) {
        self.interrupt().await;
    }

    async fn wait_ready(&self) {
        let url = self.url();
        self.wait_until("accept connections", || PgConnection::connect(&url)).await;
    }

    /// Starts a hot standby with the same options, which streams from this server.
    pub async fn standby(&self) -> Self {
        self.standby_via(self.port()).await
    }

    /// A standby that streams through this port, such as a [`Proxy`](crate::Proxy)'s.
    pub async fn standby_via(&self, port: u16) -> Self {
        let folder = user::scratch("standby");
        let mut command = user::command(Tool::Postgres.sibling("pg_basebackup"), &folder);
        command.args([
            "-D",
            "data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
        ]);
        command
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-U", "postgres"])
            .env("PGPASSWORD", PASSWORD);
        Output::of(command).await.expect_success();
        self.options.clone().start_in(folder).await
    }

    /// Waits until this standby has replayed all that `primary` has written so far.
    pub async fn wait_caught_up(&self, primary: &Self) {
        let position: String = primary.main().scalar("select pg_current_wal_flush_lsn()::text").await;
        self.wait_for(&format!("select pg_last_wal_replay_lsn() >= '{position}'")).await;
    }

    /// Makes this standby go on receiving, but stop replaying.
    pub async fn pause_replay(&self) {
        self.main().execute("select pg_wal_replay_pause()").await;
        self.wait_for("select pg_get_wal_replay_pause_state() = 'paused'").await;
    }

    /// Undoes [`pause_replay`](Self::pause_replay).
    pub async fn resume_replay(&self) {
        self.main().execute("select pg_wal_replay_resume()").await;
    }

    /// Makes this standby a primary. The old one is left as it is.
    pub async fn promote(&self) {
        assert!(self.main().scalar::<bool>("select pg_promote()").await, "the promotion timed out");
    }

    async fn wait_for(&self, condition: &str) {
        let database = self.main();
        eventually(condition, || database.scalar::<bool>(condition)).await;
    }
}
