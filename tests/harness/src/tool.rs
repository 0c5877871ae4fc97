use std::path::PathBuf;
use std::process::Command;

/// Something that `./dev` found or installed.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// `postgres`; `initdb`, `psql` and the rest are beside it.
    Postgres,
    /// `pgbouncer`.
    PgBouncer,
    /// `mysqld`.
    MySql,
    /// `mysql`.
    MySqlClient,
    /// `mariadbd`.
    MariaDb,
    /// `mariadb-install-db`.
    MariaDbInstall,
    /// `redis-server`; `redis-cli` is beside it.
    Redis,
    /// `java`.
    Java,
    /// The folder whose `libs` holds Apache Kafka's jars.
    Kafka,
    /// The folder whose `libs` holds Debezium and Kafka Connect. Its `classes` holds their consumer.
    Peer,
    /// `docker-compose`.
    Compose,
    /// `promtool`.
    Promtool,
    /// `jq`.
    Jq,
}

impl Tool {
    fn variable(self) -> String {
        format!("HARNESS_{self:?}").to_uppercase()
    }

    /// Whether `./dev` could provide it.
    pub fn is_available(self) -> bool {
        std::env::var_os(self.variable()).is_some()
    }

    /// Where it is.
    pub fn path(self) -> PathBuf {
        let variable = self.variable();
        let path = std::env::var_os(&variable);
        path.unwrap_or_else(|| panic!("{variable} is not set: use `./dev test` or `./dev run`")).into()
    }

    /// A command that runs it.
    pub fn command(self) -> Command {
        Command::new(self.path())
    }

    /// The path of another program from the same package.
    pub fn sibling(self, program: &str) -> PathBuf {
        self.path().with_file_name(program)
    }
}
