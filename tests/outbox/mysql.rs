#[path = "every/mod.rs"]
mod every;

pub use sqlx::MySql as Db;
pub use unstale_harness::{MySql as Server, MySqlDatabase as Database};

pub const SLEEPERS: &str = "select count(*) from information_schema.innodb_trx \
    join information_schema.processlist on id = trx_mysql_thread_id where db = database() and command = 'Sleep'";
pub const HOUR_AGO: &str = "utc_timestamp(6) - interval 1 hour";
pub const REPLACE_NEW_ROWS: &str =
    "create trigger swap before insert on unstale_outbox for each row set new.handed_over = null";

pub fn as_json(text: &str) -> String {
    text.into()
}

fn builder() -> unstale_harness::MySqlBuilder {
    Server::builder()
}

async fn shared() -> &'static Server {
    Server::shared().await
}

pub async fn replica(primary: &Server) -> Server {
    primary.replica().await
}

/// Leaves the clients of a former primary connected to a server that is read-only.
pub async fn demote(server: &Server) {
    server.main().execute("set global read_only = on").await;
}

/// Makes a wait for a lock an error: at once on MariaDB, and after a second on MySQL, which knows no less.
pub const IMPATIENCE: &str = "set innodb_lock_wait_timeout = 0";
