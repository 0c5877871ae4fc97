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

/// How often anyone has waited for a row's lock.
pub async fn lock_waits(server: &Server) -> u64 {
    let status = sqlx::query_as("show global status like 'Innodb_row_lock_waits'");
    let (_, waits): (String, String) = status.fetch_one(&server.pool()).await.unwrap();
    waits.parse().unwrap()
}
