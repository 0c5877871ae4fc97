mod builder;

use sqlx::mysql::MySqlPoolOptions;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, MySqlPool};
use tokio::sync::OnceCell;

pub use self::builder::MySqlBuilder;
use crate::process::deref_to_process;
use crate::{Port, Process, Scratch, eventually, unique};

/// A MySQL or MariaDB server, with the methods of a [`Process`]. Its superuser is `root`, with no
/// password. It has GTIDs, and a binlog of full rows with full metadata.
pub struct MySql {
    process: Process,
    options: MySqlBuilder,
    port: Port,
    _folder: Scratch,
}

deref_to_process!(MySql);

/// A database on a [`MySql`].
#[derive(Clone, Debug)]
pub struct MySqlDatabase {
    name: String,
    url: String,
}

impl MySqlDatabase {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Logs in as the superuser.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// A new pool, which connects when first used.
    pub fn pool(&self) -> MySqlPool {
        MySqlPoolOptions::new().connect_lazy(&self.url).expect("a valid URL")
    }

    /// Runs statements on a new connection.
    pub async fn execute(&self, sql: &str) {
        let mut connection = self.connect().await;
        let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let _ = connection.close().await;
    }

    /// The first value of a query's first row, from a new connection.
    pub async fn scalar<T>(&self, sql: &str) -> T
    where
        T: for<'r> sqlx::Decode<'r, sqlx::MySql> + sqlx::Type<sqlx::MySql> + Send + Unpin,
    {
        let mut connection = self.connect().await;
        let result = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await;
        let _ = connection.close().await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// A new connection.
    pub async fn connect(&self) -> MySqlConnection {
        MySqlConnection::connect(&self.url).await.expect("connect to MySQL")
    }
}

impl MySql {
    /// A MySQL server that does not wait for the disk.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For MariaDB, or any other server.
    pub fn builder() -> MySqlBuilder {
        MySqlBuilder::default()
    }

    /// One MySQL server for all the tests of this process that do it no harm. Each takes a
    /// [`create_database`](Self::create_database).
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<MySql> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// Like [`shared`](Self::shared), but MariaDB.
    pub async fn shared_mariadb() -> &'static Self {
        static SHARED: OnceCell<MySql> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::builder().mariadb().start()).await
    }

    /// Whether it is MariaDB.
    pub fn is_mariadb(&self) -> bool {
        self.options.mariadb
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The URL of the database `main`.
    pub fn url(&self) -> String {
        self.main().url
    }

    /// A new pool on the database `main`.
    pub fn pool(&self) -> MySqlPool {
        self.main().pool()
    }

    /// The database `main`, which every server starts with.
    pub fn main(&self) -> MySqlDatabase {
        self.database("main")
    }

    /// A database that exists already, as on a replica.
    pub fn database(&self, name: &str) -> MySqlDatabase {
        let mut url = format!("mysql://root@{}/{name}", self.port.address());
        if let Some(ca) = &self.options.ca {
            url += &format!("?ssl-mode=verify_identity&ssl-ca={}", ca.path().display());
        }
        MySqlDatabase { name: name.into(), url }
    }

    /// A new, empty database.
    pub async fn create_database(&self) -> MySqlDatabase {
        let name = unique("db");
        self.main().execute(&format!("create database {name} character set utf8mb4")).await;
        self.database(&name)
    }

    /// Kills it if it is running, and starts it on the same port and data.
    pub async fn restart(&self) {
        self.process.restart();
        self.wait_ready().await;
    }

    /// Shuts down cleanly.
    pub async fn stop(&self) {
        self.terminate().await;
    }

    async fn wait_ready(&self) {
        let url = self.url();
        self.wait_until("accept connections", || MySqlConnection::connect(&url)).await;
    }

    /// Starts a read-only replica with the same options and a binlog of its own. It replays all that
    /// this server has ever logged.
    pub async fn replica(&self) -> Self {
        self.replica_via(self.port()).await
    }

    /// A replica that reads through this port, such as a [`Proxy`](crate::Proxy)'s.
    pub async fn replica_via(&self, port: u16) -> Self {
        let replica = self.options.clone().start().await;
        replica.follow(port).await;
        replica
    }

    /// Makes this a read-only replica of the server at `port`, from where its GTIDs say.
    pub async fn follow(&self, port: u16) {
        let (change, read_only) = if self.is_mariadb() {
            let source = format!("master_host='127.0.0.1', master_port={port}, master_user='root'");
            (format!("master to {source}, master_use_gtid=current_pos, master_connect_retry=1"), "read_only")
        } else {
            let source = format!("source_host='127.0.0.1', source_port={port}, source_user='root'");
            let change = format!("replication source to {source}, source_auto_position=1");
            (format!("{change}, source_connect_retry=1, get_source_public_key=1"), "super_read_only")
        };
        let sql = format!("stop replica; change {change}; start replica; set global {read_only} = on");
        self.main().execute(&sql).await;
    }

    /// Waits until this replica has applied all that `primary` has committed so far.
    pub async fn wait_caught_up(&self, primary: &Self) {
        let (position, wait) = if self.is_mariadb() {
            ("gtid_binlog_pos", "master_gtid_wait")
        } else {
            ("gtid_executed", "wait_for_executed_gtid_set")
        };
        let position: String = primary.main().scalar(&format!("select @@global.{position}")).await;
        let (database, sql) = (self.main(), format!("select {wait}('{position}', 1) = 0"));
        eventually(&sql, || database.scalar::<bool>(&sql)).await;
    }

    /// Makes this replica go on receiving, but stop applying.
    pub async fn pause_replay(&self) {
        self.main().execute("stop replica sql_thread").await;
    }

    /// Undoes [`pause_replay`](Self::pause_replay).
    pub async fn resume_replay(&self) {
        self.main().execute("start replica sql_thread").await;
    }

    /// Makes this replica a primary. The old one is left as it is.
    pub async fn promote(&self) {
        self.main().execute("stop replica; reset replica all; set global read_only = off").await;
    }
}
