use super::{Database, Postgres, user};
use crate::process::deref_to_process;
use crate::{PASSWORD, Port, Process, Scratch, Tool};

/// PgBouncer in transaction mode, with the methods of a [`Process`]. It serves every database of its server.
pub struct PgBouncer {
    process: Process,
    port: Port,
    _folder: Scratch,
}

deref_to_process!(PgBouncer);

impl PgBouncer {
    /// With two server connections a database, and PgBouncer's defaults otherwise.
    pub async fn start(postgres: &Postgres) -> Self {
        Self::start_with(postgres, &[]).await
    }

    /// With more `name = value` lines for the `[pgbouncer]` section.
    pub async fn start_with(postgres: &Postgres, settings: &[&str]) -> Self {
        let (folder, port) = (user::scratch("pgbouncer"), Port::reserve());
        folder.write("users", format!("\"postgres\" \"{PASSWORD}\"\n"));
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\nadmin_users = postgres\n\
             pool_mode = transaction\ndefault_pool_size = 2\n{}\n",
            postgres.port,
            settings.join("\n"),
        );
        let mut command = user::command(Tool::PgBouncer.path(), &folder);
        command.arg(folder.write("pgbouncer.ini", config));
        let bouncer =
            Self { process: Process::server("PgBouncer", command, libc::SIGKILL), port, _folder: folder };
        bouncer.wait_ready().await;
        bouncer
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// A database of its server, reached through it.
    pub fn database(&self, name: &str) -> Database {
        Database { name: name.into(), url: format!("postgres://postgres@{}/{name}", self.port.address()) }
    }

    /// Kills it if it is running, and starts it on the same port.
    pub async fn restart(&self) {
        self.process.restart();
        self.wait_ready().await;
    }

    async fn wait_ready(&self) {
        self.wait_for_log("process up").await;
    }
}
