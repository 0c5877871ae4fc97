#[path = "../every/mod.rs"]
pub mod every;
mod own;

use sqlx::Postgres as Db;
use unstale_harness::{Database, Postgres as Server};

/// Counts the connections that are idle in a transaction.
const SLEEPERS: &str =
    "select count(*) from pg_stat_activity where datname = current_database() and state like 'idle in%'";
const HOUR_AGO: &str = "now() - interval '1 hour'";
const REPLACE_NEW_ROWS: &str = "create function swap() returns trigger language plpgsql \
    as $$ begin new.handed_over := null; return new; end $$; \
    create trigger swap before insert on unstale_outbox for each row execute function swap()";

fn as_json(text: &str) -> String {
    format!("({text})::json")
}

fn builder() -> unstale_harness::PostgresBuilder {
    Server::builder().setting("log_lock_waits", "on")
}

async fn shared() -> &'static Server {
    Server::shared().await
}

async fn replica(primary: &Server) -> Server {
    primary.standby().await
}

/// Leaves the clients of a former primary connected to a server that is read-only.
async fn demote(server: &Server) {
    server.main().execute("alter system set default_transaction_read_only = on").await;
    server.main().execute("select pg_reload_conf()").await;
}

/// Inserts can't wait for a row's lock here, and a wait for the table's would be logged.
async fn lock_waits(server: &Server) -> u64 {
    server.log().matches("still waiting for RowExclusiveLock").count() as u64
}
