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
    Server::builder()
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

/// Makes a wait for a lock an error, but for the brief ones of a table that grows.
const IMPATIENCE: &str = "set lock_timeout = '1s'";
