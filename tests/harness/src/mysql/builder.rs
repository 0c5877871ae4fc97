use std::process::Command;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::MySql;
use crate::process::os;
use crate::scratch::copy_folder;
use crate::{Ca, Output, Port, Process, Scratch, Tool};

/// Sets up a [`MySql`].
#[derive(Clone, Default)]
pub struct MySqlBuilder {
    pub(super) mariadb: bool,
    durable: bool,
    pub(super) ca: Option<Arc<Ca>>,
    settings: Vec<String>,
}

impl MySqlBuilder {
    /// Runs MariaDB.
    pub fn mariadb(mut self) -> Self {
        self.mariadb = true;
        self
    }

    /// Waits for the disk at each commit, for honest timings. Commits survive SIGKILL without it too.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Accepts only TLS. URLs then carry `ssl-mode=verify_identity` and `ssl-ca`.
    pub fn tls(mut self, ca: &Ca) -> Self {
        self.ca = Some(Arc::new(ca.duplicate()));
        self
    }

    /// Sets a server option, over the harness's own.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("{name}={value}"));
        self
    }

    /// Returns once it accepts queries.
    pub async fn start(self) -> MySql {
        static TEMPLATES: [OnceCell<Scratch>; 2] = [const { OnceCell::const_new() }; 2];
        let template = TEMPLATES[usize::from(self.mariadb)].get_or_init(|| self.initialize()).await;
        let (folder, port) = (Scratch::new("mysql"), Port::reserve());
        copy_folder(template.path(), folder.path());

        let mut settings = vec![
            format!("port={port}"),
            format!("server-id={port}"),
            // Relative to the data folder, since a socket's path can't be long.
            "socket=socket".into(),
            format!("tmpdir={}", folder.path().display()),
        ];
        let mut add = |more: &[&str]| settings.extend(more.iter().map(|setting| setting.to_string()));
        add(&["bind-address=127.0.0.1", "max-connections=300", "performance-schema=OFF"]);
        add(&[
            "log-bin=binlog",
            "relay-log=relay",
            "binlog-row-metadata=FULL",
            "loose-innodb-use-native-aio=OFF",
        ]);
        if self.mariadb {
            add(&["binlog-format=ROW", "log-slave-updates=ON", "character-set-server=utf8mb4"]);
        } else {
            add(&["gtid-mode=ON", "enforce-gtid-consistency=ON", "mysqlx=OFF"]);
        }
        if self.durable {
            add(&["sync-binlog=1"]);
        } else {
            add(&["sync-binlog=0", "innodb-flush-log-at-trx-commit=2", "innodb-doublewrite=OFF"]);
        }
        if let Some(ca) = &self.ca {
            settings.push("require-secure-transport=ON".into());
            settings.push(format!("ssl-key={}", ca.key().display()));
            settings.push(format!("ssl-cert={}", ca.certificate().display()));
        }
        let (name, tool) = if self.mariadb { ("MariaDB", Tool::MariaDb) } else { ("MySQL", Tool::MySql) };
        let mut command = command(tool, &folder);
        command.args(settings.iter().chain(&self.settings).map(|setting| format!("--{setting}")));
        let process = Process::server(name, command, libc::SIGKILL);
        let server = MySql { process, options: self, port, _folder: folder };
        server.wait_ready().await;
        server
    }

    async fn initialize(&self) -> Scratch {
        let folder = Scratch::new("mysql-template");
        let script = folder.write("init.sql", "create database main character set utf8mb4;\n");
        let mut command = command(if self.mariadb { Tool::MariaDbInstall } else { Tool::MySql }, &folder);
        command.arg(format!("--tmpdir={}", folder.path().display()));
        if self.mariadb {
            command.args([
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--skip-name-resolve",
            ]);
            command.arg("--innodb-log-file-size=8M").arg(format!("--extra-file={}", script.display()));
        } else {
            command.arg("--initialize-insecure").arg(format!("--init-file={}", script.display()));
        }
        Output::of(command).await.expect_success();
        // It holds the server's UUID, which must differ between the copies.
        let _ = std::fs::remove_file(folder.join("data/auto.cnf"));
        folder
    }
}

fn command(tool: Tool, folder: &Scratch) -> Command {
    let mut command = tool.command();
    command.arg("--no-defaults").arg(format!("--datadir={}", folder.join("data").display()));
    // Both refuse to run as root unless told to.
    command.args((os::user_id() == 0).then_some("--user=root")).current_dir(folder.path());
    command
}
