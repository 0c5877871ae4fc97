use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Postgres, user};
use crate::scratch::copy_folder;
use crate::{Ca, Output, PASSWORD, Port, Process, Scratch, Tool};

/// Sets up a [`Postgres`].
#[derive(Clone, Default)]
pub struct PostgresBuilder {
    durable: bool,
    pub(super) password: bool,
    pub(super) ca: Option<Arc<Ca>>,
    settings: Vec<String>,
}

impl PostgresBuilder {
    /// Keeps `fsync` on, for honest timings. Commits survive SIGKILL without it too.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Asks every role for its password (SCRAM). That of `postgres` is [`PASSWORD`].
    pub fn password(mut self) -> Self {
        self.password = true;
        self
    }

    /// Accepts only TLS. URLs then carry `sslmode=verify-full` and `sslrootcert`.
    pub fn tls(mut self, ca: &Ca) -> Self {
        self.ca = Some(Arc::new(ca.duplicate()));
        self
    }

    /// Sets a server parameter.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("{name}={value}"));
        self
    }

    /// Returns once it accepts queries.
    pub async fn start(self) -> Postgres {
        static TEMPLATE: OnceCell<Scratch> = OnceCell::const_new();
        let template = TEMPLATE.get_or_init(initdb).await;
        let folder = user::scratch("postgres");
        copy_folder(template.path(), folder.path());
        self.start_in(folder).await
    }

    /// Starts on the `data` that is in `folder`.
    pub(super) async fn start_in(self, folder: Scratch) -> Postgres {
        let port = Port::reserve();
        let link = if self.ca.is_some() { "hostssl" } else { "host" };
        let method = if self.password { "scram-sha-256" } else { "trust" };
        let access =
            ["all", "replication"].map(|database| format!("{link} {database} all 127.0.0.1/32 {method}\n"));
        let mut settings = vec![
            format!("port={port}"),
            format!("hba_file={}", folder.write("hba.conf", access.concat()).display()),
            "listen_addresses=127.0.0.1".into(),
            "unix_socket_directories=".into(),
            "max_connections=300".into(),
            // Files in the data folder, rather than segments in /dev/shm that SIGKILL would leave behind.
            "dynamic_shared_memory_type=mmap".into(),
            "wal_keep_size=1GB".into(),
            "wal_retrieve_retry_interval=200ms".into(),
        ];
        if !self.durable {
            settings.extend(["fsync=off", "full_page_writes=off"].map(String::from));
        }
        if let Some(ca) = &self.ca {
            let key = folder.write("key.pem", fs::read(ca.key()).expect("read the key"));
            fs::set_permissions(&key, Permissions::from_mode(0o600)).expect("protect the key");
            user::hand_over(&key);
            settings.push("ssl=on".into());
            settings.push(format!("ssl_key_file={}", key.display()));
            settings.push(format!("ssl_cert_file={}", ca.certificate().display()));
        }
        let mut command = user::command(Tool::Postgres.path(), &folder);
        command
            .args(["-D", "data"])
            .args(settings.iter().chain(&self.settings).flat_map(|setting| ["-c", setting]));
        // SIGQUIT is as quick as SIGKILL, and gives back the System V segment, of which macOS has only 32.
        let process = Process::server("PostgreSQL", command, libc::SIGQUIT);
        let postgres = Postgres { process, options: self, port, _folder: folder };
        postgres.wait_ready().await;
        postgres
    }
}

async fn initdb() -> Scratch {
    let folder = user::scratch("initdb");
    let mut command = user::command(Tool::Postgres.sibling("initdb"), &folder);
    command.args([
        "-D",
        "data",
        "-U",
        "postgres",
        "-E",
        "UTF8",
        "--no-locale",
        "--no-sync",
        "--wal-segsize=4",
    ]);
    command.args(["-A", "scram-sha-256", "--pwfile"]).arg(folder.write("password", PASSWORD));
    Output::of(command).await.expect_success();
    folder
}
